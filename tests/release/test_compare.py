import math
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import stats

import fisher_design_ax as fda
from fisher_design.method import METHODS
from fisher_design.problems.user_problems import resolve_problem

METHOD_NAMES = ["passive", "multi_point"]
compare = partial(fda.compare, methods=METHOD_NAMES, seeds=2, points=14, initial=10, batch_size=2)
RANGES = {"heat": (300, 500), "time": (0, 2)}


def simulate_oven(x, scale=1.0):
    return {
        "browning": math.tanh(x["time"] * x["heat"] / 400),
        "mass": scale * (9 - x["time"] ** 2),
    }


@pytest.fixture(scope="module")
def result():
    return compare("franke", seeds=[4, 2, 7])


def test_curves_have_one_row_per_method_seed_and_size(result):
    curves = result.curves
    assert list(curves) == ["method", "seed", "points", "error", "hidden_units", "seconds"]
    assert len(curves) == len(curves.groupby(["method", "seed", "points"])) == 2 * 3 * 3
    assert (curves[curves.points == 10].groupby("seed").error.nunique() == 1).all()


def test_summary_gives_t_intervals_on_log_scale(result):
    logs = np.log(
        result.curves.query("points == 12")
        .pivot(columns="method", index="seed")["error"]
        .astype(float)
    )
    row = result.summary(12).loc["multi_point"]
    unpaired = stats.ttest_1samp(logs.multi_point, 0).confidence_interval()
    paired = stats.ttest_rel(logs.multi_point, logs.passive).confidence_interval()
    assert row[["error_low", "error_high"]].tolist() == pytest.approx(np.exp(unpaired))
    assert row[["ratio_low", "ratio_high"]].tolist() == pytest.approx(np.exp(paired))
    assert list(result.summary().index) == METHOD_NAMES
    with pytest.raises(ValueError, match="No batch ended at 13"):
        result.summary(13)


def test_plot_matches_summary_and_shows_literal_labels():
    labels = {"$a^$": METHODS["passive"], "_hidden": "multi_point"}
    result = compare("franke", methods=labels, seeds=1)
    axes = result.plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == list(labels)
    assert [line.get_ydata()[-1] for line in axes.lines] == result.summary().error.tolist()


@pytest.mark.parametrize(
    "create_executor",
    [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=get_context("spawn"))],
)
def test_executor_gives_same_curves(result, create_executor):
    with create_executor(1) as executor:
        curves = compare("franke", seeds=[4, 2, 7], executor=executor).curves
    pd.testing.assert_frame_equal(
        curves.drop(columns="seconds"), result.curves.drop(columns="seconds")
    )


def test_error_is_invariant_to_output_units():
    grams = compare(partial(simulate_oven, scale=1024), inputs=RANGES, noise=[0.01, 10.24])
    kilograms = compare(simulate_oven, inputs=RANGES, noise=0.01)
    assert np.allclose(grams.curves.error, kilograms.curves.error)
    assert kilograms.problem == "simulate_oven"
    assert kilograms.summary().error.max() < 0.2


def test_function_may_return_scalar():
    assert compare(lambda x: 2 * x["time"], inputs=RANGES).summary().error.max() < 1e-3


def test_points_default_to_half_of_pool():
    x = np.linspace(0, 1, 40)
    result = fda.compare(pd.DataFrame({"x": x, "y": x**2}), ["multi_point"], seeds=1, outputs=["y"])
    assert result.curves.points.tolist() == [7, 12, 14]
    assert result.summary().error.item() < 1e-3


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("color", {}, "Unknown problem.*colour"),
        ("franke", {"methods": ["best"]}, "Unknown method"),
        ("franke", {"methods": []}, "at least one method"),
        ("franke", {"seeds": 0}, "seeds"),
        ("franke", {"seeds": [1, 1]}, "distinct"),
        ("franke", {"noise": 0.1}, "defines inputs"),
        ("franke", {"points": 10**9}, "more than the limit"),
        ("franke", {"output_weights": {"z": 1}}, "output_weights"),
        (simulate_oven, {}, "requires inputs="),
        (simulate_oven, {"inputs": RANGES, "outputs": ["taste"]}, "taste"),
        (pd.DataFrame({"x": [1], "y": [2]}), {}, "requires outputs="),
        (pd.DataFrame({"x": [1], "y": [2]}), {"outputs": ["z"]}, "no column .*z"),
    ],
)
def test_invalid_argument_is_named(problem, options, message):
    with pytest.raises(ValueError, match=message):
        compare(problem, **options)


@pytest.fixture
def table():
    return pd.DataFrame({"x": np.arange(20) / 8, "kind": ["a", "b"] * 10, "y": np.arange(20.0)})


def test_blank_rows_and_label_variants_give_same_problem(table):
    untidy = table.astype(str).reindex([99, *table.index, 100]).rename(columns={"y": " Y"})
    untidy.loc[2, "kind"] = "A "
    untidy = untidy.assign(**{"Unnamed: 0": range(22), "notes": np.nan})
    clean, bench = (resolve_problem(frame, None, ["y"], None).bench(0) for frame in (table, untidy))
    assert clean.test_X.shape == (6, 3)
    assert torch.equal(bench.test_X, clean.test_X)
    assert torch.equal(bench.test_Y, clean.test_Y)


@pytest.mark.parametrize(("column", "cell"), [("x", np.inf), ("y", np.nan), ("kind", np.nan)])
def test_invalid_cell_is_named(table, column, cell):
    table.loc[7, column] = cell
    with pytest.raises(ValueError, match=f"Row 7, column '{column}'"):
        compare(table, outputs=["y"])


@pytest.mark.parametrize(
    ("cell", "message"), [("{},5", "decimal"), ("run {}", "too many distinct")]
)
def test_decimal_commas_and_ids_are_not_encoded_as_choices(table, cell, message):
    with pytest.raises(ValueError, match=message):
        compare(table.assign(x=[cell.format(i) for i in range(20)]), outputs=["y"])
