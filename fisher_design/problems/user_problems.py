"""A user's function or table as a `fisher_design.problems.Problem`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from torch import Tensor

from fisher_design.problems import PROBLEMS, FunctionProblem, Problem, TableProblem
from fisher_design.size_limits import LIMITS
from fisher_design.tables.frames import Sheet, normalize_name

Function = Callable[[dict[str, float]], Mapping[str, float] | float]
Ranges = Mapping[str, tuple[float, float]]

_NUMBER_PATTERN = r"[-+]?[\d.,]+(?:e[-+]?\d+)?"


def resolve_problem(
    problem: str | Problem | Function | pd.DataFrame,
    inputs: Ranges | Sequence[str] | None,
    outputs: Sequence[str] | None,
    noise: float | Sequence[float] | None,
) -> Problem:
    """Build a `Problem` from the arguments of `compare`."""
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if isinstance(problem, pd.DataFrame):
        if not outputs or noise is not None:
            raise ValueError("A table requires outputs=[column names], and noise=None.")
        inputs = [inputs] if isinstance(inputs, str) else inputs
        return _build_table_problem(problem, inputs, outputs)
    if callable(problem):
        if not isinstance(inputs, Mapping):
            raise ValueError("A function requires inputs={'name': (low, high), ...}.")
        center = {name: (low + high) / 2 for name, (low, high) in inputs.items()}
        outputs = tuple(outputs or _name_outputs(problem(center), "y"))
        function = partial(_evaluate_rows, problem, tuple(inputs), outputs)
        name = getattr(problem, "__name__", "function")
        return FunctionProblem(name, function, inputs, outputs, 0.0 if noise is None else noise)
    if any(option is not None for option in (inputs, outputs, noise)):
        raise ValueError("This problem defines inputs, outputs and noise; omit those arguments.")
    if isinstance(problem, str) and problem not in PROBLEMS:
        raise ValueError(f"Unknown problem {problem!r}; choose from {list(PROBLEMS)}.")
    return PROBLEMS[problem] if isinstance(problem, str) else problem


def _build_table_problem(
    frame: pd.DataFrame, inputs: Ranges | Sequence[str] | None, outputs: Sequence[str]
) -> TableProblem:
    if inputs is None:
        # pandas calls a column without a heading, such as a saved index, "Unnamed: 0".
        excluded = {normalize_name(name) for name in outputs} | {"unnamed"}
        columns = frame.dropna(axis=1, how="all").columns
        inputs = [c for c in columns if normalize_name(str(c).split(": ")[0]) not in excluded]
    if not inputs or set(inputs) & set(outputs):
        raise ValueError(f"inputs={inputs} must be non-empty and disjoint from {outputs=}.")
    sheet = Sheet(frame, "table", [*inputs, *outputs])
    sheet.drop_empty_rows([*inputs, *outputs])
    X = np.column_stack([_encode_input_column(sheet, name) for name in inputs])
    Y = np.column_stack([sheet.parse_numbers(name, required=True) for name in outputs])
    return TableProblem("table", X, Y, outputs)


def _encode_input_column(sheet: Sheet, name: str) -> np.ndarray:
    """Parse a numeric column, or one-hot encode a column of labels."""
    column = sheet.frame[name]
    labels = column.astype(str).str.strip().str.casefold()
    if labels.str.fullmatch(_NUMBER_PATTERN).any():
        return sheet.parse_numbers(name, required=True)
    sheet.reject_cells(name, column.isna().to_numpy(), "needs a value, if the column is an input")
    if labels.nunique() > min(LIMITS["input columns in one fit"], len(labels) // 2):
        raise ValueError(f"Column {name!r} has too many distinct labels; omit it from inputs=.")
    return pd.get_dummies(labels).to_numpy(dtype=float)


def _name_outputs(result: Mapping[str, float] | float, name: str) -> Mapping[str, float]:
    return result if isinstance(result, Mapping) else {name: result}


def _evaluate_rows(
    function: Function, inputs: Sequence[str], outputs: Sequence[str], X: Tensor
) -> Tensor:
    """Call `function` on each row. A missing output is NaN, which `FunctionProblem` rejects."""
    points = (dict(zip(inputs, x, strict=True)) for x in X.tolist())
    rows = (_name_outputs(function(point), outputs[0]) for point in points)
    return X.new_tensor([[row.get(name, np.nan) for name in outputs] for row in rows])
