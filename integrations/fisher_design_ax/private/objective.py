"""Single-output objectives, including the placeholder that Ax requires if the user sets none."""

from typing import Self

from ax.core.experiment import Experiment
from ax.core.metric import Metric
from ax.core.objective import Objective
from ax.core.optimization_config import OptimizationConfig
from ax.storage.json_store.encoders import objective_to_dict
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY


class OneOutput(Objective):
    """An objective on one output. It is never parsed as a formula, so any name is valid."""

    @classmethod
    def from_metric(cls, metric: Metric, minimize: bool = False) -> Self:
        parsed = ([metric.name], [[(metric.name, -1.0 if minimize else 1.0)]])
        signatures = {metric.name: metric.signature}
        return cls(cls.__name__.lower(), metric_name_to_signature=signatures, _parsed=parsed)


class Placeholder(OneOutput):
    """The objective until the user sets one."""


def get_user_config(experiment: Experiment) -> OptimizationConfig | None:
    """Return the optimization config, or None if its objective is the placeholder."""
    config = experiment.optimization_config
    return None if config is None or isinstance(config.objective, Placeholder) else config


def get_placeholder_output(experiment: Experiment) -> str | None:
    """Return the placeholder objective's output, or None if there is no placeholder."""
    config = experiment.optimization_config
    return config.objective.metric_names[0] if config and not get_user_config(experiment) else None


def set_placeholder(experiment: Experiment, output: str) -> None:
    """Set a placeholder on `output`, even if Ax's orchestrator has made the config immutable."""
    objective = Placeholder.from_metric(experiment.metrics[output])
    experiment._optimization_config = OptimizationConfig(objective)


def restore_objective(experiment: Experiment, placeholder: str | None, is_one_output: bool) -> None:
    """Restore a `Placeholder` on that output or a `OneOutput`: a database returns only formulas."""
    if experiment.db_id is None or (config := get_user_config(experiment)) is None:
        return
    expression = config.objective.expression
    if expression == placeholder and not config.outcome_constraints:
        set_placeholder(experiment, expression)
    elif is_one_output:
        name = config.objective.metric_names[0]
        if expression in (name, f"-{name}"):
            config.objective = OneOutput.from_metric(experiment.metrics[name], expression != name)


for _objective_class in (OneOutput, Placeholder):
    CORE_ENCODER_REGISTRY[_objective_class] = objective_to_dict
    CORE_DECODER_REGISTRY[_objective_class.__name__] = _objective_class.from_metric
