"""Each claim of the paper as a statistic and a threshold. The verdict follows from its interval."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.bootstrap import (
    Interval,
    compute_interval,
    compute_mean_ratio,
    compute_median_ratio,
)
from benchmarks.suites import Tables

type Claim = tuple[str, str, Interval, str]
"""The claim, the name of the statistic, its value, and the verdict."""


def get_curves(runs: pd.DataFrame, method: str, column: str = "error") -> pd.DataFrame:
    """Return one row per seed and one column per number of points."""
    rows = runs[runs["method"] == method].sort_values("seed")
    if rows.empty:
        raise KeyError(method)
    return pd.DataFrame(rows[column].tolist(), rows["seed"], rows["points"].iloc[0])


def compare_curves(
    runs: pd.DataFrame, claim: str, method: str, baseline: str, first: int, last: int
) -> Claim:
    """Judge that `method` has the lower mean error from `first` to `last` points."""
    curves = get_curves(runs, method).align(get_curves(runs, baseline), join="inner")
    interval = compute_interval(compute_mean_ratio, *(each.loc[:, first:last] for each in curves))
    statistic = f"`{method}` ÷ `{baseline}`, points {first}–{last}, {len(curves[0])} seeds"
    return claim, statistic, interval, interval.judge_below(1)


def compare_medians(
    runs: pd.DataFrame, claim: str, method: str, baseline: str, column: str, label: str
) -> Claim:
    """Judge that `method` has the lower median of `column`; for a curve, of its last value."""
    values = runs.pivot(index="seed", columns="method", values=column)[[method, baseline]].dropna()
    values = values.map(lambda value: np.ravel(value)[-1])
    interval = compute_interval(compute_median_ratio, values[method], values[baseline])
    return claim, f"median {label}, `{method}` ÷ `{baseline}`", interval, interval.judge_below(1)


def judge_colour(runs: pd.DataFrame) -> Iterator[Claim]:
    for method, last, published_ratio in [
        ("multi_point", 100, 0.61),
        ("multi_point", 150, 0.67),
        ("parametric", 100, 0.80),
        ("parametric", 150, 0.85),
    ]:
        claim = f"Fig. 10: the ratio is {published_ratio:.2f}, or lower"
        _, statistic, interval, _ = compare_curves(runs, claim, method, "passive", 50, last)
        yield claim, statistic, interval, interval.judge_below(published_ratio)
    claim = "Multi-point search beats parametric search"
    yield compare_curves(runs, claim, "multi_point", "parametric", 50, 150)
    for method in sorted({"gp", "gp_tuned"} & set(runs["method"])):
        claim = "Not in the paper: a GP in batches of five beats multi-point search"
        yield compare_curves(runs, claim, method, "multi_point", 50, 150)


def judge_deterministic(runs: pd.DataFrame) -> Iterator[Claim]:
    claim = "Fig. 3: passive learning beats the deterministic optimum after 60 points"
    yield compare_curves(runs, claim, "passive", "deterministic", 60, 100)
    yield compare_medians(runs, "The same", "passive", "deterministic", "error", "final error")
    claim = "Fig. 4: deterministic inputs localise"
    yield compare_medians(runs, claim, "deterministic", "passive", "cell_count", "unit cells hit")


def judge_one_unit(runs: pd.DataFrame) -> Iterator[Claim]:
    for method in ("multi_point", "parametric", "reference_point"):
        claim = "Fig. 5: the method beats passive learning"
        yield compare_curves(runs, claim, method, "passive", 50, 100)
    yield compare_curves(runs, "Maximum variance helps early", "max_variance", "passive", 11, 30)
    yield compare_curves(runs, "It loses in the end", "passive", "max_variance", 50, 100)
    interval = compute_interval(np.mean, runs.query("method == 'max_variance'")["tail_fraction"])
    statistic = "fraction beyond 3 standard deviations, against 0.003 under Q"
    yield "It selects points far from Q", statistic, interval, interval.judge_above(0.003)


def judge_two_units(runs: pd.DataFrame) -> Iterator[Claim]:
    yield from judge_deterministic(runs)
    for baseline in ("passive", "parametric", "reference_point"):
        claim = "Fig. 6: multi-point search is best"
        yield compare_curves(runs, claim, "multi_point", baseline, 60, 100)
    yield compare_medians(runs, "The same", "multi_point", "passive", "error", "final error")
    claim = "Parametric search beats passive learning"
    yield compare_curves(runs, claim, "parametric", "passive", 60, 100)
    claim = "Passive learning beats reference points in the end"
    yield compare_curves(runs, claim, "passive", "reference_point", 60, 100)
    claim = "Fig. 7: parametric inputs lie nearer the centre"
    yield compare_medians(runs, claim, "parametric", "multi_point", "distance", "distance")


def judge_erf(runs: pd.DataFrame) -> Iterator[Claim]:
    for method in ("multi_point", "parametric"):
        claim = "Fig. 8: active learning with pruning reduces the error"
        yield compare_curves(runs, claim, method, "passive", 100, 300)
    methods = "multi_point", "multi_point_unpruned"
    claim = "Fig. 9: redundant units are eliminated"
    yield compare_medians(runs, claim, *methods, "hidden_units", "hidden units")
    yield compare_medians(
        runs, "Pruning keeps J regular", *methods, "condition", "condition number"
    )
    yield compare_curves(runs, "Pruning reduces the error", *methods, 100, 300)


JUDGES = {
    "colour": judge_colour,
    "backprop": judge_deterministic,
    "one_unit": judge_one_unit,
    "two_units": judge_two_units,
    "erf": judge_erf,
}


def build_tables(results: pd.DataFrame) -> Tables:
    columns = ["Claim", "Statistic", "Measured", "Verdict"]
    return {
        experiment: pd.DataFrame(JUDGES[experiment](runs), columns=columns).map(str)
        for experiment, runs in results.groupby("experiment")
    }
