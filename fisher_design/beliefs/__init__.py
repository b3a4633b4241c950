"""Gaussian beliefs about the function: all that criteria and searches see of a student."""
