"""Validation of a file's formulas, which Ax passes to SymPy and SymPy evaluates as Python."""

import ast
import math
import re

import torch
from ax.utils.common.string_utils import sanitize_name

_FORMULA_KEYS = {"expression", "expression_str", "inequality", "equality"}
_FORMULA_TYPES = re.compile("Objective$|Constraint$|Threshold$")
_FUNCTIONS = {"log", "exp", "sqrt", "sin", "cos", "tan", "tanh", "abs", "Abs", "Min", "Max"}
_ARITHMETIC_NODES = (
    *(ast.Expression, ast.Tuple, ast.Name, ast.Load, ast.UnaryOp, ast.UAdd, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Compare, ast.cmpop),
)
_MAX_EXPONENT = 100
"""The largest absolute exponent in a formula, which bounds SymPy's time and memory."""


def check_formulas(saved: object, key: str = "", formula_key: str | None = None) -> None:
    """Raise unless all text in this JSON that can reach SymPy is plain arithmetic.

    That is each formula, and each name and number from which Ax builds an objective or a
    constraint. `formula_key` is the key of the enclosing formula, if any.
    """
    if isinstance(saved, str) and formula_key is not None:
        _check_formula(saved, allows_calls=formula_key == "expression_str")
    elif isinstance(saved, list):
        for item in saved:
            check_formulas(item, key, formula_key)
    elif isinstance(saved, dict):
        type_name = str(saved.get("__type", ""))
        if type_name == "torch_dtype":
            dtype_name = saved["value"][len("torch.") :]
            if not isinstance(vars(torch).get(dtype_name), torch.dtype):
                raise ValueError(f"{saved['value']!r} is not a torch dtype")
        for name, value in saved.items():
            if formula_key is not None and key in ("metric", "metrics") and "name" in saved:
                inner_key = formula_key if name == "name" else None  # Ax parses only the name
            else:
                inner_key = formula_key or (key if _FORMULA_TYPES.search(type_name) else None)
                check_formulas(name, key, formula_key)
            if name in _FORMULA_KEYS and (type_name or key == "parameter_constraints"):
                inner_key = name
            check_formulas(value, name, inner_key)


def _check_formula(text: str, allows_calls: bool) -> None:
    """Check one formula. Only derived ones allow calls; elsewhere Ax reads `f(x)` as a name."""
    try:
        tree = ast.parse(sanitize_name(text, sanitize_parens=not allows_calls).strip(), mode="eval")
        is_valid = not re.search(r"[#\n\r]", text) and all(map(_is_arithmetic, ast.walk(tree)))
    except SyntaxError, ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"the formula {text[:80]!r} is not plain arithmetic")


def _is_arithmetic(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value):
            return isinstance(value, int | float) and math.isfinite(value)
        case ast.Call(function):
            return isinstance(function, ast.Name) and function.id in _FUNCTIONS
        case ast.BinOp(base, ast.Pow(), exponent):  # SymPy would expand 9**9**9
            parts = [*ast.walk(base), *ast.walk(exponent)]
            is_small = abs(float(ast.unparse(exponent))) <= _MAX_EXPONENT
            return is_small and not any(isinstance(part, ast.Pow) for part in parts)
    return isinstance(node, _ARITHMETIC_NODES)
