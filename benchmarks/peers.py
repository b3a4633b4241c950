"""Other packages' methods, on the same start, noise and test points as ours.

They need `pip install baybe hetgpy smt`, and each is imported only when it runs. BayBE chooses its
own points. The others fit Sobol points, one output at a time, on the unit cube.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pandas as pd
import torch
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray
from torch import Tensor

from fisher_design.design import propose
from fisher_design.method import resolve_method
from fisher_design.problems import Bench
from fisher_design.simulation import Simulation
from fisher_design.space.pool import Pool

Array = NDArray[np.float64]
Regressor = Callable[[Array, Array, Array, int], Array]
"""(n x d points, n readings, k x d test points, seed) -> k predictions."""
Fits = Iterator[tuple[Tensor, Array]]
"""At each budget, the readings so far and the predictions at the test points."""

MAX_TERMS = 3000


def predict_forest(X: Array, y: Array, test_X: Array, seed: int) -> Array:
    from sklearn.ensemble import RandomForestRegressor

    return RandomForestRegressor(300, random_state=seed).fit(X, y).predict(test_X)


def predict_hetgpy(X: Array, y: Array, test_X: Array, seed: int) -> Array:
    """hetGPy with its defaults, which select constant noise if its likelihood is higher."""
    from hetgpy import hetGP

    model = hetGP()
    model.mle(X, (y - y.mean()) / y.std())
    return y.mean() + y.std() * model.predict(test_X)["mean"]


def predict_kriging(X: Array, y: Array, test_X: Array, seed: int) -> Array:
    """SMT's `KRG` with its defaults."""
    from smt.surrogate_models import KRG

    model = KRG(print_global=False, seed=seed)
    model.set_training_values(X, y)
    model.train()
    return np.concatenate([model.predict_values(part) for part in np.array_split(test_X, 16)])[:, 0]


def predict_chaos(X: Array, y: Array, test_X: Array, seed: int) -> Array:
    """Sparse polynomial chaos: least squares on terms that least angle regression orders.

    The degree, the truncation norm and the number of terms minimise the leave-one-out error.
    """
    from sklearn.linear_model import lars_path

    best = (np.inf, np.zeros((1, X.shape[1]), dtype=int))
    for norm in (0.5, 0.75, 1.0):
        for degree in range(1, 16):
            terms = np.array(
                list(islice(_iterate_multi_indices(X.shape[1], degree**norm, norm), MAX_TERMS + 1))
            )
            if len(terms) > MAX_TERMS:
                break
            basis = _evaluate_legendre(X, terms)
            centred = basis[:, 1:] - basis[:, 1:].mean(0)
            _, order, _ = lars_path(centred, (y - y.mean()) / y.std(), max_iter=len(y) - 3)
            columns = np.r_[0, np.array(order) + 1]
            errors = _compute_loo_errors(basis[:, columns], y)
            if errors.min() < best[0]:
                best = errors.min(), terms[columns[: errors.argmin() + 1]]
    return (
        _evaluate_legendre(test_X, best[1]) @ np.linalg.lstsq(_evaluate_legendre(X, best[1]), y)[0]
    )


def _iterate_multi_indices(
    input_count: int, max_norm: float, norm: float
) -> Iterator[tuple[int, ...]]:
    """Yield each tuple of degrees with Σ degree^norm <= max_norm, zeros first."""
    if not input_count:
        yield ()
        return
    for degree in range(int((max_norm + 1e-9) ** (1 / norm)) + 1):
        for rest in _iterate_multi_indices(input_count - 1, max(max_norm - degree**norm, 0), norm):
            yield degree, *rest


def _evaluate_legendre(X: Array, terms: NDArray[np.int_]) -> Array:
    """Products of orthonormal Legendre polynomials, points x terms."""
    max_degree = terms.max()
    values = legvander(2 * X - 1, max_degree) * np.sqrt(2 * np.arange(max_degree + 1) + 1)
    return np.prod([values[:, i, degrees] for i, degrees in enumerate(terms.T)], axis=0)


def _compute_loo_errors(basis: Array, y: Array) -> Array:
    """Return the corrected leave-one-out error of least squares on the first 1, 2, ... columns."""
    Q, R = np.linalg.qr(basis)
    residuals = (y[:, None] - np.cumsum(Q * (y @ Q), 1)) / (1 - np.cumsum(Q**2, 1)).clip(1e-12)
    trace = np.cumsum((np.linalg.inv(R) ** 2).sum(0))
    return (residuals**2).mean(0) * (1 + trace) * len(y) / (len(y) - 1 - np.arange(len(R)))


REGRESSORS: dict[str, Regressor] = {
    "forest": predict_forest,
    "hetgpy": predict_hetgpy,
    "kriging": predict_kriging,
    "chaos": predict_chaos,
}


def sample_sobol_points(bench: Bench, seed: int, n: int) -> Tensor:
    """Return the initial design of every simulation, extended to `n` points."""
    space, sobol_method = bench.space, resolve_method("gp_sobol")
    avoid = bench.test_X[:0] if isinstance(space, Pool) else None
    return propose(
        sobol_method, None, space, bench.target, n=n, seed=seed, index=0, initial=n, avoid=avoid
    )


def fit_on_sobol_points(
    regressor: Regressor, bench: Bench, seed: int, budgets: tuple[int, ...]
) -> Fits:
    X, (low, high) = sample_sobol_points(bench, seed, budgets[-1]), bench.space.bounds
    Y = bench.measure(X, 0)
    unit_X, test_X = (((points - low) / (high - low)).numpy() for points in (X, bench.test_X))
    for n in budgets:
        yield Y[:n], np.stack([regressor(unit_X[:n], y, test_X, seed) for y in Y[:n].T.numpy()], 1)


def run_baybe(bench: Bench, seed: int, budgets: tuple[int, ...], initial: int) -> Fits:
    """BayBE's default surrogate and `qPSTD` on a screen, given as categorical parameters."""
    from baybe.parameters import CategoricalParameter
    from baybe.recommenders import BotorchRecommender
    from baybe.searchspace import SearchSpace
    from baybe.targets import NumericalTarget

    if not isinstance(bench.space, Pool) or bench.space.rows.unique().tolist() != [0, 1]:
        raise SystemExit("baybe runs on the screens only.")
    torch.manual_seed(seed)
    rows = bench.space.rows
    choices = _decode_one_hot(torch.cat([rows, bench.test_X]))
    pool, test_X = choices[: len(rows)], choices[len(rows) :]
    parameters = [CategoricalParameter(name, sorted(set(choices[name]))) for name in choices]
    objective = NumericalTarget("y").to_objective()
    recommender = BotorchRecommender(acquisition_function="qPSTD")
    measured_indices = bench.space.find_row_indices(
        sample_sobol_points(bench, seed, initial)
    ).tolist()
    while True:
        Y = bench.measure(rows[measured_indices], 0)
        readings = pool.loc[measured_indices].assign(y=Y[:, 0].numpy())
        space = SearchSpace.from_dataframe(pool.drop(measured_indices), parameters)
        if len(measured_indices) in budgets:
            surrogate = recommender.get_surrogate(space, objective, readings)
            yield Y, surrogate.posterior_stats(test_X, ["mean"]).to_numpy()
        if len(measured_indices) >= budgets[-1]:
            return
        batch = recommender.recommend(Simulation.batch_size, space, objective, readings)
        measured_indices += batch.merge(pool.reset_index())["index"].tolist()


def _decode_one_hot(one_hot: Tensor) -> pd.DataFrame:
    """Return one column per factor, whose level is its column index in `one_hot`."""
    levels = one_hot.nonzero()[:, 1].reshape(len(one_hot), -1)
    return pd.DataFrame(levels.numpy()).add_prefix("factor").astype(str)


def run_peer(name: str, bench: Bench, seed: int, budgets: tuple[int, ...], initial: int) -> Fits:
    if name == "baybe":
        return run_baybe(bench, seed, budgets, initial)
    return fit_on_sobol_points(REGRESSORS[name], bench, seed, budgets)
