"""`PrunedMLP`, `Committee` and their acquisitions inside Ax's stock modular generator."""

import torch
from ax.core.search_space import SearchSpaceDigest
from ax.generators.torch.botorch_modular.surrogate import Surrogate, submodel_input_constructor
from ax.generators.torch.botorch_modular.utils import ModelConfig, fit_botorch_model
from ax.storage.botorch_modular_registry import register_acquisition_function, register_model
from botorch.acquisition.input_constructors import acqf_input_constructor
from botorch.models.model import Model
from botorch.utils.datasets import SupervisedDataset
from torch import Tensor

from fisher_design.botorch.acquisition import qEntropyReduction, qTraceReduction
from fisher_design.botorch.models import BeliefModel, Committee, PrunedMLP, StudentModel
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target


@submodel_input_constructor.register(StudentModel)
def _construct_model_inputs(
    model_class: type[StudentModel],
    model_config: ModelConfig,
    dataset: SupervisedDataset,
    search_space_digest: SearchSpaceDigest,
    surrogate: Surrogate,
) -> dict[str, object]:
    """Pass the bounds and none of Ax's transforms, since these models scale their data.

    Without `keep_data`, cross-validation would load the held-out readings into each fold.
    """
    bounds = dataset.X.new_tensor(search_space_digest.bounds).T
    inputs = {**model_class.construct_inputs(dataset), "bounds": bounds, "keep_data": True}
    return inputs | model_config.model_options


@fit_botorch_model.register(StudentModel)
def _skip_training(model: StudentModel, **options: object) -> None:
    """Do nothing: these models train in their constructor."""


@acqf_input_constructor(qTraceReduction)
def _construct_trace_inputs(
    model: Model,
    bounds: list[tuple[float, float]],
    X_pending: Tensor | None = None,
    mc_points: Tensor | None = None,
) -> dict[str, object]:
    """Use a uniform Q within `bounds`, unless `mc_points` is given, in the generator's units."""
    if mc_points is None:
        domain = Domain(BeliefModel.from_source(model).output_weights.new_tensor(bounds).T)
        mc_points = Target.from_space(domain).points
    return {"model": model, "mc_points": torch.as_tensor(mc_points), "X_pending": X_pending}


@acqf_input_constructor(qEntropyReduction)
def _construct_entropy_inputs(model: Model, X_pending: Tensor | None = None) -> dict[str, object]:
    return {"model": model, "X_pending": X_pending}


for _model in (PrunedMLP, Committee):
    register_model(_model)
for _acquisition in (qTraceReduction, qEntropyReduction):
    register_acquisition_function(_acquisition)
