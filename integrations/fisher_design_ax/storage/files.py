"""Ax's JSON file, written atomically and read back exactly."""

import json
import os
import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from ax.api.client import Client
from ax.exceptions.storage import JSONDecodeError

from fisher_design.atomic import check_directory, lock_file, write_atomically
from fisher_design.codec import JsonObject
from fisher_design.method import Method
from fisher_design.remedies import select_remedy
from fisher_design.serialization.methods import decode_method
from fisher_design.settings import CostFunction, Unsaved
from fisher_design_ax.private.changes import backfill_status_quo
from fisher_design_ax.private.client import (
    JsonCache,
    decode_client,
    encode_client,
    find_node,
    get_node,
    get_registry_bundle,
)
from fisher_design_ax.private.node import NewerFormatError
from fisher_design_ax.storage import overwriting
from fisher_design_ax.storage.formulas import check_formulas

if TYPE_CHECKING:  # requires SQLAlchemy
    from ax.storage.registry_bundle import RegistryBundleBase

FilePath = str | os.PathLike[str]
MAX_CAUSE_LENGTH = 200
"""The number of characters quoted from a decoder's error, which may contain the entire file."""


def save(client: Client, path: FilePath, *, overwrite: bool = False) -> None:
    """Write the experiment and its design. A crash leaves the old file or the new, intact.

    Raises:
        FileExistsError: If the file contains anything that this client lacks, or is not a study,
            unless `overwrite` is true.
        ValueError: If `load` could not open the result. The file is not changed.
    """
    _write_client(client, path, overwrite)


class Checkpoint:
    """Saves one client repeatedly during a run, encoding each finished trial only once."""

    def __init__(self, client: Client, path: FilePath) -> None:
        self.client, self.path = client, _resolve_path(path)
        self._json_cache: JsonCache = {}

    def save(self) -> None:
        _write_client(self.client, self.path, json_cache=self._json_cache)

    def close(self, rescue: bool) -> None:
        """Save without the cache. On a conflict, raise, after saving a sibling file if `rescue`."""
        try:
            save(self.client, self.path)
        except FileExistsError as error:
            if rescue:
                stem = f"{self.path.stem}-rescued-{secrets.token_hex(3)}"
                save(self.client, rescue_path := self.path.with_stem(stem))
                error.add_note(f"This run's results are saved in {rescue_path}.")
            raise


def check_replaceable(client: Client, path: FilePath) -> None:
    """Raise `FileExistsError` if `save` would refuse to replace the file at `path`."""
    check_directory(resolved_path := _resolve_path(path))
    get_node(client).restore_experiment()
    decode = partial(_decode_content, name=path, bundle=get_registry_bundle(client))
    overwriting.check_replaceable(client, decode, resolved_path)


def _write_client(
    client: Client, path: FilePath, overwrite: bool = False, json_cache: JsonCache | None = None
) -> None:
    """Save the client. If `json_cache` is None or empty, first check that the content loads."""
    get_node(client).restore_experiment()
    needs_load_check, path = not json_cache, _resolve_path(path)
    saved = encode_client(client, json_cache)
    content = json.dumps(saved).encode()
    if needs_load_check:
        reduced_content = json.dumps(_reduce_trials(saved)).encode()
        try:
            _decode_content(reduced_content, path, get_registry_bundle(client))
        except ValueError as error:
            raise ValueError(
                f"{path} is left as it was, because this study could not be loaded from it again "
                f"({error.__cause__}). Undo that change, and save again."
            ) from error
    with lock_file(path):
        write_atomically(path, content, None if overwrite else partial(check_replaceable, client))
        overwriting.cache_content(client, path, content)


def _reduce_trials(saved: JsonObject) -> JsonObject:
    """Return the study with one trial of each structure, which loads if the full study does."""
    experiment, strategy = saved["experiment"], saved["generation_strategy"]
    by_structure = {
        (trial["__type"], trial["status"]["name"], *trial["run_metadata"]): trial
        for trial in experiment["trials"].values()
    }
    trials = {index: trial | {"index": index} for index, trial in enumerate(by_structure.values())}
    return saved | {
        "experiment": experiment | {"trials": trials},
        "generation_strategy": strategy | {"generator_runs": strategy["generator_runs"][-1:]},
    }


def _decode_content(content: bytes, name: FilePath, bundle: RegistryBundleBase | None) -> Client:
    """Return the client in a file's `content`, or raise `ValueError` with the file's `name`."""
    try:
        saved = json.loads(content)
        check_formulas(saved)
        _pad_status_quo(saved["experiment"])
        client = decode_client(saved, bundle)
        if node := find_node(client):
            node.restore_experiment()
            backfill_status_quo(node)
    except NewerFormatError:
        raise
    except JSONDecodeError as error:
        remedy = select_remedy(
            python="For such a class, pass the registry_bundle= that registers it.",
            command="A study with such a class opens only in Python.",
        )
        cause = str(error)[:MAX_CAUSE_LENGTH]
        raise ValueError(
            f"{name} is damaged, or uses a class of your own ({cause}). {remedy}"
        ) from error
    except Exception as error:  # Ax's decoder fails in as many ways as a file can be damaged
        raise ValueError(
            f"{name} is damaged, or is not a saved experiment ({type(error).__name__}: "
            f"{str(error)[:MAX_CAUSE_LENGTH]}). Restore it from a backup."
        ) from error
    return client


def _pad_status_quo(experiment: JsonObject) -> None:
    """Add missing parameters to the status quo, as releases up to 0.3.0 omitted added ones."""
    if status_quo := experiment.get("status_quo"):
        for parameter in experiment["search_space"]["parameters"]:
            status_quo["parameters"].setdefault(parameter["name"], None)


def _resolve_path(path: FilePath) -> Path:
    return Path(path).expanduser().resolve()


def load(
    path: FilePath,
    *,
    module: torch.nn.Module | None = None,
    cost: CostFunction | None = None,
    method: Method | None = None,
    registry_bundle: RegistryBundleBase | None = None,
) -> Client:
    """Load a client that resumes where the saved one stopped. Nothing in the file is executed.

    `registry_bundle` registers your metric and runner classes. `module`, `cost` and `method` are
    passed to `supply_code`.
    """
    content = _resolve_path(path).read_bytes()
    client = _decode_content(content, path, registry_bundle)
    if (node := find_node(client)) is None:
        remedy = select_remedy(
            python="Load it with Client.load_from_json_file, then call fda.configure_design.",
            command="Start a study with: fisher-design init",
        )
        raise ValueError(f"{path} contains an Ax experiment without a design. {remedy}")
    lacks_code = any(isinstance(p, Unsaved) for p in (node.settings.method, node.settings.cost))
    if lacks_code or any(code is not None for code in (module, cost, method)):
        supply_code(client, module=module, cost=cost, method=method)
    overwriting.cache_content(client, _resolve_path(path), content)
    return client


def supply_code(
    client: Client,
    *,
    module: torch.nn.Module | None = None,
    cost: CostFunction | None = None,
    method: Method | None = None,
) -> None:
    """Give a loaded client the code that its design uses, since code is never saved.

    Args:
        module: The module of its `ModuleStudent`, with its original starting values.
        cost: Its cost function.
        method: Its `Method`, if that has a user-defined part.
    """
    node = get_node(client)
    settings = node.settings
    if method is not None and isinstance(settings.method, Unsaved):
        settings, method = replace(settings, method=method), None
    if module is not None and isinstance(settings.method, Unsaved):
        settings = replace(settings, method=decode_method(settings.method.saved, module))
        module = None
    if cost is not None and isinstance(settings.cost, Unsaved):
        settings, cost = replace(settings, cost=cost), None
    arguments = {"module": module, "cost": cost, "method": method}
    if unused := [name for name, code in arguments.items() if code is not None]:
        raise ValueError(
            f"This design is not missing its {unused[0]}. To change it, call configure_design."
        )
    if settings is not node.settings:
        node.set_settings(settings)
    node.get_design().settings.require_code()
