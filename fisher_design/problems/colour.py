"""A three-ink printer: the colour problem of Fukumizu, Section V, and a harder variant."""

import torch
from torch import Tensor

from fisher_design.problems.problem import FunctionProblem

# FOGRA39's solids without black (measured by Fogra), as linear ProPhoto RGB under D50.
# The key says which of cyan, magenta and yellow are printed.
PRIMARIES = {
    (0, 0, 0): (0.8751, 0.8767, 0.9042),
    (1, 0, 0): (0.1166, 0.2749, 0.6409),
    (0, 1, 0): (0.3940, 0.0764, 0.1820),
    (0, 0, 1): (0.7379, 0.7432, 0.0854),
    (1, 1, 0): (0.0578, 0.0342, 0.1900),
    (1, 0, 1): (0.0593, 0.2347, 0.0817),
    (0, 1, 1): (0.3644, 0.0776, 0.0279),
    (1, 1, 1): (0.0380, 0.0380, 0.0380),
}
DOT_GAIN = (0.032, 0.003, 0.010)
"""The area that a 50% dot of cyan, magenta and yellow gains in print."""
PROPHOTO_TO_XYZ = (
    (0.7976749, 0.1351917, 0.0313534),
    (0.2880402, 0.7118741, 0.0000857),
    (0.0, 0.0, 0.8252100),
)
INKS = dict.fromkeys("cmy", (0.0, 1.0))


def neugebauer(cmy: Tensor, n: float = 1.0) -> Tensor:
    """Return a halftone's linear RGB: the primaries' area-weighted power mean of order 1/n."""
    printed = torch.tensor(list(PRIMARIES), dtype=torch.bool, device=cmy.device)
    coverage = cmy.unsqueeze(-2)
    areas = torch.where(printed, coverage, 1 - coverage).prod(-1)
    return (areas @ cmy.new_tensor(list(PRIMARIES.values())) ** (1 / n)) ** n


def yule_nielsen(cmy: Tensor) -> Tensor:
    """Return a halftone's CIELAB, with dot gain and light scattering in the paper (n = 2)."""
    coverage = cmy + 4 * cmy.new_tensor(DOT_GAIN) * cmy * (1 - cmy)
    to_xyz = cmy.new_tensor(PROPHOTO_TO_XYZ)
    relative = neugebauer(coverage, n=2) @ to_xyz.T / to_xyz.sum(-1)
    # No mixture is dark enough for the linear toe of CIELAB.
    fx, fy, fz = (relative ** (1 / 3)).unbind(-1)
    return torch.stack([116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)], dim=-1)


COLOUR = FunctionProblem("colour", neugebauer, INKS, ("R", "G", "B"), noise=0.01)
YULE_NIELSEN = FunctionProblem("yule_nielsen", yule_nielsen, INKS, ("L", "a", "b"), noise=0.3)
