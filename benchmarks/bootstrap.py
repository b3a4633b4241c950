"""Bootstrap intervals over seeds, for the claims of the papers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.markdown import format_value

RESAMPLE_COUNT = 2000


class Interval(NamedTuple):
    """A statistic and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "{} [{}, {}]".format(*map(format_value, self))

    def judge_below(self, threshold: float) -> str:
        """Return the verdict on the claim that the statistic is below `threshold`."""
        if self.low <= threshold <= self.high:
            return "not shown"
        return "holds" if self.high < threshold else "does not hold"

    def judge_above(self, threshold: float) -> str:
        return Interval(-self.value, -self.high, -self.low).judge_below(-threshold)


def compute_interval(statistic: Callable[..., np.ndarray], *samples: ArrayLike) -> Interval:
    """Resample the first axis of all `samples` in pairs. `statistic` must reduce `axis=1`."""
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    seed_count = len(arrays[0])
    indices = np.random.default_rng(0).integers(seed_count, size=(RESAMPLE_COUNT + 1, seed_count))
    indices[0] = range(seed_count)
    value, *resampled = statistic(*(array[indices] for array in arrays), axis=1)
    return Interval(value, *np.quantile(resampled, [0.025, 0.975], method="nearest"))


def compute_mean_ratio(numerator: np.ndarray, denominator: np.ndarray, axis: int) -> np.ndarray:
    """Return the ratio of the means over `axis`, averaged over any later axis."""
    ratios = numerator.mean(axis) / denominator.mean(axis)
    return ratios.reshape(len(ratios), -1).mean(1)


def compute_median_ratio(numerator: np.ndarray, denominator: np.ndarray, axis: int) -> np.ndarray:
    return np.median(numerator, axis) / np.median(denominator, axis)
