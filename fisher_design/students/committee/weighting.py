"""The members' weights in the prediction and in the design, for each output."""

from typing import NamedTuple

import torch
from torch import Tensor

MAX_MEMBERS = 3
"""At most this many members predict one output. Each one more costs time in every suggestion."""
MAX_GAP = 2.0
"""A member that trails the leader by more than this in log weight is inactive."""
MINOR_WEIGHT = 0.4
"""A member with less than this fraction of the leader's weight is left out of the criterion."""
MISFIT_SHARE = 0.3
"""This fraction of a member's noise counts as error, to penalize attributing signal to noise."""
MAX_LOO_RATIO, LOO_PENALTY_EXPONENT = 3.0, 1.5
"""A member is penalized if its leave-one-out error exceeds this multiple of its expected error."""
MIN_TEMPERATURE, READINGS_PER_TEMPERATURE = 4, 5
"""The evidence's temperature is at least the first, and at most the readings over the second."""
FALLBACK_WEIGHT = 0.3
"""The fallback's minimum part in the criterion, relative to that of the predicting members."""


class Scores(NamedTuple):
    """The members' scores. Each is members x outputs, and NaN where a member was not trained."""

    evidence: Tensor
    error: Tensor
    """The expected squared error under Q."""
    noise: Tensor
    loo_error: Tensor
    """The mean squared leave-one-out residual."""


def compute_log_weights(scores: Scores, misfit: Tensor, reading_counts: Tensor) -> Tensor:
    """Return the tempered log evidence less the log of the expected error, unnormalized.

    The error of Laplace's evidence grows with the number of effective parameters, so the
    temperature is half the leader's number S, estimated from error ≈ σ²S/N.
    """
    evidence, error, noise, loo_error = scores
    risk = (error + torch.maximum(misfit, MISFIT_SHARE * noise)).log()
    risk += LOO_PENALTY_EXPONENT * (loo_error / (error + noise) / MAX_LOO_RATIO).log().clamp_min(0)

    def temper_evidence(temperature: Tensor) -> Tensor:
        return (evidence / temperature - risk).nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    max_temperature = reading_counts / READINGS_PER_TEMPERATURE
    leader = temper_evidence(max_temperature).argmax(0, keepdim=True)
    S = reading_counts * (error / (error + noise)).gather(0, leader)
    return temper_evidence(torch.minimum(S / 2, max_temperature).clamp_min(MIN_TEMPERATURE))


def compute_prediction_weights(log_weight: Tensor) -> Tensor:
    """Return the normalized weights of the best members, and zero for the others."""
    cutoff = log_weight.topk(min(MAX_MEMBERS, len(log_weight)), dim=0).values[-1]
    is_dropped = (log_weight < cutoff) | (log_weight.amax(0) - log_weight > MAX_GAP)
    return log_weight.masked_fill(is_dropped, -torch.inf).softmax(0)


def compute_design_weights(weights: Tensor, expected_error: Tensor, is_fallback: Tensor) -> Tensor:
    """Return the criterion's weights: the larger prediction weights, and the fallback's minimum.

    A small model's optimal design repeats a few points, and those could never show it to be wrong.
    """
    ratio = ((weights * expected_error).nansum(0) / expected_error).clamp_max(1).nan_to_num()
    weights = weights * (weights >= MINOR_WEIGHT * weights.amax(0))
    return torch.maximum(weights, FALLBACK_WEIGHT * ratio * is_fallback[:, None])
