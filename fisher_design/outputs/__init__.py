"""Output declarations, and options that are given per output."""
