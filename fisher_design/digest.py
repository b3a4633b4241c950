"""Digests by which a saved state recognizes its student and its data."""

import hashlib

import torch
from torch import Tensor


def compute_digest(*parts: str | Tensor) -> str:
    """Return 16 hexadecimal digits that identify the concatenated `parts`."""
    content = b"".join(
        part.encode()
        if isinstance(part, str)
        else part.nan_to_num(torch.inf).numpy(force=True).tobytes()
        for part in parts
    )
    return hashlib.sha256(content).hexdigest()[:16]
