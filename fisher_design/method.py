"""A method is a student, a criterion and a search. The named ones are listed here."""

from dataclasses import dataclass, field

from fisher_design.criteria import Criterion, Entropy, ReferencePoint, Trace, Variance
from fisher_design.remedies import select_remedy
from fisher_design.searches.base import Search
from fisher_design.searches.multi_point import MultiPoint
from fisher_design.searches.optimum import Optimum
from fisher_design.searches.parametric import Parametric
from fisher_design.searches.passive import Passive, Sobol
from fisher_design.students.base import PerOutput, Student
from fisher_design.students.bootstrap import Bootstrap
from fisher_design.students.committee import CommitteeStudent
from fisher_design.students.gp import GaussianProcess
from fisher_design.students.linear import LinearPerceptron
from fisher_design.students.nested import wrap_modules
from fisher_design.students.perceptron import Perceptron


@dataclass(frozen=True, kw_only=True)
class Method:
    """A surrogate (`student`), an acquisition `criterion`, and the `search` that maximises it.

    `opening` is the search for the initial design, before there is a model.
    """

    student: Student = field(default_factory=Perceptron)
    criterion: Criterion | None = field(default_factory=Trace)
    search: Search = field(default_factory=Optimum)
    opening: Search = field(default_factory=Passive)

    def __post_init__(self) -> None:
        object.__setattr__(self, "student", wrap_modules(self.student))
        if not isinstance(self.student, Student):
            raise TypeError(f"student must be a Student like Perceptron(), not {self.student!r}.")
        for part in (self.criterion or Trace(), self.search, self.opening):  # None is allowed
            if isinstance(part, type) or not callable(part):
                raise TypeError(f"A part must be a callable instance like Trace(), not {part!r}.")


_GP = PerOutput(GaussianProcess())

METHODS: dict[str, Method] = {
    "auto": Method(
        student=CommitteeStudent(),
        search=Optimum(candidates=384, rounds=3, leaders=2, tolerance=0.05, replicates=True),
        opening=Sobol(),
    ),
    "multi_point": Method(search=MultiPoint()),
    "parametric": Method(search=Parametric()),
    "deterministic": Method(search=Optimum(rounds=6)),
    "reference_point": Method(criterion=ReferencePoint(), search=Optimum(rounds=6)),
    "max_variance": Method(student=Bootstrap(), criterion=Variance()),
    "min_entropy": Method(student=LinearPerceptron(), criterion=Entropy()),
    "passive": Method(criterion=None, search=Passive()),
    "gp": Method(student=_GP, opening=Sobol()),
    "gp_tuned": Method(student=PerOutput(GaussianProcess(tuned=True)), opening=Sobol()),
    "gp_sobol": Method(student=_GP, criterion=None, search=Sobol(), opening=Sobol()),
}


def resolve_method(method: str | Method) -> Method:
    """Look `method` up in `METHODS`; return a `Method` unchanged."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in METHODS:
        remedy = select_remedy(python=", or pass a Method.", command=".")
        raise ValueError(f"Unknown method {method!r}. Choose one of {', '.join(METHODS)}{remedy}")
    return METHODS[method]
