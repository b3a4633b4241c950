"""The feasible inputs, their encoding, and the target distribution Q."""
