"""The multilayer perceptron, with its pruning and growth."""

from fisher_design.students.perceptron.student import Perceptron

__all__ = ["Perceptron"]
