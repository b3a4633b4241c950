"""The error of `auto` against the best peer's, and the calibration of its error estimate."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.markdown import create_headline
from benchmarks.peers import REGRESSORS, run_peer
from benchmarks.problems.catalog import list_problems, load_problem
from benchmarks.scoring import (
    compute_problem_ratios,
    pivot_scores,
    summarize_calibration,
    summarize_scores,
)
from benchmarks.suites import Case, Row, Tables
from fisher_design.design import compute_initial_count
from fisher_design.problems import Problem, TableProblem
from fisher_design.simulation import Simulation

SEED_COUNT = 2
BUDGETS = (75, 150)
EARLY_BUDGET = 40
GPS = ("gp", "gp_tuned")
SUITES = {
    "simulators": ("noise-free simulators", ("gp_tuned", "kriging", "chaos")),
    "smooth": ("smooth functions", GPS),
    "extra": ("further smooth functions", GPS),
    "rough": ("rough functions", GPS),
    "wide": ("functions of 20 to 50 inputs, of which few matter", (*GPS, "chaos")),
    "early": (f"functions at only {EARLY_BUDGET} points", (*GPS, "kriging", "chaos")),
    "noise": ("functions with uneven noise", ("gp", "hetgpy")),
    "real": ("real tables", GPS),
    "screens": ("reaction screens", ("gp", "baybe", "forest")),
}
"""Each suite's description and peers."""
PEERS = [*GPS, "baybe", *REGRESSORS]
KNOWN_NOISE = "auto_known_noise"
"""`auto`, given the true variance of each reading."""


def list_cases(seed: int) -> Iterator[Case]:
    for suite, (_, peers) in SUITES.items():
        methods = [*peers, "auto", KNOWN_NOISE] if suite == "noise" else [*peers, "auto"]
        for case in list_problems(suite):
            yield from (case | {"method": method} for method in methods)


def get_budgets(problem: Problem) -> tuple[int, ...]:
    """A table's budgets are at most a quarter and a half of its pool, in whole batches."""
    if not isinstance(problem, TableProblem):
        return BUDGETS
    batch_size = Simulation.batch_size
    limits = (problem.pool_size // divisor // batch_size * batch_size for divisor in (4, 2))
    return tuple(map(min, BUDGETS, limits, strict=True))


def measure_case(seed: int, suite: str, split: str, problem: str, method: str) -> Iterator[Row]:
    """Yield the scores at each budget. `checksum` is the sum of the initial readings."""
    system = load_problem(suite, split, problem)
    if suite == "early":
        initial, budgets = compute_initial_count(len(system.inputs)), (EARLY_BUDGET,)
    else:
        budgets = get_budgets(system)
        initial = min(Simulation.initial, budgets[0])
    if method == "baybe" or method in REGRESSORS:
        bench, start_time = system.bench(seed), time.thread_time()
        for Y, predictions in run_peer(method, bench, seed, budgets, initial):
            yield {
                "points": len(Y),
                "error": np.square(predictions - bench.test_Y.numpy()).mean(0).sum(),
                "seconds": time.thread_time() - start_time,
                "checksum": float(Y[:initial].sum()),
            }
        return
    is_noise_known = method == KNOWN_NOISE
    simulation = Simulation(points=budgets[-1], initial=initial, tell_noise=is_noise_known)
    for step in simulation.steps(system, "auto" if is_noise_known else method, seed):
        if step.point_count in budgets:
            checksum = float(step.fitted.data.Y[:initial].sum())
            yield summarize_scores(step.scores()) | {"checksum": checksum}


def compare_with_peers(results: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return, for each problem of one suite, the best peer and its error ratio to `method`.

    The best peer has the lowest geometric mean on the seeds that all of them and `method` have run.
    """
    rows = []
    for problem, errors in pivot_scores(results, "method").groupby("problem"):
        errors = errors.filter([*PEERS, method]).dropna(axis=1, how="all").dropna()
        if method in errors and not errors.filter(PEERS).empty:
            peer = errors.filter(PEERS).apply(gmean).idxmin()
            ratio = compute_problem_ratios(errors[peer], errors[method]).item()
            seed_count = errors.index.get_level_values("seed").nunique()
            rows.append((problem, peer, seed_count, ratio))
    return pd.DataFrame(rows, columns=["Problem", "Best peer", "Seeds", "Ratio"])


def build_tables(results: pd.DataFrame) -> Tables:
    """Return one table of each kind per split, and the README's rows for the held-out split."""
    checksum_counts = results.groupby(["suite", "problem", "seed"])["checksum"].nunique()
    if mismatches := checksum_counts.index[checksum_counts > 1].tolist():
        raise ValueError(f"The methods' initial readings differ in {mismatches}; rerun the cases.")
    by_budget = results.groupby(["split", "suite", "problem", "points", "method"])
    tables = {
        "errors": by_budget["error"].agg(gmean).unstack().reset_index(),
        "seconds": by_budget["seconds"].mean().unstack().reset_index(),
    }
    for split, split_results in results.groupby("split"):
        if "auto" in split_results["method"].values:
            tables |= _build_split_tables(split, split_results)
    return tables


def _build_split_tables(split: str, results: pd.DataFrame) -> Tables:
    summaries, comparisons, estimates, headlines = [], {}, [], []
    auto_results = results[results["method"] == "auto"]
    for suite in [suite for suite in SUITES if suite in auto_results["suite"].values]:
        suite_results = results[results["suite"] == suite]
        calibration = summarize_calibration(auto_results[auto_results["suite"] == suite])
        estimates.append({"Suite": f"`{suite}`"} | calibration)
        comparison = comparisons[suite] = compare_with_peers(suite_results, "auto")
        if comparison.empty:
            continue
        ratios = comparison["Ratio"]
        lowest = comparison.loc[ratios.idxmin()]
        lowest_text = "{Ratio:.2g}× on `{Problem}`, against `{Best peer}`".format_map(lowest)
        subject = f"{len(comparison)} {SUITES[suite][0]}"
        peers = [f"`{peer}`" for peer in PEERS if peer in suite_results["method"].values]
        summaries.append(
            {
                "Suite": f"`{suite}`: {subject}",
                "Peers": ", ".join(peers),
                "Seeds": comparison["Seeds"].min(),
                "Ratio": f"**{gmean(ratios):.2f}**",
                "Median": f"{ratios.median():.2f}",
                "Problems lost": (ratios < 1).sum(),
                "Lowest ratio": lowest_text,
            }
        )
        link = "benchmarks.md#against-the-peers"
        result = f"error ratio **{gmean(ratios):.2f}×**, median {ratios.median():.2f}×"
        headlines.append(create_headline(subject, link, result, lowest_text))
    overall = summarize_calibration(auto_results)
    tables = {
        f"{split}_problems": pd.concat(comparisons, names=["Suite"]).reset_index("Suite"),
        f"{split}_estimate": pd.DataFrame([*estimates, {"Suite": "all"} | overall]),
    }
    if summaries:
        tables[split] = pd.DataFrame(summaries)
    if KNOWN_NOISE in results["method"].values:
        tables[f"{split}_noise"] = _build_noise_table(results[results["suite"] == "noise"])
    if split == "held_out":
        result = f"within 1.5× of the true RMSE in {overall['Estimates within 1.5×']} of fits"
        weakness = f"{overall['Most optimistic']} too optimistic"
        link = "benchmarks.md#the-error-estimate"
        headlines.append(create_headline("the error estimate", link, result, weakness))
        tables["headline"] = pd.concat(headlines)
    return tables


def _build_noise_table(results: pd.DataFrame) -> pd.DataFrame:
    errors = pivot_scores(results, "method")
    ratios = compute_problem_ratios(errors["auto"], errors[KNOWN_NOISE])
    coverage = results.query("method == 'auto'").groupby("problem")["coverage_noisiest"].mean()
    columns = {
        "Error ÷ error with known noise": ratios,
        "95% bands cover, in the noisiest fifth": coverage.map("{:.0%}".format),
    }
    return pd.DataFrame(columns).reset_index(names="Problem")
