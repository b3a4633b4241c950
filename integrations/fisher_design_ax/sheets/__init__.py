"""Reading and writing tables of measurements."""
