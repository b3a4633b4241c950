"""The three-layer perceptron (Fukumizu, eq. 1): one network for all outputs."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import linear

from fisher_design.families import decay
from fisher_design.families.base import Family
from fisher_design.families.decay import DecayPrior, WeightPrior
from fisher_design.families.features import (
    append_constant,
    apply_warp,
    evaluate_legendre,
    linearize_warp,
)
from fisher_design.families.units import UNITS

NETWORK_LAYER_STDS = {"hidden": 1.0, "output": 2.0, "one output": 0.5, "skip": 2.0}
NETWORK_FEATURE_STDS = {"input": 2.0, "degree": 2.0, "nonlinear": 3.0, "nonlinear input": 1.5}
"""The standard deviations of the group effects on the weights' log variances."""
HIDDEN_LOG_VARIANCE, NETWORK_DEGREE_PENALTY = -1.0, 3.0
"""The mean log variance of a unit's linear weights, and its decrease per degree."""


@dataclass(frozen=True)
class Network(Family):
    """H units of one kind between d inputs and m outputs. The defaults give eq. 1.

    θ holds, for each unit, its row of incoming weights and its m output weights; then, for each
    output, the skip path's weights and the bias η; then, if `bent`, the m output warps' rates.
    """

    input_count: int
    output_count: int
    hidden_units: int
    unit: str = "sigmoid"
    degree: int = 1
    """The units and the skip path take each input's Legendre polynomials up to this degree."""
    skip: bool = False
    bent: bool = False
    sparsity: float = 0.0
    """Scales the effects of single units and weights on the log variances."""

    @cached_property
    def row_size(self) -> int:
        """The number of a unit's incoming weights."""
        return len(UNITS[self.unit].list_labels(self.input_count, self.degree))

    @property
    def prior(self) -> DecayPrior:
        return _build_prior(self)

    def split_weights(self, theta: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return views of the H rows, the H x m output weights, the direct weights and rates."""
        H, m, row_size = self.hidden_units, self.output_count, self.row_size
        direct_size = m * (self.skip * self.input_count * self.degree + 1)
        sizes = (H * (row_size + m), direct_size, m * self.bent)
        units, direct, rate = theta.split_with_sizes(sizes)
        rows, w = units.view(H, row_size + m).split_with_sizes((row_size, m), 1)
        return rows, w, direct.view(m, -1), rate

    def compute_features(self, X: Tensor) -> Tensor:
        return X if self.degree == 1 else evaluate_legendre(X, self.degree)[..., 1:].flatten(-2)

    def compute_activations(self, rows: Tensor, features: Tensor) -> Tensor:
        return UNITS[self.unit].compute_activations(rows, features, self.degree)

    def values(self, theta: Tensor, features: Tensor) -> Tensor:
        rows, w, direct, rate = self.split_weights(theta)
        t = self._sum_outputs(self.compute_activations(rows, features), w, direct, features)
        return apply_warp(t, rate) if self.bent else t

    def compute_warp_slopes(self, theta: Tensor, features: Tensor) -> Tensor:
        """Return each output's derivative with respect to its bias, `... x m`: 1 unless `bent`."""
        rows, w, direct, rate = self.split_weights(theta)
        t = self._sum_outputs(self.compute_activations(rows, features), w, direct, features)
        return linearize_warp(t, rate)[1] if self.bent else torch.ones_like(t)

    def linearise(self, theta: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        rows, w, direct, rate = self.split_weights(theta)
        s, d_row = UNITS[self.unit].linearize_rows(rows, features, self.degree)
        t = self._sum_outputs(s, w, direct, features)
        slope, rate_blocks = torch.ones_like(t), []
        if self.bent:
            t, slope, d_rate = linearize_warp(t, rate)
            rate_blocks.append(d_rate.diag_embed())
        d_sum = slope.diag_embed()
        d_unit = [
            (d_sum @ w.T)[..., None] * d_row[..., None, :, :],
            d_sum[..., None, :] * s[..., None, :, None],
        ]
        direct_inputs = append_constant(features)[..., None, None, -direct.shape[1] :]
        d_direct = (d_sum[..., None] * direct_inputs).flatten(-2)
        return t, torch.cat([torch.cat(d_unit, -1).flatten(-2), d_direct, *rate_blocks], -1)

    def _sum_outputs(self, s: Tensor, w: Tensor, direct: Tensor, features: Tensor) -> Tensor:
        offset = linear(features, direct[:, :-1], direct[:, -1]) if self.skip else direct[:, 0]
        return s @ w + offset


@lru_cache(maxsize=256)
def _build_prior(network: Network) -> DecayPrior:
    """Group weights by layer, input and degree, and by unit too if `sparsity` is positive."""
    d, m, sparsity = network.input_count, network.output_count, network.sparsity
    layer_std, std, priors = NETWORK_LAYER_STDS, NETWORK_FEATURE_STDS, []
    for j in range(network.hidden_units):
        for i, k in UNITS[network.unit].list_labels(d, network.degree):
            groups = {"hidden": layer_std["hidden"], f"input {i}": std["input"]}
            groups |= {f"row {j}": sparsity / 2, f"unit {j} input {i}": sparsity}
            if k > 1:
                groups |= {f"degree {k}": std["degree"], f"nonlinear {i}": std["nonlinear input"]}
                groups["nonlinear"] = std["nonlinear"]
            mean = HIDDEN_LOG_VARIANCE - sparsity / 2 - NETWORK_DEGREE_PENALTY * max(k - 1, 0)
            prior = WeightPrior(mean, groups, sparsity / 2)
            priors.append(decay.UNIT_BIAS_PRIOR if i < 0 else prior)
        for k in range(m):
            groups = {"output": layer_std["output"], f"output {k}": layer_std["one output"]}
            priors.append(WeightPrior(0.0, groups | {f"unit {j}": sparsity / 2}, sparsity / 2))
    direct_priors = []
    for i, k in product(range(d if network.skip else 0), range(1, network.degree + 1)):
        groups = {"skip": layer_std["skip"], f"input {i}": std["input"], f"skip {k}": std["degree"]}
        groups["nonlinear"] = std["nonlinear"] * (k > 1)
        direct_priors.append(WeightPrior(-NETWORK_DEGREE_PENALTY * k, groups, sparsity))
    priors += [*direct_priors, decay.OUTPUT_BIAS_PRIOR] * m
    return DecayPrior.from_weights(priors + [decay.WARP_RATE_PRIOR] * (m * network.bent))
