"""The fitted model in the user's units."""
