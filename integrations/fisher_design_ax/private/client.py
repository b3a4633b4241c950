"""Access to the private attributes and methods of Ax's `Client`."""

from collections import OrderedDict
from collections.abc import Sequence
from copy import copy
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING

from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.core.base_trial import BaseTrial
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.trial_status import TrialStatus
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.storage.json_store.decoder import generation_strategy_from_json, object_from_json
from ax.storage.json_store.encoder import object_to_json
from ax.storage.json_store.registry import (
    CORE_CLASS_DECODER_REGISTRY,
    CORE_CLASS_ENCODER_REGISTRY,
    CORE_DECODER_REGISTRY,
    CORE_ENCODER_REGISTRY,
)

from fisher_design.codec import JsonObject
from fisher_design_ax.experiment.rows import MetricValues
from fisher_design_ax.private.hooks import install_hooks
from fisher_design_ax.private.node import FisherDesignNode, find_design_node
from fisher_design_ax.private.objective import get_placeholder_output

if TYPE_CHECKING:  # requires SQLAlchemy
    from ax.storage.registry_bundle import RegistryBundleBase

if find_spec("sqlalchemy"):
    from fisher_design_ax.private import database as database  # registers on import

JsonCache = dict[int, tuple[object, object]]
"""Each encoded object and its JSON, by `id`."""


def get_experiment(client: Client) -> Experiment:
    if not isinstance(client, Client):
        raise TypeError(f"Expected an ax.api.client.Client, not {type(client).__name__}.")
    if client._maybe_experiment is None:
        raise ValueError("The client has no experiment. Call client.configure_experiment first.")
    return client._maybe_experiment


def find_node(owner: Client | GenerationStrategy | None) -> FisherDesignNode | None:
    """Return the design's node or None, and install the hooks on a client that has one."""
    strategy = owner._maybe_generation_strategy if isinstance(owner, Client) else owner
    if strategy is not None and not isinstance(strategy, GenerationStrategy):
        raise TypeError(f"Expected an ax.api.client.Client, not {type(owner).__name__}.")
    node = find_design_node(strategy)
    if node is not None and isinstance(owner, Client):
        install_hooks(owner)
    return node


def get_node(owner: Client | GenerationStrategy | None) -> FisherDesignNode:
    if (node := find_node(owner)) is None:
        raise ValueError(
            "The client has no design. Call fda.configure_design(client, outputs) first."
        )
    return node


def get_seed(client: Client) -> int | None:
    return client._random_seed


def replace_strategy(client: Client, strategy: GenerationStrategy) -> None:
    """Save the experiment, and set `strategy` in its predecessor's row: Ax loads only one."""
    install_hooks(client)
    save_to_database(client)
    if previous := client._maybe_generation_strategy:
        strategy._db_id, strategy._generator_runs = previous._db_id, previous._generator_runs
    client.set_generation_strategy(strategy)


def complete_with_values(client: Client, index: int, values: MetricValues) -> TrialStatus:
    """Call `Client.complete_trial`, without its warning about a missing placeholder objective."""
    experiment = get_experiment(client)
    if not values or get_placeholder_output(experiment) in (None, *values):
        return client.complete_trial(index, values or None)
    client.attach_data(index, values)
    trial = experiment.trials[index].mark_completed()
    save_to_database(client, [trial])
    return trial.status


def save_to_database(client: Client, trials: Sequence[BaseTrial] | None = None) -> None:
    """Write `trials`, by default the experiment, to the client's database if it has one."""
    if trials is None:
        client._save_experiment_to_db_if_possible(client._experiment)
    else:
        client._save_or_update_trials_in_db_if_possible(client._experiment, list(trials))


def get_registry_bundle(client: Client) -> RegistryBundleBase | None:
    """Return the bundle that registers user-defined metric and runner classes, if any."""
    return client._storage_config.registry_bundle if client._storage_config else None


def encode_client(client: Client, json_cache: JsonCache | None = None) -> JsonObject:
    """Encode the client like `Client.save_to_json_file`, in a tenth of the time.

    The readings form one table instead of one per trial, since Ax's loader joins them anyway.
    The strategy's copy of the experiment, which the loader ignores, is omitted. Trials and
    generator runs that can no longer change are read from `json_cache`, or added to it.
    """
    encoders, classes = CORE_ENCODER_REGISTRY, CORE_CLASS_ENCODER_REGISTRY
    if bundle := get_registry_bundle(client):
        encoders = encoders | bundle.sqa_config.json_encoder_registry
        classes = bundle.sqa_config.json_class_encoder_registry
    json_cache = {} if json_cache is None else json_cache

    def encode_cached(item: object, runs: Sequence[GeneratorRun], is_final: bool = True) -> object:
        if id(item) in json_cache:
            return json_cache[id(item)][1]
        result = object_to_json(item, encoders, classes)
        # The latest run's warm start is dropped when the next is made.
        if is_final and not any(run._generator_state_after_gen for run in runs):
            json_cache[id(item)] = item, result
        return result

    experiment, strategy = client._experiment, client._generation_strategy
    tables = {} if experiment.data.empty else {0: OrderedDict({0: experiment.data})}
    # Ax's encoders would first split the data by trial, and build the model's adapter.
    experiment_copy, strategy_copy = copy(experiment), copy(strategy)
    experiment_copy.data = Data()
    strategy_copy._curr = SimpleNamespace(name=strategy.current_node_name, _fitted_adapter=None)  # type: ignore[assignment]
    experiment_fields = encoders[type(experiment)](experiment_copy)
    strategy_fields = encoders[type(strategy)](strategy_copy)
    fields = {
        "_type": type(client).__name__,
        "experiment": experiment_fields | {"data_by_trial": tables, "trials": {}},
        "generation_strategy": strategy_fields | {"experiment": None, "generator_runs": []},
    }
    saved = object_to_json(fields, encoders, classes)
    saved["experiment"]["trials"] = {
        index: encode_cached(trial, trial.generator_runs, trial.status.is_terminal)
        for index, trial in experiment.trials.items()
    }
    runs = [encode_cached(run, [run]) for run in strategy._generator_runs]
    saved["generation_strategy"]["generator_runs"] = runs
    return saved


def decode_client(saved: JsonObject, bundle: RegistryBundleBase | None = None) -> Client:
    """Decode a client like `Client.load_from_json_file`. `bundle` does not attach a database."""
    decoders, classes = CORE_DECODER_REGISTRY, CORE_CLASS_DECODER_REGISTRY
    if bundle:
        decoders = decoders | bundle.sqa_config.json_decoder_registry
        classes = bundle.sqa_config.json_class_decoder_registry
    client, experiment = Client(), object_from_json(saved["experiment"], decoders, classes)
    client._storage_config = StorageConfig(registry_bundle=bundle) if bundle else None
    client.set_experiment(experiment)
    if strategy_json := saved.get("generation_strategy"):
        strategy = generation_strategy_from_json(strategy_json, experiment, decoders, classes)
        client.set_generation_strategy(strategy)
    return client
