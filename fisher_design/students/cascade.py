"""The cascade network as a student."""

from dataclasses import dataclass
from functools import partial

import torch

from fisher_design.families.cascade import Cascade
from fisher_design.laplace import Estimate, Laplace
from fisher_design.laplace.training import LevenbergMarquardt
from fisher_design.measurements import Measurements
from fisher_design.randomness import draw_normal
from fisher_design.students.base import FamilyStudent, NetworkState, Task
from fisher_design.students.schedule import NETWORK_RESTART_INTERVAL

MAX_CASCADE_WEIGHTS, MIN_CASCADE_CAPACITY, MAX_CASCADE_OUTPUTS = 300, 5, 3
"""Limits on the weights, whose cube a step costs; on the units that must fit; on joint outputs."""
CASCADE_STARTS, MAX_CASCADE_START_POINTS = 2, 600
"""Deep networks reach very different optima, so a restart compares several on a sample."""
CASCADE_START_STEPS, CASCADE_FINAL_STEPS, CASCADE_TOLERANCE = 15, 25, 0.2
"""Training of each start on that sample, and then of the best one on all points."""
CASCADE_INITIAL_STDS = {"bias": 0.5, "unit": 1.8, "output": 0.1}
"""Random units are nonlinear on [-1, 1]. The last two are divided by the root of the fan-in."""


@dataclass(frozen=True, kw_only=True)
class CascadeNetwork(FamilyStudent[NetworkState]):
    """A `Cascade` of `depth` √n units for n points. The evidence switches redundant ones off.

    It grows by replacement: as data arrive, new and larger networks compete with the warm one.
    """

    depth: float = 0.9

    name = "cascade network"
    state_type = NetworkState

    def __post_init__(self) -> None:
        if not self.depth > 0:
            raise ValueError(f"A cascade network needs a positive depth, not {self.depth}.")

    @torch.inference_mode()
    def train(self, task: Task, state: NetworkState | None) -> NetworkState:
        data, schedule, fits = task.data, task.build_schedule(state), []
        train = partial(LevenbergMarquardt(CASCADE_TOLERANCE), data=data)
        if state:
            fits.append(train(self.estimate(task, state), steps=schedule.network_steps))
        is_restart_due, restarted_at = schedule.plan_restart(NETWORK_RESTART_INTERVAL)
        if is_restart_due:
            # Changing the text of this key changes every seeded result.
            rng = task.create_rng(f"CascadeNetwork(depth={self.depth!r})")
            sample = data.subsample_rows(MAX_CASCADE_START_POINTS)
            starts = (self._initialize_network(data, rng) for _ in range(CASCADE_STARTS))
            cold = [train(s, data=sample, steps=CASCADE_START_STEPS, is_cold=True) for s in starts]
            fits.append(train(_select_best(cold, sample), steps=CASCADE_FINAL_STEPS))
        return NetworkState.from_estimate(_select_best(fits, data), len(data), restarted_at)

    def estimate(self, task: Task, state: NetworkState) -> Estimate[Cascade]:
        network = Cascade(task.data.X.shape[1], task.data.Y.shape[1], state.hidden_units)
        return Estimate.from_state(network, state, task.data.X)

    def count_joint_outputs(self, input_count: int) -> int:
        weight_count = Cascade(input_count, 1, MIN_CASCADE_CAPACITY).weight_count
        return MAX_CASCADE_OUTPUTS if weight_count <= MAX_CASCADE_WEIGHTS else 0

    def _initialize_network(self, data: Measurements, rng: torch.Generator) -> Estimate[Cascade]:
        (n, d), m, std = data.X.shape, data.Y.shape[1], CASCADE_INITIAL_STDS
        sizes = range(round(self.depth * n**0.5), 1, -1)
        H = next((H for H in sizes if Cascade(d, m, H).weight_count <= MAX_CASCADE_WEIGHTS), 1)
        network, matrix = Cascade(d, m, H), draw_normal(H + m, 1 + d + H, rng=rng, like=data.X)
        matrix[:H, 0] *= std["bias"]
        matrix[:H, 1:] *= std["unit"] / (d + torch.arange(H).to(matrix))[:, None].sqrt()
        matrix[H:] *= std["output"] / (d + H) ** 0.5
        return Estimate.start(network, network.pack_weights(matrix), m)


def _select_best(fits: list[Estimate[Cascade]], data: Measurements) -> Estimate[Cascade]:
    if len(fits) == 1:  # the evidence would cost a Jacobian
        return fits[0]
    return max(fits, key=lambda fit: Laplace(fit, data).total_evidence)
