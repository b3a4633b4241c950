"""The students as a scikit-learn estimator."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.codec import JsonObject
from fisher_design.design import Fit, fit
from fisher_design.measurements import Measurements
from fisher_design.method import Method, resolve_method
from fisher_design.space.target import Target
from fisher_design.students.base import Student

Array = NDArray[np.float64]


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The committee, or another method's student, for one or several outputs.

    Inputs and outputs need no scaling.

    Args:
        method: A method's name, or a `Method`. Only its student is used.
        random_state: The seed of training.

    Attributes:
        noise_std_: The standard deviation of one reading, for each output.
    """

    def __init__(
        self, method: str | Method = "auto", *, random_state: int | np.random.RandomState | None = 0
    ) -> None:
        self.method, self.random_state = method, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on `X` (n x d) and `y` (n, or n x m)."""
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        training = resolve_method(self.method).student, np.array(X), np.array(y, float), int(seed)
        self._fit, self._training = _fit_arrays(*training), training
        self.noise_std_ = self._fit.mean_noise.sqrt().numpy()
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the means, shaped like `y`; with `return_std`, also their noise-free std."""
        check_is_fitted(self)
        points = torch.tensor(validate_data(self, X, dtype=np.float64, order="C", reset=False))
        _, _, y, _ = self._training
        belief, shape = self._fit.belief, (-1, *y.shape[1:])
        mean = evaluate_in_chunks(belief.mean, points).numpy().reshape(shape)
        if not return_std:
            return mean
        return mean, evaluate_in_chunks(belief.variance, points).sqrt().numpy().reshape(shape)

    def __getstate__(self) -> dict[str, Any]:
        """Replace the fit, whose closures cannot be pickled, by its JSON state."""
        state = dict(super().__getstate__())
        return state | {"_fit": self._fit.saved_state} if "_fit" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fit" in state:
            self._fit = _fit_arrays(*self._training, state["_fit"])


def _fit_arrays(
    student: Student, X: Array, y: Array, seed: int, state: JsonObject | None = None
) -> Fit:
    data = Measurements(torch.tensor(X), torch.tensor(y).reshape(len(X), -1))
    bounds = torch.stack(data.X.aminmax(dim=0))
    return fit(student, data, bounds=bounds, target=Target(data.X), seed=seed, state=state)
