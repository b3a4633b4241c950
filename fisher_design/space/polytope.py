"""Uniform sampling of a polytope too thin for rejection sampling, even one of zero volume."""

import numpy as np
import torch
from botorch.utils.sampling import sample_polytope
from scipy.linalg import null_space
from scipy.optimize import linprog
from torch import Tensor

from fisher_design.randomness import create_generator, draw_uniform

WALKER_COUNT = 1024
BURN_IN_STEPS, BURN_IN_PER_DIMENSION = 60, 20
"""The steps that spread the ensemble over the region. Empirical."""
STEPS_PER_DRAW = 4
"""A draw is a random walker after this many more steps. Empirical."""
INFEASIBLE_MESSAGE = "No point satisfies the bounds, constraints and fixed values; relax one."


class Polytope:
    """The x with `low` ≤ x ≤ `high` and `A` x ≤ `b`. Opposite constraints form an equality.

    BoTorch's hit-and-run chain initialises an ensemble of walkers. Its isotropic directions mix
    slowly in a thin region, so later steps follow differences between walkers, which adapt to it.
    """

    def __init__(self, A: Tensor, b: Tensor, low: Tensor, high: Tensor) -> None:
        d = len(low)
        identity = torch.eye(d, dtype=torch.float64)
        rows = torch.cat([(A * (high - low)).cpu(), identity, -identity])
        offsets = torch.cat([(b - A @ low).cpu(), identity.new_ones(d), identity.new_zeros(d)])
        norms = rows.norm(dim=1)
        if (offsets[norms == 0] < -1e-9).any():
            raise ValueError(INFEASIBLE_MESSAGE)
        rows, offsets = (rows / norms[:, None])[norms > 0], (offsets / norms)[norms > 0]

        # A face is an equality if its farthest point has no slack. Their mean is an interior point.
        faces = rows.numpy()
        farthest = [linprog(face, faces, offsets.numpy(), bounds=(None, None)).x for face in faces]
        if any(point is None for point in farthest):
            raise ValueError(INFEASIBLE_MESSAGE)
        center = torch.from_numpy(np.mean(farthest, axis=0))
        slack = offsets - rows @ center
        is_flat = slack < 1e-11
        basis = identity
        if is_flat.any():
            basis = torch.from_numpy(null_space(rows[is_flat].numpy(), rcond=1e-9))

        self._origin = low + center.to(low) * (high - low)
        self._axes = basis.T.to(low) * (high - low)
        self._A, self._b = rows[~is_flat] @ basis, slack[~is_flat]
        self._walkers = torch.zeros(WALKER_COUNT, basis.shape[1], dtype=torch.float64)
        if basis.shape[1]:
            start, rng = self._walkers[:1].T, create_generator(0, "polytope")
            self._walkers = sample_polytope(self._A, self._b[:, None], start, WALKER_COUNT, seed=0)
            for _ in range(BURN_IN_STEPS + BURN_IN_PER_DIMENSION * basis.shape[1]):
                self._walkers = self._step_walkers(self._walkers, rng)

    def sample(self, n: int, rng: torch.Generator) -> Tensor:
        Z = self._walkers[torch.randint(WALKER_COUNT, (n,), generator=rng)]
        for _ in range(STEPS_PER_DRAW if Z.shape[1] else 0):
            Z = self._step_walkers(Z, rng)
        return self._origin + Z.to(self._origin) @ self._axes

    def _step_walkers(self, Z: Tensor, rng: torch.Generator) -> Tensor:
        """Move each row of `Z` to a uniform position on a chord through it."""
        first, second = self._walkers[torch.randint(WALKER_COUNT, (2, len(Z)), generator=rng)]
        inverse_steps = (first - second) @ self._A.T / (self._b - Z @ self._A.T).clamp_min(1e-300)
        lower = 1 / inverse_steps.amin(1, keepdim=True)
        upper = 1 / inverse_steps.amax(1, keepdim=True)
        step = lower + (upper - lower) * draw_uniform(len(Z), 1, rng=rng, like=Z)
        return Z + step.nan_to_num(0, 0, 0) * (first - second)
