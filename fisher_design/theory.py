"""What a linear student learns from a nonlinear teacher, with and without queries.

P. Sollich, "Minimum entropy queries for linear students learning nonlinear rules", ESANN 1995.
The results hold in the limit of many inputs N, with ``alpha`` = examples / N and the weight
decay λ called ``decay``. As in the paper, an error is *half* the squared deviation and includes
the teacher's noise. ``alpha`` and ``decay`` may be arrays, which broadcast.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.integrate import quad

Array = NDArray[np.float64]


@dataclass(frozen=True)
class EffectiveTeacher:
    """The noisy linear teacher that is equivalent to the real one for a linear student (eq. 4).

    Attributes:
        gain: γ_eff, the mean slope of the teacher's output function.
        noise_variance: σ²_eff, the actual noise plus the variance of the nonlinear residual.
        field_variance: σ²_v σ²_x, the variance of the teacher's field h = xᵀw / √N.
    """

    gain: float
    noise_variance: float
    field_variance: float = 1.0

    @property
    def signal_variance(self) -> float:
        """The variance of the learnable part of the output."""
        return self.gain**2 * self.field_variance

    @property
    def optimal_decay(self) -> float:
        """λ_opt, the effective noise-to-signal ratio; infinite if nothing can be learnt."""
        return self.noise_variance / self.signal_variance if self.gain else math.inf

    @property
    def minimum_error(self) -> float:
        """ε_g,min, the generalisation error left after infinitely many examples."""
        return self.noise_variance / 2


def effective_teacher(
    output: Callable[[float], float],
    *,
    noise_variance: float | Callable[[float], float] = 0.0,
    field_variance: float = 1.0,
) -> EffectiveTeacher:
    """Reduce any teacher to its effective gain and noise (eq. 4).

    Args:
        output: ḡ(h), the teacher's output averaged over its noise. It may have jumps.
        noise_variance: Δ², a constant or a function of h.
        field_variance: The variance of the normally distributed field h.
    """
    field_std = math.sqrt(_validate_positive("field_variance", field_variance))

    def compute_mean(function: Callable[[float], float]) -> float:
        def evaluate_integrand(t: float) -> float:
            return (function(field_std * t) + function(-field_std * t)) * math.exp(-t * t / 2)

        return float(quad(evaluate_integrand, 0, 12, limit=200)[0]) / math.sqrt(2 * math.pi)

    gain = compute_mean(lambda h: h * output(h)) / field_variance
    teacher_noise = compute_mean(noise_variance) if callable(noise_variance) else noise_variance
    _validate_positive("noise_variance", teacher_noise, allow_zero=True)
    residual_variance = compute_mean(lambda h: (output(h) - gain * h) ** 2)
    return EffectiveTeacher(gain, teacher_noise + residual_variance, field_variance)


def response(alpha: ArrayLike, decay: ArrayLike, *, queries: bool) -> tuple[Array, Array]:
    """Return G(λ) and its derivative G'(λ), for random examples (eq. 5) or queries (eq. 6).

    G is the mean of σ²_x tr M⁻¹ / N: the student's remaining uncertainty per weight.
    """
    alpha = _validate_positive("alpha", alpha, allow_zero=True)
    decay = _validate_positive("decay", decay)
    if queries:
        blocks, fraction = np.divmod(alpha, 1)
        upper, lower = 1 / (decay + blocks + 1), 1 / (decay + blocks)
        value = fraction * upper + (1 - fraction) * lower
        return value, -fraction * upper**2 - (1 - fraction) * lower**2
    deficit = 1 - alpha - decay
    root = np.sqrt(deficit**2 + 4 * decay)
    # Eq. 5 cancels for α > 1 and a small λ, so its conjugate form is used there.
    total = np.abs(deficit) + root
    value = np.where(deficit > 0, total / (2 * decay), 2 / total)[()]
    return value, -value * (value + 1) / root


def generalisation_error(
    teacher: EffectiveTeacher,
    alpha: ArrayLike,
    decay: ArrayLike,
    *,
    queries: bool,
    temperature: float = 0.0,
) -> Array:
    """Return the mean error on new inputs (eq. 3), plus T·G/2 at a Gibbs `temperature` T."""
    value, slope = response(alpha, decay, queries=queries)
    decay = np.asarray(decay, dtype=float)
    # Eq. 3 with λ_opt multiplied out, so that a teacher without a linear part is no special case.
    variance = teacher.noise_variance * (value + decay * slope)
    bias = -teacher.signal_variance * decay**2 * slope
    thermal = _validate_positive("temperature", temperature, allow_zero=True) * value
    return (variance + bias + thermal) / 2 + teacher.minimum_error


def training_error(
    teacher: EffectiveTeacher, alpha: ArrayLike, decay: ArrayLike, *, queries: bool
) -> Array:
    """Return the mean error per training example at zero temperature (eq. 7)."""
    value, slope = response(alpha, decay, queries=queries)
    alpha, decay = _validate_positive("alpha", alpha), np.asarray(decay, dtype=float)
    noise = teacher.noise_variance * (alpha - 1 - decay**2 * slope)
    signal = teacher.signal_variance * decay**2 * (value + decay * slope)
    return (noise + signal) / (2 * alpha)


def improvement(alpha: ArrayLike, decay: ArrayLike, optimal_decay: float) -> Array:
    """Return κ(α), the ratio of the excess error after random examples to that after queries.

    Below one, queries do worse than random examples. The teacher enters only through λ_opt.
    """
    _validate_positive("optimal_decay", optimal_decay, allow_zero=True)
    teacher = EffectiveTeacher(gain=1.0, noise_variance=optimal_decay)
    random, queried = (
        generalisation_error(teacher, alpha, decay, queries=queries) - teacher.minimum_error
        for queries in (False, True)
    )
    return random / queried


def _validate_positive(name: str, value: ArrayLike, *, allow_zero: bool = False) -> Array:
    array = np.asarray(value, dtype=float)
    if not np.all(np.isfinite(array) & (array >= 0 if allow_zero else array > 0)):
        requirement = "non-negative" if allow_zero else "positive"
        raise ValueError(f"{name} must be finite and {requirement}, but is {array}.")
    return array
