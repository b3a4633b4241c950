"""The sparse search and the grouped assignment agree with their dense forms."""

import tracemalloc

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from fisher_design.tables.assignment import assign_pairs, find_close_pairs, group_equal_rows
from fisher_design.tables.matching import EncodedRows, RowMatcher
from fisher_design.tables.row_identity import TableOrigins, identify_rows


@pytest.mark.parametrize("seed", range(5))
def test_close_pairs_equal_dense_comparison(seed):
    rng = np.random.default_rng(seed)
    left, right = (rng.random((n, 2)).round(2) * [1e-6, 1e3] for n in (200, 300))
    tolerance = rng.choice([0, 1e-4, 0.005, 0.1], left.shape) * [1e-6, 1e3]
    is_close = (np.abs(left[:, None] - right) <= tolerance[:, None]).all(-1)
    pairs = find_close_pairs(
        left, tolerance, right, lambda pairs: is_close[pairs], values_per_pair=2**14
    )
    assert sorted(np.transpose(pairs).tolist()) == np.argwhere(is_close).tolist() != []


@pytest.mark.parametrize("seed", range(10))
def test_grouped_assignment_equals_dense_assignment(seed):
    rng = np.random.default_rng(seed)
    left, right = (group_equal_rows(rng.integers(0, 8, n)) for n in (20, 15))
    is_allowed = (rng.random((20, 15)) < 0.25)[left][:, right]
    cost = rng.integers(0, 50, (20, 15))[left][:, right]
    is_first = (left == np.arange(20))[:, None] & (right == np.arange(15))
    pairs = np.nonzero(is_allowed & is_first)
    matches = assign_pairs(left, right, pairs, cost[pairs])
    chosen = np.flatnonzero(matches >= 0), matches[matches >= 0]
    assert is_allowed[chosen].all() and len(set(chosen[1])) == len(chosen[1])
    dense_cost = np.where(is_allowed, cost - 10_000, 0)
    assert dense_cost[chosen].sum() == dense_cost[linear_sum_assignment(dense_cost)].sum()


@pytest.mark.parametrize("level_count", [2, 10**9])
@pytest.mark.parametrize("value_count", [2, 10**9])
def test_memory_is_linear_for_distinct_points_and_for_replicates(level_count, value_count):
    rng, n = np.random.default_rng(0), 10_000
    X = rng.integers(0, level_count, (2 * n, 2)) / level_count
    Y = rng.integers(0, value_count, (2 * n, 1)) / value_count
    table, study = (EncodedRows(X[:k], X[:k], Y[:k], 0 * Y[:k], np.full(k, -1)) for k in (2 * n, n))
    no_trial = np.zeros(n, bool)
    matcher = RowMatcher(table, study, np.full(X.shape, 0.01), no_trial, no_trial)
    tracemalloc.start()
    identities = identify_rows(matcher, TableOrigins(np.zeros(n, int), np.zeros(n), no_trial), None)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(identities.repeated[identities.repeated >= 0]) == list(range(n))
    assert (identities.ambiguous < 0).all() and peak_bytes < n * n


def test_memory_is_linear_if_replicates_share_one_short_output():
    n, rng = 3000, np.random.default_rng(0)
    X, ones, empty = np.zeros((n, 1)), np.ones(n), np.full(n, np.nan)
    readings = np.c_[ones, empty, rng.random(n)], np.c_[ones, rng.random(n), empty]
    table, study = (EncodedRows(X, X, Y, np.zeros((n, 3)), np.full(n, -1)) for Y in readings)
    matcher = RowMatcher(table, study, X, ones < 0, ones < 0)
    tracemalloc.start()
    matches = matcher.match_equal(ones > 0, np.zeros(n, int))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matches.tolist() == list(range(n)) and peak_bytes < n * n
