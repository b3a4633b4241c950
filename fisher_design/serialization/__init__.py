"""The saved form of a design's method and settings."""
