"""The criteria as BoTorch acquisition functions."""

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import Model
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from fisher_design.beliefs.base import Belief, Score
from fisher_design.botorch.models import BeliefModel, get_result_dtype
from fisher_design.outputs.per_output import validate_weights
from fisher_design.space.target import Target


class _BeliefAcquisition(AcquisitionFunction):
    """The joint gain from q points, conditional on the pending points."""

    model: BeliefModel

    def __init__(self, model: Model, X_pending: Tensor | None = None) -> None:
        super().__init__(BeliefModel.from_source(model))
        self.X_pending: Tensor | None = X_pending  # type: ignore[assignment]
        self._score: Score | None = None

    def set_X_pending(self, X_pending: Tensor | None = None) -> None:
        self.X_pending, self._score = X_pending, None

    @t_batch_mode_transform()  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        """Score `X`: `batch_shape x q x d` to `batch_shape`."""
        if self._score is None:
            with torch.no_grad():
                belief = self.model.belief
                if self.X_pending is not None and len(self.X_pending):
                    pending = self.model.validate_inputs(self.X_pending, "X_pending")
                    belief = belief.condition(pending)
                self._score = self._build_score(belief)
        return self._score(self.model.validate_inputs(X)).to(get_result_dtype(X))

    def _build_score(self, belief: Belief) -> Score:
        raise NotImplementedError


class qTraceReduction(_BeliefAcquisition):
    """The fraction of Tr[I J⁻¹], the expected squared error under Q, that q measurements remove.

    It is dimensionless, so an optimizer's tolerances apply at any scale of the outputs.

    Args:
        model: A `PrunedMLP` or a `Committee`, or a `ModelList` of them.
        mc_points: `N x d` points from Q. Beyond 512, a stratified sample of them is used.
        X_pending: `p x d` points that are being measured.
        output_weights: `m` weights on the squared errors. Defaults to 1 / each output's variance.
    """

    def __init__(
        self,
        model: Model,
        mc_points: Tensor,
        X_pending: Tensor | None = None,
        *,
        output_weights: Tensor | None = None,
    ) -> None:
        super().__init__(model, X_pending)
        if mc_points.ndim != 2 or len(mc_points) == 0 or not mc_points.isfinite().all():
            raise ValueError(
                f"mc_points must be N x d finite points from Q; got shape {[*mc_points.shape]}."
            )
        self._target = Target(self.model.validate_inputs(mc_points.detach(), "mc_points"))
        errors = self.model.belief.integrated_variance(self._target)
        weights = self.model.output_weights
        if output_weights is not None:
            by_output = validate_weights(output_weights, range(len(errors)))
            weights = errors.new_tensor(list(by_output.values()))
        self._weights = weights / (weights @ errors)

    def _build_score(self, belief: Belief) -> Score:
        return belief.trace_gain(self._target, self._weights)


class qEntropyReduction(_BeliefAcquisition):
    """The increase in ½ log det J from q measurements: D-optimality, or minimum entropy.

    `model` and `X_pending` are as for `qTraceReduction`.
    """

    def _build_score(self, belief: Belief) -> Score:
        return belief.entropy_gain
