from .botorch.acquisition import qEntropyReduction, qTraceReduction
from .botorch.models import Committee, PrunedMLP
from .criteria import Entropy, ReferencePoint, Trace, Variance
from .laplace.backprop import BackPropagation
from .laplace.training import LevenbergMarquardt
from .method import Method
from .outputs.declarations import BinaryOutput, CurveOutput, Output
from .regressor import Regressor
from .searches.eigendirection import Eigendirection
from .searches.multi_point import MultiPoint
from .searches.optimum import Optimum
from .searches.parametric import Parametric
from .searches.passive import Passive, Sobol
from .space.sphere import Sphere
from .students.bootstrap import Bootstrap
from .students.linear import GibbsPerceptron, LinearPerceptron
from .students.module import ModuleStudent
from .students.perceptron import Perceptron

__all__ = [
    "BackPropagation",
    "BinaryOutput",
    "Bootstrap",
    "Committee",
    "CurveOutput",
    "Eigendirection",
    "Entropy",
    "GibbsPerceptron",
    "LevenbergMarquardt",
    "LinearPerceptron",
    "Method",
    "ModuleStudent",
    "MultiPoint",
    "Optimum",
    "Output",
    "Parametric",
    "Passive",
    "Perceptron",
    "PrunedMLP",
    "ReferencePoint",
    "Regressor",
    "Sobol",
    "Sphere",
    "Trace",
    "Variance",
    "qEntropyReduction",
    "qTraceReduction",
]
