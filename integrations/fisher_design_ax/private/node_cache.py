"""A node's settings and caches, in one object that Ax's attribute traversal does not enter."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.search_space import SearchSpace

from fisher_design.codec import JsonObject
from fisher_design.outputs.declarations import parse_outputs
from fisher_design.serialization.settings import encode_settings
from fisher_design.settings import Settings
from fisher_design.study.history import History
from fisher_design.study.resolved import ResolvedDesign
from fisher_design.study.snapshot import Snapshot
from fisher_design_ax.experiment.history import ArmCache, fingerprint_trials, read_history
from fisher_design_ax.experiment.search_space import resolve_design
from fisher_design_ax.private.adapter import DesignAdapter
from fisher_design_ax.private.objective import get_user_config
from fisher_design_ax.private.outputs import get_declared_outputs
from fisher_design_ax.private.supplement import Supplement


class NodeCache:
    """The resolved design, its snapshot and its adapter, each rebuilt when its inputs change.

    Attributes:
        supplement: What a loaded node has yet to restore on its experiment.
        is_checked: Whether the settings' tables have ever been resolved against a space.
        snapshot: The latest snapshot. Set it to None after changing a trial's inputs.
    """

    def __init__(self, settings: Settings, supplement: Supplement | None = None) -> None:
        self.settings, self.supplement = settings, supplement
        self.is_checked = bool(supplement and supplement.readings)
        self.snapshot: Snapshot | None = None
        self._design: ResolvedDesign | None = None
        self._objective_design: ResolvedDesign | None = None
        self._adapter: DesignAdapter | None = None
        self._experiment: Experiment | None = None
        self._data: Data | None = None
        self._trials_key: object = None
        self._arm_cache: ArmCache = {}

    def __reduce__(self) -> tuple[type[NodeCache], tuple[Settings, Supplement | None]]:
        """Omit the caches from a copy."""
        return NodeCache, (self.settings, self.supplement)

    @cached_property
    def saved_settings(self) -> JsonObject:
        has_tables = self.settings.target is not None or self.settings.candidates is not None
        if has_tables and not self.is_checked:
            raise ValueError("To save `target` or `candidates`, set the strategy on an experiment.")
        return encode_settings(self.settings)

    def set_design(self, design: ResolvedDesign, space: SearchSpace) -> ResolvedDesign:
        """Cache and return a `design` that was resolved against `space`."""
        self._design, self._space_key = design, _fingerprint_space(space)
        self.settings, self.is_checked = design.settings, True
        self.snapshot = self._objective_design = None
        return design

    def get_design(self, space: SearchSpace) -> ResolvedDesign:
        if self._design is None or self._space_key != _fingerprint_space(space):
            return self.set_design(resolve_design(self.settings, space), space)
        return self._design

    def get_snapshot(
        self,
        experiment: Experiment,
        find_warm_start: Callable[[ResolvedDesign, list[str]], JsonObject | None],
    ) -> Snapshot:
        """Return the snapshot. `find_warm_start` gets the design and the outputs with readings."""
        design, key = self.get_design(experiment.search_space), fingerprint_trials(experiment)
        is_current = self._data is experiment.data and self._trials_key == key
        if self.snapshot is None or not is_current:
            if self.snapshot is None or self._experiment is not experiment:
                self._arm_cache = {}
            history = self._read_history(experiment, design)
            state = find_warm_start(design, history.measured_outputs)
            self.snapshot, self._adapter = Snapshot(design, history, state, self.snapshot), None
            self._experiment, self._data, self._trials_key = experiment, experiment.data, key
        return self.snapshot

    def get_adapter(self, snapshot: Snapshot, experiment: Experiment) -> DesignAdapter | None:
        """Return the adapter for the current objective, if there are measurements."""
        config = experiment.optimization_config
        is_current = self._adapter is not None and self._adapter._optimization_config is config
        if snapshot.history.measured_count and not is_current:
            snapshots = [snapshot, *self._list_objective_snapshots(snapshot, experiment)]
            self._adapter = DesignAdapter(experiment, snapshots)
        return self._adapter

    def _list_objective_snapshots(
        self, snapshot: Snapshot, experiment: Experiment
    ) -> list[Snapshot]:
        """Return a snapshot of any metrics that the user's objective needs and the design lacks."""
        config, settings = get_user_config(experiment), self.settings
        required = config.metric_names & snapshot.history.reported_metrics if config else set()
        names = sorted(required - {*settings.output_names, *experiment.search_space.parameters})
        if not names:
            return []
        if self._objective_design is None or self._objective_design.column_names != names:
            outputs = parse_outputs(names)
            method = settings.method if isinstance(settings.method, str) else "auto"
            settings = replace(
                settings, outputs=outputs, method=method, output_weights=None, spec=None
            )
            self._objective_design = resolve_design(settings, experiment.search_space)
        history = self._read_history(experiment, self._objective_design)
        return [Snapshot(self._objective_design, history, None)] if history.measured_count else []

    def _read_history(self, experiment: Experiment, design: ResolvedDesign) -> History:
        return read_history(experiment, design, get_declared_outputs(experiment), self._arm_cache)


def _fingerprint_space(space: SearchSpace) -> object:
    """Return a value that differs once the space changes. Ax's `repr` omits two fields."""
    return repr(space), [(p.backfill_value, p.default_value) for p in space.parameters.values()]
