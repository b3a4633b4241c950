"""Analyses for Ax's cards."""
