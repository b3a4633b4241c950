"""The result of `design.fit`: beliefs and summaries for each of the data's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.stacked import Component, StackedBelief
from fisher_design.beliefs.transformed import apply_transforms
from fisher_design.beliefs.transforms import Moments, OutputSelection
from fisher_design.codec import JsonObject, encode
from fisher_design.curves.layout import OutputLayout
from fisher_design.curves.transforms import BasisTransform, CurveMeanTransform
from fisher_design.fitting.scalar_fit import ScalarFit
from fisher_design.fitting.state import AnyFitState, CurveFitState, list_curve_forms
from fisher_design.measurements import Measurements
from fisher_design.observation.links import Links
from fisher_design.observation.transforms import list_link_transforms
from fisher_design.outputs.declarations import BinaryOutput, Output, list_column_outputs
from fisher_design.searches.batch import ScoreCache
from fisher_design.space.target import Target
from fisher_design.students.base import Member, Student, Task


@dataclass(frozen=True, eq=False)
class Fit:
    """A trained student. Pass it, or its `state`, to the next `fit` as the warm start.

    Attributes:
        data: The measurements as passed to `fit`, with M columns for m outputs.
        leading: The student's fit of the scalar outputs and of each curve's leading coefficients.
        trailing: By output, the fit of a curve's other coefficients, if it has any.
    """

    data: Measurements
    layout: OutputLayout
    leading: ScalarFit
    trailing: Sequence[ScalarFit | None]

    @cached_property
    def state(self) -> AnyFitState:
        """The warm start for the next fit."""
        if not self.layout.curves:
            return self.leading.state
        return CurveFitState(
            forms=list_curve_forms([block.output for block in self.layout.blocks]),
            bases=[b.reduction.state if b.reduction else None for b in self.layout.blocks],
            leading=self.leading.state,
            trailing=[fit.state if fit else None for fit in self.trailing],
        )

    @cached_property
    def saved_state(self) -> JsonObject:
        """`state` as JSON."""
        return encode(self.state)

    @cached_property
    def score_cache(self) -> ScoreCache:
        """Intermediate results that successive proposals from this fit share."""
        return ScoreCache()

    @property
    def student(self) -> Student:
        return self.leading.gaussian.student

    @property
    def task(self) -> Task:
        """The student's training data, in its units."""
        return self.leading.gaussian.task

    @property
    def target(self) -> Target:
        """Q, restricted to the measurable region."""
        return self.leading.gaussian.target

    @cached_property
    def failures(self) -> Fit | None:
        """The classifier of whether a trial gives readings, if any trial has failed."""
        if (fit := self.leading.failures) is None:
            return None
        layout = OutputLayout.from_data(fit.data, [BinaryOutput("ok")], fit.observations.bounds)
        return Fit(fit.data, layout, fit, [None])

    @property
    def members(self) -> list[Member]:
        """The fit's models. A curve's weight is the mean over its leading coefficients."""
        members = self.student.list_members(self.task, self.leading.gaussian.state.student)
        spans = [block.leading for block in self.layout.blocks]
        return [
            m._replace(weights=[sum(m.weights[k] for k in span) / len(span) for span in spans])
            for m in members
        ]

    @cached_property
    def links(self) -> Links:
        """By column: a scalar's link as the fit inferred it, and a curve's as declared."""
        inferred = self.leading.observations.links
        if not self.layout.curves:
            return inferred
        inferred = inferred.map_fields(self.layout.expand_leading)
        is_curve = [bool(block.reduction) for block in self.layout.blocks for _ in block.columns]
        mask = inferred.log.new_tensor(is_curve)
        return inferred.map_fields(lambda a, b: b.where(mask, a), self._curve_links)

    @cached_property
    def latent(self) -> Belief:
        """The belief about the columns before their links."""
        return self._build_column_belief(None) if self.layout.curves else self.leading.latent

    @cached_property
    def belief(self) -> Belief:
        """The belief about the columns, in the units of the data."""
        return self._build_column_belief(self.links) if self.layout.curves else self.leading.belief

    @cached_property
    def output_belief(self) -> Belief:
        """The belief about the m outputs, where a curve stands for the mean of its values."""
        if not self.layout.curves:
            return self.belief
        transform = CurveMeanTransform(self.basis_transform, self.layout, self._curve_links)
        return apply_transforms(self._stack_coefficients(self.leading.belief), [transform])

    @cached_property
    def coefficient_belief(self) -> Belief:
        """The latent belief about all coefficients, in the order of the outputs."""
        return self._stack_coefficients(self.leading.latent)

    @cached_property
    @torch.no_grad()
    def basis_transform(self) -> BasisTransform:
        typical_moments = Moments.from_belief(self.coefficient_belief, self.data.X[:1])
        return BasisTransform.from_layout(self.layout, typical_moments)

    @cached_property
    @torch.no_grad()
    def outliers(self) -> Tensor:
        """The n x M mask of excluded values. For a curve, only its largest residual."""
        outliers = self.layout.expand_leading(self.leading.outliers)
        for block, reduction in self.layout.curves:
            outliers[:, block.columns] = False
            if len(rows := reduction.excluded.nonzero()[:, 0]):
                residuals = self.data.Y[rows] - self.belief.mean(self.data.X[rows])
                columns = residuals[:, block.columns].abs().nan_to_num(-1).argmax(1)
                outliers[rows, block.columns.start + columns] = True
        return outliers

    @cached_property
    def output_std(self) -> Tensor:
        """By column, its output's standard deviation, without outliers and in its error's units."""
        std = self.layout.expand_leading(self.leading.observations.inliers.output_std)
        for block, reduction in self.layout.curves:
            std[block.columns] = reduction.output_std
        return std

    @cached_property
    def output_weights(self) -> Tensor:
        """The default weights by column: units do not matter, and a curve counts as one scalar."""
        lengths = [count for count in self.layout.column_counts for _ in range(count)]
        return self.output_std**-2 / self.output_std.new_tensor(lengths)

    @cached_property
    @torch.no_grad()
    def expected_error(self) -> Tensor:
        """By column, the expected squared error under `target`; relative on a log scale."""
        if not self.layout.curves:
            return self.leading.expected_error
        return self.belief.integrated_variance(self.target)

    @cached_property
    @torch.no_grad()
    def mean_noise(self) -> Tensor:
        """By column, a reading's noise variance averaged under Q, in the units of its error."""
        nodes = self.target.quadrature
        noise, latent_noise = self.belief.noise(nodes.points), self.latent.noise(nodes.points)
        return nodes.weights @ noise.where(self.links.binary, latent_noise)

    def compute_interval(self, X: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """Return the central interval that contains each true value with probability `level`."""
        mean, noise = self.latent.mean(X), self.latent.noise(X)
        quantile = torch.special.ndtri(mean.new_tensor((1 + level) / 2))
        radius = quantile * self.latent.variance(X).sqrt()
        low, high = mean - radius, mean + radius
        return self.links.map_to_outputs(low, noise), self.links.map_to_outputs(high, noise)

    def predict_success(self, X: Tensor) -> Tensor:
        """Return the probability that a trial gives readings: `... x d` to `...`."""
        return self.failures.belief.mean(X)[..., 0] if self.failures else torch.ones_like(X[..., 0])

    def factorize_latent_covariance(self, X: Tensor, columns: list[int]) -> tuple[Tensor, Tensor]:
        """Return F (n x k x r) and D (n x k), with F Fᵀ + diag D the `columns`' covariance.

        D is as large as possible, so F is zero where the columns are independent.
        """
        if len(columns) == 1:
            return X.new_zeros(len(X), 1, 0), self.latent.variance(X)[:, columns]
        if self.layout.curves:
            at = Moments.from_belief(self.coefficient_belief, X)
            F, D = self.basis_transform.factorize_covariance(at, self.layout)
            F, D = F[:, columns], D[:, columns]
            if len(columns) > F.shape[-1]:
                return F, D
            covariance = F @ F.mT + D.diag_embed()
        else:
            covariance = self.latent.covariance(X[:, None])[:, columns][:, :, columns]
        std = covariance.diagonal(dim1=1, dim2=2).clamp_min(1e-200).sqrt()
        values, vectors = torch.linalg.eigh(covariance / std[:, None] / std[..., None])
        minimum = values[:, :1].clamp_min(0)
        root = vectors * (values - minimum).clamp_min(0).sqrt()[:, None] @ vectors.mT
        return std[..., None] * root, minimum * std.square()

    @cached_property
    def _curve_links(self) -> Links:
        """By column: a curve's declared link, and the identity for a scalar."""
        outputs = [b.output if b.reduction else Output("y") for b in self.layout.blocks]
        return Links.from_outputs(list_column_outputs(outputs), self.data)

    def _stack_coefficients(self, leading: Belief) -> Belief:
        """Return the `leading` belief and the trailing fits as one, in the order of the outputs."""
        blocks = self.layout.blocks
        indices = [k for block in blocks for k in block.coefficients[: len(block.leading)]]
        trailing = [
            Component.from_belief(fit.latent, block.coefficients[len(block.leading) :])
            for block, fit in zip(blocks, self.trailing, strict=True)
            if fit
        ]
        return StackedBelief([Component.from_belief(leading, indices), *trailing])

    @torch.no_grad()
    def _build_column_belief(self, links: Links | None) -> Belief:
        """Return the coefficients' belief followed by the bases, and then by any `links`."""
        subsampled, columns, segments = self.basis_transform.subsample_columns(self.layout)
        transforms, error_transforms = [], []
        if links:
            transforms = list_link_transforms(links)
            sampled_links = links.map_fields(lambda values: values[columns])
            error_transforms = list_link_transforms(sampled_links, is_relative=True)
        return apply_transforms(
            self.coefficient_belief,
            [self.basis_transform, *transforms],
            [subsampled, *error_transforms, OutputSelection(segments, len(columns))],
        )
