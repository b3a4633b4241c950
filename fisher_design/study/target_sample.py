"""The option `target` (example rows, or distributions by parameter) as a weighted sample of Q."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fisher_design.randomness import create_generator, derive_seed, draw_sobol
from fisher_design.settings import Distribution
from fisher_design.space.axis import Array, Axis
from fisher_design.space.encoding import Encoding
from fisher_design.tables.frames import Sheet, list_backfilled_parameters, read_inputs

TARGET_SAMPLE_SIZE = 4096
"""The number of points that represent a target's distributions."""
CONSTRAINED_OVERSAMPLING = 16
"""With constraints, this multiple of the sample size is drawn, before rejection."""
MIN_ACCEPTED_DRAWS, WEIGHTED_SAMPLE_SIZE = 512, 16_384
"""If fewer draws than the first are feasible, Q is a weighted sample of the second size."""
MIN_EFFECTIVE_TARGET_POINTS = 20
"""A weighted sample's total weight must exceed this multiple of its greatest. Empirical."""
MIN_MASS_IN_RANGE = 1e-6
"""A distribution with less probability within its parameter's range is refused."""
DENSITY_HALF_WIDTH = 1e-4
"""A density is the mass within this share of the range, or of the value on a log scale."""
BOUNDS_TOLERANCE = 1e-9
"""A row that is outside the bounds by this share of the range counts as inside."""


def build_target_sample(
    target: pd.DataFrame | Mapping[str, Distribution],
    weights: ArrayLike | str | None,
    encoding: Encoding,
    seed: int,
) -> tuple[pd.DataFrame, Array]:
    """Return Q as validated rows in the user's units, and their weights."""
    if isinstance(target, Mapping):
        return _sample_distributions(target, encoding, seed)
    if not (new_names := list_backfilled_parameters(target, encoding)):
        return _read_weighted_rows(target, weights, encoding)
    # The table is older than these parameters. As for any that a target leaves out, Q is uniform.
    X = encoding.build_domain().sample_sobol(TARGET_SAMPLE_SIZE, seed=derive_seed(seed, "new"))
    uniform = pd.DataFrame(encoding.decode(X))[new_names]
    target = target.assign(**{name: uniform[name][0] for name in new_names})
    rows, row_weights = _read_weighted_rows(target, weights, encoding)
    indices = np.arange(len(rows) * math.ceil(TARGET_SAMPLE_SIZE / len(rows)))
    source_rows = indices * len(rows) // len(indices)
    uniform = uniform.iloc[indices % TARGET_SAMPLE_SIZE].reset_index(drop=True)
    return rows.iloc[source_rows].reset_index(drop=True).assign(**uniform), row_weights[source_rows]


def _read_weighted_rows(
    target: pd.DataFrame, weights: ArrayLike | str | None, encoding: Encoding
) -> tuple[pd.DataFrame, Array]:
    """Return the validated rows that have a positive weight, and their weights."""
    is_column = isinstance(weights, str)
    column = str(weights) if is_column else "target_weights"
    rows, sheet, row_mask = read_inputs(target, "target", encoding, [column] if is_column else [])
    row_weights = np.ones(len(rows))
    if weights is not None:
        if not is_column:
            table = _align_weights(weights, target)[row_mask].to_frame(column)
            sheet = Sheet(table, "target", [column])
        row_weights = sheet.parse_numbers(column, required=True)
        is_negative = row_weights < 0
        sheet.reject_cells(column, is_negative, "is a negative weight. Weights are zero or more")
    if not row_weights.any():
        raise ValueError("The target has no rows, or none with a positive weight.")
    rows, row_weights = rows[row_weights > 0].reset_index(drop=True), row_weights[row_weights > 0]
    X, (low, high) = encoding.encode(rows), encoding.bounds
    margin = BOUNDS_TOLERANCE * (high - low)
    if not ((low - margin <= X) & (high + margin >= X)).all(1).any():
        raise ValueError(
            "No row of the target lies within the parameters' bounds. Give it in their units."
        )
    return rows, row_weights


def _align_weights(weights: ArrayLike, target: pd.DataFrame) -> pd.Series:
    if np.shape(weights) != (len(target),):
        raise ValueError(
            f"target_weights has shape {np.shape(weights)}. Give one weight for each of the "
            f"target's {len(target)} rows, or the name of a column."
        )
    if isinstance(weights, pd.Series) and not weights.index.equals(target.index):
        if weights.index.is_unique and target.index.isin(weights.index).all():
            return weights.reindex(target.index)
        raise ValueError("target_weights has another index than the target. Pass its .to_numpy().")
    return pd.Series(np.asarray(weights), index=target.index)


def _sample_distributions(
    distributions: Mapping[str, Distribution], encoding: Encoding, seed: int
) -> tuple[pd.DataFrame, Array]:
    """Draw independent parameters, uniform by default, restricted to the feasible space."""
    numeric = {name: axis for name, axis in encoding.axes.items() if axis.is_numeric}
    for name, distribution in distributions.items():
        if name not in numeric:
            raise ValueError(
                f"The target names {name!r}, but only {list(numeric)} can have a distribution. "
                "For other parameters, give the target as a DataFrame of example rows."
            )
        if not isinstance(distribution, Distribution) or callable(distribution):
            raise TypeError(
                f"The target for {name!r} must be a frozen scipy.stats distribution such as "
                f"norm(0.5, 0.1), not {distribution!r}."
            )
    domain = encoding.build_domain()
    count = TARGET_SAMPLE_SIZE * (CONSTRAINED_OVERSAMPLING if len(encoding.b) else 1)
    sobol_seed = derive_seed(seed, "laws")
    cube = draw_sobol(count, len(encoding.labels), seed=sobol_seed, like=encoding.bounds)
    X = domain.map_from_cube(cube)
    for name, distribution in distributions.items():
        axis, probabilities = numeric[name], cube[:, numeric[name].columns[0]].numpy()
        X[:, axis.columns] = _compute_quantiles(distribution, axis, probabilities)
    X = X[encoding.is_feasible(X)][:TARGET_SAMPLE_SIZE]
    if len(X) >= MIN_ACCEPTED_DRAWS:
        return pd.DataFrame(encoding.decode(X)), np.ones(len(X))

    # Few draws survive in a thin region, so weigh uniform feasible points by their density instead.
    X = domain.sample(WEIGHTED_SAMPLE_SIZE, create_generator(seed, "laws"))
    rows, weights = pd.DataFrame(encoding.decode(X)), np.ones(len(X))
    for name, distribution in distributions.items():
        values = rows[name].to_numpy(dtype=float)
        low, high = _compute_bin_edges(numeric[name], values)
        weights *= distribution.cdf(high) - distribution.cdf(low)
    if not weights.sum() > MIN_EFFECTIVE_TARGET_POINTS * weights.max():
        raise ValueError(
            "The target's distributions have next to no mass within the constraints. "
            "Check them, or give the target as a DataFrame of example rows."
        )
    return rows[weights > 0].reset_index(drop=True), weights[weights > 0]


def _compute_quantiles(distribution: Distribution, axis: Axis, probabilities: Array) -> Tensor:
    """Return encoded quantiles of the distribution, truncated to the parameter's range."""
    bounds = axis.raw_bounds
    below, above = bounds if axis.levels is None else _compute_bin_edges(axis, bounds)
    low, high = distribution.cdf(np.min(below)), distribution.cdf(np.max(above))
    if not high - low > MIN_MASS_IN_RANGE:
        raise ValueError(
            f"The target's distribution for {axis.name!r} has next to no mass in its "
            f"{axis.parameter}. Give it in the parameter's own units."
        )
    values = np.clip(distribution.ppf(low + probabilities * (high - low)), bounds[0], bounds[-1])
    return torch.from_numpy(axis.encode(axis.round_values(values)))


def _compute_bin_edges(axis: Axis, values: Array) -> tuple[Array, Array]:
    """Return the lower and upper edges of the interval that each value represents."""
    if axis.values:
        levels = axis.sorted_values
        padded = [2 * levels[0] - levels[1], *levels, 2 * levels[-1] - levels[-2]]
        edges, index = np.convolve(padded, [0.5, 0.5], "valid"), np.searchsorted(levels, values)
        return edges[index], edges[index + 1]
    if axis.levels is not None and axis.decimals is not None:
        return values - 0.5 / 10**axis.decimals, values + 0.5 / 10**axis.decimals
    half_width = DENSITY_HALF_WIDTH * (values if axis.scale == "log" else np.ptp(axis.bounds))
    return values - half_width, values + half_width
