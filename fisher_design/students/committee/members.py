"""The default contenders of `method="auto"`. docs/methods.md says what each one suits."""

from dataclasses import replace

from fisher_design.laplace.training import LevenbergMarquardt
from fisher_design.students.cascade import CascadeNetwork
from fisher_design.students.kernel import KernelStudent
from fisher_design.students.perceptron import Perceptron
from fisher_design.students.polynomial import SparsePolynomial

_PERCEPTRON = Perceptron(
    hidden=4, max_hidden=24, skip=True, bent=True, sparsity=2.0, trainer=LevenbergMarquardt(0.2)
)
PERCEPTRONS = (
    replace(_PERCEPTRON, unit="tanh", degree=2),
    replace(_PERCEPTRON, unit="sine", degree=2),
    replace(_PERCEPTRON, unit="bump"),
    replace(_PERCEPTRON, unit="product", hidden=3),
)
CASCADES = (CascadeNetwork(depth=0.9), CascadeNetwork(depth=0.6))
OTHERS = (
    SparsePolynomial(),
    KernelStudent(bent=True),
    KernelStudent(bent=True, rank=2),
    KernelStudent(profiles=("matern52",)),
)
"""The last is the fallback. It has no output warp, since a warp could absorb an outlier."""
