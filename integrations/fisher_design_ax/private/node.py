"""The generation node that suggests points in Ax's loop, and its registration with Ax's storage.

It reads the experiment directly. Ax's adapter, with its transforms and copies, takes longer than a
suggestion, so it is built only for predictions and plots.
"""

import time
from collections.abc import Sequence
from typing import Any

from ax.core.arm import Arm
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.observation import ObservationFeatures
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.transition_criterion import TransitionCriterion
from ax.storage.json_store.decoder import object_from_json
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY

from fisher_design.codec import JsonObject, decode, encode
from fisher_design.model.fitted import FittedModel
from fisher_design.model.progress import Accuracy, FitSummary
from fisher_design.serialization.settings import FORMAT_VERSION, decode_settings
from fisher_design.settings import Settings
from fisher_design.space.parameters import Point
from fisher_design.study.proposal import propose_point
from fisher_design.study.resolved import ResolvedDesign
from fisher_design.study.shared import count_remaining_points, select_shared_values
from fisher_design.study.snapshot import Snapshot
from fisher_design.threads import limit_threads
from fisher_design_ax.experiment.batches import build_batch_metadata
from fisher_design_ax.experiment.search_space import translate_exhaustion
from fisher_design_ax.private import full_precision, records
from fisher_design_ax.private.adapter import DesignAdapter
from fisher_design_ax.private.node_cache import NodeCache
from fisher_design_ax.private.optimizer import build_optimizing_method
from fisher_design_ax.private.revisions import REVISIONS, get_revisions
from fisher_design_ax.private.supplement import Supplement

_KEY = "fisher_design"
SUMMARY_GROWTH_FACTOR = 1.05
"""A summary of the fit is saved each time the data have grown by this factor."""


class NewerFormatError(ValueError):
    """The experiment was saved by a later release."""


class FisherDesignNode(GenerationNode):
    """The design, initial points included. If `optimizing`, it optimizes the objective."""

    def __init__(
        self,
        settings: Settings,
        supplement: Supplement | None = None,
        *,
        name: str | None = None,
        transition_criteria: Sequence[TransitionCriterion] = (),
        optimizing: bool = False,
    ) -> None:
        name = name or ("optimize" if optimizing else settings.method_name)
        super().__init__(name, [], list(transition_criteria), fallback_specs={})
        self.cache, self.optimizing = NodeCache(settings, supplement), optimizing

    @property
    def settings(self) -> Settings:
        return self.cache.settings

    def set_settings(self, settings: Settings) -> None:
        """Replace the settings by equal ones that include the user's code."""
        self.cache = NodeCache(settings, self.cache.supplement)

    def get_design(self) -> ResolvedDesign:
        """Return the settings, resolved against the current search space."""
        return self.cache.get_design(self.restore_experiment().search_space)

    def restore_experiment(self) -> Experiment:
        """Restore what Ax's storage omitted from the experiment, and return the experiment."""
        experiment = self.experiment
        if (supplement := self.cache.supplement) is not None:
            rows, self.cache.supplement = supplement.restore(experiment), None
            if rows is not None:
                records.store_loaded_records(experiment, self.describe_design(), rows)
        if experiment.db_id is not None:
            full_precision.track_attached_readings(experiment)
        return experiment

    def get_snapshot(self) -> Snapshot:
        """Return the experiment's current state, which is cached until a trial changes."""
        return self.cache.get_snapshot(self.restore_experiment(), self._find_warm_start)

    def get_model(self) -> FittedModel:
        snapshot = self.get_snapshot()
        return snapshot.build_model(self._list_summaries(snapshot.measured_outputs))

    def list_blockers(self, rmse: Accuracy) -> list[str]:
        """Return a sentence for each reason why the model does not reach `rmse`."""
        return self.get_snapshot().list_model_blockers() or self.get_model().why_not(rmse)

    def clear_warm_start(self) -> None:
        """Remove the state from every generator run, so that only the latest is stored."""
        trials = self.experiment.trials.values()
        runs = [run for trial in trials for run in trial.generator_runs]
        for run in [*runs, *self.generation_strategy._generator_runs]:
            if _KEY in (run._generator_state_after_gen or ()):
                run._generator_state_after_gen = None

    def new_trial_limit(self, raise_generation_errors: bool = False) -> int:
        """Return the number of points left, to which Ax truncates a request; -1 if unlimited."""
        with translate_exhaustion():
            count = count_remaining_points(self.get_snapshot())
        return -1 if count is None else count

    @property
    def _has_experiment(self) -> bool:
        return getattr(self._generation_strategy, "_experiment", None) is not None

    @property
    def _fitted_adapter(self) -> DesignAdapter | None:
        if not self._has_experiment:
            return None
        return self.cache.get_adapter(self.get_snapshot(), self.experiment)

    def _fit(self, experiment: Experiment, data: Data | None = None, **options: object) -> None:
        if data is not None and data != experiment.lookup_data():
            raise ValueError("`data` differs from the experiment's. Attach it to the experiment.")

    def _gen_maybe_deduplicate(
        self,
        experiment: Experiment,
        pending_observations: dict[str, list[ObservationFeatures]] | None,
        data: Data | None,
        n: int | None = None,
        fixed_features: ObservationFeatures | None = None,
        **options: object,
    ) -> GeneratorRun:
        # Ax lists this request's earlier points under every metric, without a trial index.
        pending = next(iter((pending_observations or {}).values()), [])
        points = [point.parameters for point in pending if point.trial_index is None]
        space = self.restore_experiment().search_space
        fixed = space.get_disabled_parameter_fixed_features(fixed_features)
        with limit_threads(len(experiment.trials)), translate_exhaustion():
            return self._generate_run(n or 1, points, fixed.parameters if fixed else {})

    def _generate_run(self, n: int, planned: list[Point], fixed: Point) -> GeneratorRun:
        """Suggest `n` points with the `fixed` values, after the request's `planned` points."""
        start_time, snapshot = time.monotonic(), self.get_snapshot()
        design, history = snapshot.design, snapshot.history
        history.check_readings()
        if history.answered_count >= design.initial_count:
            history.check_has_measurements()  # or a misspelt output would keep it passive forever
        points = list(planned)
        for _ in range(n):
            X_batch = design.encoding.encode_points(points)
            fit = snapshot.get_due_fit(len(points))
            method = None
            if self.optimizing and fit and (adapter := self._fitted_adapter):
                method = build_optimizing_method(adapter, X_batch)
            shared = select_shared_values(snapshot, X_batch, fixed, optimize=not method)
            points.append(propose_point(snapshot, X_batch, shared | fixed, method=method))

        state, metadata = None, build_batch_metadata(self.experiment)
        if fit is not None:
            columns = _describe_columns(design, snapshot.measured_outputs)
            state = {_KEY: {"columns": columns, "fit": fit.saved_state}}
            self.clear_warm_start()
            summaries = self._list_summaries(snapshot.measured_outputs)
            last_count = summaries[-1].points if summaries else 0
            if history.measured_count >= SUMMARY_GROWTH_FACTOR * last_count:
                metadata[_KEY] = encode(snapshot.summarize())
        return GeneratorRun(
            arms=[Arm(parameters=point) for point in points[len(planned) :]],
            gen_time=time.monotonic() - start_time,
            generator_key="initial" if fit is None else self.name,
            gen_metadata=metadata,
            generator_state_after_gen=state,
        )

    def _find_warm_start(self, design: ResolvedDesign, outputs: list[str]) -> JsonObject | None:
        for run in reversed(self.generation_strategy._generator_runs):
            if state := (run._generator_state_after_gen or {}).get(_KEY):
                is_valid = state["columns"] == _describe_columns(design, outputs)
                return state["fit"] if is_valid else None
        return None

    def _list_summaries(self, outputs: list[str]) -> list[FitSummary]:
        runs = self.generation_strategy._generator_runs
        saved = [summary for run in runs if (summary := (run.gen_metadata or {}).get(_KEY))]
        return [s for s in decode(saved, list[FitSummary]) if s.outputs == outputs]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FisherDesignNode) and self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self.name)

    def _get_identity(self) -> JsonObject:
        return {
            "name": self.name,
            "transition_criteria": list(self.transition_criteria),
            "optimizing": self.optimizing,
            "settings": self.cache.saved_settings,
        }

    def describe_design(self) -> JsonObject:
        """Return the saved form of each setting, and the strategy's nodes, by name."""
        strategy = [*self.generation_strategy.nodes_by_name], self.transition_criteria
        return self.cache.saved_settings | {"strategy": (*strategy, self.optimizing)}

    def to_json(self) -> JsonObject:
        supplement = self.cache.supplement or Supplement()
        if self._has_experiment:
            try:
                self.get_design()
            except ValueError:
                # Tables that no longer match the space must not block saving the readings.
                if not self.cache.is_checked:
                    raise
            supplement = Supplement.from_experiment(self.experiment)
        return {
            "__type": type(self).__name__,
            "format": FORMAT_VERSION,
            **self._get_identity(),
            **supplement.to_json(),
            REVISIONS: get_revisions(self.experiment) if self._has_experiment else "",
        }

    @classmethod
    def deserialize_init_args(
        cls, args: JsonObject, *registries: Any, **named_registries: Any
    ) -> JsonObject:
        if args["format"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"This experiment is saved in format {args['format']}, and this release reads "
                f"format {FORMAT_VERSION}. Upgrade fisher-design to load it."
            )
        criteria = args.get("transition_criteria", [])
        return {
            "settings": decode_settings(object_from_json(args["settings"])),
            "supplement": decode(args, Supplement),
            "transition_criteria": object_from_json(criteria, *registries, **named_registries),
            **{key: args[key] for key in args.keys() & {"name", "optimizing"}},
        }


def find_design_node(strategy: GenerationStrategy | None) -> FisherDesignNode | None:
    """Return the strategy's current node if it is a design's, or else its first such node."""
    nodes = [strategy.current_node, *strategy.nodes_by_name.values()] if strategy else []
    return next((node for node in nodes if isinstance(node, FisherDesignNode)), None)


def _describe_columns(design: ResolvedDesign, outputs: list[str]) -> list[object]:
    """Return the input labels, bounds and outputs for which a warm start is valid."""
    return [design.encoding.labels, design.region.bounds.tolist(), outputs]


CORE_ENCODER_REGISTRY[FisherDesignNode] = FisherDesignNode.to_json
CORE_DECODER_REGISTRY[FisherDesignNode.__name__] = FisherDesignNode
