"""Configuring a design on an Ax client, and retrieving its model and data."""

from collections.abc import Sequence
from typing import Unpack

import pandas as pd
from ax.api.client import Client
from ax.core.map_metric import MapMetric
from ax.core.optimization_config import OptimizationConfig
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.transition_criterion import TransitionCriterion

from fisher_design.model.fitted import FittedModel
from fisher_design.outputs.declarations import Output, find_curves
from fisher_design.settings import Options, Outputs, Settings
from fisher_design.study.resolved import ResolvedDesign
from fisher_design_ax.experiment.history import read_history
from fisher_design_ax.experiment.rows import iterate_rows
from fisher_design_ax.experiment.search_space import resolve_design
from fisher_design_ax.private import client as internals
from fisher_design_ax.private.node import FisherDesignNode
from fisher_design_ax.private.objective import (
    OneOutput,
    get_placeholder_output,
    get_user_config,
    set_placeholder,
)
from fisher_design_ax.private.outputs import declare_outputs, get_declared_outputs
from fisher_design_ax.private.records import store_loaded_records


def configure_design(client: Client, outputs: Outputs, **options: Unpack[Options]) -> None:
    """Make `client.get_next_trials` suggest the most informative points about `outputs`.

    Call it again to change options mid-experiment. The data, omitted options and a user-defined
    objective are retained; the design ignores the objective. An error changes nothing.

    Args:
        client: A client whose experiment is configured.
        outputs: The measured values to model: each a name, an `Output`, a `BinaryOutput` or a
            `CurveOutput`. A bare name keeps an earlier call's declaration. Other metrics are
            ignored.
        method: A name such as "auto" (the default), "multi_point" or "gp", or a `Method`.
        seed: Fixes every draw. By default the client's `random_seed`, or else drawn once and saved.
        initial_trials: The number of points chosen without a model, attached ones included. By
            default 5, plus 3 for each input column, and at most 30.
        target: Where the model will be used: a DataFrame of example inputs, or a dict of frozen
            `scipy.stats` distributions by parameter. By default uniform, on the pool if any.
        target_weights: A weight for each row of `target`, or the name of its column of weights.
        candidates: A DataFrame. Only its feasible rows are suggested.
        repeats: Whether a point may be suggested again. By default yes, but not from a pool.
        output_weights: Weights on the squared errors in the outputs' own units, by name; 1 for an
            output left out. By default each output counts relative to its variance.
        cost: A column of `candidates`, or a function from a dict of parameters to a positive
            number. The criterion is then the gain per cost.
        spec: Limits (low, high) by output, of which either may be None. The design learns where
            they hold, more than the whole surface.
        shared: Parameters that have one value for a whole batch, which the design picks.
    """
    experiment, previous = internals.get_experiment(client), internals.find_node(client)
    if previous is not None:
        previous.restore_experiment()
    else:
        store_loaded_records(experiment, {}, iterate_rows(experiment.data))
        if options.get("seed") is None:
            options["seed"] = internals.get_seed(client)
    settings = Settings.from_options(outputs, options, previous.settings if previous else None)
    design = resolve_design(settings, experiment.search_space)
    if any(output != Output(name) for name, output in design.output_columns.items()):
        read_history(experiment, design, get_declared_outputs(experiment), {}).check_declarations()

    if previous is not None:
        previous.clear_warm_start()
    names = design.settings.output_names
    for name in names:
        if name not in experiment.metrics:
            experiment.add_metric(MapMetric(name=name))
    declare_outputs(experiment, names)
    if get_user_config(experiment) is None and get_placeholder_output(experiment) not in names:
        set_placeholder(experiment, names[0])
    _install_design(client, design)


def optimize_with_model(
    client: Client, *, maximize: str | None = None, minimize: str | None = None
) -> None:
    """Make `client.get_next_trials` optimize the objective of `client.configure_optimization`.

    Ax's stock acquisition runs on the design's model, which goes on learning from every trial.
    The pool and `repeats` still hold, and `cost` does not. `configure_design` returns to learning.

    Args:
        maximize: An output that becomes the objective. Outcome constraints stay. Unlike in Ax's
            formulas, any name will do, such as "yield" or "band gap".
        minimize: The same, for the minimum.
    """
    experiment, node = internals.get_experiment(client), internals.get_node(client)
    design, config = node.get_design(), get_user_config(experiment)
    outputs = design.settings.output_names
    if names := [name for name in (maximize, minimize) if name is not None]:
        if len(names) > 1 or names[0] not in outputs:
            raise ValueError(f"Name one of {outputs} to optimise, not {names}.")
        objective = OneOutput.from_metric(experiment.metrics[names[0]], minimize is not None)
        config = OptimizationConfig(objective, config.outcome_constraints if config else None)
    if config is None:
        raise ValueError(
            "There is no objective to optimise. Name an output as maximize= or minimize=, or call "
            "client.configure_optimization first."
        )
    reported = experiment.lookup_data().metric_names
    if reported and (unreported := sorted(config.metric_names - reported)):
        raise ValueError(
            f"No trial has reported {unreported}; they report {sorted(reported)}. Attach readings, "
            "or call client.configure_optimization with other metrics."
        )
    if names:
        experiment.optimization_config = config
    _install_design(client, design, optimizing=True)


def generation_node(
    outputs: Outputs,
    *,
    name: str | None = None,
    transition_criteria: Sequence[TransitionCriterion] = (),
    **options: Unpack[Options],
) -> GenerationNode:
    """Return the design as a node of a longer strategy. See `configure_design` for the options.

    Args:
        name: The node's name in other nodes' criteria. By default the method's name.
        transition_criteria: When to leave the node: `RmseReached`, or any of Ax's.
    """
    settings = Settings.from_options(outputs, options)
    return FisherDesignNode(settings, name=name, transition_criteria=transition_criteria)


def generation_strategy(outputs: Outputs, **options: Unpack[Options]) -> GenerationStrategy:
    """Return the strategy for an experiment that you assemble. See `configure_design`."""
    return _build_strategy(generation_node(outputs, **options))


def fitted_model(client: Client | GenerationStrategy) -> FittedModel:
    """Return the model fitted to all data so far. This changes no later suggestion."""
    return internals.get_node(client).get_model()


def measured_curves(client: Client | GenerationStrategy) -> pd.DataFrame:
    """Return the curves' readings exactly as reported, with a row for each trial that has any."""
    history = internals.get_node(client).get_snapshot().history
    if not (curves := find_curves(history.output_columns)):
        raise ValueError("This design has no CurveOutput. client.summarize() has its readings.")
    table = pd.DataFrame(history.Y.numpy(), history.trial_index, history.column_names, copy=True)
    return table[[name for curve in curves.values() for name in curve.columns]].dropna(how="all")


def candidate_rows(client: Client | GenerationStrategy) -> pd.Series:
    """Return the index label in `candidates` of each trial that is one of its rows."""
    snapshot = internals.get_node(client).get_snapshot()
    if snapshot.design.candidates is None:
        raise ValueError("This design has no pool. Pass candidates= to configure_design.")
    is_candidate, labels = snapshot.design.candidates.find_labels(snapshot.history.X)
    return pd.Series(labels, snapshot.history.trial_index[is_candidate.numpy()], name="row")


def _install_design(client: Client, design: ResolvedDesign, *, optimizing: bool = False) -> None:
    node = FisherDesignNode(design.settings, optimizing=optimizing)
    node.cache.set_design(design, internals.get_experiment(client).search_space)
    internals.replace_strategy(client, _build_strategy(node))


def _build_strategy(node: GenerationNode) -> GenerationStrategy:
    return GenerationStrategy(name="fisher-design", nodes=[node])
