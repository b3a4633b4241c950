"""Cross-validated predictions and intervals for the readings."""

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from torch import Tensor

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.design import Fit
from fisher_design.study.folds import FOLD_COUNT
from fisher_design.study.snapshot import Snapshot

INTERVAL_LEVEL = 0.95
"""The probability of every interval in the plots and the report."""
MAX_K_FOLD_POINTS = 300
"""Past this many points one half is held out, which costs less than a fit to all of them."""


class CrossValidation:
    """Each point is predicted once, or in a large study half of them are."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, data = snapshot, snapshot.history.data
        self.is_hold_out = len(data) > MAX_K_FOLD_POINTS
        self._predictions = data.Y.new_full((len(data), 3, data.Y.shape[1]), torch.nan)
        Yvar = snapshot.fit.links.map_to_latent(data).Yvar
        Yvar = torch.zeros_like(data.Y) if Yvar is None else Yvar.nan_to_num()
        fold_count = 2 if self.is_hold_out else FOLD_COUNT
        for fold in [0] if self.is_hold_out else range(fold_count):
            if (mask := snapshot.folds.get_held_out_mask(fold, fold_count)).any():
                fit = snapshot.folds.fit_without_fold(fold, fold_count)
                self._predictions[mask] = _predict_with_interval(fit, data.X[mask], Yvar[mask])

    @property
    def description(self) -> str:
        """A sentence that describes the method."""
        if self.is_hold_out:
            return (
                "Hold-out check: a model was fitted afresh to a random half of the points, and "
                "predicts the other half. The full model has twice the data, and should do better."
            )
        return (
            f"{FOLD_COUNT}-fold cross-validation: each point is predicted by a model that was "
            "fitted to the other folds, and has never seen it."
        )

    def build_table(self, columns: list[int]) -> pd.DataFrame:
        """Return a row for each reading in these `columns` of the fit that has a prediction.

        `low` and `high` bound a reading with probability `INTERVAL_LEVEL`, noise included. `side`
        is -1 or 1 for a reading that is only known to be below or above `measured`. `suspect` marks
        an outlier that the full model excludes, or a value of such a curve.
        """
        data, trials = self.snapshot.history.data, np.array([i for i, _ in self.snapshot.arms])
        row, position = (data.observed & ~self._predictions[:, 0].isnan())[:, columns].nonzero().T
        column = row.new_tensor(columns)[position]
        predicted, low, high = self._predictions[row, :, column].T
        table = {
            "row": row,
            "column": column,
            "measured": data.Y[row, column],
            "side": data.censoring_signs[row, column].long(),
            "predicted": predicted,
            "low": low,
            "high": high,
            "suspect": self.snapshot.fit.outliers[:, columns].any(1)[row],
        }
        arrays = {name: values.numpy() for name, values in table.items()}
        return pd.DataFrame({"trial_index": trials[row.numpy()], **arrays})


def _predict_with_interval(fit: Fit, X: Tensor, Yvar: Tensor) -> Tensor:
    """Return the prediction, and the lower and upper limits of a noisy reading: n x 3 x m."""
    functions = fit.latent.mean, fit.latent.variance, fit.latent.noise, fit.belief.mean
    mean, variance, noise, predicted = (evaluate_in_chunks(function, X) for function in functions)
    half_width = norm.ppf((1 + INTERVAL_LEVEL) / 2) * (variance + noise.maximum(Yvar)).sqrt()
    limits = [fit.links.map_to_outputs(mean + sign * half_width, noise) for sign in (-1, 1)]
    return torch.stack([predicted, *limits], 1)
