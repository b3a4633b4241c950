"""One call of `propose` for a snapshot, from fixed parameters to a point in the user's units."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from fisher_design.criteria import Trace
from fisher_design.design import propose
from fisher_design.method import Method
from fisher_design.remedies import select_remedy
from fisher_design.searches.base import ExhaustedError, Search
from fisher_design.space.parameters import Point, Value
from fisher_design.space.pool import Space
from fisher_design.study.resolved import ResolvedDesign
from fisher_design.study.snapshot import Snapshot


def propose_point(
    snapshot: Snapshot,
    planned: Tensor,
    fixed: Mapping[str, Value],
    *,
    method: Method | None = None,
    search: Search | None = None,
) -> Point:
    """Return the next point. Shared parameters are free unless they are `fixed`.

    Args:
        planned: The points of the same request that are not trials yet, k x d.
        method: Replaces the design's method, and disables its cost and its spec.
        search: Replaces the method's search and opening.

    Raises:
        ExhaustedError: If no point is left.
    """
    design, history, fitted = snapshot.design, snapshot.history, snapshot.get_due_fit(len(planned))
    excluded = snapshot.excluded_points
    if not design.repeats:
        excluded = torch.cat([excluded, planned])
    pinned, outputs = design.encoding.encode_fixed_values(fixed), snapshot.measured_outputs
    if history.unmeasured_outputs and history.answered_count >= design.initial_count:
        warnings.warn(history.describe_unmeasured_outputs(), stacklevel=1)
    selected = method or design.method
    target, weights = design.target, design.build_output_weights(outputs)
    uses_spec = method is None and selected.criterion
    if uses_spec and fitted and (focus := design.focus_on_spec(fitted, outputs)):
        selected = replace(selected, criterion=Trace())
        target, weights = focus
    if search is not None:
        selected = replace(selected, search=search, opening=search)
    try:
        X = propose(
            selected,
            fitted,
            _restrict_region(design, excluded, pinned),
            target,
            seed=design.seed,
            index=len(history.arms) + len(planned),
            initial=design.initial_count,
            # An unusable reading counts as pending, or it would attract every later point.
            pending=torch.cat([history.X[history.pending | history.unusable], planned]),
            avoid=excluded,
            output_weights=weights,
            cost=None if method else design.cost,
        )
    except ExhaustedError as error:
        remedy = f" Only {len(planned)} could be found: ask for no more." if len(planned) else ""
        region = "pool" if design.candidates else "search space"
        raise ExhaustedError(f"The {region} is exhausted. {error}{remedy}") from None
    return design.region.decode_suggestion(X, fixed)


def _restrict_region(design: ResolvedDesign, excluded: Tensor, pinned: dict[int, float]) -> Space:
    if (space := design.region.restrict(excluded, pinned)) is not None:
        return space
    condition = "with these fixed_parameters" if pinned else "within the search space"
    if pinned and design.settings.shared:
        condition = "with this batch's shared values; the next batch will have others"
    remedy = select_remedy(
        python="Call configure_design with more candidates, or with repeats=True.",
        command="Add candidates or set repeats = true in the description, and run update.",
    )
    raise ExhaustedError(f"It has no unused candidates {condition}. {remedy}")
