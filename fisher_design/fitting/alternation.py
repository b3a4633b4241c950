"""Alternating between training the student and updating the observation model."""

from fisher_design.fitting.gaussian import GaussianFit
from fisher_design.observation.model import ObservationModel

MAX_DRAFT_ALTERNATIONS = 12
MAX_ALTERNATIONS = 4
"""The maximum number of training runs with drafts, and then with the full student."""


def fit_alternating(start: GaussianFit, observations: ObservationModel) -> GaussianFit:
    """Return the fit to `observations`, warm-started from `start`.

    A flexible model would fit a gross error as a peak, and full fits are expensive. So without a
    warm start in suitable units, the observation model first converges on cheap draft fits.
    """
    robust = start.student.is_robust
    if not robust and not observations.censoring_signs.any():
        return start.train_student(observations)

    def is_warm(model: ObservationModel) -> bool:
        return start.state.student is not None and bool(start.has_suitable_units(model).all())

    if not is_warm(observations):
        draft = _iterate_to_convergence(start, observations, MAX_DRAFT_ALTERNATIONS, draft=True)
        observations = draft.observations
        start = start if is_warm(observations) else draft
    return _iterate_to_convergence(start, observations, MAX_ALTERNATIONS, draft=False)


def _iterate_to_convergence(
    start: GaussianFit, observations: ObservationModel, max_iterations: int, *, draft: bool
) -> GaussianFit:
    """Return the converged fit. A fit that was trained on an outlier is not used as a start."""
    fitted = start.train_student(observations, draft=draft)
    for _ in range(max_iterations - 1):
        updated = fitted.observations.update_estimates(fitted.held_out, start.student.is_robust)
        if updated is None:
            break
        has_new_outliers = (updated.outliers & ~fitted.observations.outliers).any()
        fitted = (start if has_new_outliers else fitted).train_student(updated, draft=draft)
    return fitted
