"""One module per benchmark. Each implements `Benchmark`, and is found by its file name."""

import pkgutil
from collections.abc import Iterable
from importlib import import_module
from typing import Any, Protocol, cast

import pandas as pd

type Case = dict[str, Any]
"""The keyword arguments of one call of `measure_case`. The values are JSON scalars."""
type Row = dict[str, Any]
"""Scores by column name."""
type Tables = dict[str, pd.DataFrame]


class Benchmark(Protocol):
    """The interface of a module in this package.

    A module may also define `draw_figures(results)`, which returns Matplotlib figures by file stem,
    and `MEMORY_LIMIT_BYTES`, which runs each case in a new process with that limit on its heap.
    """

    SEED_COUNT: int
    """The default number of seeds."""

    def list_cases(self, seed: int) -> Iterable[Case]:
        """Return the cases to run with `seed`, without that key."""

    def measure_case(self, seed: int, **case: Any) -> Iterable[Row]:
        """Run one case."""

    def build_tables(self, results: pd.DataFrame) -> Tables:
        """Summarise `results`, which has one row per `Row`, with the keys of its case."""


def list_benchmarks() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load_benchmark(name: str) -> Benchmark:
    return cast(Benchmark, import_module(f"{__name__}.{name}"))
