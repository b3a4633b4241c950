"""Laplace's approximation: the likelihood, the information matrix J, and the two trainers."""

from fisher_design.laplace.approximation import Estimate, EstimateState, Laplace
from fisher_design.laplace.likelihood import Likelihood

__all__ = ["Estimate", "EstimateState", "Laplace", "Likelihood"]
