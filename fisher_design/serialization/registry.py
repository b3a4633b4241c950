"""The names under which a method's parts are saved, which are independent of module paths."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass

import torch

from fisher_design.criteria import Entropy, ReferencePoint, Trace, Variance
from fisher_design.laplace.backprop import BackPropagation
from fisher_design.laplace.training import LevenbergMarquardt
from fisher_design.method import Method
from fisher_design.searches.eigendirection import Eigendirection
from fisher_design.searches.multi_point import MultiPoint
from fisher_design.searches.optimum import Optimum
from fisher_design.searches.parametric import Parametric
from fisher_design.searches.passive import Passive, Sobol
from fisher_design.students.base import PerOutput
from fisher_design.students.bootstrap import Bootstrap
from fisher_design.students.cascade import CascadeNetwork
from fisher_design.students.committee import CommitteeStudent
from fisher_design.students.gp import GaussianProcess
from fisher_design.students.kernel import KernelStudent
from fisher_design.students.linear import GibbsPerceptron, LinearPerceptron
from fisher_design.students.module import ModuleStudent
from fisher_design.students.perceptron import Perceptron
from fisher_design.students.polynomial import SparsePolynomial

PARTS: dict[str, type] = {
    "Method": Method,
    "Bootstrap": Bootstrap,
    "CascadeNetwork": CascadeNetwork,
    "CommitteeStudent": CommitteeStudent,
    "GaussianProcess": GaussianProcess,
    "GibbsPerceptron": GibbsPerceptron,
    "KernelStudent": KernelStudent,
    "LinearPerceptron": LinearPerceptron,
    "ModuleStudent": ModuleStudent,
    "PerOutput": PerOutput,
    "Perceptron": Perceptron,
    "SparsePolynomial": SparsePolynomial,
    "BackPropagation": BackPropagation,
    "LevenbergMarquardt": LevenbergMarquardt,
    "Entropy": Entropy,
    "ReferencePoint": ReferencePoint,
    "Trace": Trace,
    "Variance": Variance,
    "Eigendirection": Eigendirection,
    "MultiPoint": MultiPoint,
    "Optimum": Optimum,
    "Parametric": Parametric,
    "Passive": Passive,
    "Sobol": Sobol,
}
"""A name is part of the saved format: when a class is renamed, its key here stays."""

PART_NAMES = {part: name for name, part in PARTS.items()}


def map_saved_fields(part_class: type) -> dict[str, str]:
    """Return the attribute of a dataclass for each key that it is saved under.

    A key is part of the saved format: a renamed field keeps it as `field(metadata={"key": ...})`.
    """
    return {f.metadata.get("key", f.name): f.name for f in fields(part_class) if f.init}


def convert_fields(part: object, convert: Callable[[object], object]) -> dict[str, object]:
    """Return `convert` of each field of a dataclass, by its saved key."""
    return {key: convert(getattr(part, name)) for key, name in map_saved_fields(type(part)).items()}


def list_shapes(module: torch.nn.Module, *, trainable_only: bool = False) -> list[list[object]]:
    """Return the name and the shape of each parameter, which identify a user's module."""
    parameters = module.named_parameters()
    return [[name, *p.shape] for name, p in parameters if p.requires_grad or not trainable_only]


def describe_part(part: object, version: int | None = None) -> object:
    """Describe a part as JSON: its saved name, its version and its fields, recursively.

    Students with equal descriptions can share a warm start. `version` overrides each part's.
    """
    part_class = type(part)
    if is_dataclass(part):
        name = PART_NAMES.get(part_class, part_class.__qualname__)
        settings = convert_fields(part, lambda value: describe_part(value, version))
        return [name, version or getattr(part, "version", 1), settings]
    if isinstance(part, torch.nn.Module):
        return list_shapes(part)
    if isinstance(part, list | tuple):
        return [describe_part(item, version) for item in part]
    return part if part is None or isinstance(part, str | int | float) else part_class.__qualname__
