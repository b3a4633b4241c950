"""Lossless serialization of a table as a base64 NumPy archive, without pickles."""

import base64
import datetime as dt
import io
import json
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from fisher_design.codec import Serializable

_TEXT_PARSERS: dict[str, tuple[type, Callable[[str], object]]] = {
    "date": (dt.date, dt.date.fromisoformat),
    "time": (dt.time, dt.time.fromisoformat),
    "duration": (dt.timedelta, pd.Timedelta),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "path": (Path, Path),
}


class PackedFrame(Serializable, frozen=True):
    """The `npz` archive has the index, then each column. The `listed` arrays hold JSON text."""

    columns: list[str]
    npz: str
    listed: tuple[int, ...] = ()


def pack_frame(frame: pd.DataFrame | None) -> PackedFrame | None:
    """Pack the index and each column as one array; an object array as the bytes of a JSON list."""
    if frame is None:
        return None
    vectors = [frame.index.to_flat_index(), *(column for _, column in frame.items())]
    arrays, listed = [vector.to_numpy() for vector in vectors], []
    for array_index, array in enumerate(arrays):
        if array.dtype == object:
            text = json.dumps([_encode_label(label) for label in array])
            arrays[array_index] = np.frombuffer(text.encode(), np.uint8)
            listed.append(array_index)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, *arrays)
    npz = base64.b64encode(buffer.getvalue()).decode()
    return PackedFrame(list(frame.columns), npz, tuple(listed))


def unpack_frame(saved: PackedFrame | None) -> pd.DataFrame | None:
    """Invert `pack_frame`. A `MultiIndex` is returned as an index of tuples."""
    if saved is None:
        return None
    with np.load(io.BytesIO(base64.b64decode(saved.npz)), allow_pickle=False) as archive:
        arrays = [archive[f"arr_{array_index}"] for array_index in range(len(saved.columns) + 1)]
    for array_index in saved.listed:
        labels = map(_decode_label, json.loads(arrays[array_index].tobytes()))
        arrays[array_index] = np.fromiter(labels, object)
    index, *columns = arrays
    if index.dtype == object:
        index = pd.Index(index.tolist(), tupleize_cols=False, dtype=object).infer_objects()
    return pd.DataFrame(dict(zip(saved.columns, columns, strict=True)), index=index)


def _encode_label(label: object) -> object:
    """Return a JSON scalar, or a list of a type tag and fields. An unknown type becomes text."""
    match label:
        case None | str() | bool() | int() | float():
            return label
        case _ if label is pd.NaT or label is pd.NA:
            return [str(label)]
        case dt.datetime():
            zone = getattr(label.tzinfo, "key", None) or getattr(label.tzinfo, "zone", None)
            return ["timestamp", label.isoformat(), zone]
        case np.datetime64():
            return _encode_label(pd.Timestamp(label))
        case np.generic():
            return _encode_label(label.item())
        case tuple():
            return ["tuple", *map(_encode_label, label)]
        case bytes():
            return ["bytes", label.hex()]
        case pd.Period():
            return ["period", label.ordinal, label.freqstr]
        case pd.Interval():
            return ["interval", _encode_label(label.left), _encode_label(label.right), label.closed]
    tags = [tag for tag, (label_type, _) in _TEXT_PARSERS.items() if isinstance(label, label_type)]
    return [tags[0], str(label)] if tags else str(label)


def _decode_label(saved: Any) -> Any:
    match saved:
        case ["NaT"]:
            return pd.NaT
        case ["<NA>"]:
            return pd.NA
        case ["timestamp", text, zone]:
            return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
        case ["tuple", *items]:
            return tuple(map(_decode_label, items))
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["interval", left, right, closed]:
            return pd.Interval(_decode_label(left), _decode_label(right), closed)
        case [tag, text]:
            return _TEXT_PARSERS[tag][1](text)
    return saved
