"""The one codec between typed values and plain JSON: for states, settings and descriptions.

Keys are part of the saved format. A renamed field keeps its key with `field(name=...)`.
"""

from typing import Any

import msgspec

JsonObject = dict[str, Any]


class Serializable(msgspec.Struct, frozen=True):
    """An immutable value that can be saved. Change one with `copy.replace`."""


def encode(value: object) -> Any:
    """Return `value` as dicts, sequences, numbers and strings."""
    return msgspec.to_builtins(value, enc_hook=_encode_array)


def decode[T](saved: object, value_type: type[T]) -> T:
    """Return the JSON `saved` as a `value_type`; an instance of `value_type` is returned as it is.

    Raises:
        ValueError: If `saved` does not have that structure. The message names the field.
    """
    return msgspec.convert(saved, value_type)


def _encode_array(value: Any) -> object:
    """Convert a NumPy value in a user's options or in the state of a user's student."""
    return value.tolist()
