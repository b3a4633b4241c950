"""Settings as JSON, in format `FORMAT_VERSION`. Code is neither saved nor executed."""

import dataclasses
from typing import Any, get_args

import numpy as np
import pandas as pd

from fisher_design.codec import JsonObject, Serializable, decode, encode
from fisher_design.outputs.declarations import AnyOutput, Output
from fisher_design.serialization.frames import PackedFrame, pack_frame, unpack_frame
from fisher_design.serialization.methods import decode_method, encode_method
from fisher_design.settings import Settings, Unsaved

FORMAT_VERSION = 2
_OUTPUT_CLASSES: dict[str, type[AnyOutput]] = {cls.__name__: cls for cls in get_args(AnyOutput)}


class SavedSettings(Serializable, frozen=True, kw_only=True):
    """The saved form of `Settings`. Lists replace dicts, since Ax reserves some dict keys.

    Attributes:
        output_weights: In the order of `outputs`.
        cost: A column's name, or a dict that marks a function.
        target: Its index holds the weights.
        spec: The name and the limits of each output that has any.
    """

    outputs: list[str | JsonObject]
    method: Any
    seed: int
    initial_trials: int | None
    repeats: bool | None
    output_weights: list[float] | None
    cost: str | JsonObject | None
    target: PackedFrame | None
    candidates: PackedFrame | None
    spec: tuple[tuple[str, float | None, float | None], ...] = ()
    shared: tuple[str, ...] = ()


def encode_settings(settings: Settings) -> JsonObject:
    """Encode a `ResolvedDesign`'s settings, whose tables are validated and whose Q is a sample."""
    target, cost, weights = settings.target, settings.cost, settings.output_weights
    assert target is None or isinstance(target, pd.DataFrame)
    if target is not None:
        target = target.set_axis(np.asarray(settings.target_weights))
    saved = SavedSettings(
        outputs=[_encode_output(output) for output in settings.outputs],
        method=encode_method(settings.method),
        seed=settings.seed,
        initial_trials=settings.initial_trials,
        repeats=None if settings.repeats is None else bool(settings.repeats),
        output_weights=[weights[name] for name in settings.output_names] if weights else None,
        cost=cost if cost is None or isinstance(cost, str) else {"code": "cost"},
        target=pack_frame(target),
        candidates=pack_frame(settings.candidates),
        spec=tuple((name, *limits) for name, limits in (settings.spec or {}).items()),
        shared=tuple(settings.shared),
    )
    return encode(saved)


def decode_settings(json_object: JsonObject) -> Settings:
    """Decode the settings, with `Unsaved` instead of any user-defined code."""
    saved = decode(json_object, SavedSettings)
    target, weights = unpack_frame(saved.target), saved.output_weights
    outputs = [_decode_output(output) for output in saved.outputs]
    names = [output.name for output in outputs]
    return Settings(
        outputs=outputs,
        method=decode_method(saved.method),
        seed=saved.seed,
        initial_trials=saved.initial_trials,
        repeats=saved.repeats,
        output_weights=dict(zip(names, weights, strict=True)) if weights else None,
        cost=Unsaved("cost") if isinstance(saved.cost, dict) else saved.cost,
        target=None if target is None else target.reset_index(drop=True),
        target_weights=None if target is None else target.index.to_numpy(),
        candidates=unpack_frame(saved.candidates),
        spec={name: (low, high) for name, low, high in saved.spec},
        shared=saved.shared,
    )


def _encode_output(output: AnyOutput) -> JsonObject:
    fields = dataclasses.asdict(output)
    fields |= {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
    return {"kind": type(output).__name__, **fields}


def _decode_output(saved: str | JsonObject) -> AnyOutput:
    if isinstance(saved, str):  # format 1 had only names
        return Output(saved)
    fields = dict(saved)
    return _OUTPUT_CLASSES[fields.pop("kind")](**fields)
