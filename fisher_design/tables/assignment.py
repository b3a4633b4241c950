"""Search and one-to-one assignment of nearly equal rows, in memory linear in the row count."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from fisher_design.space.axis import Array

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Pairs = tuple[Indices, Indices]
"""Indices of left rows, and of the right row paired with each."""

PAIR_CHUNK_SIZE = 2**20
"""The approximate number of values that are compared per chunk of candidate pairs."""
MIN_SEARCH_RADIUS, SEARCH_RADIUS_MARGIN = 1e-12, 1.01
"""A floor on the relative search radius, and a factor on it, so that rounding drops no pair."""


def group_equal_rows(*columns: NDArray[np.generic]) -> Indices:
    """Return for each row the index of the first row that equals it. NaN equals NaN."""
    values = np.column_stack(columns).astype(float) + 0.0  # adding zero normalizes -0.0
    values = np.ascontiguousarray(np.where(np.isnan(values), np.nan, values))
    keys = values.view(np.dtype((np.void, values.itemsize * values.shape[1])))[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def mask_matched(matches: Indices, count: int) -> Mask:
    """Return which of `count` right rows occur in `matches`, where -1 means unmatched."""
    return np.isin(np.arange(count), matches)


def find_close_pairs(
    left: Array,
    tolerance: Array,
    right: Array,
    accept: Callable[[Pairs], Mask],
    values_per_pair: int = 1,
) -> Pairs:
    """Return the pairs that may be within `tolerance` in every column and satisfy `accept`.

    Args:
        left: n x d values, each with its `tolerance`.
        right: k x d values.
        accept: The exact test. It receives a superset of the close pairs, in chunks.
        values_per_pair: The number of values that `accept` compares, which sets the chunk size.
    """
    if not (len(left) and len(right)):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    accepted, chunk_size = [], PAIR_CHUNK_SIZE // values_per_pair + 1
    magnitude = np.abs(np.vstack([left, right])).max(0) + 1e-200
    tolerance = np.maximum(tolerance, MIN_SEARCH_RADIUS * magnitude)
    # Search each order of magnitude of `tolerance` separately, so a large one widens no other.
    orders = np.log10(tolerance / magnitude).max(1).round()
    for order in np.unique(orders):
        rows = np.flatnonzero(orders == order)
        radius = SEARCH_RADIUS_MARGIN * tolerance[rows].max(0)
        tree, queries = KDTree(right / radius), left[rows] / radius
        counts = tree.query_ball_point(queries, 1, p=np.inf, return_length=True)
        starts = np.flatnonzero(np.diff(counts.cumsum() // chunk_size)) + 1
        for chunk in np.split(np.arange(len(rows)), starts):
            neighbors = KDTree(queries[chunk]).sparse_distance_matrix(
                tree, 1, p=np.inf, output_type="ndarray"
            )
            pairs = rows[chunk][neighbors["i"]], neighbors["j"]
            accepted.append(np.array(pairs)[:, accept(pairs)])
    left_rows, right_rows = np.hstack(accepted)
    return left_rows, right_rows


def assign_pairs(
    left_groups: Indices, right_groups: Indices, pairs: Pairs, cost: NDArray[np.number]
) -> Indices:
    """Match as many rows as possible one to one, at the minimum total `cost`.

    Rows of one group are interchangeable, so k replicates on each side need one pair and not k².
    They are matched in their order.

    Args:
        left_groups: Each left row's group, or -1 to exclude it. Likewise `right_groups`.
        pairs: The pairs of groups that may be matched.
        cost: A non-negative integer for each pair.

    Returns:
        For each left row, the index of its right row, or -1.
    """
    matches = np.full(len(left_groups), -1)
    if len(cost) == 0:
        return matches
    sides = (left_groups, right_groups)
    sizes = [np.bincount(groups[groups >= 0]) for groups in sides]
    constraints = np.r_[pairs[0], len(sizes[0]) + pairs[1]]
    incidence = csr_array(
        (np.ones(len(constraints)), (constraints, np.tile(np.arange(len(cost)), 2))),
        shape=(sum(map(len, sizes)), len(cost)),
    )
    # A transportation problem has integer vertices, and the reward outweighs all costs together.
    reward = (1.0 + cost.max()) * len(left_groups)
    flow = linprog(cost - reward, incidence, np.concatenate(sizes), method="highs-ds").x
    counts = flow.round().astype(int)
    left, right = (
        _allocate_group_rows(groups, np.repeat(pair_groups, counts))
        for groups, pair_groups in zip(sides, pairs, strict=True)
    )
    matches[left] = right
    return matches


def _allocate_group_rows(groups: Indices, requests: Indices) -> Indices:
    """Return a distinct row for each group index in `requests`, in row order within a group."""
    members, order = np.argsort(groups, kind="stable"), np.argsort(requests, kind="stable")
    sorted_requests = requests[order]
    rank = np.arange(len(sorted_requests)) - np.searchsorted(sorted_requests, sorted_requests)
    row_indices = np.empty_like(requests)
    row_indices[order] = members[np.searchsorted(groups[members], sorted_requests) + rank]
    return row_indices
