"""Problems with known ground truth, on which a design's error can be measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from fisher_design.randomness import draw_sobol
from fisher_design.space.domain import Domain
from fisher_design.space.pool import Pool
from fisher_design.space.target import Target

TEST_POINT_COUNT = 4096
NORMAL_TRUNCATION = 4.0
"""A normal Q is truncated at the bounds, this many standard deviations from its mean."""
OUTLIER_STD_FACTOR = 50.0
"""The standard deviation of an outlier, as a multiple of `noise`."""
_TEST_SEED = 20_000_101  # far from the seeds of runs, so Q's nodes are never the test points


@dataclass(frozen=True)
class Bench:
    """A problem for one seed: its space, target, measurement function and test set."""

    space: Domain | Pool
    target: Target
    measure: Callable[[Tensor, int], Tensor]
    """Maps n x d points, and the number of earlier readings, to n x m noisy readings."""
    test_X: Tensor
    test_Y: Tensor
    compute_noise_std: Callable[[Tensor, int], Tensor] | None = None
    """Like `measure`, but gives standard deviations. None if `test_Y` holds noisy readings."""


class Problem(Protocol):
    """The interface that `Simulation` requires; see `FunctionProblem` and `TableProblem`."""

    @property
    def name(self) -> str: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    def bench(self, seed: int) -> Bench: ...


@dataclass(frozen=True)
class FunctionProblem:
    """A function on bounded inputs, measured with noise.

    Args:
        name: A label for tables and plots.
        function: Maps an n x d tensor to n x m noise-free values (n values for one output).
        inputs: The range of each input, by name, in the order of the columns.
        outputs: The names of the outputs.
        noise: The standard deviation of a reading, for all outputs or for each.
        normal: Whether Q is normal, with the bounds at four standard deviations, or uniform.
        outlier_fraction: The fraction of readings with 50 times the standard deviation.
        noise_factor: Maps the points and their true values to a factor on `noise`, n x m or n x 1.
        degrees_of_freedom: Makes the noise Student's t, with `noise` as its scale.
        resolution: Readings are rounded to multiples of this.
    """

    name: str
    function: Callable[[Tensor], Tensor]
    inputs: Mapping[str, tuple[float, float]]
    outputs: Sequence[str] = ("y",)
    noise: float | Sequence[float] = 0.0
    normal: bool = False
    outlier_fraction: float = 0.0
    noise_factor: Callable[[Tensor, Tensor], Tensor] | None = None
    degrees_of_freedom: float | None = None
    resolution: float | None = None

    def __post_init__(self) -> None:
        ranges = self.inputs.values()
        if not ranges or not all(-np.inf < low < high < np.inf for low, high in ranges):
            raise ValueError(f"inputs={self.inputs} must give each a finite range (low, high).")
        noise = np.atleast_1d(self.noise)
        if len(noise) not in (1, len(self.outputs)) or not np.all((noise >= 0) & (noise < np.inf)):
            raise ValueError(
                f"noise must be one non-negative standard deviation, or one for each of "
                f"{list(self.outputs)}, not {self.noise}."
            )
        for name in ("degrees_of_freedom", "resolution"):
            if (value := getattr(self, name)) is not None and not 0 < value < np.inf:
                raise ValueError(f"{name} must be positive and finite, or None, not {value}.")

    @property
    def bounds(self) -> Tensor:
        """The input bounds, 2 x d."""
        return torch.tensor(list(self.inputs.values()), dtype=torch.float64).T

    def truth(self, X: Tensor) -> Tensor:
        """Return the n x m noise-free outputs at `X` (n x d)."""
        Y = torch.as_tensor(self.function(X), dtype=torch.float64).reshape(len(X), -1)
        if Y.shape[1] != len(self.outputs) or not Y.isfinite().all():
            raise ValueError(
                f"The function of {self.name!r} must return a finite value for each of "
                f"{list(self.outputs)} everywhere in its ranges."
            )
        return Y

    def measure(self, X: Tensor, index: int = 0, seed: int = 0) -> Tensor:
        """Return noisy readings at `X`, numbered from `index`.

        The draws depend on `seed` and a reading's number, not on `X`, so methods get equal noise.
        """
        draws, std = self._draw_noise(X, index, seed)
        Y = self.truth(X) + draws * std
        return Y if self.resolution is None else (Y / self.resolution).round() * self.resolution

    def compute_noise_std(self, X: Tensor, index: int = 0, seed: int = 0) -> Tensor:
        """Return the n x m standard deviations of the readings of `measure`, including rounding.

        Outliers and heavy tails are scale mixtures of normals; this is the scale that was drawn.
        """
        return (self._draw_noise(X, index, seed)[1] ** 2 + (self.resolution or 0) ** 2 / 12).sqrt()

    def _draw_noise(self, X: Tensor, index: int, seed: int) -> tuple[Tensor, Tensor]:
        """Return standard normal draws and their standard deviations, each n x m."""
        draws, factors = np.empty((len(X), len(self.outputs))), np.ones((len(X), 1))
        for row in range(len(X)):
            rng = np.random.default_rng([seed, index + row, _TEST_SEED])
            draws[row] = rng.standard_normal(len(self.outputs))
            if rng.random() < self.outlier_fraction:
                factors[row] = OUTLIER_STD_FACTOR
            if degrees := self.degrees_of_freedom:
                factors[row] *= np.sqrt(degrees / rng.chisquare(degrees))
        std = torch.from_numpy(factors * self.noise).expand(draws.shape)
        if self.noise_factor is not None:
            std = std * self.noise_factor(X, self.truth(X))
        return torch.from_numpy(draws), std

    def sample(self, n: int = TEST_POINT_COUNT, seed: int = _TEST_SEED) -> Tensor:
        """Return `n` scrambled Sobol points from Q; by default, the fixed test points."""
        U = draw_sobol(n, len(self.inputs), seed=seed, like=self.bounds)
        if self.normal:
            quantiles = stats.truncnorm.ppf(U.numpy(), -NORMAL_TRUNCATION, NORMAL_TRUNCATION)
            U = 0.5 + torch.from_numpy(quantiles) / (2 * NORMAL_TRUNCATION)
        low, high = self.bounds
        return low + (high - low) * U

    def bench(self, seed: int) -> Bench:
        space = Domain(self.bounds)
        target = Target(self.sample(seed=seed)) if self.normal else Target.from_space(space, seed)
        test_X = self.sample()
        measure = partial(self.measure, seed=seed)
        noise_std = partial(self.compute_noise_std, seed=seed)
        return Bench(space, target, measure, test_X, self.truth(test_X), noise_std)


def build_unit_cube(dimension: int) -> dict[str, tuple[float, float]]:
    """Return the inputs x1, x2, ..., each on [0, 1]."""
    return {f"x{i + 1}": (0.0, 1.0) for i in range(dimension)}
