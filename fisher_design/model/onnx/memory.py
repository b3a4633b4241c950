"""Tracking of input-dependent tensors by storage, so views and in-place writes need no rules."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from fisher_design.model.onnx.graph import Graph, Symbol


class StorageTracker:
    """Maps each input-dependent storage to a symbol with its elements in memory order."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # The reference to the tensor prevents reuse of its address.
        self._storages: dict[int, tuple[Tensor, Symbol, torch.Size]] = {}

    def __contains__(self, value: object) -> bool:
        # Forward-mode differentiation makes tensors of zeros that have no storage.
        has_storage = isinstance(value, Tensor) and value.numel() > 0 and not value._is_zerotensor()
        return has_storage and _get_address(cast(Tensor, value)) in self._storages

    def read(self, tensor: Tensor) -> object:
        """Return the tensor's symbol, or the tensor itself if it is a constant."""
        if tensor not in self:
            return tensor
        add_node, (_, symbol, shape) = self.graph.add_node, self._storages[_get_address(tensor)]
        if (order := _find_dense_order(tensor)) is None:
            flat = add_node("Reshape", symbol, [-1])
            return add_node("Gather", flat, self._build_indices(tensor))
        if (storage_shape := tensor.permute(order).shape) != shape:
            symbol = add_node("Reshape", symbol, np.array(storage_shape, np.int64))
        return self._transpose(symbol, np.argsort(order).tolist())

    def write(self, tensor: Tensor, value: object) -> None:
        """Record that the tensor now holds `value`, a symbol or a constant of its shape."""
        add_node = self.graph.add_node
        if (order := _find_dense_order(tensor)) is None:
            shape, indices = torch.Size([_get_storage_size(tensor)]), self._build_indices(tensor)
            storage = self.read(tensor.as_strided(shape, [1], 0))
            indices, updates = (add_node("Reshape", x, [-1]) for x in (indices, value))
            symbol = add_node("ScatterElements", storage, indices, updates)
        else:
            symbol = value if isinstance(value, Symbol) else add_node("Identity", value)
            symbol, shape = self._transpose(symbol, order), tensor.permute(order).shape
        self._storages[_get_address(tensor)] = tensor, symbol, shape

    def _transpose(self, x: Symbol, order: list[int]) -> Symbol:
        return x if order == sorted(order) else self.graph.add_node("Transpose", x, perm=order)

    def _build_indices(self, tensor: Tensor) -> object:
        """Build each element's storage index as a sum over the axes, which keeps files small."""
        indices: object = np.int32(int(tensor.storage_offset()))
        for k, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
            steps = np.arange(size, dtype=np.int32).reshape(-1, *[1] * (tensor.ndim - k - 1))
            indices = self.graph.add_node("Add", indices, stride * steps)
        return indices


def _get_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _get_storage_size(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _find_dense_order(tensor: Tensor) -> list[int] | None:
    """Return the permutation of axes that makes the tensor its entire storage, or None."""
    order = list(range(tensor.ndim))
    if not tensor.is_contiguous():
        order.sort(key=tensor.stride, reverse=True)
    is_dense = tensor.numel() == _get_storage_size(tensor) and tensor.permute(order).is_contiguous()
    return order if is_dense else None
