"""Changes to a search space or to a trial's inputs, for which Ax has no public API."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig
from ax.api.utils.instantiation.from_config import parameter_from_config
from ax.core.arm import Arm
from ax.core.data import Data, DataRow
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.parameter import ChoiceParameter, Parameter
from ax.core.search_space import SearchSpace
from ax.core.types import TParameterization, TParamValue

from fisher_design_ax.experiment.curves import rename_arm
from fisher_design_ax.experiment.search_space import build_encoding
from fisher_design_ax.private.full_precision import copy_readings_to_trials
from fisher_design_ax.private.node import FisherDesignNode

ParameterConfig = RangeParameterConfig | ChoiceParameterConfig | DerivedParameterConfig


def build_parameter(
    config: ParameterConfig, old: Parameter | None, backfill: TParamValue
) -> Parameter:
    """Build the parameter that replaces `old`, with the value `backfill` for earlier trials."""
    new = parameter_from_config(config)
    if old is not None and new.parameter_type != old.parameter_type:
        raise ValueError(
            f"{config.name!r} is of type {old.python_type.__name__}, and its trials stay so. Keep "
            "that type, or add a parameter under another name."
        )
    if backfill is not None and not new.is_valid_type(backfill):
        raise ValueError(
            f"The backfill {backfill!r} is not of the type of {config.name!r}, "
            f"{new.python_type.__name__}."
        )
    new._backfill_value = None if backfill is None else new.python_type(backfill)
    return new


def set_linear_scale(parameter: Parameter) -> None:
    """Clear the log scale that Ax infers for a choice, which would bar it from constraints."""
    if isinstance(parameter, ChoiceParameter):
        parameter._log_scale = False


def replace_space(experiment: Experiment, space: SearchSpace) -> None:
    """Set the search space directly, because Ax's setter rejects a new parameter."""
    if experiment.immutable_search_space_and_opt_config:
        raise ValueError(
            "The search space is immutable, as Ax's orchestrator leaves it. Start a new "
            "experiment, and attach these measurements to it."
        )
    experiment._search_space = space


def backfill_status_quo(node: FisherDesignNode) -> None:
    """Backfill each added parameter in the status quo. Ax cannot load an incomplete one."""
    experiment = node.experiment
    status_quo = experiment.status_quo
    if status_quo is None:
        return
    values = {name: value for name, value in status_quo.parameters.items() if value is not None}
    if values.keys() >= experiment.search_space.parameters.keys():
        return
    encoding = build_encoding(experiment.search_space)
    point = encoding.complete_point(encoding.backfill | values) | values
    trials = [trial for trial in experiment.trials.values() if len(trial.arms) == 1]
    replace_points(node, {t.index: point for t in trials if t.arms[0].name == status_quo.name})
    experiment._status_quo = Arm(point, status_quo.name)


def replace_points(node: FisherDesignNode, points: Mapping[int, TParameterization]) -> None:
    """Replace the inputs of single-arm trials with `points`, by index, and keep their readings.

    An arm keeps its name and its role as status quo. If it is shared with a trial that does not
    get the same inputs, that trial keeps the name and the changed arm gets a new one.
    """
    if not points:
        return
    experiment, new_names = node.experiment, {}
    arms = {index: Arm(point) for index, point in points.items()}
    signatures = defaultdict(set)  # that each arm name would have after the change
    for trial in experiment.trials.values():
        for arm in trial.arms:
            signatures[arm.name].add(arms.get(trial.index, arm).signature)
    # The strategy has a copy of each run, which would write the old arm back to a database.
    copies = {run.db_id: run for run in node.generation_strategy._generator_runs if run.db_id}
    for index, arm in arms.items():
        trial = experiment.trials[index]
        (old_arm,), (run,) = trial.arms, trial.generator_runs
        if len(signatures[old_arm.name]) == 1:
            _replace_arm(experiment, old_arm, arm)
        else:
            trial._num_arms_created += 1  # or the proposed name could be the shared one
            trial._check_existing_and_name_arm(arm)
            rename_arm(trial, old_arm.name, arm.name)
            new_names[index] = arm.name
        table = GeneratorRun([arm])._arm_weight_table
        run._arm_weight_table = copies.get(run.db_id or 0, run)._arm_weight_table = table
    rows: Sequence[DataRow] = experiment.data._data_rows
    for row in rows:
        row.arm_name = new_names.get(row.trial_index, row.arm_name)
    experiment.data = Data(data_rows=rows)
    if experiment.db_id is not None:
        copy_readings_to_trials(experiment, points)  # full-precision readings are keyed by arm name
    node.cache.snapshot = None


def _replace_arm(experiment: Experiment, old_arm: Arm, arm: Arm) -> None:
    """Register `arm` instead of `old_arm`, under the same name."""
    arm._name = old_arm.name
    if experiment.arms_by_signature.get(old_arm.signature) == old_arm:
        del experiment._arms_by_signature[old_arm.signature]
    experiment._arms_by_signature.setdefault(arm.signature, arm)
    experiment._arms_by_name[arm.name] = arm
    if experiment.status_quo is not None and experiment.status_quo.name == arm.name:
        experiment._status_quo = arm
