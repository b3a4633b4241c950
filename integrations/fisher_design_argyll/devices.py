"""A printer's device values: its channels, its ink limit, and the values that jobs use."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import qmc

from fisher_design.tables.frames import Sheet
from fisher_design_argyll.cgats import Array, Mask

CHANNELS = {kind: [f"{kind}_{letter}" for letter in kind] for kind in ("CMYK", "CMY", "RGB")}
MAX_8_BIT = 255
ABSENT_PROBABILITIES, SOLID_PROBABILITY = (0.2, 0.2, 0.2, 0.5), 0.1
"""In print jobs, the probabilities that C, M, Y and K are 0, and that any one ink is 1."""


def detect_colour_space(names: Iterable[str]) -> str | None:
    """Return the colour space whose channels are all in `names`, or None."""
    present = set(names)
    return next((name for name, channels in CHANNELS.items() if present >= set(channels)), None)


def convert_to_ink(colour_space: str, values: Array) -> Array:
    """Convert device values on 0–1 to ink coverage, where paper is 0, or the reverse."""
    return 1 - values if colour_space == "RGB" else values


@dataclass(frozen=True)
class Device:
    """A printer's colour space, and its total ink limit in percent."""

    colour_space: str
    ink_limit: float | None = None

    def __post_init__(self) -> None:
        if self.colour_space not in CHANNELS:
            raise ValueError(f"Unknown device {self.colour_space!r}; use one of {list(CHANNELS)}.")
        if self.ink_limit is None:
            return
        if self.colour_space == "RGB":
            raise ValueError("An RGB printer's driver limits the ink itself; omit ink_limit.")
        if not 100 <= self.ink_limit < np.inf:
            raise ValueError(
                f"ink_limit is in percent and at least 100, such as 300; got {self.ink_limit}."
            )

    @property
    def channels(self) -> list[str]:
        return CHANNELS[self.colour_space]

    @property
    def max_total(self) -> float:
        """The largest sum of device values."""
        return len(self.channels) if self.ink_limit is None else self.ink_limit / 100

    def parse_values(self, frame: pd.DataFrame, table_name: str) -> Array:
        """Return the device values of a user's table, validated to lie on 0–1."""
        sheet = Sheet(frame, table_name, self.channels)
        columns = {name: sheet.parse_numbers(name, required=True) for name in self.channels}
        for name, column in columns.items():
            sheet.reject_cells(name, (column < 0) | (column > 1), "is not a device value on 0–1")
        return np.column_stack(list(columns.values()))

    def is_within_limit(self, values: Array) -> Mask:
        return values.sum(axis=1) <= self.max_total + 1e-9

    def quantize_values(self, values: Array) -> pd.DataFrame:
        """Round rows to 8 bits within the ink limit. Rows above it are first scaled down to it."""
        values = values / np.maximum(1, values.sum(axis=1, keepdims=True) / self.max_total)
        nearest = np.round(values * MAX_8_BIT) / MAX_8_BIT
        floored = np.floor(values * MAX_8_BIT + 1e-6) / MAX_8_BIT
        rounded = np.where(self.is_within_limit(nearest)[:, None], nearest, floored)
        return pd.DataFrame(rounded, columns=self.channels)

    def list_solids(self) -> pd.DataFrame:
        """Return paper white, each solid ink, and the black of an RGB or CMY device."""
        ink = np.eye(len(self.channels) + 1, len(self.channels), k=-1)
        if self.colour_space != "CMYK":
            ink = np.vstack([ink, np.ones(3)])
        return self.quantize_values(convert_to_ink(self.colour_space, ink))

    def sample_job_values(self, n: int = 2048) -> pd.DataFrame:
        """Return the default Q: distinct device values typical of print jobs, and their counts.

        Uniform draws would nearly all be dark mixtures of every ink, and jobs are mostly lighter.
        """
        absent = np.array(ABSENT_PROBABILITIES)[: len(self.channels)]
        draws = qmc.Sobol(len(self.channels), seed=0).random(n)
        draws = draws[KDTree(draws, leafsize=1).indices]  # so that thinning Q in order stays even
        ink = ((draws - absent) / (1 - SOLID_PROBABILITY - absent)).clip(0, 1)
        values = convert_to_ink(self.colour_space, ink)
        patches = self.quantize_values(values[self.is_within_limit(values)])
        return patches.value_counts(sort=False).reset_index()
