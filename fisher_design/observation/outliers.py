"""Outliers, under a contaminated normal likelihood, and runs that have diverged.

A reading is an outlier if a gross error explains it better than its leave-one-out prediction. An
isolated outlier may be the only evidence of a narrow feature, so it adds a variance term to the
belief and is measured again. If the second reading agrees, both are accepted.
"""

import math

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.weights import WeightBelief
from fisher_design.families.network import Network
from fisher_design.measurements import Measurements
from fisher_design.observation.coverage import find_high_leverage_points
from fisher_design.space.schema import ColumnSchema

OUTLIER_PRIOR = 0.002
"""The prior probability of a gross error, of the output's standard deviation or more."""
MIN_OUTLIER_RESIDUAL = 0.05
"""A smaller residual, in standard units, is never a gross error, however low the noise."""
MAX_OUTLIER_FRACTION = 0.15
"""At most this fraction of an output's readings are outliers."""
DIVERGED_GAP = 1e4
"""A value has diverged if it is this many times as far from the median as any of the rest."""
MISSING_CODE_GAP = 100.0
"""`DIVERGED_GAP` for a value that recurs, as the missing-value code -999 does."""
MAX_STEP_SCATTER = 10
"""Distant values whose range is below this multiple of the bulk's radius lie beyond a step."""
OVERFLOW_MAGNITUDE = 1e150
"""The square of a larger value nearly overflows."""
NEIGHBOR_AGREEMENT_RATIO = 0.5
"""A residual is confirmed if its nearest neighbor's is at least this fraction of it."""
NEW_OUTLIER_ODDS_FRACTION = 0.5
"""A new outlier needs this fraction of the highest log odds among the new ones."""
TRIM_QUANTILE = 0.9
TRIMMED_CHI2_MEAN = 0.62
MIN_ROBUST_SCALE = 1e-3
"""The robust scale's quantile, the mean of a χ²₁ below that quantile, and the scale's minimum."""
MAX_BUMPS = 16
BUMP_STEEPNESS = 2.5
"""The number of outliers that get a bump, and a bump's inverse width relative to its radius."""
BUMP_HEIGHT_FRACTION = 0.5
MAX_BUMP_RESIDUAL = 8
"""A bump's prior standard deviation is this fraction of the residual, capped in standard units."""


def find_diverged_values(data: Measurements) -> Tensor:
    """Return the n x m mask of values that are orders of magnitude from the rest.

    They lie beyond a gap of `DIVERGED_GAP`, or of `MISSING_CODE_GAP` if the first value past it
    recurs. The rest must have a common scale, since the tail of a peak spans decades by itself.
    Distant values that scatter like the rest are the other side of a step, and have not diverged.
    """
    distance = (data.Y - data.Y.nanmedian(0).values).abs()
    mask = distance > OVERFLOW_MAGNITUDE
    for k in (distance > MISSING_CODE_GAP * distance.nanmedian(0).values).any(0).nonzero()[:, 0]:
        ordered = distance[data.observed[:, k], k].sort().values
        half, quarter = len(ordered) // 2, len(ordered) // 4
        below, above = ordered[half:-1], ordered[half + 1 :]
        is_code = above.diff(append=above.new_zeros(1)) == 0
        gaps = above > below * torch.where(is_code, MISSING_CODE_GAP, DIVERGED_GAP)
        gaps &= below < MISSING_CODE_GAP * ordered[quarter]
        if gaps.any():
            beyond, bulk_radius = distance[:, k] >= above[gaps][0], below[gaps][0]
            scatter = data.Y[beyond, k].max() - data.Y[beyond, k].min()
            mask[:, k] |= beyond & ~((scatter > 0) & (scatter < MAX_STEP_SCATTER * bulk_radius))
    return mask


def find_outliers(
    inputs: Tensor,
    schema: ColumnSchema,
    weights: Tensor,
    residuals: Tensor,
    variances: Tensor,
    previous: Tensor,
) -> Tensor:
    """Return the n x m mask of outliers.

    Args:
        inputs: The measured points on [-1, 1], n x d.
        weights: The weights of K leave-one-out predictions of each value, K x 1 x m.
        residuals: Their residuals, K x n x m, in standard units; NaN to skip a value.
        variances: The expected square of each residual.
        previous: The outliers so far. Only the most extreme new ones are added, since a gross error
            inflates its neighbors' residuals too.
    """
    squares = residuals.square()
    scale = _estimate_robust_scale((squares / variances).masked_fill(previous, torch.nan))
    variances = variances * scale
    inflated = variances + squares.clamp_min(1)  # the variances given a gross error
    log_ratio = (squares * (1 / inflated - 1 / variances) + (inflated / variances).log()) / 2
    log_ratio = (weights.log() + log_ratio).masked_fill(weights == 0, -torch.inf)
    log_odds = math.log(OUTLIER_PRIOR) - log_ratio.logsumexp(0)
    residual = residuals.gather(0, log_ratio.nan_to_num(0).argmax(0, keepdim=True))[0]
    mask, is_tested = (log_odds > 0) & (residual.abs() > MIN_OUTLIER_RESIDUAL), ~residual.isnan()
    for k in mask.any(0).nonzero()[:, 0]:
        mask[is_tested[:, k], k] &= ~find_high_leverage_points(inputs[is_tested[:, k]], schema)
    for row, k in mask.nonzero().tolist():  # gross errors are independent, so two do not agree
        neighbor = _compute_distances(inputs, row, is_tested[:, k]).argmin()
        mask[row, k] = residual[neighbor, k] / residual[row, k] < NEIGHBOR_AGREEMENT_RATIO
    new_odds = torch.where(mask & ~previous, log_odds, 0.0)
    mask &= previous | (new_odds > new_odds.amax(0) * NEW_OUTLIER_ODDS_FRACTION)
    rank = torch.where(mask, log_odds, 0.0).argsort(0, descending=True).argsort(0)
    return mask & (rank + 1 <= MAX_OUTLIER_FRACTION * is_tested.sum(0))


def add_missing_value_codes(mask: Tensor, values: Tensor) -> Tensor:
    """Return the outlier `mask` of the n x m `values`, plus other readings of the same code.

    Two adjacent readings of -999 confirm each other. But a value is a missing-value code at every
    point if at least two, and at least half, of its readings are outliers.
    """
    mask = mask.clone()
    for k in (mask.sum(0) > 1).nonzero()[:, 0]:
        candidates, counts = values[mask[:, k], k].unique(return_counts=True)
        matches = values[:, k, None] == candidates[counts > 1]
        mask[:, k] |= matches[:, 2 * counts[counts > 1] >= matches.sum(0)].any(1)
    return mask


def compute_inlier_distances(inputs: Tensor, cells: Tensor, inliers: Tensor) -> Tensor:
    """Return the distance from each (row, output) in `cells` to that output's nearest inlier."""
    distances = [_compute_distances(inputs, row, inliers[:, k]).min() for row, k in cells.tolist()]
    return inputs.new_tensor(distances)


def build_bump_belief(belief: Belief, data: Measurements, mask: Tensor) -> WeightBelief:
    """Return a bump of unknown height at each outlier in `mask`, extending to the nearest inlier.

    `belief` and `data` are in standard units.
    """
    rows, outputs = mask.nonzero().T
    X = data.X[rows]
    radius = compute_inlier_distances(data.X, mask.nonzero(), data.observed & ~mask) + 1e-6
    height = (data.Y[rows] - belief.mean(X)).gather(1, outputs[:, None])[:, 0]
    height = height.clamp(-MAX_BUMP_RESIDUAL, MAX_BUMP_RESIDUAL)
    selected = (height.square() * radius ** X.shape[1]).topk(min(MAX_BUMPS, len(rows))).indices

    bumps = Network(X.shape[1], mask.shape[1], len(selected), unit="bump")
    theta = X.new_zeros(len(bumps.prior.mean))
    root = theta.new_zeros(len(selected), len(theta))
    steepness = BUMP_STEEPNESS / radius[selected, None]
    bumps.split_weights(theta)[0][:] = steepness * torch.cat([torch.ones_like(X), -X], 1)[selected]
    for unit, j in enumerate(selected):
        bumps.split_weights(root[unit])[1][unit, outputs[j]] = height[j] * BUMP_HEIGHT_FRACTION
    return WeightBelief(bumps, theta, root.T, belief.typical_noise)


def _compute_distances(inputs: Tensor, row: int, mask: Tensor) -> Tensor:
    distances = (inputs - inputs[row]).norm(dim=1).masked_fill(~mask, torch.inf)
    distances[row] = torch.inf
    return distances


def _estimate_robust_scale(squared_z_scores: Tensor) -> Tensor:
    """Return the factor, at most 1, that fits the variances to the trimmed residuals.

    `squared_z_scores` is K x n x m. Outliers inflate the learned noise, and would otherwise mask
    each other.
    """
    limit = squared_z_scores.nanquantile(TRIM_QUANTILE, dim=1, keepdim=True)
    trimmed = squared_z_scores.where(squared_z_scores <= limit, torch.nan).nanmean(1, keepdim=True)
    return (trimmed / TRIMMED_CHI2_MEAN).clamp(MIN_ROBUST_SCALE, 1)
