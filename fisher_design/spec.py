"""Limits on outputs: the probability of meeting them, and a design that locates their boundary.

The design uses the trace criterion, with Q reweighted towards the points whose side of a limit is
uncertain.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from fisher_design.beliefs.base import Belief
from fisher_design.chunks import evaluate_in_chunks
from fisher_design.fitting.failures import is_measurable
from fisher_design.fitting.result import Fit
from fisher_design.observation.links import PROBIT_THRESHOLD, Links
from fisher_design.outputs.declarations import Interval, get_endpoints
from fisher_design.space.pool import Pool, Space
from fisher_design.space.target import Target

SPEC_POPULATION_SIZE = 8192
"""The number of points of Q. It is large because few points lie near a region's boundary."""
SPEC_DEGREES_OF_FREEDOM = 4
"""The density is Student's t, so that some weight remains where the model is overconfident."""
SPEC_MIN_PROBABILITY = 1e-3
"""A floor on the probability that a point meets one output's limits. Empirical."""


@dataclass(frozen=True, eq=False)
class Spec:
    """`limits` (2 x k, in the user's units) on k of the `columns` of a `latent` belief."""

    latent: Belief
    links: Links
    columns: list[int]
    limits: Tensor

    @classmethod
    def from_limits(
        cls, limits: Mapping[str, Interval], names: Sequence[str], latent: Belief, links: Links
    ) -> Spec:
        """Build from validated `limits` by name, for a belief whose columns have these `names`."""
        indices = {name: k for k, name in enumerate(names)}
        pairs = links.low.new_tensor([get_endpoints(pair) for pair in limits.values()])
        return cls(latent, links, [indices[name] for name in limits], pairs.T)

    def compute_margins(self, X: Tensor) -> Tensor:
        """Return each limit minus the mean, on the latent scale, n x 2 x k.

        A limit on a binary output applies to its pass probability.
        """
        links, k = self.links, self.columns
        low, high = torch.where(links.log[k], self.limits.clamp_min(0).log(), self.limits)
        minimum, maximum = links.low[k], links.high[k]
        low = low.masked_fill(low > maximum, torch.inf).masked_fill(low <= minimum, -torch.inf)
        high = high.masked_fill(high < minimum, -torch.inf).masked_fill(high >= maximum, torch.inf)
        noise_std = self.latent.noise(X)[:, None, k].sqrt()
        probit = PROBIT_THRESHOLD + noise_std * ndtri(self.limits.clamp(0, 1))
        limits = torch.where(links.binary[k], probit, torch.stack([low, high]))
        return limits - self.latent.mean(X)[:, None, k]


def compute_interval_probability(margins: Tensor, variance: Tensor) -> Tensor:
    """Return the mass of N(0, `variance`), `... x k`, between the `margins`, `... x 2 x k`."""
    return ndtr(margins / variance.clamp_min(1e-300).sqrt().unsqueeze(-2)).diff(dim=-2)[..., 0, :]


def sample_population(fit: Fit, space: Space) -> Target:
    """Sample up to `SPEC_POPULATION_SIZE` weighted points of Q, excluding likely failures."""
    if not fit.target.is_uniform or isinstance(space, Pool):
        return fit.target.resample_points(SPEC_POPULATION_SIZE)
    X = space.sample_sobol(SPEC_POPULATION_SIZE, seed=0)
    success = evaluate_in_chunks(fit.predict_success, X)
    return Target(X[is_measurable(success, success.max())])


@torch.no_grad()
def focus_on_limits(spec: Spec, target: Target) -> tuple[Target, Tensor]:
    """Return n nodes of Q and n x m output weights that focus the trace criterion on the limits.

    An output's weight is the belief's density at its standardized limits, divided by its variance,
    times the probability that the other outputs meet theirs. The nodes are sampled in proportion
    to the weighted variance.
    """
    latent, links, k, dof = spec.latent, spec.links, spec.columns, SPEC_DEGREES_OF_FREEDOM
    margins = evaluate_in_chunks(spec.compute_margins, target.points)
    variance = evaluate_in_chunks(lambda X: latent.variance(X)[:, k], target.points)
    variance = variance.clamp_min(1e-300)
    density = (1 + margins.square() / variance[:, None] / dof).pow(-(dof + 1) / 2).sum(1)
    log_p = compute_interval_probability(margins, variance).clamp_min(SPEC_MIN_PROBABILITY).log()
    relevance = density * (log_p.sum(1, keepdim=True) - log_p).exp() + 1e-100
    rows, counts = Target(target.points, target.weights * relevance.sum(1)).sample_strata()
    nodes, fractions = target.points[rows], relevance[rows] / relevance[rows].sum(1, keepdim=True)
    variance = latent.variance(nodes)
    if links.has_bounds:  # the trace measures errors in output units, not latent units
        factors = links.compute_squared_slopes(latent.mean(nodes), variance, latent.noise(nodes))
        variance = variance * factors.where(links.clipped, 1.0)
    weights = torch.zeros_like(variance)
    weights[:, k] = fractions / variance[:, k].clamp_min(1e-100)
    return Target(nodes, counts), weights
