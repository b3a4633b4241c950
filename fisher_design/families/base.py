"""A parametric family of functions."""

from abc import ABC, abstractmethod

from torch import Tensor

from fisher_design.families.decay import DecayPrior


class Family(ABC):
    """f(x; θ), with m outputs and a flat vector θ of P weights."""

    def compute_features(self, X: Tensor) -> Tensor:
        """Preprocess the `... x d` inputs. This uses no weights, so training does it once."""
        return X

    @abstractmethod
    def values(self, theta: Tensor, features: Tensor, /) -> Tensor:
        """Return the outputs, `... x m`."""

    @abstractmethod
    def linearise(self, theta: Tensor, features: Tensor, /) -> tuple[Tensor, Tensor]:
        """Return the outputs and their Jacobian G = ∂f/∂θ, `... x m x P`."""

    @property
    @abstractmethod
    def prior(self) -> DecayPrior:
        """The hyperprior on the weights' log variances."""
