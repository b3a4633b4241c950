"""The options of a design, validated on construction."""

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypedDict, runtime_checkable

import pandas as pd
from numpy.typing import ArrayLike

from fisher_design.codec import JsonObject
from fisher_design.method import Method, resolve_method
from fisher_design.outputs.declarations import (
    AnyOutput,
    Interval,
    expand_columns,
    parse_outputs,
    validate_spec,
)
from fisher_design.outputs.per_output import validate_weights
from fisher_design.remedies import select_remedy
from fisher_design.size_limits import check_size, validate_integer
from fisher_design.space.axis import Array
from fisher_design.space.parameters import Point

CostFunction = Callable[[Point], float]
Outputs = Sequence[str | AnyOutput]


@runtime_checkable
class Distribution(Protocol):
    """A frozen `scipy.stats` distribution."""

    def cdf(self, x: ArrayLike, /) -> Array: ...

    def ppf(self, q: ArrayLike, /) -> Array: ...


class Options(TypedDict, total=False):
    """The keyword options of `configure_design`, which describes them."""

    method: str | Method
    seed: int | None
    initial_trials: int | None
    target: pd.DataFrame | Mapping[str, Distribution] | None
    target_weights: ArrayLike | str | None
    candidates: pd.DataFrame | None
    repeats: bool | None
    output_weights: Mapping[str, float] | None
    cost: str | CostFunction | None
    spec: Mapping[str, Interval] | None
    shared: Sequence[str] | None


@dataclass(frozen=True)
class Unsaved:
    """A placeholder for user code in a loaded design, since code is never saved."""

    keyword: str
    """The argument of `fda.load` that supplies it."""
    saved: object = None
    """The serialized part of the method that contains the code."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The outputs and the options. `ResolvedDesign` resolves them against a space."""

    outputs: Sequence[AnyOutput]
    method: str | Method | Unsaved = "auto"
    seed: int = field(default_factory=lambda: secrets.randbits(32))
    initial_trials: int | None = None
    target: pd.DataFrame | Mapping[str, Distribution] | None = None
    target_weights: ArrayLike | str | None = None
    candidates: pd.DataFrame | None = None
    repeats: bool | None = None
    output_weights: Mapping[str, float] | None = None
    cost: str | CostFunction | Unsaved | None = None
    spec: Mapping[str, Interval] | None = None
    shared: Sequence[str] = ()

    def __post_init__(self) -> None:
        set_field = partial(object.__setattr__, self)
        set_field("seed", validate_integer("seed", self.seed, minimum=0))
        if self.initial_trials is not None:
            set_field("initial_trials", validate_integer("initial_trials", self.initial_trials))
        if not isinstance(self.method, Unsaved):
            resolve_method(self.method).student.check_outputs(self.outputs)
        if self.repeats not in (None, True, False):
            raise ValueError(f"repeats must be True or False, not {self.repeats!r}.")
        if self.output_weights is not None:
            set_field("output_weights", validate_weights(self.output_weights, self.output_names))
        if self.spec in (None, {}):
            set_field("spec", None)
        else:
            set_field("spec", validate_spec(self.spec, expand_columns(self.outputs)))
        shared = [self.shared] if isinstance(self.shared, str) else self.shared
        shared = () if shared is None else shared
        if not isinstance(shared, Collection) or not all(isinstance(name, str) for name in shared):
            raise ValueError(f"shared must be a list of parameters' names, not {shared!r}.")
        set_field("shared", tuple(dict.fromkeys(map(str, shared))))
        self._check_tables()

    def _check_tables(self) -> None:
        for table in (self.target, self.candidates):
            if isinstance(table, pd.DataFrame):
                check_size("table rows", len(table))
        if self.target_weights is not None and not isinstance(self.target, pd.DataFrame):
            expected = select_remedy(python="a DataFrame", command="a table's path")
            raise ValueError(f"target_weights weighs the rows of target, so give {expected} there.")
        if isinstance(self.cost, str) and self.candidates is None:
            alternative = ", or give cost as a function of the parameters"
            raise ValueError(
                f"The cost {self.cost!r} names a column of candidates, but there is no such table. "
                f"Give one{select_remedy(python=alternative, command='')}."
            )
        if not (isinstance(self.cost, str | Unsaved | None) or callable(self.cost)):
            raise TypeError(f"cost must be a column name or a function, not {self.cost!r}.")

    @classmethod
    def from_options(
        cls, outputs: Outputs, options: Options, previous: Settings | None = None
    ) -> Settings:
        """Parse a user's keyword options. Omitted ones keep their `previous` values."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(
                f"Unknown option {sorted(unknown)}. Choose among {list(Options.__annotations__)}."
            )
        values: JsonObject = dict(vars(previous)) if previous else {}
        if "target" in options:
            values["target_weights"] = None
        values |= {k: v for k, v in options.items() if k != "seed" or v is not None}
        values["outputs"] = parse_outputs(outputs, previous.outputs if previous else ())
        return cls(**values)

    def require_code(self) -> None:
        """Raise if the method or the cost is `Unsaved`, as after loading."""
        parts = (self.method, self.cost)
        if missing := [f"{part.keyword}=..." for part in parts if isinstance(part, Unsaved)]:
            arguments = ", ".join(missing)
            remedy = select_remedy(
                python=f"Supply it again: fda.load(path, {arguments}), or "
                f"fda.supply_code(client, {arguments}).",
                command="It opens only in Python.",
            )
            raise ValueError(f"This experiment uses your own code, which is never saved. {remedy}")

    @property
    def output_names(self) -> list[str]:
        return [output.name for output in self.outputs]

    @property
    def method_name(self) -> str:
        return self.method if isinstance(self.method, str) else "custom"
