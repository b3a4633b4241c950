"""Imputing the gaps in curves, from the other curves and from the adjacent values."""

import numpy as np
import torch
from torch import Tensor

from fisher_design.randomness import create_generator, draw_normal

IMPUTATION_RANKS = (1, 1, 2, 2, 3, 3, 4, 4, 6, 6, 8, 8, 12, 12, 16, 16)
"""The rank in each iteration. A low start keeps a poor initial value from becoming a component."""
IMPUTATION_DRAWS = 8
"""Random imputations of each gap, which estimate the variance that the gap adds."""
CURVES_PER_IMPUTATION_RANK = 3
"""The rank is at most the number of curves divided by this."""


def impute_gaps(Y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the n x L curves with gaps imputed, and random imputations of those that had gaps.

    A gap gets the mean of a probabilistic PCA (Tipping and Bishop, 1999) given the curve's other
    values, plus the residuals interpolated across it. Each curve must have a value.
    """
    observed = ~Y.isnan()
    if not (has_gaps := ~observed.all(1)).any():
        return Y, Y.new_zeros(IMPUTATION_DRAWS, 0, Y.shape[1])
    imputed, mask = interpolate_gaps(Y), observed[has_gaps].to(Y)
    max_rank = min(len(Y) // CURVES_PER_IMPUTATION_RANK, Y.shape[1] // 2)
    for rank in IMPUTATION_RANKS:
        rank, mean = min(rank, max(max_rank, 1)), imputed.mean(0)
        _, S, directions = torch.linalg.svd(imputed - mean, full_matrices=False)
        loadings = directions[:rank] * S[:rank, None] / len(Y) ** 0.5
        noise = (S[rank:].square().sum() + 1e-10 * S[0] ** 2) / observed.sum() + 1e-300
        pairs = (loadings[:, None] * loadings).flatten(0, 1)
        precision = (mask @ pairs.T).unflatten(1, (rank, rank)) / noise + torch.eye(rank).to(Y)
        root = torch.linalg.cholesky(precision)
        rhs = (Y[has_gaps] - mean).nan_to_num() @ loadings.T / noise
        estimate = mean + torch.cholesky_solve(rhs[..., None], root)[..., 0] @ loadings
        correction = interpolate_gaps(Y[has_gaps] - estimate)
        imputed[has_gaps] = (estimate + correction).where(mask == 0, Y[has_gaps])
    draws = draw_normal(len(mask), rank, IMPUTATION_DRAWS, rng=create_generator(0, "gaps"), like=Y)
    errors = torch.linalg.solve_triangular(root.mT, draws, upper=True).permute(2, 0, 1) @ loadings
    return imputed, imputed[has_gaps] + errors * (1 - mask)


def interpolate_gaps(Y: Tensor) -> Tensor:
    """Return `Y` with NaN interpolated linearly in each row, and extrapolated as a constant."""
    x, rows = np.arange(Y.shape[1]), Y.cpu().numpy()
    pairs = zip(rows, ~np.isnan(rows), strict=True)
    return Y.new_tensor(np.stack([np.interp(x, x[mask], y[mask]) for y, mask in pairs]))
