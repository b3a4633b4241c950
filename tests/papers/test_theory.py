"""Sollich's formulas against closed forms, the equations as printed, and their limits."""

import math

import numpy as np
import pytest

from fisher_design import theory

TANH = theory.effective_teacher(lambda h: math.tanh(2 * h), noise_variance=0.01)


def test_linear_teacher_equals_effective_teacher():
    teacher = theory.effective_teacher(lambda h: 3 * h, noise_variance=0.5, field_variance=2)
    assert (teacher.gain, teacher.noise_variance) == pytest.approx((3, 0.5))
    assert teacher.optimal_decay == pytest.approx(0.5 / 18)


def test_nonlinear_residual_counts_as_noise():
    teacher = theory.effective_teacher(np.sign, field_variance=4)
    assert teacher.gain == pytest.approx(math.sqrt(2 / math.pi) / 2)
    assert teacher.noise_variance == pytest.approx(1 - 2 / math.pi)
    assert teacher.optimal_decay == pytest.approx(math.pi / 2 - 1)


def test_step_teacher_with_field_dependent_noise():
    teacher = theory.effective_teacher(lambda h: float(h > 0.7), noise_variance=lambda h: h * h)
    density, tail = math.exp(-0.245) / math.sqrt(2 * math.pi), math.erfc(0.7 / math.sqrt(2)) / 2
    assert teacher.gain == pytest.approx(density)
    assert teacher.noise_variance == pytest.approx(1 + tail - density**2)


def test_even_teacher_has_infinite_optimal_decay():
    teacher = theory.effective_teacher(abs)
    assert teacher.optimal_decay == math.inf
    assert theory.generalisation_error(teacher, 1, 1e9, queries=True) == pytest.approx(0.5)


@pytest.mark.parametrize("queries", [False, True])
def test_rearranged_formulas_match_paper(queries):
    alpha, decay, optimum = np.array([0.3, 1.0, 1.5, 3.2]), 0.07, TANH.optimal_decay

    def compute_response(lam):
        if queries:
            blocks = np.floor(alpha)
            return (alpha - blocks) / (lam + blocks + 1) + (1 - alpha + blocks) / (lam + blocks)
        return (1 - alpha - lam + np.sqrt((1 - alpha - lam) ** 2 + 4 * lam)) / (2 * lam)

    value, slope = compute_response(decay), compute_response(decay + 1e-20j).imag / 1e-20
    eq3 = (
        TANH.gain**2 / 2 * (optimum * value + decay * (optimum - decay) * slope)
        + TANH.minimum_error
    )
    eq7 = 1 - 1 / alpha + decay**2 / (alpha * optimum) * (value + (decay - optimum) * slope)
    np.testing.assert_allclose(theory.response(alpha, decay, queries=queries), (value, slope))
    np.testing.assert_allclose(
        theory.generalisation_error(TANH, alpha, decay, queries=queries), eq3
    )
    np.testing.assert_allclose(
        theory.training_error(TANH, alpha, decay, queries=queries), TANH.minimum_error * eq7
    )


def test_response_is_precise_at_tiny_decay():
    assert theory.response(3, 1e-15, queries=False)[0] == pytest.approx(0.5, rel=1e-12)


@pytest.mark.parametrize("queries", [False, True])
def test_optimal_decay_minimises_error(queries):
    decays = TANH.optimal_decay * np.array([0.9, 1, 1.1])
    assert theory.generalisation_error(TANH, 1.5, decays, queries=queries).argmin() == 1


def test_improvement_matches_figure_1():
    alpha = np.arange(1, 501) / 100
    tuned = theory.improvement(alpha, 0.01, 0.01)
    assert tuned.min() > 1 and alpha[tuned.argmax()] == 1
    assert theory.improvement(1, 1e-6, 1e-6) == pytest.approx(1e3, rel=0.01)
    assert theory.improvement(alpha, 1, 10).min() < 1
    assert (theory.improvement(1000, 0.1, 1) - 1) * 1000 == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(
    ("alpha", "decay", "name"), [(-1, 1, "alpha"), (1, 0, "decay"), (1, math.nan, "decay")]
)
def test_invalid_argument_is_named(alpha, decay, name):
    with pytest.raises(ValueError, match=name):
        theory.response(alpha, decay, queries=True)
