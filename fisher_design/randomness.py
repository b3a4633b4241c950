"""Random draws that depend on a seed and a few keys, never on global state."""

import zlib

import numpy as np
import torch
from torch import Tensor


def derive_seed(seed: int, *keys: int | str) -> int:
    """Return the seed of the stream that `keys` identify."""
    spawn_key = [zlib.crc32(k.encode()) if isinstance(k, str) else k for k in keys]
    return int(np.random.SeedSequence(seed, spawn_key=spawn_key).generate_state(1)[0])


def create_generator(seed: int, *keys: int | str) -> torch.Generator:
    """Return a generator for the stream `keys`, on the CPU so that all devices get equal draws."""
    return torch.Generator().manual_seed(derive_seed(seed, *keys))


def draw_uniform(*shape: int, rng: torch.Generator, like: Tensor) -> Tensor:
    """Draw uniformly on [0, 1), with the dtype and device of `like`."""
    return torch.rand(shape, generator=rng, dtype=like.dtype).to(like.device)


def draw_normal(*shape: int, rng: torch.Generator, like: Tensor) -> Tensor:
    """Draw from the standard normal, with the dtype and device of `like`."""
    return torch.randn(shape, generator=rng, dtype=like.dtype).to(like.device)


def draw_sobol(n: int, d: int, *, seed: int, skip: int = 0, like: Tensor) -> Tensor:
    """Return points `skip` to `skip + n` of a scrambled Sobol sequence in the unit d-cube."""
    engine = torch.quasirandom.SobolEngine(d, scramble=True, seed=seed)
    return engine.fast_forward(skip).draw(n, dtype=like.dtype).to(like.device)
