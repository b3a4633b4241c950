"""A basis, which encodes a curve of L values as K coefficients and decodes them again."""

from dataclasses import dataclass, replace

import torch
from msgspec import field
from torch import Tensor

from fisher_design.codec import Serializable
from fisher_design.curves.alignment import Alignment, AlignmentState, interpolate_cubic, pad_ends
from fisher_design.curves.smoothing import smooth_values
from fisher_design.curves.warp import BoxCoxWarp

NOISE_FLOOR_DIVISOR = 10
"""For smoothing, each value's noise variance is raised by the mean variance divided by this."""


class BasisState(Serializable, frozen=True):
    """The fields of a `Basis`. `rows` holds the mean, and then the components."""

    warp: BoxCoxWarp
    alignment: AlignmentState | None
    rows: list[list[float]]
    dof: float = field(name="freedom")


@dataclass(frozen=True, eq=False)
class Basis:
    """After the `warp` and the `alignment`, a curve is `mean` plus a sum of `components`.

    The coefficients are the alignment's landmarks, if any, and then one for each component.

    Attributes:
        components: Orthonormal rows on the alignment's grid.
        dof: The degrees of freedom spent on `mean` and `components`.
    """

    warp: BoxCoxWarp
    alignment: Alignment | None
    mean: Tensor
    components: Tensor
    dof: float = 0.0

    @classmethod
    def from_state(cls, state: BasisState, like: Tensor) -> Basis:
        rows = like.new_tensor(state.rows)
        alignment = Alignment.from_state(state.alignment, like) if state.alignment else None
        return cls(state.warp, alignment, rows[0], rows[1:], state.dof)

    def to_state(self) -> BasisState:
        alignment = self.alignment.to_state() if self.alignment else None
        rows = [self.mean.tolist(), *self.components.tolist()]
        return BasisState(self.warp, alignment, rows, self.dof)

    @property
    def order(self) -> int:
        """The number of coefficients that are landmarks."""
        return self.alignment.order if self.alignment else 0

    @property
    def size(self) -> int:
        """K, the number of coefficients."""
        return self.order + len(self.components)

    def truncate_components(self, rank: int) -> Basis:
        return replace(self, components=self.components[:rank])

    def select_columns(self, columns: Tensor) -> Basis:
        """Return a basis that decodes only these `columns` of the L values."""
        if self.alignment:
            return replace(self, alignment=replace(self.alignment, indices=columns.to(self.mean)))
        return replace(self, mean=self.mean[columns], components=self.components[:, columns])

    def smooth_components(self, Z: Tensor) -> Basis:
        """Return the basis with its mean and components smoothed according to the noise in `Z`."""
        Z = Z - self.mean
        scores = Z @ self.components.T
        noise = (Z - scores @ self.components).square().mean(0)
        if not noise.sum() > 1e-20 * Z.square().sum():
            return self
        dof = max(len(Z) - self.size - 1, 1)
        noise = (noise + noise.mean() / NOISE_FLOOR_DIVISOR) * len(Z) / dof
        sizes = [len(Z), *scores.square().sum(0).tolist()]
        pairs = zip([self.mean, *self.components], sizes, strict=True)
        rows, dofs = zip(*(smooth_values(row, noise / size) for row, size in pairs), strict=True)
        Q, R = torch.linalg.qr(torch.stack(rows[1:], 1))
        components = (Q * R.diagonal().sign()).T
        return replace(self, mean=rows[0], components=components, dof=float(sum(dofs)))

    def is_compatible(self, other: Basis, leading_count: int) -> bool:
        """Return whether `rotate_to_match` can match the `other` basis."""
        has_same_size = min(self.size, leading_count) == min(other.size, leading_count)
        return has_same_size and self.warp == other.warp and self.order == other.order

    def rotate_to_match(self, previous: Basis, Y: Tensor, leading_count: int) -> Basis:
        """Return the basis rotated to best reproduce the `previous` leading coefficients of `Y`.

        This is the orthogonal Procrustes problem, within the span of their components.
        """
        new, old = (basis.encode(Y)[:, self.order : leading_count] for basis in (self, previous))
        head, tail = self.components.tensor_split([new.shape[1]])
        U, _, Vh = torch.linalg.svd((new - new.mean(0)).T @ (old - old.mean(0)))
        rotated = (U @ Vh).T @ head
        mean = self.mean + new.mean(0) @ head - old.mean(0) @ rotated
        return replace(self, mean=mean, components=torch.cat([rotated, tail]))

    def encode(self, Y: Tensor) -> Tensor:
        """Map n x L curves without gaps to n x K coefficients."""
        landmarks = self.alignment.fit_landmarks(Y) if self.alignment else Y[:, :0]
        Z = warp_and_align(Y, self.warp, self.alignment, landmarks)
        return self.project_curves(landmarks, Z)

    def project_curves(self, landmarks: Tensor, Z: Tensor) -> Tensor:
        """Return the coefficients of the n warped and aligned curves `Z`."""
        return torch.cat([landmarks, (Z - self.mean) @ self.components.T], 1)

    def decode(self, coefficients: Tensor) -> Tensor:
        """Map `... x K` coefficients to `... x L` curves."""
        return self._linearize(coefficients)[0]

    def propagate_variance(self, coefficients: Tensor, variances: Tensor) -> Tensor:
        """Return each value's variance, `... x L`, by the delta method for independent errors."""
        _, slope, by_landmark = self._linearize(coefficients)
        total = variances[..., self.order :] @ self._pad_if_aligned(self.components.square())
        if self.alignment:
            positions = self.alignment.compute_positions(coefficients)
            total = interpolate_cubic(total, positions)[0].abs()
        for k, rate in enumerate(by_landmark):
            total = total + rate.square() * variances[..., k : k + 1]
        return total * slope.square()

    def backpropagate_weights(self, coefficients: Tensor, weights: Tensor) -> Tensor:
        """Convert `weights` on the values' squared errors to those on the coefficients', n x K."""
        _, slope, by_landmark = self._linearize(coefficients)
        weights = weights * slope.square()
        landmark_weights = [(weights * rate.square()).sum(1, keepdim=True) for rate in by_landmark]
        if self.alignment:
            positions = self.alignment.compute_positions(coefficients)
            nearest = positions.round().clamp(0, len(self.mean) - 1)
            grid = weights.new_zeros(len(weights), len(self.mean))
            weights = grid.scatter_add(1, nearest.long(), weights)
        return torch.cat([*landmark_weights, weights @ self.components.square().T], 1)

    def compute_jacobian(self, coefficients: Tensor) -> Tensor:
        """Return the derivative of each value by each coefficient, `... x L x K`."""
        _, slope, by_landmark = self._linearize(coefficients)
        rows = self._pad_if_aligned(self.components).expand(*coefficients.shape[:-1], -1, -1)
        if self.alignment:
            positions = self.alignment.compute_positions(coefficients)[..., None, :]
            rows = interpolate_cubic(rows, positions.expand(*rows.shape[:-1], -1))[0]
        rows = torch.cat([*(rate[..., None, :] for rate in by_landmark), rows], -2)
        return rows.mT * slope[..., None]

    def _pad_if_aligned(self, rows: Tensor) -> Tensor:
        """Pad `rows` if their sums will be interpolated, which is cheaper than padding the sums."""
        return pad_ends(rows) if self.alignment else rows

    def _linearize(self, coefficients: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the curves, d curve / d warped value, and d warped value / d each landmark."""
        one = coefficients.new_ones(*coefficients.shape[:-1], 1)
        factors = torch.cat([one, coefficients[..., self.order :]], -1)
        Z = factors @ self._pad_if_aligned(torch.cat([self.mean[None], self.components]))
        if self.alignment is None:
            return *self.warp.unwarp_values(Z), []
        Z, gradient = interpolate_cubic(Z, self.alignment.compute_positions(coefficients))
        rates = self.alignment.differentiate_positions(coefficients)
        return *self.warp.unwarp_values(Z), [gradient * rate for rate in rates]


def warp_and_align(
    Y: Tensor, warp: BoxCoxWarp, alignment: Alignment | None, landmarks: Tensor
) -> Tensor:
    Z = warp.warp_values(Y)
    return alignment.align_curves(Z, landmarks) if alignment else Z
