"""Global sensitivity of the outputs to each parameter."""

import torch
from torch import Tensor

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.design import Fit
from fisher_design.model.context import OUTPUT_RESOLUTION, apply_log_scale
from fisher_design.randomness import create_generator
from fisher_design.space.encoding import Encoding
from fisher_design.space.target import Target

SOBOL_INDEX_PAIR_COUNT = 2048
"""The number of pairs of samples from Q in the Monte Carlo estimate."""


def compute_total_sobol_indices(fit: Fit, encoding: Encoding, target: Target) -> Tensor:
    """Estimate E[(f(x) − f(x′))²] / (2 Var f) under Q, parameters x outputs.

    x′ is x with one parameter resampled. For a log-scale output, f is its logarithm. For a curve,
    the numerator and the denominator are sums over its values.
    """

    def f(X: Tensor) -> Tensor:
        return apply_log_scale(fit, evaluate_in_chunks(fit.belief.mean, X))

    nodes, rng = target.quadrature, create_generator(0, "importance")
    rows = torch.multinomial(nodes.weights, 2 * SOBOL_INDEX_PAIR_COUNT, True, generator=rng)
    X, replacements = nodes.points[rows].chunk(2)
    values, effects = f(X), []
    for axis in encoding.axes.values():
        resampled = X.clone()
        resampled[:, axis.columns] = replacements[:, axis.columns]
        effects.append((f(resampled) - values).square().mean(0) / 2)
    floor = (OUTPUT_RESOLUTION * fit.output_std).square()  # gives a constant output indices of 0
    variance = fit.layout.average_by_output(values.var(0) + floor)
    return fit.layout.average_by_output(torch.stack(effects)) / variance
