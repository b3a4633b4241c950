"""The surrogates. Each turns measurements into a Gaussian belief."""
