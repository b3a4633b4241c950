"""Tracing of a torch function into ONNX nodes in double precision.

`torch.onnx.export` is unsuitable. It traces with fake tensors, so it fails at each branch on
a fitted constant, and it emits operators that onnxruntime has in single precision only. This runs
the function on real tensors, and whatever does not depend on the input becomes a constant.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fisher_design.model.onnx.decompositions import decompose_operator
from fisher_design.model.onnx.graph import Graph, Symbol
from fisher_design.model.onnx.memory import StorageTracker

ELEMENTWISE = {
    **{name.lower(): name for name in ("Abs", "Add", "Div", "Exp", "Log", "Mul", "Neg", "Pow")},
    **{name.lower(): name for name in ("Reciprocal", "Sign", "Sin", "Sqrt", "Sub", "Tanh")},
    **{f"bitwise_{name.lower()}": name for name in ("And", "Not", "Or")},
    **{name.lower(): name for name in ("Ceil", "Floor", "Round")},
    "clone": "Identity",
    "_to_copy": "Identity",
    "maximum": "Max",
    "minimum": "Min",
    "mm": "Gemm",  # onnxruntime would fuse a MatMul with a factor, in single precision
}
"""Operators whose arguments all take the type of the result."""
COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}
REDUCTIONS = {"amax": "ReduceMax", "amin": "ReduceMin", "sum": "ReduceSum"}
SELECTIONS = {"flip", "gather", "index", "index_select", "repeat"}
"""Operators that select elements of their first argument by index."""
SHAPE_ONLY = re.compile(r"\w+_like|_?new_\w+|is_same_size|_has_same_storage_numel")
"""Operators that do not read their arguments' elements."""


def trace_function(
    function: Callable[[Tensor], Tensor], example: Tensor, graph: Graph, x: Symbol
) -> Symbol:
    """Add `function` of `x`, which has the shape and type of `example`, to the graph."""
    tracer, example = _Tracer(graph), example.clone()
    tracer.memory.write(example, x)
    with tracer:
        result = function(example)
    return graph.add_node("Identity", tracer.memory.read(result))


class _Tracer(TorchDispatchMode):
    """Intercepts each operator, and adds nodes for those that depend on the input."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.memory = graph, StorageTracker(graph)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        is_metadata_only = SHAPE_ONLY.fullmatch(name) or torch.Tag.inplace_view in func.tags
        if is_metadata_only or not self.is_traced([args, kwargs]):
            return func(*args, **kwargs)
        if name.endswith("_") and not name.startswith("__"):
            is_assignment = name in ("copy_", "fill_")
            source = args[1] if is_assignment else self.run_out_of_place(func, args, kwargs)
            shape = np.array(args[0].shape, np.int64)
            written = self.graph.add_node("Expand", self.read_as(source, args[0].dtype), shape)
            self.memory.write(args[0], written)
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        values = tree_leaves(result)
        if all(x in self.memory or (isinstance(x, Tensor) and not x.numel()) for x in values):
            return result  # views
        symbols = [self.translate_operator(name, func, args, kwargs, result)]
        if symbols == [None]:
            with self:
                parts = decompose_operator(func, args, kwargs)
            symbols = [self.memory.read(part) for part in tree_leaves(parts)]
        for value, symbol in zip(values, symbols, strict=True):
            self.memory.write(value, symbol)
        return result

    def is_traced(self, arguments: object) -> bool:
        """Return whether any of the nested `arguments` depends on the input."""
        return any(x in self.memory for x in tree_leaves(arguments))

    def run_out_of_place(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        """Compute the value that the in-place `func` will write."""
        with self:
            return getattr(torch.ops.aten, func.overloadpacket.__name__[:-1])(*args, **kwargs)

    def read_as(self, value: Any, dtype: torch.dtype) -> object:
        """Convert a tensor or a number to a symbol or a constant of `dtype`."""
        symbol = self.memory.read(value)
        return symbol if getattr(value, "dtype", None) == dtype else self.graph.cast(symbol, dtype)

    def translate_operator(
        self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any
    ) -> object | None:
        """Return the result's symbol, or None if ONNX lacks the operator."""
        op, first, dtype = self.graph.add_node, args[0], getattr(result, "dtype", torch.float64)
        has_defaults = kwargs.get("alpha", 1) == 1 and not kwargs.get("rounding_mode")
        if name in ELEMENTWISE and has_defaults and all(x is not None for x in args):
            return op(ELEMENTWISE[name], *(self.read_as(x, dtype) for x in args))
        if name in COMPARISONS:
            return op(COMPARISONS[name], *(self.read_as(x, torch.float64) for x in args))
        if name in REDUCTIONS:
            dims = args[1] if len(args) > 1 else None
            axes = np.array(dims or [], np.int64).reshape(-1)
            keepdims = int(result.ndim == first.ndim)
            return op(REDUCTIONS[name], self.read_as(first, dtype), axes, keepdims=keepdims)
        if name in SELECTIONS and not self.is_traced(args[1:]):
            indices = func(torch.arange(first.numel()).view(first.shape), *args[1:], **kwargs)
            return op("Gather", op("Reshape", self.read_as(first, dtype), [-1]), indices.int())
        if name == "gather":
            index = self.read_as(args[2], torch.int64)
            return op("GatherElements", self.read_as(first, dtype), index, axis=args[1])
        if name == "cat":
            parts = [self.read_as(x, dtype) for x in first if x.numel()]
            return op("Concat", *parts, axis=args[1] if args[1:] else 0)
        if name == "where":
            branches = (self.read_as(x, torch.float64) for x in args[1:])
            return self.graph.cast(op("Where", self.read_as(first, torch.bool), *branches), dtype)
        return None
