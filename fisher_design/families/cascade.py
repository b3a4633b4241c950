"""A cascade network (Fahlman and Lebiere, 1990): each unit takes the inputs and all earlier units.

H units make H layers, so few weights can represent composed formulas, as in a simulator.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from fisher_design.families import decay, features
from fisher_design.families.base import Family
from fisher_design.families.decay import DecayPrior, WeightPrior
from fisher_design.families.units import SOFTPLUS
from fisher_design.linalg import build_identity

CASCADE_MEANS = {"to unit": -1.5, "input to output": -3.0, "unit to output": 0.0}
CASCADE_SOURCE_STDS = {"input": 2.0, "unit": 1.2}
CASCADE_STDS = {"to units": 1.5, "to one unit": 1.2, "to outputs": 2.0, "individual": 0.3}
"""The means of the connections' log variances, and the standard deviations of their effects."""
INPUT_SKEW_PRIOR = WeightPrior(-1.0, {"skew": 1.5}, individual_std=1.0)


@dataclass(frozen=True)
class Cascade(Family):
    """H softplus units in a cascade between d inputs and m outputs.

    Each input passes through a learned log scale, and each output through a learned warp, so a
    power law is linear. θ holds the d skews, the m warp rates, and then the connections. Those are,
    row by row, the lower part of a matrix from the 1 + d + H signals (the constant, the inputs and
    the units) to the H units and m outputs.
    """

    input_count: int
    output_count: int
    hidden_units: int

    @property
    def prior(self) -> DecayPrior:
        return _build_prior(self)

    @property
    def weight_count(self) -> int:
        d, m, H = self.input_count, self.output_count, self.hidden_units
        return d + m + (H + m) * (1 + d + H) - H * (H + 1) // 2

    def pack_weights(self, matrix: Tensor) -> Tensor:
        """Return θ for a `matrix` of connections, with zero skews and rates."""
        _, rows, columns = _build_layout(self)
        return pad(matrix[rows, columns], (self.input_count + self.output_count, 0))

    def values(self, theta: Tensor, X: Tensor) -> Tensor:
        skews, rates, matrix = self._split_weights(theta)
        inputs = features.apply_log_scale(X.reshape(-1, self.input_count).T, skews)
        totals = self._compute_sums(matrix, inputs)[self.hidden_units :]
        return features.apply_warp(totals, rates).T.reshape(*X.shape[:-1], self.output_count)

    def linearise(self, theta: Tensor, X: Tensor) -> tuple[Tensor, Tensor]:
        """Back-propagate. Internally the N points are the last axis, after any axis of outputs."""
        d, m, H = self.input_count, self.output_count, self.hidden_units
        skews, rates, matrix = self._split_weights(theta)
        inputs, d_skew = features.linearize_log_scale(X.reshape(-1, d).T, skews)
        sums, totals = self._compute_sums(matrix, inputs).split_with_sizes((H, m))
        values, slopes, d_rate = features.linearize_warp(totals, rates)
        units = SOFTPLUS.function(sums)
        gates = SOFTPLUS.derivative(sums, units).tile(m)

        eye = build_identity(values.T)[..., None]
        d_total = (eye * slopes).flatten(1)
        d_signal, incoming, gate = matrix[H:].T @ d_total, matrix.unbind(), gates.unbind()
        for j in reversed(range(H)):
            d_signal = d_signal.addr(incoming[j], gate[j] * d_signal[1 + d + j])
        d_sum = torch.cat([gates * d_signal[1 + d :], d_total]).view(H + m, m, -1)

        _, rows, columns = _build_layout(self)
        signals = pad(torch.cat([inputs, units]), (0, 0, 1, 0), value=1.0)[:, None]
        blocks = [
            d_signal[1 : 1 + d].view(d, m, -1) * d_skew[:, None],
            eye * d_rate,
            d_sum.index_select(0, rows) * signals.index_select(0, columns),
        ]
        G, shape = torch.cat(blocks).permute(2, 1, 0), X.shape[:-1]
        return values.T.reshape(*shape, m), G.reshape(*shape, m, len(theta))

    def _split_weights(self, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the skews, d x 1; the rates, m x 1; and the matrix of connections."""
        d, m = self.input_count, self.output_count
        return theta[:d, None], theta[d : d + m, None], pad(theta, (0, 1))[_build_layout(self)[0]]

    def _compute_sums(self, matrix: Tensor, inputs: Tensor) -> Tensor:
        """Return the pre-activation of each unit and output, (H + m) x N."""
        bias, direct, lateral = matrix.split_with_sizes((1, self.input_count, self.hidden_units), 1)
        sums = bias.addmm(direct, inputs)
        for j, column in enumerate(lateral.unbind(1)):
            sums = sums.addr(column, SOFTPLUS.function(sums[j]))
        return sums


@lru_cache(maxsize=256)
def _build_layout(network: Cascade) -> tuple[Tensor, Tensor, Tensor]:
    """Return each matrix entry's index in θ, or -1; and the connections' rows and columns."""
    d, m, H = network.input_count, network.output_count, network.hidden_units
    with torch.inference_mode(False):  # acquisitions differentiate through these later
        rows, columns = torch.tril_indices(H + m, 1 + d + H, d)
        indices = torch.full((H + m, 1 + d + H), -1)
        indices[rows, columns] = d + m + torch.arange(len(rows))
        return indices, rows, columns


@lru_cache(maxsize=256)
def _build_prior(network: Cascade) -> DecayPrior:
    """Group connections by source and by destination."""
    d, H, std = network.input_count, network.hidden_units, CASCADE_STDS
    priors = [INPUT_SKEW_PRIOR] * d + [decay.WARP_RATE_PRIOR] * network.output_count
    for row, column in torch.stack(_build_layout(network)[1:], 1).tolist():
        source = "input" if column <= d else "unit"
        groups = {f"from {column}": CASCADE_SOURCE_STDS[source]}
        if column == 0:
            priors.append(decay.UNIT_BIAS_PRIOR if row < H else decay.OUTPUT_BIAS_PRIOR)
        elif row < H:
            groups |= {f"{source} to unit": std["to units"], f"to {row}": std["to one unit"]}
            priors.append(WeightPrior(CASCADE_MEANS["to unit"], groups, std["individual"]))
        else:
            path = f"{source} to output"
            groups[path] = std["to outputs"]
            priors.append(WeightPrior(CASCADE_MEANS[path], groups, std["individual"]))
    return DecayPrior.from_weights(priors)
