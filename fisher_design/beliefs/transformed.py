"""A belief followed by one chain of output transforms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief, TraceGain
from fisher_design.beliefs.gains import GainSum, QuadratureCache
from fisher_design.beliefs.transforms import AffineTransform, Moments, OutputSelection, Transform
from fisher_design.scaling import Scaling, normalize_inputs
from fisher_design.space.target import Target

type Stages = list[tuple[Transform, Moments]]
"""Each transform of a chain, with the moments of its inputs."""


@dataclass(eq=False)
class TransformedBelief(Belief):
    """`base`, followed by `transforms`. Build it with `apply_transforms`.

    Attributes:
        reference: `base` before any pending points. The chain is linearized about it, since pending
            points narrow the belief to a value that is not yet known.
        error_transforms: The chain that defines the error under Q, and so the criteria. It omits
            the exponential of a log scale, and takes a long curve at a sample of its values.
        input_bounds: If given, inputs are mapped from these bounds to [-1, 1] for `base`.
    """

    base: Belief
    reference: Belief
    transforms: tuple[Transform, ...] = ()
    error_transforms: tuple[Transform, ...] = ()
    input_bounds: Tensor | None = None
    _node_stages: QuadratureCache[Stages] = field(default_factory=QuadratureCache, repr=False)

    @cached_property
    def typical_noise(self) -> Tensor:  # type: ignore[override]
        noise = self.reference.typical_noise
        for transform in self.transforms:
            noise = transform.transform_typical_noise(noise)
        return noise

    def mean(self, X: Tensor) -> Tensor:
        return self._linearize(self.transforms, X)[1].mean

    def noise(self, X: Tensor) -> Tensor:
        return self._linearize(self.transforms, X)[1].noise

    def variance(self, X: Tensor) -> Tensor:
        stages, result = self._linearize(self.transforms, X)
        if self.base is self.reference:
            return result.variance
        return _transform_variance(stages, self.base.variance(self._map_inputs(X)))

    def covariance(self, X: Tensor) -> Tensor:
        covariance = self.base.covariance(self._map_inputs(X))
        for transform, at in self._linearize(self.transforms, X)[0]:
            covariance = transform.transform_covariance(at, covariance)
        return covariance

    def compute_node_errors(self, target: Target) -> Tensor:
        errors = self.base.compute_node_errors(self._map_target(target))
        return _transform_variance(self._linearize_at_nodes(target), errors)

    def condition(self, X: Tensor, counts: Tensor | None = None) -> TransformedBelief:
        return replace(self, base=self.base.condition(*self._map_readings(X, counts)))

    def trace_gain(self, target: Target, output_weights: Tensor) -> TraceGain:
        for transform, at in reversed(self._linearize_at_nodes(target)):
            output_weights = transform.backpropagate_weights(at, output_weights)
        gain = self.base.trace_gain(self._map_target(target), output_weights)
        return GainSum([gain], lambda X, counts: [self._map_readings(X, counts)])

    def entropy_gain(self, X: Tensor, counts: Tensor | None = None) -> Tensor:
        return self.base.entropy_gain(*self._map_readings(X, counts))

    def _linearize(self, transforms: Sequence[Transform], X: Tensor) -> tuple[Stages, Moments]:
        """Return the stages of a chain at the points `X`, and the moments of its outputs."""
        stages, moments = [], replace(Moments.from_belief(self.reference, self._map_inputs(X)), X=X)
        for transform in transforms:
            stages.append((transform, moments))
            moments = transform.transform_moments(moments)
        return stages, moments

    def _linearize_at_nodes(self, target: Target) -> Stages:
        return self._node_stages.get_or_compute(
            lambda X: self._linearize(self.error_transforms, X)[0], target.quadrature.points
        )

    def _map_inputs(self, X: Tensor) -> Tensor:
        return X if self.input_bounds is None else normalize_inputs(X, self.input_bounds)

    def _map_target(self, target: Target) -> Target:
        return target if self.input_bounds is None else target.map_points(self._map_inputs)

    def _map_readings(self, X: Tensor, counts: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Return the points and counts of `base` that these readings amount to."""
        for transform, at in reversed(self._linearize(self.error_transforms, X)[0]):
            counts = transform.backpropagate_counts(at, counts)
        return self._map_inputs(X), counts


def _transform_variance(stages: Stages, variance: Tensor) -> Tensor:
    for transform, at in stages:
        variance = transform.transform_variance(at, variance)
    return variance


def apply_transforms(
    belief: Belief,
    transforms: Sequence[Transform],
    error_transforms: Sequence[Transform] | None = None,
) -> Belief:
    """Return `belief` followed by `transforms`. A chain that it already has is extended."""
    if not transforms:
        return belief
    chain = belief if isinstance(belief, TransformedBelief) else TransformedBelief(belief, belief)
    error_transforms = transforms if error_transforms is None else error_transforms
    return replace(
        chain,
        transforms=(*chain.transforms, *transforms),
        error_transforms=(*chain.error_transforms, *error_transforms),
        _node_stages=QuadratureCache(),
    )


def undo_scaling(belief: Belief, scaling: Scaling) -> Belief:
    """Return a `belief` in the standard units of `scaling` as one in the original units."""
    unscaled = TransformedBelief(belief, belief, input_bounds=scaling.bounds)
    return apply_transforms(unscaled, [AffineTransform(scaling.output_mean, scaling.output_std)])


def select_outputs(belief: Belief, indices: Sequence[int]) -> Belief:
    """Return the marginal belief about the outputs at `indices`."""
    outputs = torch.arange(len(belief.typical_noise), device=belief.typical_noise.device)
    return apply_transforms(belief, [OutputSelection(outputs[list(indices)], len(outputs))])
