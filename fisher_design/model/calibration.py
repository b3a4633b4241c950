"""The posterior of the inputs, given observed outputs.

The sampler is tempered sequential Monte Carlo (SMC) with differential-evolution moves. Unlike the
MCMC samplers of libraries, it handles choices, equality constraints and multiple modes together,
and it evaluates the model on all particles in one call.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.special import log_ndtr

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.fitting.result import Fit
from fisher_design.linalg import build_identity
from fisher_design.model.context import OUTPUT_RESOLUTION, PredictionContext, apply_log_scale
from fisher_design.observation.links import PROBIT_THRESHOLD
from fisher_design.randomness import draw_normal, draw_uniform
from fisher_design.remedies import warn_caller
from fisher_design.space.domain import Domain
from fisher_design.space.encoding import Encoding
from fisher_design.tables.frames import Table

SMC_MIN_PARTICLES, SMC_MAX_TEMPERING_STEPS, SMC_ESS_FRACTION = 500, 60, 0.5
"""Each tempering step reduces the effective sample size (ESS) to this fraction of the particles."""
SMC_ACCEPTED_MOVES, SMC_MAX_SWEEPS = 3, 40
"""At each temperature, sweeps stop once the mean number of accepted moves reaches the first."""
SMC_STEP_SCALE = 2.38
"""Divided by √(2d), the standard factor on the difference of two particles."""
SMC_MODE_JUMP_INTERVAL = 8
"""Every k-th particle steps by the unscaled difference, to change mode. Empirical."""
SMC_PRIOR_PROPOSAL_INTERVAL = 5
"""Every k-th sweep proposes from the prior. Empirical."""
CALIBRATION_MISFIT_THRESHOLD = 4
"""The RMS standardized residual above which the model does not explain an observation."""

LogLikelihood = Callable[[Tensor], Tensor]


def parse_observation(
    context: PredictionContext, observed: Table, std: Any
) -> tuple[Tensor, Tensor]:
    """Return the observed values and their standard deviations: m each, NaN where absent."""
    table = context.parse_outputs(observed, "observed outputs")
    if len(table) != 1 or table.isna().all(axis=None):
        raise ValueError(
            f"`observed` must be one row with at least one reading, not {len(table)} rows with "
            f"{table.count().sum()}. For replicates, pass their mean and its standard error."
        )
    values = torch.tensor(table.to_numpy(float)[0])
    invalid = (values != 0) & (values != 1) & ~values.isnan() & context.fit.links.binary
    if invalid.any():
        invalid_values = table.iloc[0, invalid.numpy()].to_dict()
        raise ValueError(f"`observed` has {invalid_values}; a binary output is True or False.")
    if not isinstance(std, Mapping | pd.Series | pd.DataFrame):
        std = {str(name): std for name in (observed.keys() if np.ndim(std) else context.columns)}
    if isinstance(std, Mapping):
        arrays = {name: value for name, value in std.items() if np.ndim(value)}
        std = context.broadcast_curves({k: v for k, v in std.items() if k not in arrays}) | arrays
    stds = context.parse_outputs(std, "entries of `std`", positive=False)
    if len(stds) != 1 or (stds < 0).any(axis=None):
        raise ValueError(
            "`std` must be one number of 0 or more, or a dict with one for each output; got "
            f"{len(stds)} per output, with minimum {stds.min(axis=None)!s}."
        )
    return values, torch.tensor(stds.to_numpy(float)[0])


def build_log_likelihood(fit: Fit, observed: Tensor, std: Tensor) -> LogLikelihood:
    """Map points (n x d) to the log density of the `observed` outputs (m, NaN where absent).

    The model's variance adds to that of `std` (m, in the user's units; NaN for the model's noise).
    Binary readings and readings on a bound are censored observations of the latent value, and are
    treated as independent of the other readings.
    """
    links, latent = fit.links, fit.latent
    value = apply_log_scale(fit, observed)
    stated_noise = torch.where(links.log, std / observed, std).square()
    stated_noise = stated_noise.masked_fill(links.binary, math.nan)
    side = (value >= links.high).double() - (value <= links.low).double()
    limit = value.clamp(links.low, links.high).masked_fill(links.binary, PROBIT_THRESHOLD)
    exact = (~observed.isnan() & (side == 0)).nonzero()[:, 0].tolist()
    censored = (~observed.isnan() & (side != 0)).nonzero()[:, 0].tolist()
    noise_floor = (OUTPUT_RESOLUTION * fit.output_std) ** 2

    def compute_log_likelihood(X: Tensor) -> Tensor:
        residual = latent.mean(X) - limit
        noise = stated_noise.where(~stated_noise.isnan(), latent.noise(X)) + noise_floor
        total = X.new_zeros(len(X))
        if censored:
            z_scores = side * residual / (latent.variance(X) + noise).sqrt()
            total += log_ndtr(z_scores[:, censored]).sum(1)
        if exact:
            factors, variance = fit.factorize_latent_covariance(X, exact)
            total += _compute_log_density(residual[:, exact], factors, variance + noise[:, exact])
        return total.nan_to_num(-torch.inf, neginf=-torch.inf)

    return compute_log_likelihood


def warn_of_misfit(fit: Fit, X: Tensor, observed: Tensor, std: Tensor) -> None:
    """Warn if even the best of the samples `X` has large standardized residuals."""
    X, belief = X[:SMC_MIN_PARTICLES], fit.belief
    variance = belief.variance(X) + std.square().where(~std.isnan(), belief.noise(X))
    variance = variance + (OUTPUT_RESOLUTION * fit.output_std) ** 2
    squares = ((belief.mean(X) - observed).square() / variance)[:, ~fit.links.binary]
    if (residual := float(squares.nanmean(1).min().sqrt())) > CALIBRATION_MISFIT_THRESHOLD:
        warn_caller(
            f"No feasible inputs explain `observed`: the smallest residual is {residual:.3g} "
            "standard deviations, so the samples are unreliable. Check units, `std` and ranges."
        )


def _compute_log_density(residual: Tensor, F: Tensor, D: Tensor) -> Tensor:
    """Return each row's log density under N(0, F Fᵀ + diag D), up to a constant."""
    residual, F = (residual / D.sqrt())[..., None], F / D.sqrt()[..., None]
    factor = torch.linalg.cholesky_ex(F.mT @ F + build_identity(F)).L
    loadings = torch.cholesky_solve(F.mT @ residual, factor)
    squares = (residual - F @ loadings).square().sum((1, 2)) + loadings.square().sum((1, 2))
    return -(squares + D.log().sum(1)) / 2 - factor.diagonal(dim1=1, dim2=2).log().sum(1)


def _find_temperature_increment(scores: Tensor, maximum: float) -> float:
    """Return the increment, up to `maximum`, that leaves `SMC_ESS_FRACTION` of the particles."""

    def compute_excess_ess(log_increment: float) -> float:
        weights = (math.exp(log_increment) * scores[scores.isfinite()]).softmax(0)
        return float(1 / weights.square().sum()) - len(weights) * SMC_ESS_FRACTION

    if compute_excess_ess(math.log(maximum)) > 0:
        return maximum
    return math.exp(brentq(compute_excess_ess, -700, math.log(maximum)))


@dataclass(frozen=True, eq=False)
class SmcSampler:
    """SMC on particles U in the unit cube, where the prior on `domain` is uniform."""

    encoding: Encoding
    domain: Domain
    log_likelihood: LogLikelihood
    rng: torch.Generator

    def sample_posterior(self, n: int) -> Tensor:
        """Return n x d encoded points."""
        U = self._sample_prior(max(n, SMC_MIN_PARTICLES))
        scores, temperature = self._score_particles(U), 0.0
        for _ in range(SMC_MAX_TEMPERING_STEPS):
            increment = _find_temperature_increment(scores, 1 - temperature)
            temperature += increment
            weights = (increment * scores).softmax(0)
            rows = torch.multinomial(weights, len(U), True, generator=self.rng)
            U, scores = self._run_metropolis(U[rows], scores[rows], temperature)
            if temperature > 1 - 1e-12:
                return self.domain.map_from_cube(U[:n])
        raise ValueError(
            f"SMC did not converge in {SMC_MAX_TEMPERING_STEPS} tempering steps; increase `std`, "
            "or check the units of `observed`."
        )

    def _sample_prior(self, n: int) -> Tensor:
        return self.domain.map_to_cube(self.domain.sample(n, self.rng), self.rng)

    def _score_particles(self, U: Tensor) -> Tensor:
        """Return the log likelihoods, with −∞ outside the domain."""
        X = self.domain.map_from_cube(U.clamp(0, 1 - 1e-16))
        feasible = ((U >= 0) & (U < 1)).all(1) & self.encoding.is_feasible(X)
        scores = torch.full_like(U[:, 0], -torch.inf)
        if feasible.any():
            scores[feasible] = evaluate_in_chunks(self.log_likelihood, X[feasible])
        return scores

    def _run_metropolis(
        self, U: Tensor, scores: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        mean_moves = 0.0
        for sweep in range(1, SMC_MAX_SWEEPS + 1):
            use_prior = sweep % SMC_PRIOR_PROPOSAL_INTERVAL == 0
            proposal = self._propose_from_prior(U) if use_prior else self._propose_differences(U)
            new_scores = self._score_particles(proposal)
            log_uniform = draw_uniform(len(U), rng=self.rng, like=U).log()
            accepted = log_uniform < temperature * (new_scores - scores)
            U, scores = proposal.where(accepted[:, None], U), new_scores.where(accepted, scores)
            mean_moves += float(accepted.double().mean())
            if mean_moves >= SMC_ACCEPTED_MOVES:
                break
        return U, scores

    def _propose_differences(self, U: Tensor) -> Tensor:
        """Step by the difference of two particles, which preserves equality constraints."""
        first, second = U[torch.randint(len(U), (2, len(U)), generator=self.rng)]
        mean_factor = SMC_STEP_SCALE / math.sqrt(2 * len(self.encoding.axes))
        factor = mean_factor * (draw_normal(len(U), 1, rng=self.rng, like=U) - 0.5).exp()
        factor[::SMC_MODE_JUMP_INTERVAL] = 1
        return U + factor * (first - second)

    def _propose_from_prior(self, U: Tensor) -> Tensor:
        """Resample one parameter of each particle; constrained parameters form one block."""
        blocks = torch.zeros(U.shape[1], dtype=torch.long)
        for k, axis in enumerate(self.encoding.axes.values()):
            blocks[axis.columns] = -1 if self.encoding.A[:, axis.columns].any() else k
        selected = blocks[torch.randint(len(blocks), (len(U), 1), generator=self.rng)]
        return self._sample_prior(len(U)).where(blocks == selected, U)
