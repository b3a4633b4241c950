"""Ax's stock acquisition on the design's model, as the criterion and search of a method.

The design's search enforces its pool, its `repeats` option and its feasible set.
"""

import warnings
from dataclasses import replace

import torch
from botorch.generation.gen import gen_candidates_scipy
from botorch.utils.sampling import manual_seed
from torch import Tensor

from fisher_design.beliefs.base import Score
from fisher_design.method import Method
from fisher_design.randomness import derive_seed
from fisher_design.searches.base import Request
from fisher_design.searches.optimum import Optimum
from fisher_design.space.domain import Domain
from fisher_design_ax.private.adapter import DesignAdapter

ACQUISITION_START_COUNT = 4
"""The number of L-BFGS-B starts near measured points, in addition to the global search's result."""
ACQUISITION_ANCHOR_COUNT = 256
"""Starts are drawn near at most this many of the latest measured points, to bound the cost."""
ACQUISITION_START_SCALE = 0.02
"""The scale of the random step from a measured point to a start, relative to each range."""
ACQUISITION_MAX_ITERATIONS = 30
"""The maximum number of L-BFGS-B iterations per start."""


def build_optimizing_method(adapter: DesignAdapter, batch_points: Tensor) -> Method:
    """Return the method for the next point, given the request's `batch_points` so far, k x d."""
    generator, history = adapter.generator, adapter.snapshot.history
    # Failures count as pending. Otherwise their high variance would attract every next point.
    is_pending = history.pending | history.failed | history.unusable
    pending = torch.cat([history.X[is_pending], batch_points])
    pending_by_outcome = [pending] * len(adapter.outcomes) if len(pending) else None
    config = replace(adapter.build_torch_config(), pending_observations=pending_by_outcome)

    def build_score(*_: object, **__: object) -> Score:
        digest = generator.search_space_digest
        return generator._instantiate_acquisition(digest, config, {}).acqf

    def search_point(request: Request) -> Tensor:
        with manual_seed(derive_seed(request.seed, "acquisition", request.index)):
            return _maximize_score(request, history.X[history.measured])

    return replace(adapter.snapshot.design.method, criterion=build_score, search=search_point)


def _maximize_score(request: Request, measured: Tensor) -> Tensor:
    """Return the best of a global search and of local ones from its result and near `measured`."""
    best, space = Optimum()(request)[None], request.space
    if not isinstance(space, Domain):
        return best[0]
    anchors = space.project_points(measured[-ACQUISITION_ANCHOR_COUNT:])
    neighbors = space.sample_neighbors(anchors, ACQUISITION_START_SCALE, request.rng)
    start_count = min(ACQUISITION_START_COUNT, len(neighbors))
    starts = torch.cat([best, neighbors[request.worth(neighbors).topk(start_count).indices]])
    refined = space.project_points(_refine_starts(request.score, starts, space))
    X = request.options(torch.cat([starts, refined]))
    return X[request.worth(X).argmax()]


@torch.enable_grad()
def _refine_starts(score: Score, starts: Tensor, space: Domain) -> Tensor:
    """Return `starts` after bounded L-BFGS-B on their continuous columns."""
    low, high = space.bounds
    is_continuous = space.continuous_mask
    if not is_continuous.any():
        return starts
    width = torch.where(is_continuous, high - low, 1.0)

    def refine_start(start: Tensor) -> Tensor:
        def unnormalize(U: Tensor) -> Tensor:
            return torch.where(is_continuous, low + U * width, start)

        U, _ = gen_candidates_scipy(
            ((start - low) / width).clamp(0, 1)[None, None],
            lambda U: score(unnormalize(U)),  # type: ignore[arg-type]
            lower_bounds=0.0,
            upper_bounds=1.0,
            options={"maxiter": ACQUISITION_MAX_ITERATIONS},
        )
        return unnormalize(U.detach())[0]

    with warnings.catch_warnings(record=True):  # an unconverged result is still a candidate
        return torch.cat([refine_start(start) for start in starts])
