"""Settings resolved against a parameter space: all of a design that the data do not change."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fisher_design.codec import JsonObject
from fisher_design.design import Fit, compute_initial_count, fit
from fisher_design.measurements import Measurements
from fisher_design.method import Method, resolve_method
from fisher_design.outputs.declarations import expand_columns, get_column_slices
from fisher_design.searches.base import Cost
from fisher_design.settings import Settings, Unsaved
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Point
from fisher_design.space.target import Target
from fisher_design.spec import Spec, focus_on_limits, sample_population
from fisher_design.students.module import ModuleStudent
from fisher_design.students.nested import map_modules
from fisher_design.study.candidates import Candidates
from fisher_design.study.region import DomainRegion
from fisher_design.study.target_sample import build_target_sample


class ResolvedDesign:
    """The resolved value of each option. The constructor raises if one does not suit the space.

    Attributes:
        settings: With checked copies of the tables, and Q as a weighted sample.
        output_columns: The declaration of each output column, by its name in `column_names`.
        initial_count: The size of the initial design.
        region: The `candidates` if there are any, and otherwise the whole `domain`.
        requires_all_outputs: Whether the student cannot be fitted to a subset of the outputs.
    """

    def __init__(self, settings: Settings, encoding: Encoding) -> None:
        self.encoding, self.domain, self.seed = encoding, encoding.build_domain(), settings.seed
        self.output_columns = expand_columns(settings.outputs)
        self.column_names = list(self.output_columns)
        output_names = {*self.column_names, *settings.output_names}
        if conflicts := sorted(output_names & encoding.parameters.keys()):
            raise ValueError(f"{conflicts} cannot be both a parameter and an output. Rename one.")
        if unknown := [name for name in settings.shared if name not in encoding.axes]:
            raise ValueError(
                f"shared names {unknown}, but the tunable parameters are {list(encoding.axes)}."
            )
        self.initial_count = settings.initial_trials or compute_initial_count(len(encoding.labels))

        self.candidates: Candidates | None = None
        if settings.candidates is not None:
            cost_column = settings.cost if isinstance(settings.cost, str) else None
            self.candidates = Candidates(settings.candidates, cost_column, encoding)
            settings = replace(settings, candidates=self.candidates.table)
        self.region = self.candidates or DomainRegion(encoding, self.domain)
        self.repeats = self.candidates is None if settings.repeats is None else settings.repeats

        if settings.target is None:
            self.target = self.region.build_uniform_target(self.seed)
        else:
            rows, weights = build_target_sample(
                settings.target, settings.target_weights, encoding, self.seed
            )
            self.target = Target(encoding.encode(rows), torch.from_numpy(weights))
            settings = replace(settings, target=rows, target_weights=weights)
        self.settings = settings
        self.cost = self._build_cost()
        self._spec_cache: tuple[Fit, Target, Tensor] | None = None

        self._method: Method | None = None
        self.requires_all_outputs = False
        if not isinstance(settings.method, Unsaved):
            self._method = self._bind_modules(resolve_method(settings.method))

    @property
    def method(self) -> Method:
        """The method. Raises if a loaded design lacks the user's code."""
        self.settings.require_code()
        assert self._method is not None
        return self._method

    def fit(
        self,
        data: Measurements,
        outputs: Sequence[str],
        state: JsonObject | Fit | None,
        failed: Tensor | None = None,
    ) -> Fit:
        """Train the student from `state` on `data` of these `outputs`, and on `failed` points."""
        declarations = {output.name: output for output in self.settings.outputs}
        return fit(
            self.method.student,
            data,
            bounds=self.region.bounds,
            schema=self.region.schema,
            target=self.target,
            seed=self.seed,
            state=state,
            outputs=[declarations[name] for name in outputs],
            failed=failed,
        )

    def build_output_weights(self, outputs: Sequence[str]) -> Tensor | None:
        """Return a weight for each column of `outputs`, or None for the default weights.

        A curve's columns share its weight equally.
        """
        weights = []
        for name, span in get_column_slices(self.output_columns).items():
            if self.settings.output_weights and name in outputs:
                size = span.stop - span.start
                weights += [self.settings.output_weights[name] / size] * size
        return self.target.weights.new_tensor(weights) if weights else None

    def focus_on_spec(self, fitted: Fit, outputs: Sequence[str]) -> tuple[Target, Tensor] | None:
        """Return Q and output weights near the spec's limits on the fit's `outputs`, if any."""
        names = [name for name, output in self.output_columns.items() if output.name in outputs]
        limits = {name: pair for name, pair in (self.settings.spec or {}).items() if name in names}
        if not limits:
            return None
        if self._spec_cache is None or self._spec_cache[0] is not fitted:
            spec = Spec.from_limits(limits, names, fitted.latent, fitted.links)
            population = sample_population(fitted, self.region.space)
            self._spec_cache = fitted, *focus_on_limits(spec, population)
        return self._spec_cache[1:]

    def _build_cost(self) -> Cost | None:
        """Return the cost from a column of `candidates` or from the user's function, if any."""
        function, encoding = self.settings.cost, self.encoding
        if not callable(function):
            return self.candidates.get_costs if self.candidates and function else None

        def compute_cost(point: Point) -> float:
            if not 0 < (cost := float(function(point))) < math.inf:
                raise ValueError(f"cost({point}) is {cost}. It must be positive and finite.")
            return cost

        return lambda X: X.new_tensor([compute_cost(point) for point in encoding.decode_points(X)])

    def _bind_modules(self, method: Method) -> Method:
        """Give each user-defined module the encoding's scales to invert, and check it on Q."""

        def bind_module(module: ModuleStudent, is_joint: bool) -> ModuleStudent:
            self.requires_all_outputs |= is_joint
            module = replace(module, scales=tuple(self.encoding.scales))
            output_count = len(self.column_names) if is_joint else 1
            module.check_module(self.target.quadrature.points, output_count)
            return module

        student = map_modules(method.student, bind_module)
        if student is method.student:
            return method
        if student.standard_units:
            raise ValueError(
                f"{type(student).__name__} works in standard units, but the module in it needs "
                "yours. Let its standard_units return that of the student it wraps."
            )
        return replace(method, student=student)
