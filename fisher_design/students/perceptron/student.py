"""The pruned multilayer perceptron."""

from dataclasses import dataclass, field, replace
from functools import partial

import torch

from fisher_design.families.network import Network
from fisher_design.families.units import UNITS
from fisher_design.laplace import Estimate, Laplace
from fisher_design.laplace.training import LevenbergMarquardt, Trainer
from fisher_design.students.base import FamilyStudent, NetworkState, Task
from fisher_design.students.perceptron.growth import add_units, initialize_network
from fisher_design.students.perceptron.pruning import prune
from fisher_design.students.schedule import NETWORK_RESTART_INTERVAL

MAX_PERCEPTRON_WEIGHTS, MAX_SKIP_WEIGHTS = 400, 120
"""A step costs the cube of the weights. The second limit sets how many outputs share a network."""
MAX_PERCEPTRON_START_POINTS = 1500
"""A new network is trained and grown on at most this many points, and then trained on all."""
PERCEPTRON_STEPS = {"cold": 30, "after sample": 10, "candidate": 20}
RESTART_DEFICIT = 0.15
"""A new network trains further if its log evidence trails by less than this per reading."""
UNITS_PER_GROWTH, MIN_GROWTH_GAIN = 2, 3
"""A network keeps growing by this many units while each step gains this much log evidence."""


@dataclass(frozen=True, kw_only=True)
class Perceptron(FamilyStudent[NetworkState]):
    """One network for all outputs. The defaults are the paper's network, eq. 1.

    Args:
        hidden: The number of hidden units in a new network.
        max_hidden: The number of units that it may grow to. By default `hidden`.
        unit: "sigmoid", "tanh", "softplus", "sine", "bump" or "product".
        degree: The units take each input's polynomials up to this degree.
        skip: Whether a linear path connects those polynomials to the outputs.
        bent: Whether each output passes through a learned exponential warp.
        sparsity: How freely the evidence may switch single weights off; 0 tunes groups only.
        threshold: A in eq. 19, in noise variances. 0 turns pruning off.
        restarts: Whether new and enlarged networks compete with the warm one as data arrive.
        trainer: `LevenbergMarquardt()`, or the paper's back-propagation.
    """

    hidden: int = 8
    max_hidden: int | None = None
    unit: str = "sigmoid"
    degree: int = 1
    skip: bool = False
    bent: bool = False
    sparsity: float = 0.0
    threshold: float = 1.0
    restarts: bool = True
    trainer: Trainer = field(default_factory=LevenbergMarquardt)

    state_type = NetworkState

    def __post_init__(self) -> None:
        if self.unit not in UNITS:
            raise ValueError(f"Unknown unit {self.unit!r}. Choose one of {', '.join(UNITS)}.")
        if self.hidden < 1 or self.degree < 1 or (self.max_hidden or self.hidden) < self.hidden:
            raise ValueError(f"Expected degree >= 1 and 1 <= hidden <= max_hidden, not {self}.")
        if self.unit == "bump" and self.degree != 1:
            raise ValueError(f'unit="bump" requires degree=1, not {self.degree}.')

    @property
    def name(self) -> str:
        return self._stream_key

    @property
    def _stream_key(self) -> str:
        """The key of this student's random stream. Changing it changes every seeded result."""
        return f"{self.unit} network" + (f" of degree {self.degree}" if self.degree > 1 else "")

    @torch.inference_mode()
    def train(self, task: Task, state: NetworkState | None) -> NetworkState:
        data, rng, steps = task.data, task.create_rng(self._stream_key), PERCEPTRON_STEPS
        prune_units = partial(prune, data=data, target=task.target, threshold=self.threshold)
        train = partial(self.trainer, data=data, prune=prune_units)
        is_subsampled = len(data) > MAX_PERCEPTRON_START_POINTS

        def train_new_network() -> Estimate[Network]:
            if is_subsampled:
                sample = data.subsample_rows(MAX_PERCEPTRON_START_POINTS - data.Y.shape[1])
                sample_state = self.train(replace(task, data=sample), None)
                return train(self.estimate(task, sample_state), steps=steps["after sample"])
            start = initialize_network(self._build_network(task, self.hidden), data, rng)
            return train(start, steps=steps["cold"], is_cold=True)

        schedule = task.build_schedule(state)
        is_restart_due, restarted_at = schedule.plan_restart(NETWORK_RESTART_INTERVAL)
        if state is None:
            estimate = train(train_new_network(), steps=steps["cold"])
            is_restart_due = not is_subsampled  # otherwise the fit to the sample had the restart
        else:
            estimate = train(self.estimate(task, state), steps=schedule.network_steps)
        if self.restarts and is_restart_due:
            best, candidate = Laplace(estimate, data), Laplace(train_new_network(), data)
            if candidate.total_evidence > best.total_evidence - RESTART_DEFICIT * data.Y.numel():
                candidate = Laplace(train(candidate.estimate, steps=steps["candidate"]), data)
            best = max(best, candidate, key=lambda fit: fit.total_evidence)
            while unit_count := self._count_new_units(best.family):
                start = add_units(best, unit_count, rng)
                candidate = Laplace(train(start, steps=steps["candidate"]), data)
                gain = candidate.total_evidence - best.total_evidence
                is_larger = candidate.family.hidden_units > best.family.hidden_units
                best = candidate if gain > 0 else best
                if not (is_larger and gain > MIN_GROWTH_GAIN):
                    break
            estimate = best.estimate
        return NetworkState.from_estimate(estimate, len(data), restarted_at)

    def estimate(self, task: Task, state: NetworkState) -> Estimate[Network]:
        network = self._build_network(task, state.hidden_units)
        return Estimate.from_state(network, state, task.data.X)

    def count_joint_outputs(self, input_count: int) -> int:
        feature_count = input_count * self.degree + 1
        is_too_large = feature_count * (self.hidden + 1) > MAX_PERCEPTRON_WEIGHTS
        return 0 if is_too_large else max(MAX_SKIP_WEIGHTS // feature_count, 1)

    def _count_new_units(self, network: Network) -> int:
        next_size = len(network.prior.mean) + network.row_size + network.output_count
        capacity = max((self.max_hidden or self.hidden) - network.hidden_units, 0)
        return 0 if next_size > MAX_PERCEPTRON_WEIGHTS else min(capacity, UNITS_PER_GROWTH)

    def _build_network(self, task: Task, hidden_units: int) -> Network:
        shape = task.data.X.shape[1], task.data.Y.shape[1], hidden_units
        return Network(*shape, self.unit, self.degree, self.skip, self.bent, self.sparsity)
