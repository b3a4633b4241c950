"""Evaluation at many points in bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor

CHUNK_SIZE = 512
"""The number of rows evaluated at once."""


@torch.no_grad()
def evaluate_in_chunks(function: Callable[[Tensor], Tensor], X: Tensor) -> Tensor:
    """Apply `function` to the rows of `X`, without gradients, and concatenate the results."""
    return torch.cat([function(rows) for rows in X.split(CHUNK_SIZE)])
