"""Conversion of an Ax search space to an encoding, and to a design resolved against it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from ax.core import parameter as ax
from ax.core.search_space import SearchSpace
from ax.exceptions.core import SearchSpaceExhausted
from ax.utils.common.logger import get_logger

from fisher_design.searches.base import ExhaustedError
from fisher_design.settings import Settings
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import (
    Choice,
    Constraint,
    Derived,
    Fixed,
    Parameter,
    Range,
    Scale,
)
from fisher_design.study.resolved import ResolvedDesign
from fisher_design_ax.experiment.rows import check_limit_metrics

logger = get_logger(__name__)

EVEN_STEP_TOLERANCE = 1e-6
"""A choice is evenly spaced if its steps agree within this relative tolerance."""


class DesignExhaustedError(SearchSpaceExhausted, ValueError):
    """No point is left to suggest. Ax's orchestrator then ends the experiment."""


@contextmanager
def translate_exhaustion() -> Iterator[None]:
    """Convert the core's `ExhaustedError` to `DesignExhaustedError`."""
    try:
        yield
    except ExhaustedError as error:
        raise DesignExhaustedError(str(error)) from None


def resolve_design(settings: Settings, space: SearchSpace) -> ResolvedDesign:
    """Resolve the settings against an Ax search space, and log any infeasible candidates."""
    check_limit_metrics(settings.output_names)
    design = ResolvedDesign(settings, build_encoding(space))
    pool = design.candidates
    if pool and (infeasible_count := len(pool.table) - len(pool.feasible_points)):
        logger.warning(
            f"{infeasible_count:,} of {len(pool.table):,} candidates lie outside the bounds or "
            "constraints, and will not be suggested."
        )
    return design


def build_encoding(space: SearchSpace) -> Encoding:
    """Build the encoding of `space`. Ax's transforms work row by row, too slowly for a pool."""
    if parents := [name for name, p in space.parameters.items() if p.is_hierarchical]:
        raise ValueError(
            f"Hierarchical search spaces are not supported, and {parents} have "
            "dependent_parameters. Remove those, or run one experiment per branch."
        )
    constraints = [
        Constraint(dict(c.constraint_dict), c.bound, c.is_equality)
        for c in space.parameter_constraints
    ]
    constrained = {name for constraint in constraints for name in constraint.weights}
    parameters = [_convert_parameter(p, p.name in constrained) for p in space.parameters.values()]
    return Encoding(parameters, constraints, space.backfill_values())


def _convert_parameter(p: ax.Parameter, is_constrained: bool) -> Parameter:
    if isinstance(p, ax.RangeParameter):
        scale: Scale = "log" if p.log_scale else "logit" if p.logit_scale else "linear"
        if is_constrained:  # a linear constraint is not linear in the logit
            scale = "linear"
        return Range(p.name, p.lower, p.upper, p.python_type, scale, p.digits)
    if isinstance(p, ax.ChoiceParameter):
        return Choice(p.name, tuple(p.values), p.is_ordered, _infer_choice_scale(p))
    if isinstance(p, ax.FixedParameter):
        return Fixed(p.name, p.value)
    if isinstance(p, ax.DerivedParameter):
        weights = dict(p.parameter_names_to_weights)
        return Derived(p.name, weights, p.intercept, p.python_type, p.expression_str)
    raise TypeError(f"{p.name!r} is a {type(p).__name__}. Use one of Ax's parameter classes.")


def _infer_choice_scale(p: ax.ChoiceParameter) -> Scale:
    """Return Ax's scale, unless Ax inferred a log scale for evenly spaced values.

    It does so for a stepped range such as 1, 2, ..., 100, even under `scaling="linear"`.
    """
    if not p.log_scale:
        return "linear"
    steps = np.diff(np.sort(np.array(p.values, dtype=float)))
    default_choice = ax.ChoiceParameter(
        p.name, p.parameter_type, p.values, True, sort_values=True, bypass_cardinality_check=True
    )
    is_even = np.allclose(steps, steps[0], rtol=EVEN_STEP_TOLERANCE, atol=0)
    return "linear" if is_even and default_choice.log_scale else "log"
