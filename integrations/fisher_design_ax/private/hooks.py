"""Per-instance overrides on each client that has a design. Ax's classes are not patched."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ax.analysis.analysis import Analysis
from ax.api.client import Client
from ax.core.analysis_card import AnalysisCardBase
from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

from fisher_design_ax.private.overview import DesignOverview
from fisher_design_ax.private.revisions import add_revision


def install_hooks(client: Client) -> None:
    """Make `DesignOverview` the default analysis, and add a revision on each database write."""
    if "compute_analyses" not in vars(client):
        vars(client).update(
            compute_analyses=partial(_compute_analyses, client),
            _save_experiment_to_db_if_possible=partial(_save_experiment, client),
            _save_or_update_trials_in_db_if_possible=partial(_save_trials, client),
        )


def _compute_analyses(
    client: Client, analyses: Sequence[Analysis] | None = None, display: bool = True
) -> list[AnalysisCardBase]:
    analyses = [DesignOverview()] if analyses is None else analyses  # type: ignore[abstract]
    return type(client).compute_analyses(client, analyses, display)


def _save_experiment(client: Client, experiment: Experiment) -> bool:
    if client.db_settings_set:
        add_revision(experiment)
    return type(client)._save_experiment_to_db_if_possible(client, experiment)


def _save_trials(
    client: Client, experiment: Experiment, trials: Sequence[BaseTrial], **options: Any
) -> bool:
    for trial in trials if client.db_settings_set else ():
        add_revision(trial)
    save = type(client)._save_or_update_trials_in_db_if_possible
    return save(client, experiment, trials, **options)
