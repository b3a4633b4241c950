"""Sollich's theory against simulation, and one run of Fukumizu's experiments."""

import pandas as pd
import pytest

import fisher_design as fd
from benchmarks.suites import fukumizu, sollich
from benchmarks.suites.fukumizu.backprop import Run
from benchmarks.suites.fukumizu.claims import get_curves
from fisher_design import theory
from fisher_design.design import fit
from fisher_design.measurements import Measurements
from fisher_design.randomness import create_generator


@pytest.fixture(scope="module")
def simulated():
    return pd.DataFrame(
        row | {"seed": seed}
        for seed in range(8)
        for row in sollich.measure_case(seed, 60, alphas=(1, 2.5), draw_count=2)
    )


def test_simulation_agrees_with_eq_3_and_7(simulated):
    table = sollich.compare_with_theory(simulated)
    assert len(table) == 64 and table["agrees"].mean() > 0.9
    assert table["gap"].median() < 0.04


def test_queries_win_with_the_right_decay_and_lose_with_too_little(simulated):
    kappa = sollich.compute_improvements(simulated)
    assert (kappa.query("decay_ratio == 1 and alpha == 1 and teacher != 'sine'")["low"] > 1).all()
    assert kappa.query("decay_ratio < 1 and alpha == 1 and teacher == 'sine'")["high"].item() < 1
    assert len(sollich.draw_figures(simulated)["papers_sollich"].axes) == 2


@pytest.mark.parametrize("queries", [False, True])
def test_temperature_adds_half_T_times_G(queries):
    sphere, teacher = fd.Sphere(60), theory.EffectiveTeacher(1.0, 0.1)
    X = (
        sollich.select_queries(sphere, 90, seed=0)
        if queries
        else sphere.sample(90, create_generator(0))
    )
    student, data = fd.GibbsPerceptron(decay=0.2, temperature=0.5), Measurements(X, X[:, :1])
    belief = fit(student, data, bounds=sphere.bounds, target=sphere.target, seed=0).belief
    hot, cold = (
        theory.generalisation_error(teacher, 1.5, 0.2, queries=queries, temperature=T)
        for T in (0.5, 0)
    )
    thermal = float(belief.integrated_variance(sphere.target)) / 2
    assert thermal == pytest.approx(hot - cold, rel=1e-6 if queries else 0.05)


def test_a_case_returns_a_learning_curve():
    runs = pd.DataFrame(fukumizu.measure_case(0, "one_unit", "passive"))
    errors = get_curves(runs.assign(seed=0, method="passive"), "passive").iloc[0]
    assert errors.index.tolist() == list(range(10, 101, 5))
    assert errors[100] < 10 * 0.1**2 * 4 / 100  # σ² S / N


def test_a_backprop_step_scores_the_network_and_adds_a_point():
    run = Run("deterministic", seed=0)
    run.run_step()
    assert [row["points"] for row in run.curve] == [10]
    assert len(run.data) == 11
