"""The benchmarks. Run `python -m benchmarks --help`; docs/benchmarks.md describes them."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA_VARIABLE = "FISHER_DESIGN_BENCHMARK_DATA"
"""The environment variable that passes `--data` to the cases."""
