"""A builder of ONNX graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto


@dataclass(frozen=True)
class Symbol:
    """A value that depends on the graph's inputs. Any other operand is a constant."""

    name: str


class Graph:
    """Nodes and constants, whose names all start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        import onnx

        self._onnx, self._prefix = onnx, prefix
        self._nodes: dict[tuple[object, ...], NodeProto] = {}
        self._constants: dict[tuple[object, ...], TensorProto] = {}

    def add_node(
        self, op_type: str, *inputs: object, name: str | None = None, **attributes: Any
    ) -> Symbol:
        """Add a node with one output, or reuse an identical existing node."""
        names = [x.name if isinstance(x, Symbol) else self._add_constant(x) for x in inputs]
        attribute_keys = (id(v) if k == "body" else str(v) for k, v in attributes.items())
        key = (op_type, *names, name, *attribute_keys)
        if key not in self._nodes:
            output = name or f"{self._prefix}{len(self._nodes)}"
            self._nodes[key] = self._onnx.helper.make_node(op_type, names, [output], **attributes)
        return Symbol(self._nodes[key].output[0])

    def cast(self, value: object, dtype: torch.dtype) -> object:
        """Convert a symbol, a tensor or a number to `dtype`."""
        if not isinstance(value, Symbol):
            return torch.as_tensor(value, dtype=dtype)
        numpy_dtype = torch.empty(0, dtype=dtype).numpy().dtype
        return self.add_node("Cast", value, to=self._map_dtype(numpy_dtype))

    def declare_value(self, x: Symbol, dtype: type, shape: Sequence[int | str]) -> ValueInfoProto:
        """Describe an input or an output of the graph."""
        return self._onnx.helper.make_tensor_value_info(x.name, self._map_dtype(dtype), shape)

    def build_proto(
        self, name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> GraphProto:
        nodes, constants = list(self._nodes.values()), list(self._constants.values())
        return self._onnx.helper.make_graph(nodes, name, inputs, outputs, constants)

    def _map_dtype(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _add_constant(self, value: object) -> str:
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            name = f"{self._prefix}c{len(self._constants)}"
            self._constants[key] = self._onnx.numpy_helper.from_array(array, name)
        return self._constants[key].name
