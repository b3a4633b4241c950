"""A weighted mixture of beliefs, approximated by one Gaussian with the mixture's moments."""

from torch import Tensor

from fisher_design.beliefs.stacked import StackedBelief
from fisher_design.space.target import Target


class MixtureBelief(StackedBelief):
    """`components` whose weights sum to one for each output. Disagreement adds to the variance."""

    def variance(self, X: Tensor) -> Tensor:
        return super().variance(X) + self._compute_disagreement(X)

    def compute_node_errors(self, target: Target) -> Tensor:
        disagreement = self._compute_disagreement(target.quadrature.points)
        return super().compute_node_errors(target) + disagreement

    def covariance(self, X: Tensor) -> Tensor:
        differences = (d.flatten(-2) for d in self._compute_centered_means(X))
        products = (d[..., None] * d[..., None, :] for d in differences)
        return super().covariance(X) + self._sum_covariances(products, X)

    def _compute_centered_means(self, X: Tensor) -> list[Tensor]:
        means = [c.belief.mean(X) for c in self.components]
        average = self._sum_components(means)
        return [m - average[..., c.outputs] for m, c in zip(means, self.components, strict=True)]

    def _compute_disagreement(self, X: Tensor) -> Tensor:
        return self._sum_components(d.square() for d in self._compute_centered_means(X))
