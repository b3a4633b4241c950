"""Choosing a basis: the warp and the alignment that predict best, and how many components.

Each candidate is scored by the leave-one-out error of entire curves, with a kernel ridge regression
as a proxy for the student.
"""

import math
from functools import cache, partial
from itertools import product

import torch
from torch import Tensor

from fisher_design.curves.alignment import MIN_ALIGNED_LENGTH, Alignment
from fisher_design.curves.basis import Basis, warp_and_align
from fisher_design.curves.residuals import estimate_white_noise
from fisher_design.curves.ridge import build_residual_operators
from fisher_design.curves.warp import BoxCoxWarp

MAX_COEFFICIENTS = 24
CURVES_PER_COEFFICIENT = 3
"""A basis has at most this many coefficients, and needs this many curves for each."""
MAX_VALIDATION_CURVES = 160
MAX_VALIDATION_COLUMNS = 256
"""Warps and alignments are scored on at most this many curves and values, evenly spaced."""
BASIS_SWITCH_RATIO = 0.85
"""A simpler basis, or the previous one, is replaced only by one with this fraction of its error."""
MIN_EXPLAINED_FRACTION = 2e-4
"""A component must explain this fraction of the leave-one-out squared error. Empirical."""
NOISE_EDGE_MARGIN = 1.2
"""It must also explain this multiple of the maximum for pure noise, which is the upper edge of
Marchenko and Pastur's law, σ² (1/√n + 1/√L)². Empirical."""
RANK_SLACK = 2
"""Up to this many extra components are kept to match the previous basis's size. Empirical."""
RESIDUAL_NOISE_MARGIN = 1.3
"""The noise variance is at most this multiple of its estimate from the residuals. Empirical."""
MAX_UNEXPLAINED_FRACTION = 0.8
"""A coefficient is predicted by its mean unless its regression's leave-one-out squared error is
under this fraction of its variance. Empirical."""
CP_PENALTY = 1.5
"""The penalty on the mean and on each predicted component, in units of σ²/n. Empirical."""

type Candidate = tuple[BoxCoxWarp, int]


def learn_basis(inputs: Tensor, Y: Tensor, leading_count: int, previous: Basis | None) -> Basis:
    """Return a basis for the n x L curves `Y`, measured at `inputs`.

    Where it can, it matches the `previous` basis in its first `leading_count` coefficients.
    """
    max_size = max(min(MAX_COEFFICIENTS, len(Y) // CURVES_PER_COEFFICIENT), 1)
    rows = slice(None, None, math.ceil(len(Y) / MAX_VALIDATION_CURVES))
    columns = slice(None, None, math.ceil(Y.shape[1] / MAX_VALIDATION_COLUMNS))
    validation = _CrossValidation(inputs[rows], Y[rows, columns], max_size)
    warps = BoxCoxWarp.list_candidates(Y)
    orders = range(min(3, max_size) if Y.shape[1] >= MIN_ALIGNED_LENGTH else 1)
    # A coordinate search: the order of alignment, then the warp, then the order again.
    choice = validation.select_best([(warps[0], order) for order in orders])
    choice = validation.select_best(list(product(warps, dict.fromkeys([0, choice[1]]))), choice)
    choice = validation.select_best([(choice[0], order) for order in orders], choice)
    if previous and previous.order in orders:
        choice = validation.select_best([choice], (previous.warp, previous.order))

    warp, order = choice
    basis, Z, coefficients = _fit_components(Y, warp, *_register_curves(Y, order), max_size)
    rank = _select_rank(basis, Y, coefficients, validation.compute_error(warp, order))
    if previous and choice == (previous.warp, previous.order):
        previous_rank = min(previous.size, leading_count) - order
        rank = previous_rank if rank < previous_rank <= rank + RANK_SLACK else rank
    basis = basis.truncate_components(rank).smooth_components(Z)
    if previous and basis.is_compatible(previous, leading_count):
        return basis.rotate_to_match(previous, Y, leading_count)
    return basis


def _register_curves(Y: Tensor, order: int) -> tuple[Alignment | None, Tensor]:
    alignment = Alignment.from_curves(Y, order) if order else None
    return alignment, alignment.fit_landmarks(Y) if alignment else Y[:, :0]


def _fit_components(
    Y: Tensor, warp: BoxCoxWarp, alignment: Alignment | None, landmarks: Tensor, size: int
) -> tuple[Basis, Tensor, Tensor]:
    """Return a PCA basis of `size`, the warped and aligned curves, and their coefficients."""
    Z = warp_and_align(Y, warp, alignment, landmarks)
    rank = size - landmarks.shape[1]
    directions = torch.linalg.svd(Z - Z.mean(0), full_matrices=False).Vh[:rank]
    signs = directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()
    basis = Basis(warp, alignment, Z.mean(0), directions * signs)
    return basis, Z, basis.project_curves(landmarks, Z)


def _select_rank(basis: Basis, Y: Tensor, coefficients: Tensor, loo_error: float) -> int:
    """Return the rank that minimizes the mean squared residual plus a penalty for each component.

    The penalty is the greater of what a component of pure noise would explain, and
    `MIN_EXPLAINED_FRACTION` times the leave-one-out squared error `loo_error`.
    """
    ranks = range(len(basis.components) + 1)
    errors = []
    for rank in ranks:
        truncated = basis.truncate_components(rank)
        residuals = Y - truncated.decode(coefficients[:, : truncated.size])
        errors.append(residuals.square().mean())
    n, length = Y.shape
    noise = estimate_white_noise(residuals) * n / max(n - len(ranks), 1)  # components absorb some
    edge = NOISE_EDGE_MARGIN * noise * (n**-0.5 + length**-0.5) ** 2
    penalty = max(edge, MIN_EXPLAINED_FRACTION * loo_error, 1e-12 * float(errors[0]))
    return max(int((torch.stack(errors) + penalty * Y.new_tensor(ranks)).argmin()), 1)


class _CrossValidation:
    """The leave-one-out errors of the curves `Y` under each warp and order of alignment."""

    def __init__(self, inputs: Tensor, Y: Tensor, max_size: int) -> None:
        self.Y, self.size = Y, max_size
        self._register_curves = cache(partial(_register_curves, Y))
        self._errors: dict[Candidate, float] = {}
        U = torch.linalg.svd(Y, full_matrices=False).U[:, :max_size]
        dof = max(len(Y) - max_size, 1)
        residual_noise = estimate_white_noise(Y - U @ (U.T @ Y)) * len(Y) / dof
        self.noise = min(estimate_white_noise(Y), RESIDUAL_NOISE_MARGIN * residual_noise)
        U, singular_values, _ = torch.linalg.svd(Y - Y.mean(0), full_matrices=False)
        self._operators = build_residual_operators(inputs, (U * singular_values)[:, :max_size])

    def compute_error(self, warp: BoxCoxWarp, order: int) -> float:
        """Return the expected squared error of a new curve, noise excluded.

        Each coefficient uses its best regression. The curves' RMSEs are averaged, not their
        squares, so one outlier cannot dominate. Noise absorbed by components is penalized as in Cₚ.
        """
        if (warp, order) not in self._errors:
            alignment, landmarks = self._register_curves(order)
            basis, Z, coefficients = _fit_components(self.Y, warp, alignment, landmarks, self.size)
            centered = coefficients - coefficients.mean(0)
            residuals = self._operators @ centered
            squares, best = residuals.square().sum(1).min(0)
            is_predictable = squares < centered.square().sum(0) * MAX_UNEXPLAINED_FRACTION
            residuals = residuals.gather(0, best.expand(1, *centered.shape))[0]
            residuals = residuals.where(is_predictable, centered)
            rmse = (basis.decode(coefficients - residuals) - self.Y).square().mean(1).sqrt()
            error = float(rmse.mean().square().nan_to_num(math.inf))
            penalty = CP_PENALTY * self.noise * (1 + int(is_predictable[order:].sum())) / len(Z)
            self._errors[warp, order] = max(error - self.noise, 0.0) + penalty
        return self._errors[warp, order]

    def select_best(
        self, candidates: list[Candidate], incumbent: Candidate | None = None
    ) -> Candidate:
        """Return the `incumbent`, by default the first candidate, unless one is much better."""
        incumbent = incumbent or candidates[0]
        best = min(candidates, key=lambda choice: self.compute_error(*choice))
        threshold = BASIS_SWITCH_RATIO * self.compute_error(*incumbent)
        return best if self.compute_error(*best) < threshold else incumbent
