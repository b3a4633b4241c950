"""A table of measurements as a problem, split into a pool and a test set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fisher_design.problems.problem import Bench
from fisher_design.space.pool import Pool
from fisher_design.space.target import Target

TEST_FRACTION = 0.3
"""The fraction of the distinct inputs that is held out for testing."""


class TableProblem:
    """Each seed holds out 30% of the table's distinct inputs; the rest are the pool and Q.

    Replicates of an input stay on one side of the split. Measuring it returns one of its readings,
    chosen by the seed; testing compares with the mean of its readings.

    Args:
        name: A label for tables and plots.
        X: The inputs, n x d, one row per reading.
        Y: The readings, n x m.
        outputs: The names of the m outputs.
    """

    def __init__(self, name: str, X: ArrayLike, Y: ArrayLike, outputs: Sequence[str]) -> None:
        X, Y = np.array(X, dtype=float), np.array(Y, dtype=float)
        if X.ndim != 2 or Y.shape != (len(X), len(outputs)) or not np.isfinite(np.c_[X, Y]).all():
            raise ValueError(f"X must be n x d and Y n x {len(outputs)}, with finite values only.")
        self.name, self.outputs, self._Y = name, tuple(outputs), Y
        self._distinct_X, self._input_indices = np.unique(X, axis=0, return_inverse=True)
        self.pool_size = len(self._distinct_X) - round(TEST_FRACTION * len(self._distinct_X))
        if len(self._distinct_X) < 4:
            raise ValueError(f"The table has {len(self._distinct_X)} distinct inputs; it needs 4.")

    def bench(self, seed: int) -> Bench:
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self._distinct_X))
        pool, test = order[: self.pool_size], order[self.pool_size :]
        readings = pd.DataFrame(self._Y).groupby(self._input_indices)
        sampled_Y = readings.sample(1, random_state=rng).to_numpy()
        reading_by_input = {tuple(self._distinct_X[i]): sampled_Y[i] for i in pool}

        def measure(X: Tensor, index: int) -> Tensor:
            return torch.from_numpy(np.stack([reading_by_input[tuple(x)] for x in X.tolist()]))

        rows = torch.from_numpy(self._distinct_X[pool])
        test_X, test_Y = self._distinct_X[test], readings.mean().to_numpy()[test]
        return Bench(Pool(rows), Target(rows), measure, torch.tensor(test_X), torch.tensor(test_Y))
