"""How much a student trains, given its warm start. Work is tied to the growth of the data.

The intervals are empirical: each trades time against the risk of staying in a poor optimum.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Interval(NamedTuple):
    """Work is due again once the data have grown by a `fraction`, and by `extra_points` more."""

    fraction: float
    extra_points: int = 0


NETWORK_RESTART_INTERVAL = Interval(0.2, 4)
KERNEL_RESTART_INTERVAL = Interval(0.4)
KERNEL_TUNING_INTERVAL = Interval(0.03)
TERM_SELECTION_ROUNDS = {Interval(0.08, 2): 1, Interval(0.3): 1, Interval(1.0): 3}
"""Each interval that has passed adds this many rounds of selecting a polynomial's terms."""
MIN_WARM_STEPS, BASE_WARM_STEPS, MAX_WARM_STEPS = 2, 4, 20
"""A warm network takes the base number of steps, and one more for each new point."""
MIN_KERNEL_STEPS, KERNEL_STEPS_PER_GROWTH, MAX_KERNEL_STEPS = 2, 30, 12
"""A warm kernel takes the minimum, and more in proportion to the fraction of new points."""


@dataclass(frozen=True)
class Schedule:
    """The training that is due at `point_count` points. `interval_factor` stretches each interval.

    Attributes:
        trained_at: The number of points that the warm start was trained on; None without one.
        restarted_at: The number of points at which a fresh start last competed with it.
    """

    point_count: int
    interval_factor: float
    trained_at: int | None
    restarted_at: int

    def plan_restart(self, interval: Interval) -> tuple[bool, int]:
        """Return whether a fresh start competes now, and `restarted_at` for the next state."""
        is_due = self.trained_at is None or self._has_passed(interval, self.restarted_at)
        return is_due, self.point_count if is_due else self.restarted_at

    @property
    def network_steps(self) -> int:
        """The Gauss-Newton steps of a warm network. The second updates its decay."""
        steps = math.ceil((BASE_WARM_STEPS + self._new_point_count) / self.interval_factor)
        return min(max(steps, MIN_WARM_STEPS), MAX_WARM_STEPS)

    @property
    def kernel_steps(self) -> int:
        """The Newton steps of a warm kernel's hyperparameters; 0 if they stay as they are.

        Without new points, a fit means that readings have changed, so it always takes steps.
        """
        last = self.trained_at or 0
        if last < self.point_count and not self._has_passed(KERNEL_TUNING_INTERVAL, last):
            return 0
        extra_steps = KERNEL_STEPS_PER_GROWTH * self._new_point_count // self.point_count
        return min(MIN_KERNEL_STEPS + extra_steps, MAX_KERNEL_STEPS)

    @property
    def selection_rounds(self) -> int:
        """The number of rounds in which a polynomial reselects its terms."""
        intervals = TERM_SELECTION_ROUNDS.items()
        return sum(rounds for interval, rounds in intervals if self.plan_restart(interval)[0])

    @property
    def _new_point_count(self) -> int:
        return abs(self.point_count - (self.trained_at or 0))

    def _has_passed(self, interval: Interval, last: int) -> bool:
        growth = 1 + interval.fraction * self.interval_factor
        return self.point_count >= last * growth + interval.extra_points
