"""Registration: curves are shifted and stretched until their main features coincide.

A moving feature needs many components, whose coefficients oscillate in the inputs. Its position
and its width are two smooth functions (Ramsay and Silverman, Functional Data Analysis, chapter 7).
Positions along a curve are fractional indices, whatever the labels of its axis.
"""

import math
from dataclasses import dataclass, replace

import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from fisher_design.codec import Serializable

LANDMARK_BLUR_FRACTION = 0.015
"""Slopes are taken after a Gaussian blur of this fraction of the curve's length. Empirical."""
MIN_LANDMARK_BLUR = 0.8
"""That blur spans at least this many values. Empirical."""
LANDMARK_STEPS = 3
"""Gauss-Newton steps for each curve's landmarks."""
MAX_LOG_WIDTH_STEP = 0.3
"""One step moves the log width by this at most, and the center by one width. Empirical."""
MIN_ALIGNED_LENGTH = 16
"""Shorter curves are not aligned."""
LANDMARK_SLOPE_POWER = 4
MIN_LANDMARK_VARIANCE = 0.1
"""Initial landmarks weight the positions by this power of the slope, with this variance floor."""


def estimate_initial_landmarks(Y: Tensor) -> Tensor:
    """Return the center and the log width of each curve's steepest region, n x 2."""
    length = Y.shape[1]
    blur = max(LANDMARK_BLUR_FRACTION * length, MIN_LANDMARK_BLUR)
    slopes = Y.new_tensor(gaussian_filter1d(Y.cpu().numpy(), blur, mode="nearest")).diff()
    weights = (slopes / slopes.abs().amax(1, keepdim=True)).nan_to_num(1.0) ** LANDMARK_SLOPE_POWER
    weights = weights / weights.sum(1, keepdim=True)
    positions = torch.arange(length - 1).to(Y) + 0.5
    center = weights @ positions
    variance = (weights * (positions - center[:, None]).square()).sum(1)
    return torch.stack([center, variance.clamp_min(MIN_LANDMARK_VARIANCE).log() / 2], 1)


class AlignmentState(Serializable, frozen=True, array_like=True):
    order: int
    length: int
    anchor: float
    log_width: float
    template: list[float]


@dataclass(frozen=True, eq=False)
class Alignment:
    """Maps a curve's values to a common grid, where it best matches a `template`.

    Attributes:
        order: The number of landmarks: 1 to shift, and 2 to stretch as well.
        indices: The indices of the curve's values that it maps; usually all.
        anchor: The grid position to which each curve's center is mapped.
        log_width: The log width of a curve that is not stretched.
        template: The curves' common shape, with a value for each position of the grid.
    """

    order: int
    indices: Tensor
    anchor: float
    log_width: float
    template: Tensor

    @classmethod
    def from_curves(cls, Y: Tensor, order: int) -> Alignment:
        """Fit to the n curves `Y`, on a grid that covers them all, of up to twice their length."""
        landmarks, length = estimate_initial_landmarks(Y), Y.shape[1]
        initial = cls(order, torch.arange(length).to(Y), 0.0, float(landmarks[:, 1].median()), Y[0])
        positions = initial.compute_positions(landmarks)
        low, high = max(float(positions.min()), -length), min(float(positions.max()), length)
        initial = replace(initial, anchor=-low, template=Y.new_zeros(math.ceil(high - low) + 1))
        shapes = initial.align_curves(Y, landmarks)
        shapes = torch.nn.functional.normalize(shapes - shapes.mean(1, keepdim=True))
        return replace(initial, template=torch.linalg.svd(shapes, full_matrices=False).Vh[0])

    @classmethod
    def from_state(cls, state: AlignmentState, like: Tensor) -> Alignment:
        indices, template = torch.arange(state.length).to(like), like.new_tensor(state.template)
        return cls(state.order, indices, state.anchor, state.log_width, template)

    def to_state(self) -> AlignmentState:
        template = self.template.tolist()
        return AlignmentState(self.order, len(self.indices), self.anchor, self.log_width, template)

    def fit_landmarks(self, Y: Tensor) -> Tensor:
        """Return the landmarks, n x order, at which `Y` best matches a scaled template plus a line.

        Gauss-Newton steps refine the initial landmarks, which are several times noisier.
        """
        initial = estimate_initial_landmarks(Y)
        width = initial[:, 1].exp()
        max_step = torch.stack([width, torch.full_like(width, MAX_LOG_WIDTH_STEP)], 1)
        landmarks, max_step = initial[:, : self.order], max_step[:, : self.order]
        line = torch.linspace(-1, 1, Y.shape[1]).to(Y).expand_as(Y)
        template = pad_ends(self.template).expand(len(Y), -1)
        for _ in range(LANDMARK_STEPS):
            shape, slope = interpolate_cubic(template, self.compute_positions(landmarks))
            derivatives = [slope * rate for rate in self.differentiate_positions(landmarks)]
            terms = torch.stack([torch.ones_like(Y), line, shape, *derivatives], 1)
            solution = torch.linalg.pinv(terms @ terms.mT, hermitian=True) @ (terms @ Y[..., None])
            step = (solution[:, 3:, 0] / solution[:, 2]).nan_to_num()
            landmarks = landmarks + step.clamp(-max_step, max_step)
        return landmarks

    def compute_positions(self, landmarks: Tensor) -> Tensor:
        """Return the grid position of each value of a curve: `... x order` to `... x L`."""
        return self.anchor + (self.indices - landmarks[..., :1]) / self._compute_stretch(landmarks)

    def differentiate_positions(self, landmarks: Tensor) -> list[Tensor]:
        by_center = -torch.ones_like(landmarks[..., :1]) / self._compute_stretch(landmarks)
        return [by_center, self.anchor - self.compute_positions(landmarks)][: self.order]

    def align_curves(self, Z: Tensor, landmarks: Tensor) -> Tensor:
        """Return the n curves `Z` on the grid, extrapolated as constants."""
        offsets = torch.arange(len(self.template)).to(Z) - self.anchor
        positions = landmarks[:, :1] + offsets * self._compute_stretch(landmarks)
        return interpolate_cubic(pad_ends(Z), positions)[0]

    def _compute_stretch(self, landmarks: Tensor) -> Tensor | float:
        return (landmarks[..., 1:2] - self.log_width).exp() if self.order > 1 else 1.0


def pad_ends(values: Tensor) -> Tensor:
    """Return `... x G` values with one more at each end, extrapolated linearly."""
    before = 2 * values[..., :1] - values[..., 1:2]
    return torch.cat([before, values, 2 * values[..., -1:] - values[..., -2:-1]], -1)


def interpolate_cubic(values: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the padded `values` at `... x L` fractional `positions`, and their slopes there.

    This is Catmull and Rom's cubic, extrapolated as a constant.
    """
    last = values.shape[-1] - 3
    clamped = positions.clamp(0, last)
    left = clamped.floor().clamp_max(last - 1)
    t, index = clamped - left, left.long()
    a, b, c, d = (values[..., k : k + last].gather(-1, index) for k in range(4))
    linear, cubic = (c - a) / 2, (d - a) / 2 + 1.5 * (b - c)
    square = c - b - linear - cubic
    slopes = (linear + t * (2 * square + 3 * t * cubic)) * (clamped == positions)
    return b + t * (linear + t * (square + t * cubic)), slopes
