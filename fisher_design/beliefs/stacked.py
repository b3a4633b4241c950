"""The sum of independent beliefs, each about a subset of the outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import Self

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, TraceGain
from fisher_design.beliefs.gains import GainSum
from fisher_design.space.target import Target


@dataclass(frozen=True, eq=False)
class Component:
    """A belief about some `outputs` of a larger one.

    Attributes:
        weights: By output, the factor on its mean, its variance and its noise.
        design_weights: By output, the factor on its trace gain.
        adds_noise: False for an error term, whose noise variance is used only for conditioning.
    """

    belief: Belief
    outputs: list[int]
    weights: Tensor
    design_weights: Tensor
    adds_noise: bool = True

    @classmethod
    def from_belief(cls, belief: Belief, outputs: Iterable[int] | None = None) -> Component:
        """Return a component of weight 1, by default for the first outputs."""
        ones = torch.ones_like(belief.typical_noise)
        return cls(belief, list(range(len(ones)) if outputs is None else outputs), ones, ones)

    def select_counts(self, counts: Tensor | None) -> Tensor | None:
        return counts if counts is None or counts.shape[-1] == 1 else counts[..., self.outputs]


class StackedBelief(Belief):
    """The weighted sum of `components`. Each is conditioned as if the others were known."""

    def __init__(self, components: Sequence[Component]) -> None:
        self._all_components = components
        self.components = [component for component in components if component.weights.any()]
        output_count = 1 + max(max(component.outputs) for component in components)
        eye = torch.eye(output_count).to(components[0].weights)
        self._embeddings = [eye[component.outputs] for component in self.components]
        self.typical_noise = self._sum_components(
            c.belief.typical_noise * c.adds_noise for c in self.components
        )

    def mean(self, X: Tensor) -> Tensor:
        return self._sum_components(c.belief.mean(X) for c in self.components)

    def variance(self, X: Tensor) -> Tensor:
        return self._sum_components(c.belief.variance(X) for c in self.components)

    def noise(self, X: Tensor) -> Tensor:
        return self._sum_components(c.belief.noise(X) * c.adds_noise for c in self.components)

    def covariance(self, X: Tensor) -> Tensor:
        return self._sum_covariances((c.belief.covariance(X) for c in self.components), X)

    def compute_node_errors(self, target: Target) -> Tensor:
        return self._sum_components(c.belief.compute_node_errors(target) for c in self.components)

    def condition(self, X: Tensor, counts: Tensor | None = None) -> Self:
        components = [
            replace(c, belief=c.belief.condition(X, c.select_counts(counts)))
            for c in self._all_components
        ]
        return type(self)(components)

    def trace_gain(self, target: Target, output_weights: Tensor) -> TraceGain:
        components = [c for c in self._all_components if c.design_weights.any()]
        gains = [
            c.belief.trace_gain(target, output_weights[..., c.outputs] * c.design_weights)
            for c in components
        ]
        return GainSum(gains, lambda X, counts: [(X, c.select_counts(counts)) for c in components])

    def entropy_gain(self, X: Tensor, counts: Tensor | None = None) -> Tensor:
        gains = (
            c.weights.mean() * c.belief.entropy_gain(X, c.select_counts(counts))
            for c in self.components
        )
        return reduce(torch.add, gains)

    def _sum_components(self, values: Iterable[Tensor]) -> Tensor:
        """Return the weighted sum of one tensor for each component, `... x m`."""
        terms = zip(values, self.components, self._embeddings, strict=True)
        return reduce(torch.add, ((value * c.weights) @ embedding for value, c, embedding in terms))

    def _sum_covariances(self, covariances: Iterable[Tensor], X: Tensor) -> Tensor:
        embeddings = (
            torch.block_diag(*[embedding * c.weights.sqrt()[:, None]] * X.shape[-2])
            for c, embedding in zip(self.components, self._embeddings, strict=True)
        )
        terms = (E.T @ C @ E for E, C in zip(embeddings, covariances, strict=True))
        return reduce(torch.add, terms)


def stack_beliefs(beliefs: Sequence[Belief]) -> Belief:
    """Return independent `beliefs` as one, with all their outputs in order."""
    if len(beliefs) == 1:
        return beliefs[0]
    offsets = accumulate((len(belief.typical_noise) for belief in beliefs), initial=0)
    outputs = [range(start, stop) for start, stop in pairwise(offsets)]
    return StackedBelief(list(map(Component.from_belief, beliefs, outputs, strict=True)))
