"""The fields of an experiment that Ax's storage loses. The design's node saves them."""

from ax.core.experiment import Experiment

from fisher_design.codec import JsonObject, Serializable
from fisher_design_ax.experiment.rows import Row, iterate_rows
from fisher_design_ax.private import full_precision, objective


class Supplement(Serializable, frozen=True):
    """Its fields are keys of the saved node.

    Attributes:
        readings: At full precision; empty if the node was saved without an experiment.
        placeholder: The placeholder objective's output, if any.
        one_output: Whether the objective was a `OneOutput`.
        parameter_values: Each parameter's backfill and default value, which Ax 1.3 left out of
            its JSON. It is read but never written.
    """

    readings: str = ""
    placeholder: str | None = None
    one_output: bool = False
    parameter_values: JsonObject | None = None

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> Supplement:
        config = objective.get_user_config(experiment)
        return cls(
            full_precision.serialize_readings(iterate_rows(experiment.data)),
            objective.get_placeholder_output(experiment),
            config is not None and isinstance(config.objective, objective.OneOutput),
        )

    def to_json(self) -> JsonObject:
        return {key: getattr(self, key) for key in ("readings", "placeholder", "one_output")}

    def restore(self, experiment: Experiment) -> list[Row] | None:
        """Update a loaded experiment, and return the saved `readings` if there are any."""
        space = experiment.search_space
        if self.parameter_values and experiment.db_id is None:  # a database has its own
            for name in self.parameter_values.keys() & space.parameters.keys():
                values = self.parameter_values[name]
                space[name]._backfill_value, space[name]._default_value = values
        objective.restore_objective(experiment, self.placeholder, self.one_output)
        return full_precision.restore_readings(experiment, self.readings) if self.readings else None
