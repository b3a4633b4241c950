"""A design's options, resolved against a parameter space, and the next point given its trials."""
