"""Random initial networks, and additional units for a network that underfits."""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from fisher_design.families.network import Network
from fisher_design.families.units import UNITS
from fisher_design.laplace import Estimate, Laplace
from fisher_design.measurements import Measurements
from fisher_design.randomness import draw_normal, draw_uniform

INITIAL_SLOPE_STD, INITIAL_OUTPUT_STD, MIN_INPUT_STD = 0.6, 0.1, 0.2
"""The scales of random weights. Slopes are per standard deviation of the input, with a floor."""
CANDIDATE_UNITS, MIN_LOG_SLOPE, LOG_SLOPE_RANGE = 256, -0.7, 2.3
"""Additional units are the best of this many random ones, whose slopes are log-uniform."""


def initialize_network(network: Network, data: Measurements, rng: Generator) -> Estimate[Network]:
    """Return random units centered on measured points, with small output weights."""
    theta, d = data.X.new_zeros(len(network.prior.mean)), network.input_count
    rows, w, _, _ = network.split_weights(theta)
    slopes = draw_normal(network.hidden_units, d, rng=rng, like=theta) / d**0.5
    rows[:] = _draw_rows(network, slopes * INITIAL_SLOPE_STD, data, rng)
    w[:] = INITIAL_OUTPUT_STD * draw_normal(*w.shape, rng=rng, like=theta)
    return Estimate.start(network, theta, network.output_count)


def add_units(laplace: Laplace[Network], count: int, rng: Generator) -> Estimate[Network]:
    """Return the network with the `count` additional units that best explain its residuals."""
    estimate, network, X = laplace.estimate, laplace.family, laplace.data.X
    slopes = draw_normal(CANDIDATE_UNITS, network.input_count, rng=rng, like=X)
    # Each unit takes a random, non-empty subset of the inputs.
    keys = draw_uniform(*slopes.shape, rng=rng, like=X)
    slopes *= keys <= torch.maximum(keys.amin(1, True), draw_uniform(len(keys), 1, rng=rng, like=X))
    norms = (LOG_SLOPE_RANGE * draw_uniform(len(keys), 1, rng=rng, like=X) + MIN_LOG_SLOPE).exp()
    rows = _draw_rows(network, slopes / slopes.norm(dim=1, keepdim=True) * norms, laplace.data, rng)

    # The evidence that each unit would add to each output, were all other weights refitted.
    s = network.compute_activations(rows, laplace.features)
    gain = laplace.whitening * network.compute_warp_slopes(estimate.theta, laplace.features)
    projections = X.new_zeros(network.output_count, len(estimate.theta), CANDIDATE_UNITS)
    for chunk, G in laplace.iterate_jacobians():
        whitened = (G @ laplace.root).view(*gain[chunk].shape, -1)
        projections += (whitened * gain[chunk, :, None]).permute(1, 2, 0) @ s[chunk]
    precision = (gain.square().T @ s.square() - projections.square().sum(1)).clamp_min(0) + 1
    gradient = (gain * laplace.whitening * laplace.residuals).T @ s
    best = (gradient.square() / precision).sum(0).topk(count).indices

    larger = replace(network, hidden_units=network.hidden_units + count)
    added = torch.cat([rows[best], (gradient / precision).T[best] / count], 1).flatten()
    log_variance = torch.cat([larger.prior.mean.to(X)[: len(added)], estimate.log_variance])
    return Estimate(larger, torch.cat([added, estimate.theta]), log_variance, estimate.likelihood)


def _draw_rows(network: Network, slopes: Tensor, data: Measurements, rng: Generator) -> Tensor:
    centers = data.X[torch.randint(len(data), (len(slopes),), generator=rng)]
    input_std = data.X.std(0, correction=0).clamp_min(MIN_INPUT_STD)
    return UNITS[network.unit].draw_rows(slopes / input_std, centers, network.degree, rng)
