"""A method's student, criterion and search inside Ax's stock modular generator."""

import json
from collections import defaultdict
from collections.abc import Sequence

import torch
from ax.adapter.registry import Generators, MBM_X_trans
from ax.adapter.transforms.derelativize import Derelativize
from ax.adapter.transforms.one_hot import OH_PARAM_INFIX
from ax.core.search_space import SearchSpaceDigest
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generators.torch.botorch_modular.acquisition import Acquisition
from ax.generators.torch.botorch_modular.surrogate import SurrogateSpec
from ax.generators.torch.botorch_modular.utils import ModelConfig
from ax.storage.botorch_modular_registry import register_acquisition, register_model
from torch import Tensor

from fisher_design.botorch.acquisition import qTraceReduction
from fisher_design.botorch.models import BeliefModel, StudentModel
from fisher_design.design import search_batch
from fisher_design.method import Method, resolve_method
from fisher_design.searches.base import Request
from fisher_design.serialization.methods import decode_method, encode_method
from fisher_design.settings import Unsaved
from fisher_design.size_limits import validate_integer
from fisher_design.space.domain import Domain
from fisher_design.space.target import Target

LinearConstraints = list[tuple[Tensor, Tensor, float]]
"""BoTorch's constraints: columns, coefficients, and the lower bound of their sum."""


def generator_spec(
    method: str | Method = "multi_point", *, outputs: Sequence[str] | None = None, seed: int = 0
) -> GeneratorSpec:
    """Return a `GeneratorSpec` that runs `method` in Ax's stock modular generator.

    It must follow a node that collects data. Q is uniform on the search space. Ax trains one
    student per metric, from scratch for each request.

    Args:
        method: A name, or a `Method` of the library's parts.
        outputs: The metrics whose error the design reduces. By default all that Ax models.
        seed: The seed of all random draws.
    """
    resolve_method(method)
    saved, seed = encode_method(method), validate_integer("seed", seed, minimum=0)
    if isinstance(decode_method(saved), Unsaved):
        raise ValueError(
            "`method` contains your own code, which Ax cannot save in a generator's options. "
            "Pass it to fda.generation_node or fda.configure_design instead."
        )
    options = {"method": json.dumps(saved), "seed": seed}
    outputs = [outputs] if isinstance(outputs, str) else list(outputs or ())
    model = ModelConfig(botorch_model_class=MethodModel, model_options=dict(options))
    return GeneratorSpec(
        Generators.BOTORCH_MODULAR,
        {
            "surrogate_spec": SurrogateSpec(model_configs=[model]),
            "acquisition_class": MethodAcquisition,
            "acquisition_options": options | {"outputs": outputs, "subset_model": False},
            "botorch_acqf_class": qTraceReduction,
            "transforms": [*MBM_X_trans, Derelativize],  # Ax's others clip and warp the readings
            "refit_on_cv": True,
            "warm_start_refit": False,
        },
    )


class MethodModel(StudentModel):
    """The student of a `method` that is given as JSON text."""

    def __init__(self, *, method: str, **arguments: object) -> None:
        super().__init__(student=_parse_method(method).student, **arguments)  # type: ignore[arg-type]


class MethodAcquisition(Acquisition):
    """Selects each point by the method's criterion and search, instead of Ax's optimizers."""

    @torch.no_grad()
    def optimize(  # type: ignore[override]
        self,
        n: int,
        search_space_digest: SearchSpaceDigest,
        inequality_constraints: LinearConstraints | None = None,
        equality_constraints: LinearConstraints | None = None,
        fixed_features: dict[int, float] | None = None,
        **unused: object,
    ) -> tuple[Tensor, Tensor, Tensor]:
        method, seed = _parse_method(self.options["method"]), self.options["seed"]
        model, outcomes = BeliefModel.from_source(self.surrogate.model), self.surrogate.outcomes
        outputs = self.options["outputs"] or outcomes
        if unknown := [name for name in outputs if name not in outcomes]:
            raise ValueError(f"`outputs` {unknown} have no readings. Choose among {outcomes}.")
        weights = model.output_weights
        weights = weights * weights.new_tensor([name in outputs for name in outcomes])
        linear = [*(inequality_constraints or []), *(equality_constraints or [])]
        linear += [(columns, -a, -b) for columns, a, b in equality_constraints or []]
        space = _build_domain(search_space_digest, linear, fixed_features or {}, like=weights)
        unfixed_space = _build_domain(search_space_digest, linear, {}, like=weights)
        target = Target.from_space(unfixed_space, seed)

        pending = target.points[:0] if self.X_pending is None else self.X_pending
        request = Request(
            space=space,
            target=target,
            seed=seed,
            index=max(map(len, self.surrogate.Xs)) + len(pending),
            initial_count=0,
            excluded_points=pending[:0],
            fitted_belief=model.belief,
            pending=pending,
            criterion=method.criterion,
            output_weights=weights,
        )
        points = search_batch(method.search, request, n, distinct=True)
        return points, self.evaluate(points[:, None]), points.new_ones(n)


def _parse_method(text: str) -> Method:
    method = decode_method(json.loads(text))
    assert not isinstance(method, Unsaved)
    return resolve_method(method)


def _build_domain(
    digest: SearchSpaceDigest, linear: LinearConstraints, fixed: dict[int, float], like: Tensor
) -> Domain:
    """Build the feasible set in Ax's transformed space, finding one-hot columns by their names."""
    groups = defaultdict(list)
    for column, name in enumerate(digest.feature_names):
        if OH_PARAM_INFIX in name:
            groups[name.rpartition(OH_PARAM_INFIX)[0]].append(column)
    binary = {group[0]: [0.0, 1.0] for group in groups.values() if len(group) == 1}
    A = like.new_zeros(len(linear), len(digest.bounds))
    for row, (columns, coefficients, _) in zip(A, linear, strict=True):
        row[columns] = -coefficients.to(A)
    return Domain(
        like.new_tensor(digest.bounds).T,
        discrete={**digest.discrete_choices, **binary},
        one_hot=[group for group in groups.values() if len(group) > 1],
        constraints=(A, -like.new_tensor([bound for *_, bound in linear])) if linear else None,
        fixed=fixed,
    )


register_model(MethodModel)
register_acquisition(MethodAcquisition)
