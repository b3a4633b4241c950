"""Parsing a study's TOML description into Ax's parameter configs and the design's options."""

import math
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import pandas as pd
from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig

from fisher_design.codec import Serializable, decode
from fisher_design.outputs.declarations import AnyOutput, BinaryOutput, CurveOutput, Output
from fisher_design.tables.frames import Sheet
from fisher_design.tables.spreadsheets import normalize_columns, read_table
from fisher_design_ax.storage.formulas import check_formulas

ParameterConfig = RangeParameterConfig | ChoiceParameterConfig | DerivedParameterConfig
TomlTable = dict[str, Any]

MAX_STEP_COUNT = 1000  # Ax's limit on a choice
Level = bool | int | float | str


class _Section(Serializable, frozen=True, forbid_unknown_fields=True):
    """A TOML table. Its fields are the keys that it may have."""


class _Range(_Section, frozen=True):
    range: tuple[int | float, int | float]
    integer: bool = False
    step: int | float | None = None
    scale: Literal["linear", "log"] = "linear"
    backfill: Level | None = None


class _Levels(_Section, frozen=True):
    levels: list[Level]
    ordered: bool | None = None
    backfill: Level | None = None


class _Value(_Section, frozen=True):
    value: Level
    backfill: Level | None = None


class _Formula(_Section, frozen=True):
    formula: str


class _Output(_Section, frozen=True):
    bounds: list[float] | None = None
    scale: Literal["linear", "log"] = "linear"
    binary: bool = False
    axis: list[float] | None = None


class _Options(_Section, frozen=True):
    """The options of `configure_design`, with paths for its tables. It validates their values."""

    method: str | None = None
    seed: int | None = None
    initial_trials: int | None = None
    target: str | None = None
    target_weights: str | None = None
    candidates: str | None = None
    repeats: bool | None = None
    output_weights: dict[str, float] | None = None
    cost: str | None = None
    spec: TomlTable | None = None
    shared: list[str] | str | None = None
    label: str | None = None


class _Printer(_Section, frozen=True):
    device: str = "CMYK"
    ink_limit: float | None = None


class _PrinterStudy(_Section, frozen=True):
    printer: TomlTable
    options: TomlTable = msgspec.field(default_factory=dict)


class _Study(_Section, frozen=True):
    parameters: TomlTable = msgspec.field(default_factory=dict)
    outputs: TomlTable = msgspec.field(default_factory=dict)
    options: TomlTable = msgspec.field(default_factory=dict)
    constraints: tuple[str, ...] = ()


_PARAMETER_KINDS: dict[str, type[_Section]]
_PARAMETER_KINDS = {"range": _Range, "levels": _Levels, "value": _Value, "formula": _Formula}
"""The section types, by the key that identifies each."""


class Description(NamedTuple):
    """A parsed description. `printer` holds the arguments of `printer_experiment`, if any."""

    parameters: list[ParameterConfig]
    backfill: TomlTable
    constraints: list[str]
    outputs: list[AnyOutput]
    options: TomlTable
    printer: TomlTable | None


def read_description(path: Path) -> Description:
    """Parse and validate the file. The paths of its tables are relative to its directory."""
    try:
        return _parse_description(tomllib.loads(path.read_text("utf-8-sig")), path.parent)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _parse_description(document: TomlTable, directory: Path) -> Description:
    options = document.get("options", {})
    _decode_section(options, _Options, "[options]")
    if "printer" in document:
        printer = _decode_section(document, _PrinterStudy, "A printer's description").printer
        device = _decode_section(printer, _Printer, "[printer]").device.upper()
        channels = [f"{device}_{letter}" for letter in device]
        options = _load_option_tables(options, directory, channels, channels)
        return Description([], {}, [], [], options, printer)
    study = _decode_section(document, _Study, "The description")
    for name, section in (("parameters", study.parameters), ("outputs", study.outputs)):
        if not section:
            raise ValueError(f"Add a section [{name}] with at least one line.")
    entries, constraints = study.parameters, list(study.constraints)
    parameters = [_parse_parameter(name, entry, entries) for name, entry in entries.items()]
    if unsupported := [c for c in constraints if "<=" not in c and ">=" not in c]:
        raise ValueError(
            f"The constraint {unsupported[0]!r} needs <= or >=. For parts that sum to 1, give the "
            'last one a formula, such as "1 - a - b", and limit the others with "a + b <= 1".'
        )
    check_formulas({"__type": "description", "inequality": constraints})
    numeric = [p.name for p in parameters if p.parameter_type in ("int", "float")]
    return Description(
        parameters,
        {name: entry["backfill"] for name, entry in entries.items() if "backfill" in entry},
        constraints,
        [_parse_output(name, entry) for name, entry in study.outputs.items()],
        _load_option_tables(options, directory, list(entries), numeric),
        None,
    )


def _decode_section[T: _Section](entry: object, section_type: type[T], description: str) -> T:
    """Decode `entry`, or raise an error that names the invalid key and the valid ones."""
    try:
        return decode(entry, section_type)
    except ValueError as error:
        problem = str(error).replace("`$.", "`").replace("`object`", "a table in {braces}")
        keys = ", ".join(section_type.__struct_fields__)
        raise ValueError(f"{description}: {problem}. It takes {keys}.") from None


def _parse_parameter(name: str, entry: object, all_entries: TomlTable) -> ParameterConfig:
    description = f"The parameter {name!r}"
    if name == "constraints" and isinstance(entry, list):
        raise ValueError("Move the line of constraints above the first [heading].")
    if not isinstance(entry, dict) or len(keys := _PARAMETER_KINDS.keys() & entry.keys()) != 1:
        kinds = ", ".join(_PARAMETER_KINDS)
        raise ValueError(f"{description} needs one of {kinds}, as in {{ range = [0, 1] }}.")
    match _decode_section(entry, _PARAMETER_KINDS[keys.pop()], description):
        case _Range() as section:
            return _build_range_config(name, section)
        case _Levels(levels, ordered):
            return _build_choice_config(name, levels, ordered)
        case _Value(value):
            return _build_choice_config(name, [value], False)
    check_formulas({"__type": "description", "expression_str": entry["formula"]})
    kind: Any = "float"
    source = all_entries.get(entry["formula"].strip())
    if isinstance(source, dict) and "levels" in source:  # a copy of a choice has its type
        kind = _infer_level_type(name, source["levels"])
    return DerivedParameterConfig(name, entry["formula"], kind)


def _build_range_config(name: str, section: _Range) -> ParameterConfig:
    kind: Any = "int" if section.integer else "float"
    (low, high), scale, step = section.range, section.scale, section.step
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"{name!r} has the range {[low, high]}. Give two numbers, lower first.")
    if scale == "log" and (low <= 0 or step is not None):
        raise ValueError(
            f'The scale of {name!r} is "linear", or "log" for a positive range without a step.'
        )
    if kind == "int" and any(number % 1 for number in (low, high, step or 0)):
        raise ValueError(f"{name!r} is an integer, so its range and step must be whole numbers.")
    if step is None:
        return RangeParameterConfig(name, (low, high), kind, scaling=scale)
    # Ax's steps accumulate float error, which is visible on a sheet and can exceed the bound.
    first, last, width = (Decimal(str(number)) for number in (low, high, step))
    if not 0 < step < math.inf or (count := (last - first) / width) >= MAX_STEP_COUNT or count % 1:
        raise ValueError(
            f"The step {step} of {name!r} must divide its range into fewer than "
            f"{MAX_STEP_COUNT:,} parts."
        )
    values = [float(first + k * width) for k in range(int(count) + 1)]
    return ChoiceParameterConfig(name, values, kind, is_ordered=True)


def _build_choice_config(name: str, levels: list[Any], ordered: bool | None) -> ParameterConfig:
    """Build the config. If `ordered` is None, numeric levels are ordered."""
    kind = _infer_level_type(name, levels)
    if len(set(levels)) < len(levels):
        raise ValueError(f"The parameter {name!r} lists a level twice. Keep one.")
    if ordered is None or len(levels) == 2:  # Ax takes any two levels as ordered
        ordered = kind == "float" or len(levels) == 2
    return ChoiceParameterConfig(name, levels, kind, is_ordered=ordered)


def _infer_level_type(name: str, levels: list[Any]) -> Any:
    """Return the levels' type. Integers count as floats, so a level between them can be added."""
    kinds = {"float" if type(level) is int else type(level).__name__ for level in levels}
    if kinds not in ({"float"}, {"str"}, {"bool"}):
        raise ValueError(f"The levels of {name!r} must be all numbers, all text, or all booleans.")
    return kinds.pop()


def _parse_output(name: str, entry: object) -> AnyOutput:
    section = _decode_section(entry, _Output, f"The output {name!r}")
    if section.binary:
        if section != _Output(binary=True):
            raise ValueError(f"The binary output {name!r} takes no bounds, scale or axis.")
        return BinaryOutput(name)
    options: TomlTable = {"bounds": section.bounds, "scale": section.scale}
    if section.axis is None:
        return Output(name, **options)
    return CurveOutput(name, axis=section.axis, **options)


def _load_option_tables(
    section: TomlTable, directory: Path, names: list[str], numeric: list[str]
) -> TomlTable:
    """Return the options with each table's path replaced by its content."""
    options = dict(section)
    label = options.pop("label", None)
    for key, column in (("candidates", "cost"), ("target", "target_weights")):
        if key in options:
            extra = [options[column]] if column in options else []
            file_table = read_table(directory / options[key], [*names, *extra])
            options[key] = normalize_columns(file_table, key, names, [*numeric, *extra])
    if label is not None:
        if "candidates" not in options:
            raise ValueError("label names a column of candidates, but there is no such table.")
        pool = options["candidates"]
        labels = Sheet(pool, "candidates", [label]).frame[label].fillna("").astype(str)
        options["candidates"] = pool.set_axis(pd.Index(labels.tolist()))
    return options
