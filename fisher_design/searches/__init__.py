"""Searches: optimisers of the criterion, and model-free designs."""
