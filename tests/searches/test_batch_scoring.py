"""The points of a batch share their scores, which must equal those of the conditioned belief."""

import gc
import weakref
from dataclasses import dataclass, replace

import pytest
import torch

import fisher_design as fd
from fisher_design.beliefs.stacked import stack_beliefs
from fisher_design.design import fit, propose
from fisher_design.families.network import Network
from fisher_design.laplace import Estimate, Laplace
from fisher_design.measurements import Measurements
from fisher_design.searches import batch
from fisher_design.searches.batch import BatchScorer, ScoreCache
from fisher_design.space.domain import Domain
from fisher_design.space.pool import Pool, is_among_rows
from fisher_design.space.target import Target
from fisher_design.students.kernel import KernelStudent

SQUARE = Domain(torch.tensor([[-1.0, -1], [1, 1]], dtype=torch.float64))
Q = Target(SQUARE.sample_sobol(64, seed=0), is_uniform=True)
METHOD = fd.Method(student=KernelStudent(), search=fd.Optimum(candidates=384))


def sample_points(n, seed):
    return SQUARE.sample_sobol(n, seed=seed)


def build_network_belief():
    X, theta = sample_points(12, 1), sample_points(17, 2)[:, 0]
    estimate = Estimate.start(Network(2, 2, 3), theta, 2)
    return Laplace(estimate, Measurements(X, X.sin())).build_belief()


def test_gains_are_unchanged_beyond_the_cache_limit(monkeypatch):
    belief, X = build_network_belief(), sample_points(1200, 4)
    monkeypatch.setattr(batch, "MAX_CACHED_ELEMENTS", 1)
    scorer = BatchScorer(ScoreCache(), belief, X[:3], Q, X.new_ones(2))
    torch.testing.assert_close(
        scorer.compute_gains(X, shared=True), scorer.compute_gains(X), rtol=0, atol=0
    )
    assert len(scorer.scores.get_cached_projections(X)[0]) == 1


def test_custom_gain_disables_the_low_rank_update():
    belief = build_network_belief()
    belief.trace_gain = lambda target, weights: lambda X, counts=None: X.sum((-2, -1))
    stacked = stack_beliefs([build_network_belief(), belief])
    scorer = BatchScorer(ScoreCache(), stacked, sample_points(2, 0), Q, torch.ones(4))
    assert not scorer.has_low_rank_update


def fit_model(state=None):
    X = sample_points(25, 5)
    data = Measurements(X, (3 * X).sin().prod(1, keepdim=True))  # no noise, so gains nearly cancel
    return fit(METHOD.student, data, bounds=SQUARE.bounds, target=Q, seed=0, state=state)


@pytest.mark.parametrize("pool_size", [None, 200, 5000])
def test_score_cache_does_not_change_proposals(pool_size):
    result, pool = fit_model(), pool_size and sample_points(pool_size, 6)

    def propose_points(result, pending, n):
        space = Pool(pool) if pool_size else SQUARE
        if pool_size == 200:  # the plug-in removes the used rows from a small pool
            space = Pool(pool[space.mask_unused_rows(pending)]) if len(pending) else space
        options = {"seed": 0, "initial": 5, "pending": pending, "avoid": pending}
        return propose(METHOD, result, space, Q, n=n, index=25 + len(pending), **options)

    proposals = propose_points(result, Q.points[:0], 20)
    assert torch.pdist(proposals).min() > 0.03
    for k in (1, 7, 16, 19):
        assert propose_points(fit_model(result.state), proposals[:k], 1)[0].equal(proposals[k])
        assert propose_points(result, proposals[:k], 1)[0].equal(proposals[k])


def test_score_cache_is_invalidated_by_new_weights_or_target():
    belief, X = build_network_belief(), sample_points(30, 4)
    cache = ScoreCache()
    for target in (Q, Target(Q.points[:9])):
        for weights in X.new_tensor([[1, 0], [0, 1]]):
            gains = BatchScorer(cache, belief, X[:0], target, weights).compute_gains(X, shared=True)
            torch.testing.assert_close(gains, belief.trace_gain(target, weights)(X[:, None]))


def test_custom_search_is_conditioned_on_pending_points():
    errors = []

    @dataclass(frozen=True)
    class RecordingSearch:
        def __call__(self, request):
            X = sample_points(8, 7)
            torch.testing.assert_close(request.worth(X), request.score(X[:, None]))
            errors.append(request.belief.integrated_variance(Q))
            return X[len(errors)]

    result, method = fit_model(), replace(METHOD, search=RecordingSearch())
    proposals = propose(method, result, SQUARE, Q, n=3, seed=0, index=25, initial=5)
    expected = result.belief.condition(proposals[:2]).integrated_variance(Q)
    torch.testing.assert_close(errors[2], expected)
    assert errors[2] < errors[1] < errors[0]


def test_score_cache_is_freed_with_its_fit():
    result = fit_model()
    propose(METHOD, result, SQUARE, Q, n=2, seed=0, index=25, initial=5)
    reference = weakref.ref(result.belief)
    del result
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("tolerance", [0.0, 2e-9])
@pytest.mark.parametrize("row_count", [0, 1, 300])
def test_is_among_rows_matches_pairwise_distances(tolerance, row_count):
    rows = sample_points(300, 8).round(decimals=1)[:row_count]  # with many repeats
    X = torch.cat([rows[:40], rows[:40] + 1e-9, sample_points(40, 9)])
    expected = (torch.cdist(X, rows, p=torch.inf) <= tolerance).any(1)
    assert is_among_rows(X, rows, tolerance).equal(expected)
    assert is_among_rows(X[:0], rows).shape == (0,)
