"""Ten noise-free simulators of 3 to 25 inputs that played no part in choosing the defaults."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.problems.factories import create_ranges, create_registry
from benchmarks.problems.solvers import build_stiffness_matrix, find_root, integrate_ode

SIMULATORS_HELD_OUT, register_simulator = create_registry()


@register_simulator(c=(0.1, 0.6), k=(0.5, 1.5), k3=(0, 1), F=(0.3, 1), omega=(0.6, 1.4))
def evaluate_duffing(X: Tensor) -> Tensor:
    """Displacement at time 6 of a driven oscillator with a hardening spring."""
    damping, linear, cubic, force, frequency = X.T

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        x, v = state
        drive = force * torch.cos(frequency * time)
        return torch.stack([v, drive - damping * v - linear * x - cubic * x**3])

    return integrate_ode(compute_derivative, X.new_zeros(2, len(X)), 6, 60)[0]


@register_simulator(
    dose=(50, 300), ka=(0.3, 2), k12=(0.1, 1), k21=(0.1, 1), Vmax=(10, 50), Km=(1, 5), V=(10, 30)
)
def evaluate_drug_level(X: Tensor) -> Tensor:
    """Plasma concentration 6 hours after a dose: two compartments, saturable elimination."""
    dose, absorption, outward, inward, maximum_rate, affinity, volume = X.T

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        plasma, tissue = state
        uptake = dose * absorption * torch.exp(-absorption * time)
        exchange = outward * plasma - inward * tissue
        cleared = maximum_rate * plasma / (affinity * volume + plasma)
        return torch.stack([uptake - exchange - cleared, exchange])

    return integrate_ode(compute_derivative, X.new_zeros(2, len(X)), 6, 60)[0] / volume


@register_simulator(v=(20, 70), angle=(0.1, 1), drag=(2e-3, 0.03), lift=(0, 0.01), wind=(-8, 8))
def evaluate_spinning_ball(X: Tensor) -> Tensor:
    """Distance flown in 3 s under drag, lift and wind."""
    speed, angle, drag, lift, wind = X.T

    def compute_derivative(time: float, state: Tensor) -> Tensor:
        u, w = state[1] - wind, state[2]
        airspeed = torch.hypot(u, w)
        forward, upward = -airspeed * (drag * u + lift * w), airspeed * (lift * u - drag * w) - 9.81
        return torch.stack([state[1], forward, upward])

    start = torch.stack([0 * speed, speed * angle.cos(), speed * angle.sin()])
    return integrate_ode(compute_derivative, start, 3, 40)[0]


@register_simulator(**create_ranges("k", 9, 0.2, 3))
def evaluate_thermal_block(X: Tensor) -> Tensor:
    """Mean temperature of an evenly heated plate of 3 x 3 materials, cold at its rim."""
    side = 9
    cells = X.reshape(-1, 3, 3).repeat_interleave(3, 1).repeat_interleave(3, 2)
    nodes = torch.eye((side - 1) ** 2, dtype=X.dtype).reshape(-1, side - 1, side - 1)
    nodes = pad(nodes, (1, 1, 1, 1))
    differences = torch.cat(
        [nodes.diff(dim=1)[..., 1:-1], nodes.diff(dim=2)[:, 1:-1].mT], 1
    ).flatten(1)
    conductances = torch.cat(
        [(c[..., 1:] + c[..., :-1]) / 2 for c in (cells, cells.mT)], 1
    ).flatten(1)
    heat = X.new_ones(len(differences)) / side**2
    matrices = ((differences * part[:, None]) @ differences.T for part in conductances.split(128))
    return torch.cat([torch.linalg.solve(matrix, heat).mean(-1) for matrix in matrices])


@register_simulator(D=(0.005, 0.05), r=(1, 8), height=(0.1, 1), width=(0.08, 0.25))
def evaluate_invasion(X: Tensor) -> Tensor:
    """Density at the middle of a strip at time 1, under Fisher's reaction-diffusion equation."""
    diffusion, growth, height, width = X.T.unsqueeze(-1)

    def compute_derivative(time: float, u: Tensor) -> Tensor:
        curvature = 400 * pad(u, (1, 1), mode="reflect").diff(n=2)
        return diffusion * curvature + growth * u * (1 - u)

    position = torch.linspace(0, 1, 21, dtype=X.dtype)
    return integrate_ode(compute_derivative, height * torch.exp(-((position / width) ** 2)), 1, 50)[
        :, 10
    ]


@register_simulator(barrier=(0.5, 5), tilt=(-0.6, 0.6), mass=(0.5, 2))
def evaluate_double_well(X: Tensor) -> Tensor:
    """Gap between the two lowest energies of a particle in a tilted double well."""
    barrier, tilt, mass = X.T.unsqueeze(-1)
    position = torch.linspace(-2.4, 2.4, 33, dtype=X.dtype)
    kinetic = build_stiffness_matrix((0.5 / (mass * 0.15**2)).expand(-1, 34))
    potential = barrier * (position**2 - 1) ** 2 + tilt * position
    return torch.linalg.eigvalsh(kinetic + potential.diag_embed())[:, :2].diff()


@register_simulator(**create_ranges("radius", 16, 0.75, 1.25))
def evaluate_buckling(X: Tensor) -> Tensor:
    """Critical load of a pinned column of sixteen round segments, given their radii."""
    count = X.shape[1] + 1
    bending = build_stiffness_matrix(X.new_full((1, count), count**2))
    return torch.linalg.eigvalsh(X[:, None] ** 2 * bending * X[..., None] ** 2)[:, 0]


@register_simulator(acid=(0.05, 0.1), base=(0, 0.15), pK1=(2, 4), pK2=(5, 8))
def evaluate_titration(X: Tensor) -> Tensor:
    """The pH of a diprotic acid with added base, from the balance of charge."""
    acid, base, first, second = X.T

    def compute_residual(ph: Tensor) -> Tensor:
        single, double = 10 ** (ph - first), 10 ** (2 * ph - first - second)
        anions = acid * (single + 2 * double) / (1 + single + double) + 10 ** (ph - 14)
        return anions - base - 10**-ph

    return find_root(compute_residual, 0 * acid, 14)


@register_simulator(v=(0.1, 0.6), D=(0.01, 0.03), nu=(1e-6, 2e-6), rough=(0, 3e-4))
def evaluate_pipe_flow(X: Tensor) -> Tensor:
    """The friction factor: laminar below Re = 2,000, Colebrook's above 4,000, linear between."""
    speed, diameter, viscosity, roughness = X.T
    reynolds = speed * diameter / viscosity

    def compute_colebrook_residual(root: Tensor) -> Tensor:
        return root + 2 * torch.log10(roughness / (3.7 * diameter) + 2.51 * root / reynolds)

    turbulence = (reynolds / 2000 - 1).clamp(0, 1)
    return torch.lerp(
        64 / reynolds, find_root(compute_colebrook_residual, 0 * speed, 20) ** -2, turbulence
    )


@register_simulator(**create_ranges("kf", 13, 1, 3), **create_ranges("kb", 12, 0, 1.5))
def evaluate_reaction_chain(X: Tensor) -> Tensor:
    """Final product at time 10 of thirteen steps, of which all but the last are reversible."""
    forward, backward = X[:, :13], pad(X[:, 13:], (0, 1))

    def compute_derivative(time: float, amounts: Tensor) -> Tensor:
        return -pad(forward * amounts[:, :-1] - backward * amounts[:, 1:], (1, 1)).diff()

    return integrate_ode(compute_derivative, pad(X.new_ones(len(X), 1), (0, 13)), 10, 60)[:, -1]
