"""The two steps of sequential design, as pure functions: `fit` and `propose`."""

from collections.abc import Sequence
from copy import replace
from functools import partial

import torch
from torch import Tensor

from fisher_design.codec import JsonObject
from fisher_design.criteria import Trace
from fisher_design.curves.layout import OutputLayout
from fisher_design.fitting import failures
from fisher_design.fitting.result import Fit
from fisher_design.fitting.scalar_fit import ScalarFit, fit_scalars
from fisher_design.fitting.state import AnyFitState, split_state
from fisher_design.measurements import Measurements
from fisher_design.method import Method
from fisher_design.outputs.declarations import AnyOutput, Output
from fisher_design.scaling import normalize_inputs
from fisher_design.searches.base import Cost, Request, Search
from fisher_design.searches.batch import BatchScorer
from fisher_design.size_limits import check_size
from fisher_design.space.pool import Space
from fisher_design.space.schema import ColumnSchema
from fisher_design.space.target import Target
from fisher_design.students.base import PerOutput, Student
from fisher_design.students.kernel import KernelStudent
from fisher_design.threads import limit_threads

TRAILING_STUDENT = PerOutput(KernelStudent())
"""For a curve's trailing coefficients, which are many and small. A kernel alone costs a tenth as
much as the committee, and can start afresh when the basis changes."""
INITIAL_POINTS_PER_COLUMN, EXTRA_INITIAL_POINTS, MAX_INITIAL_POINTS = 3, 5, 30


def compute_initial_count(column_count: int) -> int:
    """Return the default number of points before the first fit."""
    return min(INITIAL_POINTS_PER_COLUMN * column_count + EXTRA_INITIAL_POINTS, MAX_INITIAL_POINTS)


@torch.no_grad()
def fit(
    student: Student,
    data: Measurements,
    *,
    bounds: Tensor,
    target: Target,
    seed: int,
    state: Fit | AnyFitState | JsonObject | None = None,
    outputs: Sequence[AnyOutput] | None = None,
    failed: Tensor | None = None,
    schema: ColumnSchema | None = None,
) -> Fit:
    """Train `student` on `data`.

    Args:
        bounds: The lower and upper bounds by which the inputs are scaled, 2 x d.
        state: The warm start: an earlier fit, its `state` or its `saved_state`. It is dropped
            unless it came from the same student and kinds of output. If it came from the same
            data, nothing is trained.
        outputs: The kind of each column of `data.Y`. By default, any real number. A curve stands
            for as many columns as it has values.
        failed: The points whose trials gave no reading, k x d.
        schema: Which columns stand for choices. By default it is inferred from the points.
    """
    data.check_ids()
    outputs, bounds = outputs or [Output("y")] * data.Y.shape[1], bounds.double()
    check_size("outputs in one fit", len(outputs))
    student.check_outputs(outputs)
    if schema is None:
        points = torch.cat([target.quadrature.points, data.X])
        schema = ColumnSchema.from_points(normalize_inputs(points, bounds))
    train = partial(fit_scalars, bounds=bounds, seed=seed, schema=schema)

    previous = None
    if isinstance(state, Fit):
        previous, state = state.leading.gaussian, state.state
    start, bases, trailing_starts = split_state(state, outputs)
    layout = OutputLayout.from_data(data, outputs, bounds, bases)
    if layout.curves:
        is_diverged = torch.stack([reduction.excluded for _, reduction in layout.curves]).any(0)
        failed = data.X[is_diverged] if failed is None else torch.cat([failed, data.X[is_diverged]])
        changes = {reduction.basis_change for _, reduction in layout.curves}
        if "replaced" in changes:
            start = None
        elif "rotated" in changes and start:  # the weights remain valid, but the forecasts do not
            start = replace(start, ids=[], forecasts=[])
    leading_data, declared = layout.select_leading_data(data), layout.leading_outputs
    leading = train(student, leading_data, target, start, declared, failed, previous)

    layout, target = layout.exclude_curves(leading.outliers), leading.gaussian.target
    trailing: list[ScalarFit | None] = [None] * len(outputs)
    for index, block in enumerate(layout.blocks):
        if block.reduction and len(block.leading) < len(block.coefficients):
            trailing_data = block.reduction.select_trailing_data(data, len(block.leading))
            start = trailing_starts[index] if block.reduction.basis_change == "none" else None
            trailing[index] = train(TRAILING_STUDENT, trailing_data, target, start)
    return Fit(data, layout, leading, trailing)


@torch.no_grad()
def propose(
    method: Method,
    fitted: Fit | None,
    space: Space,
    target: Target,
    *,
    n: int = 1,
    seed: int,
    index: int,
    initial: int,
    pending: Tensor | None = None,
    avoid: Tensor | None = None,
    output_weights: Tensor | None = None,
    cost: Cost | None = None,
) -> Tensor:
    """Return the next `n` points, n x d, each chosen given the earlier and `pending` ones.

    Args:
        fitted: None requests points of the initial design.
        index: The number of earlier points. With `seed`, it determines the random draws.
        initial: The size of the initial design.
        avoid: Points to exclude. Unless it is None, the batch has no repeats either.
        output_weights: The weight on each output's squared error. By default 1 / its variance.
        cost: A function of the points, by which the criterion is divided.
    """
    search = method.opening if fitted is None else method.search
    belief = None if fitted is None or method.criterion is None else fitted.belief
    if output_weights is None:
        output_weights = target.weights[:0] if fitted is None else fitted.output_weights
    if fitted and fitted.failures:
        target = failures.restrict_target(target, fitted.failures.belief)
        cost = failures.add_failure_penalty(cost, fitted.failures.belief)
    request = Request(
        space=space,
        target=target,
        seed=seed,
        index=index,
        initial_count=initial,
        excluded_points=target.points[:0] if avoid is None else avoid,
        fitted_belief=belief,
        pending=pending,
        criterion=method.criterion,
        output_weights=output_weights,
        cost=cost,
    )
    with limit_threads(len(fitted.data) if fitted else 0):
        return search_batch(search, request, n, distinct=avoid is not None, fitted=fitted)


def search_batch(
    search: Search, first: Request, count: int, *, distinct: bool, fitted: Fit | None = None
) -> Tensor:
    """Return `count` points, starting with the `first` request. Each is pending for the next.

    With the `fitted` model of that request, the points share scores and may be replicates.
    """
    points, belief, weights = first.excluded_points[:0], first.fitted_belief, first.output_weights
    for index in range(first.index, first.index + count):
        pending = points if first.pending is None else torch.cat([first.pending, points])
        excluded = torch.cat([first.excluded_points, points]) if distinct else first.excluded_points
        request = replace(first, index=index, pending=pending, excluded_points=excluded)
        if fitted and belief:
            replicates = fitted.leading.find_points_to_repeat(index, pending)
            scorer = None
            if type(first.criterion) is Trace:
                scorer = BatchScorer(fitted.score_cache, belief, pending, first.target, weights)
            request = replace(request, replicate_points=replicates, batch=scorer)
        points = torch.cat([points, search(request)[None]])
    return points
