"""Traversal of the user's modules that are nested inside a student."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import cast

import torch

from fisher_design.students.base import PerOutput, Student
from fisher_design.students.bootstrap import Bootstrap
from fisher_design.students.module import ModuleStudent


def map_modules[Part](
    part: Part, transform: Callable[[ModuleStudent, bool], ModuleStudent], is_joint: bool = True
) -> Part:
    """Return `part` with `transform` applied to each `ModuleStudent` in it, at any depth.

    The second argument of `transform` is whether that module learns all outputs jointly. A part
    without a module is returned as the same object.
    """
    if isinstance(part, ModuleStudent):
        return cast(Part, transform(part, is_joint))
    if type(part) in (list, tuple):
        items = cast(list[object], part)
        mapped_items = [map_modules(item, transform, is_joint) for item in items]
        is_same = all(new is old for new, old in zip(mapped_items, items, strict=True))
        return part if is_same else cast(Part, type(items)(mapped_items))
    if isinstance(part, Student) and is_dataclass(part):
        is_joint = is_joint and not isinstance(part, PerOutput)
        values = {field.name: getattr(part, field.name) for field in fields(part) if field.init}
        mapped = {name: map_modules(value, transform, is_joint) for name, value in values.items()}
        if changed := {name: new for name, new in mapped.items() if new is not values[name]}:
            return cast(Part, replace(part, **changed))
    return cast(Part, part)


def wrap_modules(student: Student | torch.nn.Module) -> Student:
    """Return `student` with a bare module in it, at any depth, wrapped as a `ModuleStudent`."""
    if isinstance(student, Bootstrap | PerOutput):
        return replace(student, student=wrap_modules(student.student))
    return ModuleStudent(student) if isinstance(student, torch.nn.Module) else student
