"""Parametric search: a draw from an optimised normal mixture (Fukumizu, Section III.A.1)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from torch import Tensor
from torch.special import ndtr, ndtri

from fisher_design.criteria import ReferencePoint, Trace
from fisher_design.randomness import derive_seed, draw_sobol, draw_uniform
from fisher_design.scaling import normalize_inputs
from fisher_design.searches.base import Request
from fisher_design.space.domain import Domain
from fisher_design.space.pool import Pool

MIXTURE_NODES = 16
"""The number of quadrature nodes per component in eq. 14."""
SUPPORT_SIZE = 2048
"""The number of feasible points in a `DiscreteSupport`."""
START_CANDIDATE_COUNT, START_DRAW_COUNT = 192, 64
"""The initial means are selected from this many candidates and draws from Q."""
START_SEPARATION = 0.1
"""The squared distance, on the unit cube, within which an initial mean discounts candidates."""
START_WIDTH_FACTOR = 1.5
"""The initial width, as a multiple of `min_width`."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """Eq. 12 on the unit cube of the space's bounds: `weights` K, `means` K x d, `widths` K."""

    weights: Tensor
    means: Tensor
    widths: Tensor

    def compute_log_density(self, U: Tensor) -> Tensor:
        """Return K x n unnormalised component log densities at `U` (n x d, or K x n x d)."""
        return -(U - self.means[:, None]).square().sum(-1) / (2 * self.widths[:, None] ** 2)


@dataclass(frozen=True, kw_only=True)
class Parametric:
    """Optimise the weights, means and widths of a normal mixture against eq. 13, and draw from it.

    Each component is restricted to the feasible points and renormalised, so nothing is clipped
    onto an edge. A criterion other than a trace is averaged over the mixture.

    Args:
        components: K in eq. 12.
        min_width: The lower bound on each τ, as a fraction of every input's range.
        steps: Iterations of L-BFGS-B, from means at high-scoring and well separated points.
    """

    components: int = 8
    min_width: float = 0.05
    steps: int = 8

    def __post_init__(self) -> None:
        if self.components < 1 or self.steps < 1 or not 0 < self.min_width <= 1:
            raise ValueError(f"{self} requires components >= 1, steps >= 1 and 0 < min_width <= 1.")

    def __call__(self, request: Request) -> Tensor:
        mixture, support = self.optimize_mixture(request)
        k = _draw_indices(mixture.weights, 1, request.rng)
        return request.options(support.draw_points(mixture)[k])[0]

    def optimize_mixture(self, request: Request) -> tuple[Mixture, Support]:
        start = self.initialize_mixture(request)
        is_continuous = _has_continuous_support(request)
        support = ContinuousSupport(request) if is_continuous else DiscreteSupport(request, start)
        count, like = len(start.weights), start.means

        def unpack_mixture(v: Tensor) -> Mixture:
            weights, widths, means = v[:count], v[count : 2 * count], v[2 * count :]
            return Mixture(weights / weights.sum(), means.view_as(like), widths)

        @torch.enable_grad()
        def compute_loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            v = like.new_tensor(values).requires_grad_()
            gain = worth(request, *support.compute_nodes(unpack_mixture(v)))
            # The logarithm makes the optimiser's steps independent of the outputs' units.
            value = -gain.clamp_min(1e-300).log()
            return value.item(), torch.autograd.grad(value, v)[0].nan_to_num().cpu().numpy()

        x0 = torch.cat([start.weights, start.widths, like.flatten()]).cpu().numpy()
        lower = np.repeat([1e-9, self.min_width, 0], [count, count, like.numel()])
        bounds, options = Bounds(lower, 1), {"maxiter": self.steps, "maxfun": 2 * self.steps}
        result = minimize(compute_loss, x0, jac=True, bounds=bounds, options=options)
        return unpack_mixture(like.new_tensor(result.x)), support

    def initialize_mixture(self, request: Request) -> Mixture:
        """Centre equal components on the best candidates, discounting the neighbours of each."""
        space, rng = request.space, request.rng
        candidates = space.candidates(START_CANDIDATE_COUNT, rng)
        draws = request.target.draw_points(START_DRAW_COUNT, space, rng)
        X = request.options(torch.cat([candidates, draws]))
        U, scores = _map_to_cube(request, X), request.worth(X).clamp_min(1e-300)
        means = []
        for _ in range(self.components):
            means.append(U[scores.argmax()])
            scores = scores * -torch.expm1(-(U - means[-1]).square().sum(1) / START_SEPARATION)
        ones, width = U.new_ones(self.components), min(START_WIDTH_FACTOR * self.min_width, 1)
        return Mixture(ones / len(ones), torch.stack(means), ones * width)


def worth(request: Request, X: Tensor, weights: Tensor) -> Tensor:
    """Return the decrease in eq. 13 per cost, for one measurement spread over `X` by `weights`."""
    if isinstance(request.criterion, Trace | ReferencePoint):
        gain = request.score(X, weights[:, None])  # type: ignore[call-arg]  # these scores are TraceGains
    else:
        gain = weights @ request.score(X[:, None])
    return gain if request.cost is None else gain / (weights @ request.cost(X))


class ContinuousSupport:
    """Unconstrained continuous bounds. Nodes are fixed quantiles, and move with their component."""

    def __init__(self, request: Request) -> None:
        self.bounds, self.rng = request.space.bounds, request.rng
        d, seed = self.bounds.shape[1], derive_seed(request.seed, request.index)
        U = draw_sobol(MIXTURE_NODES, d, seed=seed, like=self.bounds)
        self.levels = (U.mul(MIXTURE_NODES).floor() + 0.5) / MIXTURE_NODES  # a Latin hypercube

    def compute_nodes(self, mixture: Mixture) -> tuple[Tensor, Tensor]:
        """Return the quadrature nodes and weights of `mixture` in eq. 14."""
        weights = mixture.weights.repeat_interleave(MIXTURE_NODES) / MIXTURE_NODES
        return self._compute_quantiles(mixture, self.levels).flatten(0, 1), weights

    def draw_points(self, mixture: Mixture) -> Tensor:
        """Draw one point from each component."""
        levels = draw_uniform(1, self.bounds.shape[1], rng=self.rng, like=self.bounds)
        return self._compute_quantiles(mixture, levels)[:, 0].clamp(*self.bounds)  # rounding error

    def _compute_quantiles(self, mixture: Mixture, levels: Tensor) -> Tensor:
        means, widths = mixture.means[:, None], mixture.widths[:, None, None]
        below, above = ndtr(-means / widths), ndtr((1 - means) / widths)
        U = means + widths * ndtri(below + levels * (above - below))
        return self.bounds[0] + U * (self.bounds[1] - self.bounds[0])


class DiscreteSupport:
    """Any other space, as a feasible sample. Nodes are fixed, and have importance weights."""

    def __init__(self, request: Request, start: Mixture) -> None:
        space, self.rng = request.space, request.rng
        sample_points = space.candidates if isinstance(space, Pool) else space.sample
        self.X = request.options(sample_points(SUPPORT_SIZE, self.rng))
        self.U = _map_to_cube(request, self.X)
        log_density = start.compute_log_density(self.U)
        self.rows = _draw_indices(log_density.softmax(1), MIXTURE_NODES, self.rng)
        self.log_proposal = log_density.gather(1, self.rows)

    def compute_nodes(self, mixture: Mixture) -> tuple[Tensor, Tensor]:
        importance = (mixture.compute_log_density(self.U[self.rows]) - self.log_proposal).softmax(1)
        return self.X[self.rows.flatten()], (mixture.weights[:, None] * importance).flatten()

    def draw_points(self, mixture: Mixture) -> Tensor:
        probabilities = mixture.compute_log_density(self.U).softmax(1)
        return self.X[_draw_indices(probabilities, 1, self.rng)[:, 0]]


Support = ContinuousSupport | DiscreteSupport


def _has_continuous_support(request: Request) -> bool:
    """Return whether nodes may move freely. A cost prevents that, since it has no gradient."""
    space = request.space
    if type(space) is not Domain or request.cost is not None:
        return False
    return not (space.discrete or space.one_hot or space.fixed) and space.constraints is None


def _map_to_cube(request: Request, X: Tensor) -> Tensor:
    return (normalize_inputs(X, request.space.bounds) + 1) / 2


def _draw_indices(probabilities: Tensor, n: int, rng: torch.Generator) -> Tensor:
    rows = torch.multinomial(probabilities.cpu(), n, replacement=True, generator=rng)
    return rows.to(probabilities.device)
