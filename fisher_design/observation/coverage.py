"""How well the measured points cover Q, by a quadratic model of the inputs' effects."""

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from fisher_design.beliefs.weights import WeightBelief
from fisher_design.families.polynomial import Polynomial
from fisher_design.space.schema import ColumnSchema
from fisher_design.space.target import Target

MIN_EXPLORED_INFORMATION = 0.5
"""An effect is unexplored if the points carry less information on it than this many draws of Q."""
UNEXPLORED_VARIANCE = 0.5
"""The prior variance of an unexplored effect, relative to the output's observed variance."""
HIGH_LEVERAGE = 0.95
"""A point with a higher leverage in the quadratic cannot be predicted from the others."""
POINTS_PER_COVERAGE_TERM = 3
MAX_COVERAGE_TERMS = 150
"""The quadratic includes interactions only if it stays within both of these limits."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """Independent effects with unit variance under Q, and the points' information about each.

    Attributes:
        effects: The coefficients in `family` of each effect, P x k. Each averages 0 on the points.
        information: Each one's sum of squares on the points: about n for n draws from Q.
        leverage: The variance under Q of the quadratic's least-squares fit, in noise variances.
    """

    family: Polynomial
    effects: Tensor
    information: Tensor
    leverage: float

    @classmethod
    def from_inputs(cls, inputs: Tensor, target: Target, schema: ColumnSchema) -> Coverage:
        """Compute the coverage of `target` by the measured `inputs`, both in standard units.

        Among k effects, n draws from Q itself leave some combinations unexplored until √n > √k + 1
        (Marchenko and Pastur). Before that, only effects of one or two terms are tested.
        """
        family, nodes = _build_quadratic(inputs, schema), target.quadrature
        features = family.compute_features(inputs)
        mean = features.mean(0)
        features = features - mean
        root_weights = nodes.weights.sqrt()[:, None]
        target_features = (family.compute_features(nodes.points) - mean) * root_weights
        effects, information = _orthogonalize_effects(features, target_features)
        leverage = float((1 / information).sum())
        if len(inputs) ** 0.5 < len(information) ** 0.5 + 1:
            is_confounded = _find_confounded_terms(features, target_features)
            effects, information = _orthogonalize_effects(features, target_features * is_confounded)
        effects[0] = -mean[1:] @ effects[1:]
        return cls(family, effects, information, leverage)

    def build_unexplored_belief(self) -> WeightBelief | None:
        """Return the prior belief about the unexplored effects, or None if there are none.

        Its noise variance is 1: even an exact reading carries little information about them,
        because the student could attribute it to other effects.
        """
        is_unexplored = self.information < MIN_EXPLORED_INFORMATION
        root = self.effects[:, is_unexplored] * UNEXPLORED_VARIANCE**0.5
        if not root.numel():
            return None
        return WeightBelief(self.family, 0 * root[:, 0], root, root.new_ones(1))


def find_high_leverage_points(inputs: Tensor, schema: ColumnSchema) -> Tensor:
    features = _build_quadratic(inputs, schema).compute_features(inputs)
    U, singular_values, _ = torch.linalg.svd(features, full_matrices=False)
    return U[:, singular_values > 1e-6 * singular_values[0]].square().sum(1) > HIGH_LEVERAGE


def _orthogonalize_effects(features: Tensor, target_features: Tensor) -> tuple[Tensor, Tensor]:
    """Return effects orthonormal on `target_features`, and their sums of squares on `features`."""
    eigenvalues, eigenvectors = torch.linalg.eigh(target_features.T @ target_features)
    is_nonzero = eigenvalues > 1e-12 * eigenvalues[-1] + 1e-20
    whitening = eigenvectors[:, is_nonzero] / eigenvalues[is_nonzero].sqrt()
    information, rotation = torch.linalg.eigh((features @ whitening).T @ (features @ whitening))
    return whitening @ rotation, information.clamp_min(1e-300)


def _find_confounded_terms(features: Tensor, target_features: Tensor) -> Tensor:
    """Return the mask of terms that are nearly constant, or nearly collinear with another term."""
    gram = features.T @ features
    squares = gram.diagonal()
    explained = (gram.square() / squares.clamp_min(1e-12)).fill_diagonal_(0)
    threshold = MIN_EXPLORED_INFORMATION * target_features.square().sum(0)[:, None]
    return (squares[:, None] - explained < threshold).any(1)


def _build_quadratic(inputs: Tensor, schema: ColumnSchema) -> Polynomial:
    """Return linear and square terms, and the interactions of numeric inputs if n allows."""
    n, d = inputs.shape
    terms = [(), *((i,) * k for k in (1, 2) for i in range(d))]
    pairs = list(combinations(schema.list_numeric_columns(d), 2))
    if len(terms) + len(pairs) <= min(n / POINTS_PER_COVERAGE_TERM, MAX_COVERAGE_TERMS):
        terms += pairs
    return Polynomial(d, tuple(terms), bent=False)
