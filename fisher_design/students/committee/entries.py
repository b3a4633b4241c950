"""The committee's entries: one copy of a contender for each group of outputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fisher_design.students.base import AssessableStudent
from fisher_design.students.factors import FactorKernel


class Entry(NamedTuple):
    """A contender's copy for some of the outputs."""

    student: AssessableStudent
    outputs: list[int]
    is_fallback: bool


def list_entries(
    contenders: Sequence[AssessableStudent], input_count: int, output_count: int
) -> list[Entry]:
    """Return each contender once for each group of outputs that it can learn together.

    A saved state lists its members in this order.
    """
    return [
        Entry(student, group.tolist(), student == contenders[-1])
        for student in (*contenders, FactorKernel())
        if (group_size := student.count_joint_outputs(input_count))
        for group in torch.arange(output_count).tensor_split(math.ceil(output_count / group_size))
    ]
