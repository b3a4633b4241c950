"""The record of every output name that an experiment has had, stored in its properties.

A completed trial without a reading is a failure, unless it measured an output of an earlier design.
"""

from collections.abc import Iterable

from ax.core.experiment import Experiment

_KEY = "fisher_design_outputs"


def get_declared_outputs(experiment: Experiment) -> set[str] | None:
    """Return every name that has been an output, or None without a record, as before 0.4.0."""
    return set(experiment._properties[_KEY]) if _KEY in experiment._properties else None


def declare_outputs(experiment: Experiment, names: Iterable[str]) -> None:
    """Add `names` to the record. Without a record, any metric may have been an output."""
    previous = get_declared_outputs(experiment) or experiment.data.metric_names
    experiment._properties[_KEY] = sorted({*previous, *names})
