"""Revision logs of an experiment and its trials, for optimistic concurrency in a database.

A log is a string that gains a random token with each change. A copy includes every stored
change if and only if the stored log is a prefix of the copy's.
"""

import secrets

from ax.core.base_trial import BaseTrial
from ax.core.experiment import Experiment

REVISIONS = "fisher_design_revisions"
"""The log's key in the properties of an experiment or a trial, and in a saved node."""


def get_revisions(owner: Experiment | BaseTrial) -> str:
    return owner._properties.get(REVISIONS, "")


def add_revision(owner: Experiment | BaseTrial) -> None:
    owner._properties[REVISIONS] = get_revisions(owner) + secrets.token_hex(4)
