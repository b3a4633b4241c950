"""Kernel ridge regression, whose leave-one-out residuals cost one matrix product."""

from itertools import product

import torch
from torch import Tensor

RIDGE_PENALTIES = (1e-8, 1e-6, 1e-4, 1e-2, 1.0)
RIDGE_LENGTHSCALE_FACTORS = (0.6, 1.0, 1.6, 3.0)
"""The candidate penalties, and factors on the lengthscales for rougher and smoother functions."""
RIDGE_SEARCH_FACTORS = (3.0, 1 / 2, 2.0, 1 / 1.5)
"""The coordinate search tries each of these factors on each lengthscale in turn. Empirical."""
RIDGE_ACCEPTANCE_RATIO = 0.95
"""It accepts a step that reduces the error to under this fraction. Empirical."""


def build_residual_operators(inputs: Tensor, targets: Tensor) -> Tensor:
    """Return R x n x n matrices that map n values at `inputs` to their leave-one-out residuals.

    Each input's lengthscale is fitted to the n x k `targets` by a coordinate search.
    """

    def compute_error(lengths: Tensor) -> float:
        return float((_build_operators(inputs / lengths) @ targets).square().sum(1).amin(0).sum())

    lengthscales = torch.full_like(inputs[0], inputs.shape[1] ** 0.5)
    min_error = compute_error(lengthscales)
    for factor, k in product(RIDGE_SEARCH_FACTORS, range(inputs.shape[1])):
        trial = lengthscales.clone()
        trial[k] *= factor
        if (trial_error := compute_error(trial)) < RIDGE_ACCEPTANCE_RATIO * min_error:
            lengthscales, min_error = trial, trial_error
    scaled_inputs = (inputs / (lengthscales * scale) for scale in RIDGE_LENGTHSCALE_FACTORS)
    return torch.cat([_build_operators(Z) for Z in scaled_inputs])


def _build_operators(Z: Tensor) -> Tensor:
    """Return an operator by penalty, for a Gaussian kernel of lengthscale 1 plus a constant."""
    values, vectors = torch.linalg.eigh(1 + (-torch.cdist(Z, Z).square() / 2).exp())
    inverses = vectors / (values + Z.new_tensor(RIDGE_PENALTIES)[:, None, None]) @ vectors.T
    return inverses / inverses.diagonal(dim1=1, dim2=2)[..., None]
