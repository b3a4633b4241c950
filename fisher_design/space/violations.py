"""Messages for table rows that violate a range or a constraint."""

import numpy as np
import pandas as pd

from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Constraint

VIOLATION_TOLERANCE = 1e-6
"""A sum may exceed its bound by this fraction of its terms' magnitude, for spreadsheet rounding."""


def describe_violations(inputs: pd.DataFrame, encoding: Encoding) -> pd.Series:
    """Return the violations of each row of validated `inputs`; "" for a feasible row."""
    violations: dict[str, np.ndarray] = {}
    for name, axis in encoding.axes.items():
        if axis.is_numeric:
            values, (low, high) = inputs[name].to_numpy(float), axis.raw_bounds
            slack = VIOLATION_TOLERANCE * np.abs([low, high])
            is_outside = (values < low - slack[0]) | (values > high + slack[1])
            violations[f"{name} is outside its range, {low:g} to {high:g}"] = is_outside
            if axis.values:
                is_off_level = ~is_outside & ~axis.is_valid_encoded(axis.encode(values))
                violations[f"{name} is not one of its levels"] = is_off_level
    for constraint in encoding.constraints:
        terms = inputs[list(constraint.weights)].to_numpy(float) * [*constraint.weights.values()]
        excess = terms.sum(1) - constraint.bound
        excess = np.abs(excess) if constraint.equality else excess
        is_violated = excess > VIOLATION_TOLERANCE * np.abs(terms).sum(1)
        formula = _format_constraint(constraint, encoding)
        violations[f"breaks the constraint {formula}"] = is_violated
    texts = np.array(list(violations), object)
    flags = np.reshape(list(violations.values()), (len(texts), len(inputs))).astype(bool)
    return pd.Series(["; ".join(texts[row]) for row in flags.T], inputs.index, object)


def _format_constraint(constraint: Constraint, encoding: Encoding) -> str:
    """Negate a constraint with only negative weights, since Ax stores "a >= 1" as "-a <= -1"."""
    sign = -1 if all(weight < 0 for weight in constraint.weights.values()) else 1
    terms = []
    for name in encoding.axes:
        if weight := sign * constraint.weights.get(name, 0):
            factor = "" if abs(weight) == 1 else f"{abs(weight):g} * "
            terms.append(f"{'-' if weight < 0 else '+'} {factor}{name}")
    relation = "==" if constraint.equality else "<=" if sign > 0 else ">="
    return f"{' '.join(terms).removeprefix('+ ')} {relation} {sign * constraint.bound:zg}"
