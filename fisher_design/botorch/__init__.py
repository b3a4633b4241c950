"""The students and criteria as BoTorch models and acquisition functions."""
