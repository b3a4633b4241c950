"""The error, calibration and time of `auto` with one mechanism changed, on the tuning suites."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf
from unittest.mock import patch

import pandas as pd
from scipy.stats import gmean

from benchmarks.problems.catalog import list_problems, load_problem
from benchmarks.scoring import (
    compute_problem_ratios,
    pivot_scores,
    summarize_calibration,
    summarize_scores,
)
from benchmarks.suites import Case, Row, Tables
from fisher_design import Method, Sobol
from fisher_design.method import METHODS
from fisher_design.simulation import Simulation
from fisher_design.students.committee import CommitteeStudent
from fisher_design.students.committee.members import CASCADES, OTHERS, PERCEPTRONS
from fisher_design.students.schedule import Interval

SEED_COUNT = 2
BUDGETS = (50, 75)
"""Half the usual run, which makes each variant three times cheaper."""
SUITES = ("smooth", "simulators", "rough")
AUTO = METHODS["auto"]
CachedFunction = type(cache(print))


@dataclass(frozen=True)
class Variant:
    """A method, and the values by name that the library's module constants take while it runs."""

    method: Method = AUTO
    constants: Mapping[str, object] = field(default_factory=dict)


def select_members(*members: object) -> Variant:
    return Variant(replace(AUTO, student=CommitteeStudent(members)))


VARIANTS = {
    "baseline": Variant(),
    "sobol_design": Variant(replace(AUTO, criterion=None, search=Sobol())),
    "no_networks": select_members(*OTHERS),
    "no_cascades": select_members(*PERCEPTRONS, *OTHERS),
    "no_perceptrons": select_members(*CASCADES, *OTHERS),
    "no_learned_directions": select_members(
        *PERCEPTRONS, *CASCADES, *(member for member in OTHERS if not getattr(member, "rank", 0))
    ),
    "no_misfit_floor": Variant(constants={"MISFIT_SHARE": 0.0}),
    "no_loo_penalty": Variant(constants={"MAX_LOO_RATIO": inf}),
    "no_fallback_weight": Variant(constants={"FALLBACK_WEIGHT": 0.0}),
    "no_minor_member_cutoff": Variant(constants={"MINOR_WEIGHT": 0.0}),
    "no_member_limit": Variant(constants={"MAX_MEMBERS": 99}),
    "no_interval_factor": Variant(constants={"MAX_INTERVAL_FACTOR": 1.0}),
    "constant_refit_interval": Variant(
        constants={"BASE_REFIT_GROWTH": 0.4, "REFIT_GROWTH_PER_GAP": 0.0}
    ),
    "no_restarts": Variant(
        constants={
            "NETWORK_RESTART_INTERVAL": Interval(99),
            "KERNEL_RESTART_INTERVAL": Interval(99),
        }
    ),
    "constant_effort": Variant(
        constants={
            "MIN_WARM_STEPS": 8,
            "MAX_WARM_STEPS": 8,
            "MIN_KERNEL_STEPS": 4,
            "MAX_KERNEL_STEPS": 4,
            "TERM_SELECTION_ROUNDS": {Interval(0.08, 2): 2},
        }
    ),
    "single_start": Variant(constants={"CASCADE_STARTS": 1, "RESTART_DEFICIT": 0.0}),
    "constant_temperature": Variant(constants={"READINGS_PER_TEMPERATURE": 1e6}),
    "no_unexplored_effects": Variant(constants={"MIN_EXPLORED_INFORMATION": 0.0}),
    "no_search_refinement": Variant(replace(AUTO, search=replace(AUTO.search, rounds=0))),
    "uniform_hyperpriors": Variant(
        constants={
            name: defaultdict(lambda: 1.5)
            for name in (
                "NETWORK_LAYER_STDS",
                "NETWORK_FEATURE_STDS",
                "CASCADE_SOURCE_STDS",
                "CASCADE_STDS",
                "TERM_GROUP_STDS",
                "TERM_INPUT_STDS",
            )
        }
    ),
}


@contextmanager
def override_constants(constants: Mapping[str, object]) -> Iterator[None]:
    """Patch each name in every imported module of the library that defines or imports it.

    A value that was copied at import time, such as a default argument, is not affected.
    """
    modules = [module for name, module in sys.modules.items() if name.startswith("fisher_design.")]
    with ExitStack() as stack:
        for name, value in constants.items():
            owners = [module for module in modules if name in vars(module)]
            if len({id(getattr(module, name)) for module in owners}) != 1:
                owner_names = [module.__name__ for module in owners]
                raise ValueError(f"{name} must name exactly one constant; found in {owner_names}.")
            for module in owners:
                stack.enter_context(patch.object(module, name, value))
        for module in modules:  # cached priors hold the values that they were built with
            for function in vars(module).values():
                if isinstance(function, CachedFunction):
                    function.cache_clear()
                    stack.callback(function.cache_clear)
        yield


def list_cases(seed: int) -> list[Case]:
    problems = [case for suite in SUITES for case in list_problems(suite, ["tuning"])]
    return [case | {"variant": variant} for variant in VARIANTS for case in problems]


def measure_case(seed: int, variant: str, **problem_key: str) -> list[Row]:
    with override_constants(VARIANTS[variant].constants):
        simulation = Simulation(points=BUDGETS[-1])
        steps = simulation.steps(load_problem(**problem_key), VARIANTS[variant].method, seed)
        return [summarize_scores(step.scores()) for step in steps if step.point_count in BUDGETS]


def build_tables(results: pd.DataFrame) -> Tables:
    errors = pivot_scores(results, "variant")
    seconds = pivot_scores(results[results["points"] == BUDGETS[-1]], "variant", "seconds")
    suite_by_problem = results.groupby("problem")["suite"].first()
    rows, ratios = [], {}
    for variant, variant_results in results.groupby("variant", sort=False):
        ratios[variant] = compute_problem_ratios(errors[variant], errors["baseline"])
        by_suite = ratios[variant].groupby(suite_by_problem).agg(gmean)
        time_ratio = gmean((seconds[variant] / seconds["baseline"]).dropna())
        rows.append(
            {"Variant": f"`{variant}`"}
            | {f"Error ratio, `{suite}`": f"{ratio:.2f}" for suite, ratio in by_suite.items()}
            | summarize_calibration(variant_results)
            | {"Time ratio": f"{time_ratio:.2f}"}
        )
    return {"variants": pd.DataFrame(rows), "problems": pd.DataFrame(ratios).reset_index()}
