"""A student fitted to scalar columns: declared scalars, or the coefficients of curves."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.stacked import Component, StackedBelief
from fisher_design.beliefs.transformed import apply_transforms
from fisher_design.fitting import failures, warm_start
from fisher_design.fitting.alternation import fit_alternating
from fisher_design.fitting.gaussian import GaussianFit
from fisher_design.fitting.state import ErrorEstimate, FitState
from fisher_design.measurements import Measurements
from fisher_design.observation.coverage import Coverage
from fisher_design.observation.lack_of_fit import LackOfFit
from fisher_design.observation.links import Links
from fisher_design.observation.model import ObservationModel
from fisher_design.observation.outliers import build_bump_belief, compute_inlier_distances
from fisher_design.observation.transforms import NoiseTransform, list_link_transforms
from fisher_design.outputs.declarations import BinaryOutput, ScalarOutput
from fisher_design.scaling import normalize_inputs
from fisher_design.space.schema import ColumnSchema
from fisher_design.space.target import Target
from fisher_design.students.base import Student
from fisher_design.threads import limit_threads

REMEASUREMENT_RADIUS = 0.02
"""A reading this near to an outlier, on [-1, 1], counts as a second measurement of it."""


@dataclass(frozen=True, eq=False)
class ScalarFit:
    """A trained student with its observation model.

    Attributes:
        gaussian: The student, with the working data that it was trained on.
        failures: The classifier of whether a trial gives readings, if any trial has failed.
    """

    data: Measurements
    gaussian: GaussianFit
    failures: ScalarFit | None

    @cached_property
    def state(self) -> FitState:
        """The state of `gaussian`, with this fit's estimate of the error if it has been trained."""
        state = self.gaussian.state
        if self.gaussian.training is None:
            return state
        previous = state.estimates if state.forecasts else []
        return replace(state, estimates=warm_start.append_estimate(previous, self.error_estimate))

    @property
    def error_estimate(self) -> ErrorEstimate:
        return ErrorEstimate(len(self.data), self.expected_error.tolist())

    @property
    def observations(self) -> ObservationModel:
        return self.gaussian.observations

    @cached_property
    def outliers(self) -> Tensor:
        """The n x m mask of values that the fit excludes, as outliers or as diverged."""
        return self.data.observed & ~self.observations.inliers.observed

    @cached_property
    @torch.no_grad()
    def latent(self) -> Belief:
        """The belief about the outputs before their links, in the units of the data."""
        belief, observations = self.gaussian.belief, self.observations
        if error_terms := self._build_error_terms():
            belief = StackedBelief([Component.from_belief(belief), *error_terms])
        belief = self.gaussian.unscale_belief(belief)
        misfit = self.lack_of_fit.estimate_misfit(belief.typical_noise)
        offset_variance = misfit.new_tensor(observations.offset_variance)
        dispersion = observations.compute_dispersion if any(observations.profiles) else None
        if not (dispersion or misfit.any() or offset_variance.any()):
            return belief
        return apply_transforms(belief, [NoiseTransform(misfit, offset_variance, dispersion)])

    @cached_property
    def belief(self) -> Belief:
        links = self.observations.links
        return apply_transforms(
            self.latent, list_link_transforms(links), list_link_transforms(links, is_relative=True)
        )

    @cached_property
    @torch.no_grad()
    def expected_error(self) -> Tensor:
        return self.belief.integrated_variance(self.gaussian.target)

    @cached_property
    def lack_of_fit(self) -> LackOfFit:
        return LackOfFit.from_data(self.observations.working_data)

    @cached_property
    def coverage(self) -> list[Coverage]:
        """By output, how well the points with a reading of it cover Q."""
        patterns, indices = self.observations.inliers.observed.unique(dim=1, return_inverse=True)
        coverages = [self.compute_coverage(rows) for rows in patterns.T]
        return [coverages[index] for index in indices.tolist()]

    def compute_coverage(self, rows: Tensor | list[int]) -> Coverage:
        inputs = self.observations.standard_inputs[rows]
        return Coverage.from_inputs(inputs, self.standard_target, self.observations.schema)

    @cached_property
    def unconfirmed_rows(self) -> Tensor:
        """The rows with an outlier that has not been measured again."""
        cells, inliers = self.observations.outliers.nonzero(), self.observations.inliers.observed
        distances = compute_inlier_distances(self.observations.standard_inputs, cells, inliers)
        return cells[distances > REMEASUREMENT_RADIUS, 0].unique()

    @cached_property
    def standard_target(self) -> Target:
        """Q on [-1, 1]."""
        normalize = partial(normalize_inputs, bounds=self.observations.bounds)
        return self.gaussian.target.map_points(normalize)

    def find_points_to_repeat(self, index: int, pending: Tensor) -> Tensor:
        """Return measured points, of which the `index`-th point should repeat one; usually none.

        These are the unconfirmed outliers that are not `pending`, or else all measured points when
        the test for lack of fit needs a replicate.
        """
        X = self.data.X[self.unconfirmed_rows]
        is_pending = (torch.cdist(X, pending, p=torch.inf) == 0).any(1)
        if not is_pending.all():
            return X[~is_pending]
        noise = self.gaussian.unscaled_belief.typical_noise
        is_uncensored = self.observations.working_data.uncensored.any(1)
        return self.data.X[is_uncensored & self.lack_of_fit.is_replicate_due(noise, index)]

    def _build_error_terms(self) -> list[Component]:
        """Return independent errors that the student does not model, in its units."""
        if not self.gaussian.student.is_robust:
            return []
        terms = []
        if (outliers := self.observations.outliers).any():
            readings = self.gaussian.scale_data(self.observations.readings)
            bumps = build_bump_belief(self.gaussian.belief, readings, outliers)
            terms.append(Component.from_belief(bumps))
        for index, coverage in enumerate(self.coverage):
            if unexplored := coverage.build_unexplored_belief():
                terms.append(Component.from_belief(unexplored, [index]))
        return [replace(term, adds_noise=False) for term in terms]


def fit_scalars(
    student: Student,
    data: Measurements,
    target: Target,
    start: FitState | None,
    outputs: Sequence[ScalarOutput] | None = None,
    failed: Tensor | None = None,
    previous: GaussianFit | None = None,
    *,
    bounds: Tensor,
    seed: int,
    schema: ColumnSchema,
) -> ScalarFit:
    """Train `student` as `design.fit` does. `previous` is the fit of `start`, if in memory."""
    data.check_outputs()
    links = Links.from_outputs(outputs, data)
    readings = links.map_to_latent(data)
    is_off_scale, is_failure = failures.find_off_scale_values(readings, links)
    readings = readings.mask_values(is_off_scale)
    state = warm_start.validate_state(start, student, readings, links)
    if student.is_robust:
        links = links.infer_from_data(readings)

    classifier = None
    if (outcomes := failures.build_outcome_data(data, is_failure, failed)) is not None:
        train = partial(fit_scalars, failures.FAILURE_CLASSIFIER, bounds=bounds, seed=seed)
        classifier = train(outcomes, target, state.failures, [BinaryOutput("ok")], schema=schema)
        target = failures.restrict_target(target, classifier.belief)
    state = replace(state, failures=classifier.state if classifier else None)

    observations = ObservationModel.from_state(readings, links, bounds, schema, state.observations)
    initial = GaussianFit(student, observations, target, seed, state)
    if warm_start.is_current(initial):
        return ScalarFit(data, initial, classifier)
    observations, forecasts = warm_start.forecast_new_readings(initial, previous)
    with limit_threads(len(data)):
        trained = fit_alternating(initial, observations)
    state = replace(
        trained.state,
        data_digest=warm_start.compute_data_digest(trained),
        ids=readings.ids.tolist(),
        observations=trained.observations.to_state(),
        forecasts=forecasts,
    )
    return ScalarFit(data, replace(trained, state=state), classifier)
