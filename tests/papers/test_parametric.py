"""Parametric search optimises eq. 13, and draws feasible points from the resulting mixture."""

from dataclasses import replace

import pytest
import torch
from scipy import stats

import fisher_design as fd
from fisher_design.design import fit, propose
from fisher_design.measurements import Measurements
from fisher_design.problems import COLOUR
from fisher_design.searches.base import ExhaustedError, Request
from fisher_design.searches.parametric import ContinuousSupport, Mixture, worth
from fisher_design.space.domain import Domain
from fisher_design.space.pool import Pool
from fisher_design.space.target import Target

CUBE = Domain(COLOUR.bounds)
Q = Target.from_space(CUBE)
METHOD = fd.Method(search=fd.Parametric())
INK_LIMIT = (torch.ones(1, 3, dtype=torch.float64), torch.tensor([1.0], dtype=torch.float64))


@pytest.fixture(scope="module")
def fitted():
    X = COLOUR.sample(40, seed=1)
    student = fd.Perceptron(hidden=5, restarts=False)
    return fit(student, Measurements(X, COLOUR.measure(X)), bounds=CUBE.bounds, target=Q, seed=0)


@pytest.fixture
def search_request(fitted):
    return Request(
        space=CUBE,
        target=Q,
        seed=0,
        index=40,
        initial_count=30,
        excluded_points=Q.points[:0],
        fitted_belief=fitted.belief,
        criterion=fd.Trace(),
        output_weights=torch.ones(3, dtype=torch.float64),
    )


def propose_batch(fitted, space, n, method=METHOD, **options):
    return propose(method, fitted, space, Q, n=n, seed=0, index=40, initial=30, **options)


def test_objective_matches_dense_eq_13(fitted, search_request):
    mixture, support = fd.Parametric().optimize_mixture(search_request)
    X, node_weights = support.compute_nodes(mixture)
    weight_belief, scaling = fitted.belief.base, fitted.leading.gaussian.scaling

    def compute_information(points, weights, output_weights):
        G = weight_belief.family.linearise(weight_belief.theta, scaling.scale_inputs(points))[1]
        return torch.einsum("n,m,nma,nmb->ab", weights, output_weights, G, G)

    fisher = compute_information(Q.points, Q.weights, scaling.output_std**2)
    J = torch.linalg.inv(weight_belief.root @ weight_belief.root.T)
    added = compute_information(X, node_weights, 1 / weight_belief.typical_noise)
    expected = torch.linalg.solve(J, fisher).trace() - torch.linalg.solve(J + added, fisher).trace()
    assert float(worth(search_request, X, node_weights)) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("space", [CUBE, Pool(COLOUR.sample(2000))], ids=["continuous", "pool"])
def test_weights_means_and_widths_are_all_optimized(search_request, space):
    search = fd.Parametric(min_width=0.08)
    start = search.initialize_mixture(replace(search_request, space=space))
    mixture, support = search.optimize_mixture(replace(search_request, space=space))
    optimized_gain = worth(search_request, *support.compute_nodes(mixture))
    for field in ("weights", "means", "widths"):
        partly_optimized = replace(mixture, **{field: getattr(start, field)})
        assert worth(search_request, *support.compute_nodes(partly_optimized)) < optimized_gain
    assert mixture.widths.min() >= 0.08
    assert float(mixture.weights.sum()) == pytest.approx(1)


def test_component_at_a_vertex_is_truncated_not_clipped(search_request):
    ones = torch.ones(1, dtype=torch.float64)
    mixture = Mixture(ones, ones.new_zeros(1, 3), 0.2 * ones)
    support = ContinuousSupport(search_request)
    draws = torch.cat([support.draw_points(mixture) for _ in range(300)])
    expected = stats.truncnorm(0, 5, scale=0.2)
    assert draws.min() > 0
    assert stats.kstest(draws.flatten(), expected.cdf).pvalue > 0.01
    nodes, _ = support.compute_nodes(mixture)
    assert nodes.mean(0).tolist() == pytest.approx([expected.mean()] * 3, rel=0.02)


@pytest.mark.parametrize(
    "space",
    [CUBE, Domain(CUBE.bounds, discrete={0: [0, 0.3, 1]}), Pool(COLOUR.sample(5000))],
    ids=["continuous", "discrete", "pool"],
)
def test_draws_score_higher_than_passive_draws(search_request, space):
    draws = [METHOD.search(replace(search_request, space=space, index=k)) for k in range(6)]
    passive_score = search_request.worth(Q.points).mean()
    assert search_request.worth(torch.stack(draws)).mean() > 1.5 * passive_score


def test_discrete_fixed_and_constrained_columns_are_respected(fitted):
    space = Domain(CUBE.bounds, discrete={0: [0, 0.3, 1]}, constraints=INK_LIMIT, fixed={2: 0.1})
    X = propose_batch(fitted, space, 3)
    assert set(X[:, 0].tolist()) <= {0, 0.3, 1} and (X[:, 2] == 0.1).all()
    assert X.sum(1).max() <= 1 + 1e-9


def test_pool_is_exhausted_without_repeats(fitted):
    pool = Pool(COLOUR.sample(4))
    X = propose_batch(fitted, pool, 4, avoid=pool.rows[:0])
    assert sorted(X.tolist()) == sorted(pool.rows.tolist())
    with pytest.raises(ExhaustedError):
        propose_batch(fitted, pool, 1, avoid=X)


def test_high_cost_points_are_avoided(fitted):
    def compute_cost(X):
        return torch.from_numpy(1 + 999.0 * (X.numpy()[:, 0] < 0.5))

    assert propose_batch(fitted, CUBE, 4, cost=compute_cost)[:, 0].min() >= 0.5


def test_other_criteria_are_averaged_over_the_mixture(search_request):
    search_request = replace(search_request, criterion=fd.Variance())
    point = METHOD.search(search_request)
    assert search_request.worth(point[None]) > search_request.worth(Q.points).median()


def test_draw_depends_only_on_the_seed(fitted):
    global_rng_state = torch.get_rng_state()
    assert torch.equal(propose_batch(fitted, CUBE, 1), propose_batch(fitted, CUBE, 1))
    assert torch.equal(global_rng_state, torch.get_rng_state())


def test_zero_min_width_is_rejected():
    with pytest.raises(ValueError, match="min_width"):
        fd.Parametric(min_width=0)
