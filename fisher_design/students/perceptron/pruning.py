"""Removing redundant hidden units, so that J stays regular (Fukumizu, Section IV.B)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fisher_design.families.network import Network
from fisher_design.families.units import UNITS
from fisher_design.laplace import Estimate
from fisher_design.measurements import Measurements
from fisher_design.space.target import Target


@dataclass(frozen=True)
class Removal:
    """Unit `unit` is replaced by `constant` + `sign` * unit `partner`, under one of the four rules.

    P1 merges a constant unit into the bias. P2 deletes a unit with zero output weights. P3 merges
    a duplicate into its partner. P4 merges a reflected unit into its partner and the bias.
    """

    rule: str
    unit: int
    change: float
    """The left side of eq. 19, with each output in units of its noise."""
    constant: float = 0.0
    partner: int = 0
    sign: float = 0.0


def prune(
    estimate: Estimate[Network], data: Measurements, target: Target, threshold: float
) -> Estimate[Network]:
    """Remove units while eq. 19 holds with A = `threshold` noise variances. One unit stays."""
    variance = estimate.likelihood.compute_typical_noise(data)
    while threshold > 0 and estimate.family.hidden_units > 1:
        removal = min(removals(estimate, target, variance), key=lambda removal: removal.change)
        if not removal.change < threshold / len(data):
            break
        estimate = remove(estimate, removal)
    return estimate


def removals(estimate: Estimate[Network], target: Target, variance: Tensor) -> list[Removal]:
    """Return, for each applicable rule, the removal that changes the function least under Q."""
    network, nodes = estimate.family, target.quadrature
    rows, w, _, _ = network.split_weights(estimate.theta)
    features = network.compute_features(nodes.points)
    s = network.compute_activations(rows, features)
    sensitivity = network.compute_warp_slopes(estimate.theta, features).square() / variance
    measure = nodes.weights[:, None] * (sensitivity @ w.square().T)  # ‖wⱼ‖² dQ, nodes x H
    mean_activation = nodes.weights @ s

    results, H, offset = [], network.hidden_units, UNITS[network.unit].reflection_offset
    for rule, constants in (("P2", torch.zeros_like(mean_activation)), ("P1", mean_activation)):
        change, j = (measure * (s - constants).square()).sum(0).min(0)
        results.append(Removal(rule, int(j), float(change), float(constants[j])))
    for rule, constant, sign in (("P3", 0.0, 1.0), ("P4", offset, -1.0)):
        if constant is not None:
            substitute = constant + sign * s
            changes = measure.T @ substitute.square() - 2 * (measure * s).T @ substitute
            changes += (measure * s.square()).sum(0)[:, None]
            unit, partner = divmod(int(changes.fill_diagonal_(torch.inf).argmin()), H)
            smallest = float(changes[unit, partner])
            results.append(Removal(rule, unit, smallest, constant, partner, sign))
    return results


def remove(estimate: Estimate[Network], removal: Removal) -> Estimate[Network]:
    """Return the estimate with the `removal` applied."""
    network, theta = estimate.family, estimate.theta.clone()
    _, w, direct, _ = network.split_weights(theta)
    direct[:, -1] += removal.constant * w[removal.unit]
    w[removal.partner] += removal.sign * w[removal.unit]
    unit_size = network.row_size + network.output_count
    mask = torch.arange(len(theta), device=theta.device) // unit_size != removal.unit
    smaller = replace(network, hidden_units=network.hidden_units - 1)
    return Estimate(smaller, theta[mask], estimate.log_variance[mask], estimate.likelihood)
