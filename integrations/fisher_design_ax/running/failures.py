"""Distinguishing a region where trials fail from a measurement that fails everywhere.

A failure is evidence about its point only if the measurement works elsewhere. So a long streak of
failures triggers control trials where success is most probable. If those fail too, the run stops
and the streak's points stay available.
"""

from concurrent.futures import BrokenExecutor, CancelledError
from pickle import PickleError

from ax.core.types import TParameterization
from scipy.spatial import KDTree

from fisher_design.scaling import normalize_inputs
from fisher_design.study.snapshot import Snapshot
from fisher_design_ax.running.outcomes import ReturnTypeError

MIN_UNEXPLAINED_FAILURES = 3
"""If a run ends on this many failures of a new error type, their points stay available."""
FAILURES_BEFORE_CONTROL = 8
"""After this many consecutive failures, the next trials are controls: see `find_control_point`."""
MAX_CONSECUTIVE_FAILURES = 10
"""A run stops after this many failures, or unusable readings of one output, in a row."""

_SYSTEM_ERRORS = (
    BrokenExecutor,
    CancelledError,
    ConnectionError,
    ImportError,
    NameError,
    PickleError,
    ReturnTypeError,
)


def is_system_error(error: BaseException) -> bool:
    """Return whether the code or its executor failed, so that the trial's point stays available.

    Dask's own errors, such as `KilledWorker`, have no common base, and are identified by package.
    """
    return isinstance(error, _SYSTEM_ERRORS) or type(error).__module__.startswith("distributed.")


class FailureStreak:
    """The failures since the last success, in the order in which trials were started.

    The order of finishing would mislead, since failures tend to come back sooner than readings.
    """

    def __init__(self) -> None:
        self.errors: dict[int, BaseException] = {}
        """By trial index."""
        self._start_order: dict[int, int] = {}
        self._last_success = -1
        self._point_error_types: set[type] = set()
        """The types of error that a success has followed, and so depend on the point."""

    def record_start(self, index: int) -> None:
        self._start_order[index] = len(self._start_order)

    def record_success(self, index: int) -> None:
        self._last_success = max(self._last_success, self._start_order[index])
        for failed_index in [i for i in self.errors if self._start_order[i] < self._last_success]:
            self._point_error_types.add(type(self.errors.pop(failed_index)))

    def record_failure(self, index: int, error: BaseException) -> None:
        if self._start_order[index] > self._last_success:
            self.errors[index] = error
        else:
            self._point_error_types.add(type(error))

    def list_unexplained(self) -> list[int]:
        """Return the trials that failed with an error type that no success has ever followed."""
        return [i for i, error in self.errors.items() if type(error) not in self._point_error_types]

    def __len__(self) -> int:
        return len(self.errors)


def find_control_point(snapshot: Snapshot) -> TParameterization | None:
    """Return the allowed point that is nearest to a success and farthest from failures."""
    design, history = snapshot.design, snapshot.history
    measured, pool = history.X[history.measured], design.candidates
    if pool:
        choices = pool.space.rows[pool.space.mask_unused_rows(snapshot.excluded_points)]
    else:
        row_indices = (history.measured & design.encoding.is_feasible(history.X)).nonzero()[:, 0]
        choices = history.X[row_indices]
    if not (len(measured) and len(choices) and (pool or design.repeats)):
        return None
    normalized = normalize_inputs(choices, design.region.bounds)
    failure_distance, success_distance = (
        KDTree(normalize_inputs(points, design.region.bounds)).query(normalized)[0]
        for points in (history.X[history.failed], measured)
    )
    best = int((failure_distance - success_distance).argmax())
    return pool.decode_points(choices[[best]])[0] if pool else history.points[row_indices[best]]
