"""Heteroscedastic noise, which varies with the signal or with one input."""

import math

import torch
from torch import Tensor

from fisher_design.codec import Serializable

DISPERSION_EVIDENCE = 2.0
PROFILE_RETENTION_EVIDENCE = -1
"""The log evidence against constant noise that it takes to adopt a profile, and to retain one."""
PROFILE_SWITCH_EVIDENCE = 2.0
"""A profile is replaced only by one whose log likelihood is higher by this much."""
PROFILE_COVARIATE_COUNT = 2
MIN_PROFILE_Z_SCORE = 1.5
"""The covariates best rank-correlated with |residual| are tried, if one has this z-score."""
PROFILE_LOG_RATIOS = [sign * math.log(2) * k for k in range(1, 8) for sign in (1, -1)]
MAX_PROFILE_ROWS = 2000
"""The candidate values of `log_ratio`, and the number of readings that score them."""
PROFILE_T_DOF = 4
PROFILE_FIT_ITERATIONS = 8
MIN_MODEL_VARIANCE_FACTOR = 0.5
"""In `_compute_log_likelihoods`: Student's degrees of freedom, the steps, and the minimum b."""


class NoiseProfile(Serializable, frozen=True, array_like=True):
    """One output's noise standard deviation along a covariate: an input, or the signal.

    The covariate's range is mapped to t in [0, 1], and the standard deviation at t = 1 is
    e^`log_ratio` times that at t = 0. In between it is linear, or exponential if `is_exponential`.

    Attributes:
        column: The index among the d inputs on [-1, 1], then the mean, then its absolute value.
    """

    column: int
    low: float
    high: float
    log_ratio: float
    is_exponential: bool

    def __call__(self, inputs: Tensor, mean: Tensor) -> Tensor:
        """Return the variance relative to t = ½, at `inputs` (`... x d`) with `mean` (`...`)."""
        t = (_build_covariates(inputs, mean)[..., self.column] - self.low) / (self.high - self.low)
        return _compute_relative_variance(t, t.new_tensor(self.log_ratio), self.is_exponential)


def select_noise_profile(
    inputs: Tensor, mean: Tensor, residuals: Tensor, variance: Tensor, current: NoiseProfile | None
) -> NoiseProfile | None:
    """Return the profile that best explains the leave-one-out `residuals`; None for constant noise.

    Each tensor has a row for each reading of one output. `inputs` are on [-1, 1], and `mean` and
    `variance` are leave-one-out predictions. The `current` profile is retained unless another is
    clearly better, because each change costs a training run.
    """
    rows = slice(None, None, math.ceil(len(inputs) / MAX_PROFILE_ROWS))
    inputs, mean, residuals, variance = inputs[rows], mean[rows], residuals[rows], variance[rows]
    covariates = _build_covariates(inputs, mean)
    ranks = torch.cat([covariates, residuals.abs()[:, None]], 1).argsort(0).argsort(0).double()
    correlations = torch.corrcoef(ranks.T)[-1, :-1].abs().nan_to_num()
    correlation, columns = correlations.topk(PROFILE_COVARIATE_COUNT)
    if current is None and correlation[0] * math.sqrt(len(residuals)) < MIN_PROFILE_Z_SCORE:
        return None
    low, high = covariates.aminmax(dim=0)
    t = ((covariates - low) / (high - low + 1e-300)).T[columns, None]
    ratios = t.new_tensor(PROFILE_LOG_RATIOS)[:, None]
    shapes = torch.stack([_compute_relative_variance(t, ratios, flag) for flag in (False, True)])
    constant = torch.ones_like(mean)
    baselines = torch.stack([constant, current(inputs, mean) if current else constant])
    candidates = torch.cat([baselines, shapes.flatten(0, 2)])
    scores = _compute_log_likelihoods(candidates, residuals.square(), variance)
    # Averaging over all candidates, instead of taking the best, corrects for multiple testing.
    evidence = float(scores[2:].logsumexp(0) - math.log(2 * len(ratios) * len(low)) - scores[0])
    if not evidence > (PROFILE_RETENTION_EVIDENCE if current else DISPERSION_EVIDENCE):
        return None
    if current and scores[2:].max() - scores[1] < PROFILE_SWITCH_EVIDENCE:
        return current
    is_exponential, rank, k = map(int, torch.unravel_index(scores[2:].argmax(), shapes.shape[:3]))
    column = int(columns[rank])
    extremes = float(low[column]), float(high[column])
    return NoiseProfile(column, *extremes, PROFILE_LOG_RATIOS[k], bool(is_exponential))


def _build_covariates(inputs: Tensor, mean: Tensor) -> Tensor:
    return torch.cat([inputs, mean[..., None], mean.abs()[..., None]], -1)


def _compute_relative_variance(t: Tensor, log_ratio: Tensor, is_exponential: bool) -> Tensor:
    t = t.clamp(0, 1)
    if is_exponential:
        return (2 * log_ratio * (t - 0.5)).exp()
    return ((1 + log_ratio.expm1() * t) / (1 + log_ratio.expm1() / 2)).square()


def _compute_log_likelihoods(shapes: Tensor, squares: Tensor, variance: Tensor) -> Tensor:
    """Score each row of `shapes` on residuals with the variance a × shape + b × `variance`.

    a and b are fitted. With b free, an overconfident model is not mistaken for noise, and under
    Student's t neither are a few large residuals.
    """
    noise = shapes * (squares / shapes).median(1, keepdim=True).values + 1e-9 * variance.min()
    error = variance.expand_as(shapes)
    for _ in range(PROFILE_FIT_ITERATIONS):
        precision = 1 / (noise + error)
        ratio = squares * precision
        weighted = ratio * (PROFILE_T_DOF + 1) / (PROFILE_T_DOF + ratio)
        noise, error = (
            term * ((term * precision * weighted).sum(1) / (term * precision).sum(1))[:, None]
            for term in (noise, error)
        )
        error = torch.maximum(error, variance * MIN_MODEL_VARIANCE_FACTOR)
    total = noise + error
    density = total.log() + (PROFILE_T_DOF + 1) * (squares / total / PROFILE_T_DOF).log1p()
    return (-density.sum(1) / 2).nan_to_num(-1e300)
