"""From readings to a fitted student: units, training, the result, and its verification."""
