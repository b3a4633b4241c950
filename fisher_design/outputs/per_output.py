"""Validation of per-output numeric options, such as weights."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd
from torch import Tensor


def validate_weights[Name: Hashable](weights: object, outputs: Sequence[Name]) -> dict[Name, float]:
    """Return the weight on each output's squared error: finite, non-negative, not all zero.

    An output that a dict omits has weight 1. For outputs without names, pass `range(m)`.
    """
    return validate_per_output("output_weights", weights, outputs, 1.0, allow_zero=True)


def validate_per_output[Name: Hashable](
    name: str, option: object, outputs: Sequence[Name], default: float, *, allow_zero: bool = False
) -> dict[Name, float]:
    """Return a positive number for each output, in order; with `allow_zero`, some may be 0.

    `option` is a scalar, a sequence, or a dict in which an absent output has `default`.
    """
    if isinstance(option, Tensor | np.ndarray):
        option = option.tolist()
    if isinstance(option, Mapping | pd.Series):
        values = dict(option)
    elif not isinstance(option, list | tuple):
        values = dict.fromkeys(outputs, option)
    elif len(option) == len(outputs):
        values = dict(zip(outputs, option, strict=True))
    else:
        raise ValueError(f"{name} has {len(option)} numbers. Give one for each of {list(outputs)}.")
    if unknown := [key for key in values if key not in outputs]:
        raise ValueError(f"{name} names {unknown}, but the outputs are {list(outputs)}.")
    for value in values.values():
        is_valid = isinstance(value, Real) and 0 <= float(value) < math.inf
        if not is_valid or not (value or allow_zero):
            raise ValueError(f"{name} takes a positive number for each output, not {value!r}.")
    numbers = {output: float(values.get(output, default)) for output in outputs}
    if not any(0 < number < math.inf for number in numbers.values()):
        raise ValueError(f"{name} needs a positive number for at least one output, not {option}.")
    return numbers
