"""Completing trials with readings of any type, and abandoning them."""

from collections.abc import Mapping, Sequence

from ax.api.client import Client
from ax.core.trial_status import TrialStatus

from fisher_design_ax.experiment.rows import encode_readings
from fisher_design_ax.private import client as internals
from fisher_design_ax.running.outcomes import ReturnTypeError, check_outcome, parse_outcome


def complete_trial(client: Client, trial_index: int, raw_data: Mapping[str, object]) -> TrialStatus:
    """Complete a trial, with limits, binary outcomes and curves too. An error changes nothing.

    Args:
        raw_data: By output: a number, a limit such as "<0.5" or "≥90", either of these in a pair
            with its SEM, or None. A binary output takes a boolean, or a word such as "pass".
            A curve takes an array, with NaN for a gap.
    """
    experiment = internals.get_experiment(client)
    output_columns = internals.get_node(client).get_design().output_columns
    if (trial := experiment.trials.get(trial_index)) is None:
        raise ValueError(f"There is no trial {trial_index!r}. Give an index from get_next_trials.")
    if not trial.status.is_running:
        raise ValueError(
            f"Trial {trial_index} is {trial.status.name}, not running. To correct a reading, use "
            "client.attach_data; to add a measurement, fda.attach_measurements."
        )
    try:
        outcome = parse_outcome(raw_data, output_columns, allow_notes=False)
        check_outcome(outcome, output_columns)
        for reading_error in outcome.errors.values():
            raise reading_error
    except (ReturnTypeError, ValueError) as error:
        raise ValueError(f"Trial {trial_index} is left running. {error}") from None
    values = encode_readings(outcome.readings, output_columns, trial, trial.arms[0].name)
    return internals.complete_with_values(client, trial.index, values)


def abandon_trials(client: Client, indices: Sequence[int]) -> None:
    """Abandon trials that have no reading, failed ones included. An error changes nothing."""
    experiment = internals.get_experiment(client)
    history = internals.get_node(client).get_snapshot().history
    if unknown := sorted(set(indices) - experiment.trials.keys()):
        raise ValueError(f"The study has no trials {unknown}. Give ids from a sheet.")
    with_readings = set(history.trial_index[(history.measured | history.superseded).numpy()])
    if measured := sorted(with_readings.intersection(indices)):
        raise ValueError(
            f"Trials {measured} have readings, which abandoning would discard. If those are wrong, "
            "first record 'failed' in their place."
        )
    trials = [experiment.trials[index].mark_abandoned(unsafe=True) for index in set(indices)]
    internals.save_to_database(client, trials)
