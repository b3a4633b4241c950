"""Acquisition criteria. A criterion turns a belief into a score to maximise."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, Score
from fisher_design.randomness import draw_uniform
from fisher_design.space.target import Target


class Criterion(Protocol):
    """An acquisition criterion. Implement it as a frozen dataclass, so that it can be saved."""

    def __call__(
        self, belief: Belief, target: Target, output_weights: Tensor, rng: torch.Generator
    ) -> Score:
        """Return a function that scores `batch x q x d` points under `belief`."""


@dataclass(frozen=True)
class Trace:
    """Q-optimality: the decrease in Tr[I J⁻¹], the expected squared error under Q (eq. 10)."""

    def __call__(
        self, belief: Belief, target: Target, output_weights: Tensor, rng: torch.Generator
    ) -> Score:
        return belief.trace_gain(target, output_weights)


@dataclass(frozen=True)
class ReferencePoint:
    """Cohn's criterion: the decrease in the variance at one point drawn from Q (eq. 17)."""

    def __call__(
        self, belief: Belief, target: Target, output_weights: Tensor, rng: torch.Generator
    ) -> Score:
        U = draw_uniform(len(target.weights), rng=rng, like=target.weights)
        index = (U.log() / target.weights).argmax()  # a weighted draw
        return belief.trace_gain(Target(target.points[index][None]), output_weights)


@dataclass(frozen=True)
class Entropy:
    """D-optimality: the increase in ½ log det J, which is the decrease in posterior entropy."""

    def __call__(
        self, belief: Belief, target: Target, output_weights: Tensor, rng: torch.Generator
    ) -> Score:
        return belief.entropy_gain


@dataclass(frozen=True)
class Variance:
    """The variance of the prediction at the point itself (eq. 16)."""

    def __call__(
        self, belief: Belief, target: Target, output_weights: Tensor, rng: torch.Generator
    ) -> Score:
        return lambda X: (belief.variance(X) @ output_weights).sum(-1)
