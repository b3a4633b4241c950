"""A method as JSON: a tree of the registry's parts, with a marker for any user-defined code."""

import numpy as np
import torch

from fisher_design.method import Method
from fisher_design.serialization.registry import (
    PART_NAMES,
    PARTS,
    convert_fields,
    list_shapes,
    map_saved_fields,
)
from fisher_design.settings import Unsaved


def encode_method(value: object) -> object:
    """Return a method's name, or its tree. Anything outside the registry is marked as code."""
    value_type = type(value)
    if isinstance(value, Unsaved):
        return value.saved
    if isinstance(value, np.generic):
        return value.item()
    if value is None or value_type in (str, bool, int, float):
        return value
    if isinstance(value, list | tuple):
        items = [encode_method(item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if value_type in PART_NAMES:
        return {"part": PART_NAMES[value_type], "fields": convert_fields(value, encode_method)}
    if isinstance(value, torch.nn.Module):
        return {"code": "module", "parameters": list_shapes(value, trainable_only=True)}
    return {"code": "method"}


def decode_method(saved: object, module: torch.nn.Module | None = None) -> str | Method | Unsaved:
    """Return the method with `module` at its marker, or `Unsaved` if any code is still missing."""
    missing_code: list[str] = []

    def decode_value(value: object) -> object:
        match value:
            case list():
                return [decode_value(item) for item in value]
            case {"tuple": items}:
                return tuple(map(decode_value, items))
            case {"code": "module", "parameters": shapes} if module is not None:
                if shapes != list_shapes(module, trainable_only=True):
                    raise ValueError(
                        f"`module` differs from the saved one, whose parameters were {shapes}. "
                        "To change the module, call configure_design."
                    )
                return module
            case {"code": keyword}:
                missing_code.append(keyword)
                return None
            case dict():
                name = value["part"].rpartition(".")[2]  # format 1 had a module's path before it
                if name not in PARTS:  # a file cannot name any other class
                    raise ValueError(f"{value['part']!r} is not a part of a method.")
                names = map_saved_fields(PARTS[name])
                fields = {names[key]: decode_value(item) for key, item in value["fields"].items()}
                return None if missing_code else PARTS[name](**fields)
        return value

    method = decode_value(saved)
    if missing_code:
        return Unsaved("module" if missing_code == ["module"] else "method", saved)
    if not isinstance(method, str | Method):
        raise ValueError(f"{method!r} is not a method.")
    return method
