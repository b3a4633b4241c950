"""Noise-free simulators of 3 to 24 inputs, on which the defaults were chosen."""

from math import pi

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.problems.factories import create_ranges, create_registry
from benchmarks.problems.solvers import build_stiffness_matrix, find_root, integrate_ode

SIMULATORS, register_simulator = create_registry()


@register_simulator(**create_ranges("rate", 4, 0.6, 1.4))
def evaluate_predator_prey(X: Tensor) -> Tensor:
    """Prey at time 5 under Lotka and Volterra's equations."""
    birth, predation, death, gain = X.T

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        prey, predators = state
        return state * torch.stack([birth - predation * predators, gain * prey - death])

    return integrate_ode(compute_derivative, torch.stack([birth * 0 + 2, birth * 0 + 1]), 5, 50)[0]


@register_simulator(**create_ranges("mode", 10, -1, 1))
def evaluate_groundwater(X: Tensor) -> Tensor:
    """Head at 0.3 under -(k u')' = 1, where the inputs are Fourier coefficients of log k."""
    orders = torch.arange(1, X.shape[1] + 1, dtype=X.dtype)
    midpoints = (torch.arange(30, dtype=X.dtype) + 0.5) / 30
    conductivity = torch.exp((X / orders) @ torch.cos(pi * orders[:, None] * midpoints))
    matrix = build_stiffness_matrix(900 * conductivity)
    return torch.linalg.solve(matrix, X.new_ones(len(X), 29))[:, 8]


@register_simulator(**create_ranges("k", 12, 0.5, 2), **create_ranges("m", 12, 0.5, 2))
def evaluate_spring_chain(X: Tensor) -> Tensor:
    """Lowest frequency of twelve masses that hang from one another by springs."""
    springs, masses = X.chunk(2, dim=1)
    stiffness = build_stiffness_matrix(pad(springs, (0, 1)))
    matrix = stiffness / (masses[:, None] * masses[..., None]).sqrt()
    return torch.linalg.eigvalsh(matrix)[:, 0].sqrt()


@register_simulator(V=(0, 0.6), IL=(1, 5), n=(1.2, 1.6), Rs=(0.01, 0.06), Rsh=(2, 20))
def evaluate_solar_cell(X: Tensor) -> Tensor:
    """Current from the implicit single-diode equation."""
    voltage, light, ideality, series, shunt = X.T

    def compute_residual(current: Tensor) -> Tensor:
        junction = voltage + current * series
        return current - light + 1e-7 * (junction / (0.0257 * ideality)).expm1() + junction / shunt

    return find_root(compute_residual, light - 50, 50)


@register_simulator(contact=(0.1, 0.8), recovery=(0.1, 0.4), immune=(0, 0.6))
def evaluate_epidemic(X: Tensor) -> Tensor:
    """Fraction ever infected in an SIR epidemic, which spreads only above a threshold."""
    contact, recovery, immune = X.T
    ratio, susceptible = contact / recovery, 0.999 - immune
    return find_root(lambda z: z - 0.001 + susceptible * torch.expm1(-ratio * z), 0 * ratio, 1)


@register_simulator(eccentricity=(0, 0.8), axis=(0.8, 1.6), time=(0.5, 5))
def evaluate_kepler(X: Tensor) -> Tensor:
    """Distance from the sun at a given time, from Kepler's equation."""
    eccentricity, axis, time = X.T
    mean = time / axis**1.5
    anomaly = find_root(lambda E: E - eccentricity * E.sin() - mean, mean - 1, 2)
    return axis * (1 - eccentricity * anomaly.cos())


@register_simulator(length=(0.8, 2), damping=(0.05, 0.8), angle=(0.3, 2.2), push=(-1, 1))
def evaluate_pendulum(X: Tensor) -> Tensor:
    """Angle at time 2 of a damped pendulum with a wide swing."""
    length, damping, angle, angular_velocity = X.T

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        return torch.stack([state[1], -damping * state[1] - 9.81 / length * state[0].sin()])

    return integrate_ode(compute_derivative, torch.stack([angle, angular_velocity]), 2, 40)[0]


@register_simulator(T=(310, 370), tau=(0.3, 3), rise=(10, 50), cooling=(0, 2), n=(1, 2))
def evaluate_stirred_tank(X: Tensor) -> Tensor:
    """Steady conversion of an exothermic reaction in a cooled tank."""
    feed, residence, rise, cooling, order = X.T

    def compute_residual(converted: Tensor) -> Tensor:
        temperature = feed + rise * converted / (1 + cooling)
        rate = torch.exp(6000 * (1 / 350 - 1 / temperature))
        return converted - residence * rate * (1 - converted) ** order

    return find_root(compute_residual, 0 * feed, 1)


@register_simulator(mu=(0.2, 0.7), Ks=(1, 5), Y=(0.3, 0.6), kd=(0, 0.05), S=(10, 30), X=(0.1, 0.6))
def evaluate_fermenter(X: Tensor) -> Tensor:
    """Biomass after 10 hours of growth by Monod's law, which ends when the sugar does."""
    growth, affinity, conversion, death, sugar, inoculum = X.T

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        cells, substrate = state
        growth_rate = growth * substrate / (affinity + substrate) * cells
        return torch.stack([growth_rate - death * cells, -growth_rate / conversion])

    return integrate_ode(compute_derivative, torch.stack([inoculum, sugar]), 10, 100)[0]


@register_simulator(D=(0.03, 0.5), v=(-0.5, 2), k=(0, 4), q=(0, 2), a=(0.5, 2), b=(0, 1))
def evaluate_boundary_layer(X: Tensor) -> Tensor:
    """Concentration at 0.8 under steady convection, diffusion and decay between fixed ends."""
    diffusion, speed, decay, source, inlet, outlet = X.T.unsqueeze(-1)
    ones = X.new_ones(len(X), 39)
    drift = (20 * speed * ones[:, 1:]).diag_embed(1)
    matrix = build_stiffness_matrix(1600 * diffusion.expand(-1, 40)) + drift - drift.mT
    inflow = (1600 * diffusion + 20 * speed) * inlet
    outflow = (1600 * diffusion - 20 * speed) * outlet
    load = source + torch.cat([inflow, 0 * ones[:, 2:], outflow], 1)
    return torch.linalg.solve(matrix + (decay * ones).diag_embed(), load)[:, 31]


@register_simulator(F=(0.5, 3), A1=(0.8, 1.5), A2=(0.5, 1), y1=(0.5, 1), y2=(1, 2), h=(0.2, 0.5))
def evaluate_yielding_bars(X: Tensor) -> Tensor:
    """Stretch of two parallel bars under one load. Each yields, and then hardens."""
    load, first, second, first_yield, second_yield, hardening = X.T

    def compute_residual(stretch: Tensor) -> Tensor:
        def compute_stress(limit: Tensor) -> Tensor:
            return torch.minimum(stretch, limit + hardening * (stretch - limit))

        return first * compute_stress(first_yield) + second * compute_stress(second_yield) - load

    return find_root(compute_residual, 0 * load, 40)


@register_simulator(
    contact=(0.3, 0.7),
    onset=(0.2, 0.5),
    recovery=(0.1, 0.25),
    seed=(0.001, 0.01),
    lockdown=(0, 0.6),
    waning=(0, 0.02),
    immune=(0, 0.3),
)
def evaluate_outbreak(X: Tensor) -> Tensor:
    """Fraction that is infectious on day 40 of an SEIR epidemic, with a lockdown from day 20."""
    contact, onset, recovery, initial_exposed, lockdown, waning, immune = X.T

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        susceptible, exposed, infectious = state
        incidence = contact * (1 - lockdown * (time > 20)) * susceptible * infectious
        waned, onsets = waning * (1 - state.sum(0)), onset * exposed
        return torch.stack([waned - incidence, incidence - onsets, onsets - recovery * infectious])

    start = torch.stack([1 - immune - initial_exposed, initial_exposed, 0 * initial_exposed])
    return integrate_ode(compute_derivative, start, 40, 50)[2]


@register_simulator(**create_ranges("R", 6, 0.3, 3), **create_ranges("S", 6, 5, 40))
def evaluate_ladder(X: Tensor) -> Tensor:
    """Output voltage of a ladder of six series and six shunt resistors."""
    series, shunt = X.chunk(2, dim=1)
    matrix = build_stiffness_matrix(pad(1 / series, (0, 1))) + (1 / shunt).diag_embed()
    return torch.linalg.solve(matrix, pad(1 / series[:, :1], (0, 5)))[:, -1]


@register_simulator(**create_ranges("f", 8, 0, 1.5), **create_ranges("s", 7, 0.3, 0.95))
def evaluate_population(X: Tensor) -> Tensor:
    """Long-run growth of a population in eight age classes: the Leslie matrix's eigenvalue."""
    fertility, survivors = X[:, :8], pad(X[:, 8:], (1, 0), value=1.0).cumprod(1)
    ages = torch.arange(1, 9)
    return find_root(
        lambda rate: 1 - (fertility * survivors / rate[:, None] ** ages).sum(1), 0 * X[:, 0], 4
    )


@register_simulator(**create_ranges("in", 10, 0.6, 1.4), **create_ranges("out", 10, 0.7, 1.6))
def evaluate_waiting_line(X: Tensor) -> Tensor:
    """Mean length of a queue of up to ten, whose arrival and service rates depend on its length."""
    arrivals, services = X.chunk(2, dim=1)
    odds = pad(arrivals / services, (1, 0), value=1.0).cumprod(1)
    return odds @ torch.arange(11).to(X) / odds.sum(1)
