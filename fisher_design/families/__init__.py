"""Functions f(x; θ) with their Jacobians and priors: what Levenberg-Marquardt can fit."""
