"""The fitted student as the adapter behind `Client.predict`, cross-validation and Ax's plots."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import torch
from ax.adapter.base import GenResults
from ax.adapter.data_utils import ExperimentData
from ax.adapter.torch import TorchAdapter
from ax.adapter.transforms.base import Transform
from ax.core.arm import Arm
from ax.core.data import Data, DataRow
from ax.core.experiment import Experiment
from ax.core.generator_run import extract_arm_predictions
from ax.core.observation import ObservationData, ObservationFeatures
from ax.core.optimization_config import OptimizationConfig
from ax.core.outcome_constraint import ObjectiveThreshold
from ax.core.search_space import SearchSpace
from ax.core.types import TModelPredictArm
from ax.generators.torch.botorch_moo_utils import infer_objective_thresholds
from ax.generators.torch_base import TorchOptConfig
from ax.service.utils.best_point import derelativize_opt_config

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.stacked import stack_beliefs
from fisher_design.botorch.models import BeliefModel
from fisher_design.chunks import evaluate_in_chunks
from fisher_design.study.snapshot import Snapshot
from fisher_design_ax.private.surrogate import DesignGenerator


class DesignAdapter(TorchAdapter):
    """Fits the student on first use, because Ax builds the adapter on every save.

    `snapshots[0]` is the design's. A second may model the metrics of the user's optimization
    config that are not outputs. Ax sees a curve as the mean of its values.
    """

    generator: DesignGenerator

    def __init__(self, experiment: Experiment, snapshots: Sequence[Snapshot]) -> None:
        self.snapshot, self.snapshots = snapshots[0], snapshots
        metrics = {name: experiment.metrics[name] for s in snapshots for name in s.measured_outputs}
        rows = []
        for history in (snapshot.history for snapshot in snapshots):
            for name, span in history.column_slices.items():
                means, sems = history.Y[:, span].nanmean(1), history.sem[:, span.start].tolist()
                for row in (history.measured & ~means.isnan()).nonzero()[:, 0].tolist():
                    (index, arm), signature = history.arms[row], metrics[name].signature
                    rows.append(DataRow(index, arm, name, signature, float(means[row]), sems[row]))
        counts = Counter(row.metric_signature for row in rows)
        arms = {(row.trial_index, row.arm_name) for row in rows}
        incomplete = {name for name, count in counts.items() if count < len(arms)}
        outcomes = [metric.signature for metric in metrics.values()]
        super().__init__(
            experiment=experiment,
            generator=DesignGenerator(snapshots, outcomes),
            data=Data(data_rows=rows),
            expand_model_space=False,
            fit_on_init=False,
        )
        self.outcomes, self.parameters = outcomes, self.snapshot.design.encoding.labels
        self.transforms["complete"] = self._outcome_filter = _OutcomeFilter(incomplete)

    @property
    def botorch_model(self) -> BeliefModel:
        return self.generator.model

    def build_torch_config(self, config: OptimizationConfig | None = None) -> TorchOptConfig:
        """Convert `config`, by default the experiment's, to the generator's units."""
        config = config or self._experiment.optimization_config
        assert config is not None
        signatures = config.metric_name_to_signature
        if unreported := [name for name in signatures if signatures[name] not in self.outcomes]:
            raise ValueError(
                f"The objective or its constraints need {unreported}, which no trial has reported. "
                "Attach readings of them, or call client.configure_optimization with other metrics."
            )
        if any(constraint.relative for constraint in config.all_constraints):
            config = derelativize_opt_config(config, self._experiment)
        return self.generator.build_torch_config(config)

    def model_best_point(  # type: ignore[override]
        self, *, optimization_config: OptimizationConfig | None = None, **options: object
    ) -> tuple[Arm, TModelPredictArm] | None:
        """Return the measured arm with the best predictions, by Ax's rule."""
        generator, history = self.generator, self.snapshot.history
        config = self.build_torch_config(optimization_config)
        if (best := generator.best_point(generator.search_space_digest, config)) is None:
            return None
        _, name = history.arms[int((best == history.X).all(1).nonzero()[0])]
        arm = self._experiment.arms_by_name[name]
        return arm, extract_arm_predictions(self.predict([ObservationFeatures.from_arm(arm)]), 0)

    def infer_objective_thresholds(  # type: ignore[override]
        self, *, optimization_config: OptimizationConfig | None = None, **options: object
    ) -> list[ObjectiveThreshold]:
        """Infer a Pareto front's reference point from the predictions at the measured points."""
        generator, config = self.generator, self.build_torch_config(optimization_config)
        weights, X = config.objective_weights, torch.cat(generator.surrogate.Xs).unique(dim=0)
        model, constraints = generator.surrogate.model, config.outcome_constraints
        bounds = infer_objective_thresholds(model, weights, X, constraints)
        metrics = self._experiment.signature_to_metric
        bounds = bounds * (weights.abs() @ generator.output_std)
        return self._untransform_objective_thresholds(bounds, weights, metrics, None)

    def _gen(  # type: ignore[override]
        self,
        n: int,
        search_space: SearchSpace,
        pending_observations: dict[str, list[ObservationFeatures]],
        fixed_features: ObservationFeatures | None,
        model_gen_options: object = None,
        optimization_config: OptimizationConfig | None = None,
    ) -> GenResults:
        """Generate points for one of Ax's analyses, and project them onto the feasible set."""
        generator, encoding = self.generator, self.snapshot.design.encoding
        fixed = fixed_features.parameters if fixed_features else {}
        domain = encoding.build_domain(encoding.encode_fixed_values(fixed))
        config = self.build_torch_config(optimization_config)
        config = replace(config, fixed_features=dict(domain.fixed) or None)
        result = generator.gen(n, generator.search_space_digest, config)
        points = encoding.decode_points(domain.project_points(result.points))
        return GenResults([ObservationFeatures(point) for point in points], result.weights.tolist())

    def _compute_in_design(
        self, search_space: SearchSpace, experiment_data: ExperimentData
    ) -> list[bool]:
        return [True] * len(experiment_data.arm_data)

    def _predict(
        self,
        observation_features: list[ObservationFeatures],
        use_posterior_predictive: bool = False,
    ) -> list[ObservationData]:
        belief = self.botorch_model.belief
        return self._predict_from(belief, observation_features, use_posterior_predictive)

    def cross_validate(
        self,
        cv_training_data: ExperimentData,
        cv_test_points: list[ObservationFeatures],
        use_posterior_predictive: bool = False,
    ) -> list[ObservationData]:
        training_arms = set(cv_training_data.arm_data.index)
        beliefs = [s.fit_to_arms(training_arms).output_belief for s in self.snapshots]
        return self._predict_from(stack_beliefs(beliefs), cv_test_points, use_posterior_predictive)

    def _cross_validate(
        self,
        search_space: SearchSpace,
        cv_training_data: ExperimentData,
        cv_test_points: list[ObservationFeatures],
        use_posterior_predictive: bool = False,
    ) -> list[ObservationData]:
        rows = self.cross_validate(cv_training_data, cv_test_points, use_posterior_predictive)
        return self._outcome_filter._transform_observation_data(rows)

    def _predict_from(
        self, belief: Belief, features: list[ObservationFeatures], with_noise: bool
    ) -> list[ObservationData]:
        X = self.snapshot.design.encoding.encode_points([point.parameters for point in features])
        variances = evaluate_in_chunks(belief.variance, X) + (belief.noise(X) if with_noise else 0)
        means = evaluate_in_chunks(belief.mean, X)
        pairs = zip(means.numpy(), variances.diag_embed().numpy(), strict=True)
        return [ObservationData(list(self.outcomes), *pair) for pair in pairs]


class _OutcomeFilter(Transform):
    """Drops outputs with missing readings from Ax's health check, which fails on them.

    Only that check cross-validates with `untransform=False`, so nothing else is affected.
    """

    def __init__(self, excluded: set[str]) -> None:
        super().__init__()
        self.excluded = excluded

    def transform_experiment_data(self, experiment_data: ExperimentData) -> ExperimentData:
        return experiment_data

    def _transform_observation_data(
        self, observation_data: list[ObservationData]
    ) -> list[ObservationData]:
        filtered = []
        for row in observation_data:
            mask = [name not in self.excluded for name in row.metric_signatures]
            names = list(compress(row.metric_signatures, mask))
            filtered.append(ObservationData(names, row.means[mask], row.covariance[mask][:, mask]))
        return filtered
