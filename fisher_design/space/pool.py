"""A feasible set that consists of the rows of a table."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.spatial import KDTree
from torch import Tensor

from fisher_design.scaling import normalize_inputs
from fisher_design.space.domain import Domain

MAX_EXHAUSTIVE_ROWS = 4096
"""Up to this many rows, every row is a candidate."""
MIN_CANDIDATE_COUNT = 1024
"""The minimum number of candidates drawn from a larger pool."""
ROW_TOLERANCE = 2e-9
"""Points this close on [-1, 1] are equal up to rounding error."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The `rows` (n x d) that may be measured."""

    rows: Tensor

    @cached_property
    def bounds(self) -> Tensor:
        """The rows' bounding box, 2 x d."""
        return torch.stack(self.rows.aminmax(dim=0))

    def sample(self, n: int, rng: torch.Generator) -> Tensor:
        """Draw `n` rows with replacement."""
        return self.rows[torch.randint(len(self.rows), (n,), generator=rng)]

    def candidates(self, n: int, rng: torch.Generator) -> Tensor:
        """Return all rows, or a sample of at least `n` from a large pool."""
        if len(self.rows) <= MAX_EXHAUSTIVE_ROWS:
            return self.rows
        return self.sample(max(n, MIN_CANDIDATE_COUNT), rng)

    def sample_neighbors(self, X: Tensor, radius: float, rng: torch.Generator) -> Tensor:
        """Draw a pool row near each row of `X`; none if `candidates` returns the whole pool."""
        if len(self.rows) <= MAX_EXHAUSTIVE_ROWS:
            return X[:0]
        return self.project_points(Domain(self.bounds).sample_neighbors(X, radius, rng))

    def project_points(self, X: Tensor) -> Tensor:
        """Return the pool row nearest to each row of `X`."""
        points = normalize_inputs(X.clamp(*self.bounds), self.bounds)
        if len(self.rows) <= MAX_EXHAUSTIVE_ROWS:
            rows = normalize_inputs(self.rows, self.bounds)
            nearest = [torch.cdist(chunk, rows).argmin(1) for chunk in points.split(256)]
            return self.rows[torch.cat(nearest)]
        # eps=1 accepts a row up to twice as far as the nearest, which is fast in any dimension.
        return self.rows[self._tree.query(points.cpu().numpy(), eps=1)[1]]

    def find_row_indices(self, X: Tensor) -> Tensor:
        """Return the index of the pool row that equals each row of `X`, or -1."""
        points = normalize_inputs(X, self.bounds).nan_to_num(2, 2, 2).cpu().numpy()
        indices = torch.as_tensor(self._tree.query(points, distance_upper_bound=ROW_TOLERANCE)[1])
        return indices.masked_fill(indices == len(self.rows), -1).to(X.device)

    def mask_unused_rows(self, X: Tensor) -> Tensor:
        indices = self.find_row_indices(X)
        is_unused = torch.ones_like(self.rows[:, 0], dtype=torch.bool)
        is_unused[indices[indices >= 0]] = False
        return is_unused

    @cached_property
    def _tree(self) -> KDTree:
        rows = normalize_inputs(self.rows, self.bounds).cpu().numpy()
        return KDTree(rows, leafsize=32, balanced_tree=False)


def is_among_rows(X: Tensor, rows: Tensor, tolerance: float = 0.0) -> Tensor:
    """Mask the rows of `X` that occur in `rows`, up to `tolerance` in each column."""
    tree = KDTree(rows.cpu().numpy(), balanced_tree=False)
    upper_bound = math.nextafter(tolerance, math.inf)  # the tree's bound is exclusive
    distance = tree.query(X.cpu().numpy(), p=math.inf, distance_upper_bound=upper_bound)[0]
    return torch.as_tensor(distance <= tolerance, device=X.device)


Space = Domain | Pool
