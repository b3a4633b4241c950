"""Conversion of an Ax experiment to the core's types."""
