"""The design's fits behind Ax's modular generator, for its acquisitions and its analyses.

Inputs are the design's encoded columns. Outputs are divided by their standard deviation, since the
smoothing constants of BoTorch's acquisitions assume standardized outputs.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from ax.adapter.adapter_utils import (
    extract_objective_thresholds,
    extract_objective_weight_matrix,
    extract_outcome_constraints,
)
from ax.core.optimization_config import OptimizationConfig
from ax.core.search_space import SearchSpaceDigest
from ax.generators.torch.botorch_modular.generator import BoTorchGenerator
from ax.generators.torch.botorch_modular.surrogate import Surrogate
from ax.generators.torch_base import TorchOptConfig
from botorch.models.model import ModelList
from botorch.utils.datasets import SupervisedDataset
from torch import Tensor

from fisher_design.beliefs.transformed import undo_scaling
from fisher_design.botorch.models import BeliefModel
from fisher_design.scaling import Scaling, build_standard_bounds
from fisher_design.study.snapshot import Snapshot


class DesignGenerator(BoTorchGenerator):
    """The fits of `snapshots`, computed on first use. `outcomes` are their metric signatures."""

    def __init__(self, snapshots: Sequence[Snapshot], outcomes: list[str]) -> None:
        super().__init__(refit_on_cv=True)  # otherwise Ax would try to reuse the full fit
        self.snapshots, self.outcomes, self.design = snapshots, outcomes, snapshots[0].design

    @cached_property
    def model(self) -> BeliefModel:
        """All outputs, in the user's units."""
        d, fits = len(self.design.encoding.labels), [snapshot.fit for snapshot in self.snapshots]
        models = (
            BeliefModel(f.output_belief, d, f.layout.average_by_output(f.output_std) ** -2)
            for f in fits
        )
        return BeliefModel.from_source(ModelList(*models))

    @cached_property
    def output_std(self) -> Tensor:
        return self.model.output_weights.rsqrt()

    @cached_property
    def surrogate(self) -> Surrogate:  # type: ignore[override]
        model, ones = self.model, torch.ones_like(self.output_std)
        bounds = build_standard_bounds(self.design.region.bounds)
        scaling = Scaling(bounds, 0 * ones, 1 / self.output_std)
        surrogate = Surrogate()
        surrogate._model = BeliefModel(undo_scaling(model.belief, scaling), model.num_inputs, ones)
        surrogate._outcomes, surrogate._training_data = self.outcomes, self._build_datasets()
        return surrogate

    @property
    def search_space_digest(self) -> SearchSpaceDigest:
        axes = [axis for axis in self.design.encoding.axes.values() if not axis.is_numeric]
        return SearchSpaceDigest(
            feature_names=self.design.encoding.labels,
            bounds=[(low, high) for low, high in self.design.region.bounds.T.tolist()],
            ordinal_features=[column for axis in axes for column in axis.columns],
        )

    def build_torch_config(self, config: OptimizationConfig) -> TorchOptConfig:
        """Convert the objective and the outcome constraints to the surrogate's units."""
        tensor, objective = self.output_std.new_tensor, config.objective
        weights = tensor(extract_objective_weight_matrix(objective, self.outcomes))
        constraints = thresholds = None
        if config.is_moo_problem and config.objective_thresholds:
            bounds = extract_objective_thresholds(
                config.objective_thresholds, objective, self.outcomes
            )
            thresholds = tensor(bounds) / (weights.sign().abs() @ self.output_std)
        if arrays := extract_outcome_constraints(config.outcome_constraints, self.outcomes):
            A, b = tensor(arrays[0]) * self.output_std, tensor(arrays[1])
            row_scale = A.abs().amax(1, keepdim=True)
            constraints = A / row_scale, b / row_scale
        weights = weights * self.output_std
        return TorchOptConfig(
            objective_weights=weights / weights.abs().amax(1, keepdim=True),
            outcome_constraints=constraints,
            objective_thresholds=thresholds,
        )

    def _build_datasets(self) -> list[SupervisedDataset]:
        """Return each output's readings within the search space, the candidates for best point."""
        fits = [snapshot.fit for snapshot in self.snapshots]
        columns = [(f.data.X, y) for f in fits for y in f.layout.average_by_output(f.data.Y).T]
        datasets, encoding = [], self.design.encoding
        for name, std, (X, y) in zip(self.outcomes, self.output_std, columns, strict=True):
            is_feasible = y.isfinite() & encoding.is_feasible(X)
            rows = is_feasible if is_feasible.any() else y.isfinite()
            Y = y[rows, None] / std
            datasets.append(
                SupervisedDataset(X[rows], Y, feature_names=encoding.labels, outcome_names=[name])
            )
        return datasets
