"""Previewing the next points, and changing the search space of a study in progress."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import pandas as pd
from ax.api.client import Client
from ax.api.configs import DerivedParameterConfig
from ax.core.observation import ObservationFeatures
from ax.core.parameter_constraint import ParameterConstraint
from ax.core.search_space import SearchSpace
from ax.core.types import TParameterization, TParamValue
from ax.exceptions.core import UserInputError
from ax.utils.common.random import with_rng_seed

from fisher_design.size_limits import check_size, validate_integer
from fisher_design.space.encoding import Encoding
from fisher_design.study.history import History
from fisher_design_ax.experiment.search_space import resolve_design
from fisher_design_ax.private import client as internals
from fisher_design_ax.private.changes import (
    ParameterConfig,
    backfill_status_quo,
    build_parameter,
    replace_space,
    set_linear_scale,
)


def preview(
    client: Client, n: int, *, fixed_parameters: TParameterization | None = None
) -> pd.DataFrame:
    """Return the points that `client.get_next_trials(n)` would suggest now, and change nothing."""
    check_size("measured points", validate_integer("n", n))
    node = internals.get_node(client)
    experiment = node.restore_experiment()
    uncopied = [experiment.runner, *experiment.metrics.values()]  # these may hold connections
    strategy = deepcopy(node.generation_strategy, {id(o): o for o in uncopied})
    fixed = ObservationFeatures(dict(fixed_parameters)) if fixed_parameters else None
    with with_rng_seed(internals.get_seed(client)):
        runs = strategy.gen(strategy.experiment, n=1, fixed_features=fixed, num_trials=n)
    return pd.DataFrame([run.arms[0].parameters for (run,) in runs])


def update_space(
    client: Client,
    parameters: Sequence[ParameterConfig],
    backfill: Mapping[str, TParamValue] | None = None,
    *,
    constraints: Sequence[str] | None = None,
) -> None:
    """Change or add parameters. All data are retained, and an error changes nothing.

    Args:
        parameters: Each replaces the parameter of its name, or is added. The others stay.
        backfill: The value that each added parameter had in the trials so far.
        constraints: Replaces all the constraints, such as `["a + b <= 1"]`. By default they stay.
    """
    node, values = internals.get_node(client), dict(backfill or {})
    experiment, history = node.restore_experiment(), node.get_snapshot().history
    old = experiment.search_space
    configs = [parameters] if isinstance(parameters, ParameterConfig) else list(parameters)
    if not all(isinstance(config, ParameterConfig) for config in configs):
        raise TypeError("parameters is a list of Ax's configs, such as RangeParameterConfig.")
    if len({config.name for config in configs}) < len(configs):
        raise ValueError("parameters names one parameter twice. Keep one.")
    added = [config for config in configs if config.name not in old.parameters]
    required = [config.name for config in added if type(config) is not DerivedParameterConfig]
    stored = old.backfill_values()
    if extra := [k for k, value in values.items() if k not in required and stored.get(k) != value]:
        raise ValueError(f"backfill names {extra}, but is only for added parameters: {required}.")
    missing = [name for name in required if values.get(name) is None]
    if missing and (experiment.trials or experiment.status_quo):
        raise ValueError(f"Give the value of {missing} in the existing trials, as its backfill.")
    values |= stored
    changed = {
        c.name: build_parameter(c, old.parameters.get(c.name), values.get(c.name)) for c in configs
    }
    new_constraints = old.parameter_constraints
    if constraints is not None:
        expressions = [constraints] if isinstance(constraints, str) else constraints
        new_constraints = list(map(_parse_constraint, expressions))
    for name in changed.keys() & {name for c in new_constraints for name in c.constraint_dict}:
        set_linear_scale(changed[name])
    space = SearchSpace(list((old.parameters | changed).values()), list(new_constraints))
    _check_trials_encodable(history, resolve_design(node.settings, space).encoding)
    replace_space(experiment, space)
    backfill_status_quo(node)
    internals.save_to_database(client)


def _parse_constraint(text: str) -> ParameterConstraint:
    try:
        return ParameterConstraint(inequality=text)
    except UserInputError as error:  # Ax's message recommends an argument that is not offered here
        raise UserInputError(
            f"The constraint {text!r} is not a linear inequality, such as 'a + 2 * b <= 1'."
        ) from error


def _check_trials_encodable(history: History, encoding: Encoding) -> None:
    """Raise if the new `encoding` cannot represent a measured or running trial."""
    rows = (history.measured | history.pending).nonzero()[:, 0].tolist()
    points = [encoding.backfill | history.points[row] for row in rows]
    for name, parameter in encoding.parameters.items():
        values = [point.get(name) for point in points]
        if axis := encoding.axes.get(name):
            is_valid = np.isfinite(axis.encode(values)).all(1).tolist()
        else:
            fixed = encoding.fixed.get(name)
            is_valid = [fixed is None or value == fixed.value for value in values]
        if not all(is_valid):
            position = is_valid.index(False)
            raise ValueError(
                f"Trial {history.arms[rows[position]][0]} has {name} = {values[position]!r}, which "
                f"{parameter} cannot encode, so the model would lose it. Keep that value declared; "
                "a pool of candidates without it keeps it from being suggested."
            )
