"""Uneven noise: growing with the signal or with one input, heavy tails, and rounded readings."""

from dataclasses import replace

from benchmarks.problems.extra import EXTRA
from benchmarks.problems.held_out import STOPPING_HELD_OUT
from benchmarks.problems.stopping import STOPPING
from fisher_design.problems import SMOOTH, FunctionProblem

_BASES = {problem.name: problem for problem in SMOOTH + EXTRA + STOPPING + STOPPING_HELD_OUT}


def _compute_output_std(base_name: str) -> float:
    problem = _BASES[base_name]
    return float(problem.truth(problem.sample()).std())


def add_proportional_noise(base_name: str, fraction: float) -> FunctionProblem:
    """The noise is `fraction` times the signal."""
    name = f"{base_name}_proportional"
    return replace(_BASES[base_name], name=name, noise=fraction, noise_factor=lambda X, Y: Y.abs())


def add_input_dependent_noise(
    base_name: str, column: int, growth: float, power: float = 1
) -> FunctionProblem:
    """The noise is 1% of the output's standard deviation times growth^(u^power), u in [0, 1]."""
    low, high = _BASES[base_name].bounds[:, column]
    return replace(
        _BASES[base_name],
        name=f"{base_name}_along_input",
        noise=0.01 * _compute_output_std(base_name),
        noise_factor=lambda X, Y: growth ** ((X[:, [column]] - low) / (high - low)) ** power,
    )


def add_heavy_tailed_noise(base_name: str, degrees: float) -> FunctionProblem:
    """Student's t noise, whose scale is 4% of the output's standard deviation."""
    noise = 0.04 * _compute_output_std(base_name)
    name = f"{base_name}_heavy"
    return replace(_BASES[base_name], name=name, noise=noise, degrees_of_freedom=degrees)


def add_rounding(base_name: str, resolution: float) -> FunctionProblem:
    """Rounded readings, with noise of a tenth of a step, so that most repeats agree."""
    name = f"{base_name}_rounded"
    return replace(_BASES[base_name], name=name, noise=resolution / 10, resolution=resolution)


NOISE = (
    add_proportional_noise("branin", 0.1),
    add_input_dependent_noise("hartmann3", column=0, growth=30),
    add_heavy_tailed_noise("friedman", degrees=3),
    add_rounding("franke", 0.1),
    add_rounding("park", 2.0),
)
NOISE_HELD_OUT = (
    add_proportional_noise("exchanger", 0.08),
    add_proportional_noise("impedance", 0.05),
    add_input_dependent_noise("drumhead", column=1, growth=40, power=2),
    add_heavy_tailed_noise("hill", degrees=2.5),
    add_rounding("projectile", 4.0),
)
