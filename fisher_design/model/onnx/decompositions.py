"""Decompositions of the operators that onnxruntime lacks in double precision.

Each has the name of its torch operator, and agrees with it to about 1e-13.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table


def erf(x: Tensor) -> Tensor:
    """Integrate (2/π) exp(−t²) sin(2xt) / t from 0 to ∞ by the trapezoid rule."""
    step, x = 0.25, x.clamp(-6, 6)
    t = step * torch.arange(1, 26, dtype=x.dtype)
    terms = (2 * t * x[..., None]).sin() * (-t.square()).exp() / t
    return 2 * step / math.pi * (x + terms.sum(-1))


def atan(x: Tensor) -> Tensor:
    """Compute 2 arctan t with |t| ≤ 1, by Gauss quadrature of t / (1 + t²u²) on 0 ≤ u ≤ 1."""
    u, weights = map(x.new_tensor, np.polynomial.legendre.leggauss(24))
    t = (x / (1 + (1 + x * x).sqrt()))[..., None]
    return (weights * t / (1 + (t * (u + 1) / 2).square())).sum(-1)


def expm1(x: Tensor) -> Tensor:
    series = x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4)))
    return torch.where(x.abs() < 1e-3, series, x.exp() - 1)


def log1p(x: Tensor) -> Tensor:
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x / 4)))
    return torch.where(x.abs() < 1e-3, series, (1 + x).log())


def prod(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    product = math.prod(x.split(1, dim), start=x.new_ones(()))
    return product if keepdim else product.squeeze(dim)


def accumulate_along(step: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    return torch.cat(list(accumulate(x.split(1, dim), step)), dim)


def solve_triangular(A: Tensor, B: Tensor, *, left: bool = True, **options: bool) -> Tensor:
    """Multiply by the inverse of `A`, which must not depend on the input."""
    A = torch.from_numpy(A.numpy(force=True).copy())  # untraced, to avoid infinite recursion
    inverse = torch.linalg.solve_triangular(A, torch.eye(A.shape[-1]).to(A), **options)
    return inverse @ B if left else B @ inverse


def clamp(
    x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    for limit, select in ((min, torch.maximum), (max, torch.minimum)):
        x = x if limit is None else select(x, torch.as_tensor(limit, dtype=x.dtype))
    return x


def pad(x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + np.reshape(widths, (-1, 2))[::-1].tolist()
    dimensions = list(zip(x.shape, pairs, strict=True))
    padded = x.new_full([n + sum(pair) for n, pair in dimensions], value)
    padded[tuple(slice(before, before + n) for n, (before, _) in dimensions)] = x
    return padded


DECOMPOSITIONS: dict[str, Callable[..., Tensor]] = {
    "add": lambda x, y, alpha: x + y * alpha,
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "addmm": lambda c, a, b, beta=1, alpha=1: beta * c + alpha * (a @ b),
    "asin": lambda x: 2 * (x / (1 + (1 - x * x).sqrt())).atan(),
    "atan": atan,
    "bmm": lambda a, b: (a[..., None] * b[:, None]).sum(2),
    "clamp": clamp,
    "clamp_max": lambda x, limit: clamp(x, max=limit),
    "clamp_min": clamp,
    "constant_pad_nd": pad,
    "cos": lambda x: (x + math.pi / 2).sin(),
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "cumprod": partial(accumulate_along, torch.mul),
    "cumsum": partial(accumulate_along, torch.add),
    "erf": erf,
    "erfc": lambda x: 1 - x.erf(),
    "exp2": lambda x: (math.log(2) * x).exp(),
    "expm1": expm1,
    "isinf": lambda x: x.abs() == math.inf,
    "isnan": lambda x: x != x,
    "linalg_solve_triangular": solve_triangular,
    "log10": lambda x: x.log() / math.log(10),
    "log1p": log1p,
    "log2": lambda x: x.log() / math.log(2),
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_not": lambda x: x == 0,
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "mean": lambda x, *args: (total := x.sum(*args)) * total.numel() / x.numel(),
    "ne": lambda x, y: ~x.eq(y),
    "prod": prod,
    "relu": lambda x: x.clamp_min(0),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "rsub": lambda x, y, alpha=1: -alpha * x + y,
    "sigmoid": lambda x: (1 + (x / 2).tanh()) / 2,
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "stack": lambda parts, dim=0: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    "sub": lambda x, y, alpha: x - y * alpha,
    "tan": lambda x: x.sin() / x.cos(),
}


def decompose_operator(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Evaluate an ATen `operator` by its rule in `DECOMPOSITIONS`, or else by torch's."""
    rule = DECOMPOSITIONS.get(operator.overloadpacket.__name__) or decomposition_table.get(operator)
    if (result := (rule or operator.decompose)(*args, **kwargs)) is NotImplemented:
        raise ValueError(
            f"The model uses {operator}, which cannot be exported. In your module, rewrite that "
            "step with elementary operations, and use torch.where to branch on the inputs."
        )
    return result
