"""Failed trials: a probit classifier, which penalizes the criterion and restricts Q."""

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.measurements import Measurements
from fisher_design.observation.links import Links
from fisher_design.observation.outliers import find_diverged_values
from fisher_design.searches.base import Cost
from fisher_design.space.target import Target
from fisher_design.students.kernel import KernelStudent

FAILURE_PENALTY_EXPONENT = 4
"""A point's gain is multiplied by this power of the probability that its trial succeeds."""
MIN_RELATIVE_SUCCESS = 0.5
"""A point is measurable if its probability of success is at least this fraction of the highest."""
FAILURE_CLASSIFIER = KernelStudent(profiles=("matern52",))


def find_off_scale_values(readings: Measurements, links: Links) -> tuple[Tensor, Tensor]:
    """Return two n x m masks: latent `readings` too extreme to fit, and the failures among them.

    A reading on a declared bound is valid, however extreme. A limit that the median satisfies, such
    as "<1000" among values near 1, is uninformative, but its trial has not failed.
    """
    is_on_bound = readings.Y.eq(links.low) | readings.Y.eq(links.high)
    is_off_scale = find_diverged_values(readings) & ~is_on_bound
    is_satisfied = readings.censoring_signs * (readings.Y.nanmedian(0).values - readings.Y) > 0
    return is_off_scale, is_off_scale & ~is_satisfied


def build_outcome_data(
    data: Measurements, is_failure: Tensor, failed: Tensor | None
) -> Measurements | None:
    """Return 1 or 0 for each trial's success; None if `is_failure` and `failed` have no entry."""
    failed = data.X[:0] if failed is None else failed.double()
    if not (len(failed) or is_failure.any()):
        return None
    succeeded = torch.cat([~is_failure.any(1), is_failure.new_zeros(len(failed))])
    ids = torch.cat([data.ids, -1 - torch.arange(len(failed)).to(data.ids)])
    return Measurements(torch.cat([data.X, failed]), succeeded.double()[:, None], ids=ids)


def is_measurable(probability: Tensor, max_probability: Tensor) -> Tensor:
    return probability >= max_probability * MIN_RELATIVE_SUCCESS


def restrict_target(target: Target, success: Belief) -> Target:
    """Return Q without the nodes where the probability of `success` fails `is_measurable`."""
    nodes = target.quadrature
    probability = success.mean(nodes.points)[:, 0]
    mask = is_measurable(probability, probability[nodes.weights > 0].max())
    return Target(nodes.points[mask], nodes.weights[mask], is_uniform=target.is_uniform)


def add_failure_penalty(cost: Cost | None, success: Belief) -> Cost:
    """Return `cost` divided by a power of the probability of `success`.

    The first power would give the expected cost of one reading. But the error is largest at the
    boundary of the measurable region, and would repeatedly attract the design across it.
    """

    def compute_penalized_cost(X: Tensor) -> Tensor:
        risk = success.mean(X)[:, 0].clamp_min(1e-12) ** -FAILURE_PENALTY_EXPONENT
        return risk if cost is None else risk * cost(X)

    return compute_penalized_cost
