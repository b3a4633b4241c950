"""Outputs that are curves: each is reduced to a few coefficients, which the student learns."""
