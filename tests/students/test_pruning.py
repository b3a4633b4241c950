"""Theorem 1 and the rules P1 to P4."""

import pytest
import torch

from fisher_design.families.network import Network
from fisher_design.laplace import Estimate, Likelihood
from fisher_design.measurements import Measurements
from fisher_design.space.target import Target
from fisher_design.students.perceptron.pruning import prune, removals, remove

RNG = torch.Generator().manual_seed(0)
X = 2 * torch.randn(400, 2, generator=RNG, dtype=torch.float64)
THETA = torch.randn(17, generator=RNG, dtype=torch.float64)
NOISE = torch.full((2, 2), 1e-4, dtype=torch.float64)


def make_estimate(rule=None, unit="sigmoid", perturbation=0.0):
    """Return three units, of which `rule` can remove the last, up to a `perturbation`."""
    network, theta = Network(2, 2, 3, unit), THETA.clone()
    rows, w, _, _ = network.split_weights(theta)
    if rule == "P1":
        rows[2, :2] = perturbation
    elif rule == "P2":
        w[2] = perturbation
    elif rule:
        rows[2] = (1 if rule == "P3" else -1) * rows[0] + perturbation
    return Estimate(network, theta, torch.zeros_like(theta), Likelihood(*NOISE))


def compute_outputs(estimate):
    return estimate.family.values(estimate.theta, X)


def compute_rank_deficiency(estimate):
    G = estimate.family.linearise(estimate.theta, X)[1].flatten(0, 1)
    return len(estimate.theta) - int(torch.linalg.matrix_rank(G.T @ G, hermitian=True))


def prune_estimate(estimate, threshold=1.0):
    return prune(estimate, Measurements(X, compute_outputs(estimate)), Target(X), threshold)


@pytest.mark.parametrize("unit", ["sigmoid", "tanh", "sine"])
@pytest.mark.parametrize("rule", ["P1", "P2", "P3", "P4"])
def test_each_rule_restores_full_rank_without_changing_outputs(rule, unit):
    before = make_estimate(rule, unit)
    assert compute_rank_deficiency(before) > 0
    (removal,) = (r for r in removals(before, Target(X), NOISE[0]) if r.rule == rule)
    for after in (remove(before, removal), prune_estimate(before)):
        assert after.family.hidden_units == 2
        assert compute_rank_deficiency(after) == 0
        torch.testing.assert_close(compute_outputs(after), compute_outputs(before))


def test_regular_network_is_not_pruned():
    assert compute_rank_deficiency(make_estimate()) == 0
    assert prune_estimate(make_estimate()).family.hidden_units == 3


def test_softplus_has_no_reflection_rule():
    assert prune_estimate(make_estimate("P4", "softplus")).family.hidden_units == 3


@pytest.mark.parametrize("rule", ["P1", "P2", "P3", "P4"])
def test_threshold_matches_equation_19(rule):
    before = make_estimate(rule, perturbation=1e-3)
    removal = min(removals(before, Target(X), NOISE[0]), key=lambda r: r.change)
    change = compute_outputs(remove(before, removal)) - compute_outputs(before)
    A = float(change.square().sum(1).mean()) * len(X) / 1e-4
    assert prune_estimate(before, 1.01 * A).family.hidden_units == 2
    assert prune_estimate(before, 0.99 * A).family.hidden_units == 3


def test_threshold_zero_prunes_nothing():
    assert prune_estimate(make_estimate("P3"), 0.0).family.hidden_units == 3
