"""The committee of `method="auto"`."""

from fisher_design.students.committee.student import CommitteeStudent

__all__ = ["CommitteeStudent"]
