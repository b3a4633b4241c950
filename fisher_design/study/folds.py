"""Cross-validation fits, which never depend on held-out rows, even through a warm start."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from fisher_design.design import Fit
from fisher_design.measurements import Measurements
from fisher_design.randomness import create_generator

FOLD_COUNT = 8
"""The number of cross-validation folds: a power of two."""


class Folds:
    """The rows of `data`, assigned at random to `FOLD_COUNT` folds.

    Args:
        point_keys: A key for each row's point. Replicates share a fold.
        fit: Trains on a subset of the data, with a warm start or None.
    """

    def __init__(
        self,
        data: Measurements,
        point_keys: Sequence[Hashable],
        fit: Callable[[Measurements, Fit | None], Fit],
    ) -> None:
        self.data, self._fit = data, fit
        self._fits: dict[tuple[int, int], Fit] = {}
        index_by_key = {key: index for index, key in enumerate(dict.fromkeys(point_keys))}
        point_index = torch.tensor([index_by_key[key] for key in point_keys])
        # Assigned in order, a sorted table's folds would follow the levels of its last factor.
        permutation = torch.randperm(len(index_by_key), generator=create_generator(0, "folds"))
        self._fold_index = permutation[point_index] % FOLD_COUNT
        odd, observed = self._fold_index % 2 == 1, data.observed
        rare = ~(observed[odd].any(0) & observed[~odd].any(0))
        self._always_training = torch.isin(point_index, point_index[observed.int().argmax(0)[rare]])
        """Rows that are never held out, since a fit would then have no reading of some output."""

    def get_held_out_mask(self, fold: int, fold_count: int) -> Tensor:
        """Return the row mask of one of `fold_count` folds, where `fold_count` is 2, 4 or 8."""
        return (self._fold_index % fold_count == fold) & ~self._always_training

    def fit_without_fold(self, fold: int, fold_count: int) -> Fit:
        """Return the cached fit that excludes a fold.

        It starts from the fit without the enclosing, doubled fold: all folds share two cold fits.
        """
        if (fold, fold_count) not in self._fits:
            half = fold_count // 2
            warm_start = self.fit_without_fold(fold % half, half) if half > 1 else None
            training_data = self.data.select_rows(~self.get_held_out_mask(fold, fold_count))
            self._fits[fold, fold_count] = self._fit(training_data, warm_start)
        return self._fits[fold, fold_count]

    def fit_within_mask(self, training_mask: Tensor) -> Fit:
        """Return a fit that depends only on rows in `training_mask`."""
        for fold in range(FOLD_COUNT):
            if self.get_held_out_mask(fold, FOLD_COUNT)[~training_mask].all():
                return self.fit_without_fold(fold, FOLD_COUNT)
        if not self.data.observed[training_mask].any(0).all():
            raise ValueError("Cross-validation needs each output measured at two points or more.")
        return self._fit(self.data.select_rows(training_mask), None)
