"""A polynomial whose terms and their decay are selected by the evidence."""

from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from msgspec import field

from fisher_design.families.polynomial import Polynomial, Term
from fisher_design.laplace import Estimate, EstimateState, Laplace
from fisher_design.laplace.training import LevenbergMarquardt
from fisher_design.students.base import FamilyStudent, Task

BASE_TERMS, POINTS_PER_TERM, TERMS_PER_INPUT, MAX_TERMS, MAX_TERM_DEGREE = 60, 2, 4, 400, 14
MAX_PARENT_TERMS, MAX_TERM_EXTENSIONS = 40, 400
"""New terms extend the largest ones. The second limit applies to parents times inputs."""
MIN_TERM_LOG_SNR = -6
"""A term is dropped below this log ratio of its prior variance to the readings' pooled variance."""
POLYNOMIAL_STEPS = {"cold": 6, "warm": 4, "reselected": 10}

_get_cached_family = lru_cache(maxsize=128)(Polynomial)


class PolynomialState(EstimateState, frozen=True):
    """A polynomial's coefficients and `terms`, which were selected at `restarted_at` points.

    Commas separate the terms, and spaces the input indices of each.
    """

    terms: str
    restarted_at: int = field(name="chosen")


@dataclass(frozen=True)
class SparsePolynomial(FamilyStudent[PolynomialState]):
    """A Legendre polynomial for one output, with a learned exponential output warp."""

    name = "polynomial"
    state_type = PolynomialState

    @torch.inference_mode()
    def train(self, task: Task, state: PolynomialState | None) -> PolynomialState:
        data, train, schedule = task.data, LevenbergMarquardt(), task.build_schedule(state)
        n, d = data.X.shape
        if state is None:
            main_effects = [(i,) * degree for degree in (1, 2) for i in range(d)]
            family = _get_cached_family(d, ((), *main_effects))
            start = Estimate.start(family, data.X.new_zeros(len(family.prior.mean)), 1)
            estimate = train(start, data, steps=POLYNOMIAL_STEPS["cold"])
        else:
            estimate = train(self.estimate(task, state), data, steps=POLYNOMIAL_STEPS["warm"])
        max_terms = min(BASE_TERMS + n // POINTS_PER_TERM + TERMS_PER_INPUT * d, MAX_TERMS)
        for _ in range(schedule.selection_rounds):
            start = _select_terms(Laplace(estimate, data), max_terms)
            estimate = train(start, data, steps=POLYNOMIAL_STEPS["reselected"])
        restarted_at = n if schedule.selection_rounds else schedule.restarted_at
        terms = [" ".join(map(str, term)) for term in estimate.family.terms]
        return estimate.to_state(PolynomialState, terms=",".join(terms), restarted_at=restarted_at)

    def estimate(self, task: Task, state: PolynomialState) -> Estimate[Polynomial]:
        X, terms = task.data.X, tuple(tuple(map(int, t.split())) for t in state.terms.split(","))
        return Estimate.from_state(_get_cached_family(X.shape[1], terms), state, X)


def _select_terms(laplace: Laplace[Polynomial], max_terms: int) -> Estimate[Polynomial]:
    """Keep up to `max_terms` current or extended terms, by largest prior variance."""
    estimate, d, current = laplace.estimate, laplace.family.input_count, laplace.family.terms
    largest = estimate.theta[: len(current)].abs().argsort(descending=True)[:MAX_PARENT_TERMS]
    new = _extend_terms([current[k] for k in largest.tolist()], d) - set(current)
    if not new:
        return estimate
    pad = partial(torch.nn.functional.pad, pad=(len(new), 0))
    terms, theta = (*sorted(new), *current), pad(estimate.theta)
    prior = Polynomial(d, terms).prior
    log_variance, _ = prior.compute_update(pad(estimate.log_variance), theta, pad(laplace.gamma))

    top_log_variances, indices = log_variance[: len(terms)].topk(min(max_terms, len(terms)))
    log_snr = top_log_variances + laplace.whitening.square().sum().log()
    indices = indices[: max(int((log_snr > MIN_TERM_LOG_SNR).sum()), 1)]
    family = _get_cached_family(d, tuple(terms[k] for k in indices.tolist()))
    indices = torch.cat([indices, torch.arange(len(terms), len(theta), device=theta.device)])
    return Estimate(family, theta[indices], log_variance[indices], estimate.likelihood)


def _extend_terms(parents: list[Term], input_count: int) -> set[Term]:
    """Raise any input's degree by one, or by two: an odd or even response skips every other."""
    parents = [(), *parents[: 1 + MAX_TERM_EXTENSIONS // input_count]]
    children = (p + (i,) * step for p in parents for i in range(input_count) for step in (1, 2))
    return {tuple(sorted(term)) for term in children if len(term) <= MAX_TERM_DEGREE}
