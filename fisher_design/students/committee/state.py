"""The state of the committee and of each member."""

from typing import Any

from msgspec import field

from fisher_design.codec import Serializable


class MemberState(Serializable, frozen=True, omit_defaults=True):
    """One contender's copy for some outputs. Each list is by output.

    Attributes:
        fit: The contender's own state; None before its first training.
        due: The number of points from which it is trained again.
        weights: An active member's weights in the prediction; empty for an inactive one.
        design_weights: An active member's weights in the criterion.
        leads: An inactive member's log weights less the fallback's, when it was last trained.
    """

    fit: Any = None
    due: int = 0
    weights: tuple[float, ...] = ()
    design_weights: tuple[float, ...] = field(name="design", default=())
    leads: tuple[float, ...] = ()

    @property
    def is_active(self) -> bool:
        """Whether it takes part in the prediction or the criterion."""
        return bool(self.weights)


class CommitteeState(Serializable, frozen=True):
    """The members, and the factor on the intervals of their `Schedule`."""

    members: list[MemberState]
    interval_factor: float = field(name="patience")
