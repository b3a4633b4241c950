"""Analytic derivatives against autograd."""

import pytest
import torch

from fisher_design.families.cascade import Cascade
from fisher_design.families.features import apply_log_scale, apply_warp, evaluate_legendre
from fisher_design.families.network import Network
from fisher_design.families.polynomial import Polynomial

FAMILIES = [
    Network(3, 2, 4),
    Network(1, 1, 1),
    Network(3, 2, 3, "tanh", 2, skip=True, bent=True),
    Network(2, 1, 3, "softplus", 3, skip=True, bent=True),
    Network(3, 3, 2, "sine", skip=True),
    Network(3, 2, 3, "bump", bent=True),
    Network(3, 2, 3, "product", 3, skip=True, bent=True),
    Network(4, 1, 2, "product"),
    Cascade(3, 1, 4),
    Cascade(2, 3, 3),
    Cascade(1, 2, 1),
    Polynomial(3, ((), (0,), (1, 1), (0, 0, 2), (0, 1, 2)), bent=True),
]


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_jacobian_matches_autograd(family: Network | Cascade | Polynomial, seed):
    theta = draw_normal(len(family.prior.mean), seed=seed)
    features = family.compute_features(draw_normal(2, 5, family.input_count, seed=9).tanh())
    values, G = family.linearise(theta, features)
    torch.testing.assert_close(values, family.values(theta, features))
    expected = torch.autograd.functional.jacobian(lambda t: family.values(t, features), theta)
    torch.testing.assert_close(G, expected)


def test_default_network_matches_equation_1():
    network, X = Network(3, 2, 4), draw_normal(6, 3)
    theta = draw_normal(4 * (3 + 1) + 2 * (4 + 1), seed=1)
    rows, w, eta, _ = network.split_weights(theta)
    expected = torch.sigmoid(X @ rows[:, :3].T + rows[:, 3]) @ w + eta[:, 0]
    torch.testing.assert_close(network.values(theta, X), expected)


def test_legendre_matches_torch():
    x = draw_normal(20).tanh()
    expected = torch.special.legendre_polynomial_p(x[:, None], torch.arange(15))
    torch.testing.assert_close(evaluate_legendre(x, 14), expected)


def test_warp_is_identity_at_zero_rate_and_linear_past_its_cap():
    t = torch.tensor([-2.0, 0.5, 10, 20, 30], dtype=torch.float64)
    torch.testing.assert_close(apply_warp(t, t.new_zeros(())), t)
    warped = apply_warp(t, t.new_ones(()))
    torch.testing.assert_close(warped[:2], t[:2].expm1())
    torch.testing.assert_close(warped[4] - warped[3], warped[3] - warped[2])


@pytest.mark.parametrize("skew", [-3.0, -0.4, 0.0, 1.2])
def test_log_scale_fixes_endpoints_and_extrapolates_linearly(skew):
    x, skew = torch.tensor([-3.0, -2, -1, 1, 2, 3]).double(), torch.tensor(skew).double()
    values = apply_log_scale(x, skew)
    torch.testing.assert_close(values[2:4], x[2:4])
    steps = values.diff()
    torch.testing.assert_close(steps[[0, 4]], steps[[1, 3]])
    assert (steps[0] / steps[4]).log() == pytest.approx(2 * float(skew), abs=3e-4)


@pytest.mark.parametrize("shape", [(3, 1, 4), (2, 3, 3), (1, 2, 1)])
def test_cascade_unit_takes_inputs_and_all_earlier_units(shape):
    (d, m, H), network = shape, Cascade(*shape)
    matrix, X = draw_normal(H + m, 1 + d + H), draw_normal(7, d, seed=1).tanh()
    signals = torch.cat([torch.ones_like(X[:, :1]), X], 1)
    for row in matrix[:H]:
        unit = torch.nn.functional.softplus(signals @ row[: signals.shape[1]], beta=2)
        signals = torch.cat([signals, unit[:, None]], 1)
    theta = network.pack_weights(matrix)
    assert len(theta) == network.weight_count == len(network.prior.mean)
    torch.testing.assert_close(network.values(theta, X), signals @ matrix[H:].T, atol=2e-3, rtol=0)


def test_cascade_accepts_empty_input():
    network = Cascade(3, 2, 2)
    theta, X = draw_normal(network.weight_count), draw_normal(0, 3)
    values, G = network.linearise(theta, X)
    assert network.values(theta, X).shape == values.shape == G.shape[:2] == (0, 2)
