"""The Gaussian process on inducing points, whose cost is linear in the number of readings.

The function is the kernel's interpolant through its values at M of the measured points. In the
basis φ(x) = L⁻¹ k(inducing, x), with L Lᵀ their covariance, that is a linear model with J = 1 +
Σ φφᵀ / noise. The prior variance that the interpolant leaves unexplained counts as noise, as in
FITC (Snelson and Ghahramani, 2006), and stays in the belief.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from fisher_design.beliefs.kernel import KernelBelief, evaluate_in_blocks
from fisher_design.linalg import build_identity, predict_left_out
from fisher_design.measurements import Measurements
from fisher_design.students.kernel.covariance import Covariance
from fisher_design.students.kernel.exact import ExactPosterior

ALWAYS_EXACT_POINTS, MAX_EXACT_POINTS = 400, 3000
"""Inducing points are tried above the first number of readings, and required above the second.
They are then selected from that many readings, and number at most half as many."""
INDUCING_TOLERANCE = 10
"""Points are added until no unexplained variance exceeds the noise variance times this, over n."""
MAX_WARP_EVIDENCE_BIAS = 0.1
"""Linearizing a warp at noisy readings biases the mean, and inflates the log evidence by about the
sum of its log slopes' squared errors. Above this sum, one Gauss-Newton step follows."""
SPARSE_CHUNK_ROWS = 2048


def compute_posterior(covariance: Covariance, data: Measurements) -> Posterior:
    posterior, warp = _solve_linearized(covariance, data), covariance.warp
    if warp is None:
        return posterior
    points = warp(posterior.fitted_values)[0]
    points = points.clamp(warp.center - warp.radius, warp.center + warp.radius)
    slope_ratios = warp.compute_latent(points)[1] / warp.compute_latent(data.Y)[1]
    if not slope_ratios.log().square().sum() > MAX_WARP_EVIDENCE_BIAS:
        return posterior
    del posterior  # at the largest sizes, two would not fit in memory
    return _solve_linearized(replace(covariance, linearization_points=points), data)


def _solve_linearized(covariance: Covariance, data: Measurements) -> Posterior:
    """Return the sparse posterior if n / 2 inducing points suffice or n is too large for exact."""
    n, M = len(data), MAX_EXACT_POINTS // 2
    if n <= ALWAYS_EXACT_POINTS:
        return ExactPosterior(covariance, data)
    rows = data.sample_row_indices(MAX_EXACT_POINTS, latest_count=MAX_EXACT_POINTS // 4)
    Z, std = covariance.metric(data.X[rows]), covariance.compute_latent_data(data)[1][rows].sqrt()
    tolerance = INDUCING_TOLERANCE / n
    pivots, factor = _select_pivots(evaluate_in_blocks(covariance, Z, Z), std, tolerance)
    if n <= MAX_EXACT_POINTS and len(pivots) > n // 2:
        return ExactPosterior(covariance, data)
    return SparsePosterior(covariance, data, Z[pivots[:M]], factor[:M, :M].clone())


def _select_pivots(K: Tensor, noise_std: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Return the pivot rows of `K`, which is overwritten, and the Cholesky factor of their block.

    Given those rows, each other row's variance is at most `tolerance` times its `noise_std`².
    """
    K = K.div_(noise_std).div_(noise_std.T)
    tolerance = max(tolerance, 1e-13 * float(K.diagonal().max()))
    L, order, rank, _ = dpstrf(K.cpu().numpy().T, tol=tolerance, lower=1, overwrite_a=1)
    rows = torch.as_tensor(order[:rank] - 1, device=K.device).long()
    return rows, K.new_tensor(L[:rank, :rank]).tril() * noise_std[rows]


class SparsePosterior:
    """As `ExactPosterior`, on `inducing` points in metric coordinates with Cholesky `factor` L."""

    def __init__(
        self, covariance: Covariance, data: Measurements, inducing: Tensor, factor: Tensor
    ) -> None:
        self.covariance, self.data, self.inducing, self.factor = covariance, data, inducing, factor
        chunks = covariance.metric(data.X).split(SPARSE_CHUNK_ROWS)
        blocks = (evaluate_in_blocks(covariance, chunk, inducing) for chunk in chunks)
        self.G = [solve_triangular(factor, K.T, upper=False).T for K in blocks]
        unexplained = covariance.prior_variance - _compute_squared_norms(self.G)
        self.y, self.reading_noise, slopes = covariance.compute_latent_data(data)
        # Without this floor, noise-free readings at the inducing points would dominate the others.
        self.noise = self.reading_noise + unexplained.clamp_min(unexplained.mean().abs())
        whitening = self.noise.rsqrt()
        y, self.information = self.y * whitening, torch.zeros_like(factor)
        for G, scales in zip(self.G, whitening.split(SPARSE_CHUNK_ROWS), strict=True):
            G.mul_(scales)
            self.information.addmm_(G.T, G)
        self.information.diagonal().mul_(1 + 1e-13).add_(1e-9)
        self.root = cholesky(self.information + build_identity(factor))
        Gy = sum(G.T @ chunk for G, chunk in zip(self.G, y.split(SPARSE_CHUNK_ROWS), strict=True))
        self.theta = torch.cholesky_solve(Gy, self.root)  # type: ignore[arg-type]
        self.residuals = y - torch.cat([G @ self.theta for G in self.G])
        chi_square = self.residuals.square().sum() + self.theta.square().sum()
        log_volume = self.root.diagonal().log().sum() - (whitening * slopes).log().sum()
        self.log_evidence = float(-chi_square / 2 - log_volume)

    def build_belief(self) -> KernelBelief:
        """Treat the data as readings of the inducing points alone, with a full noise covariance."""
        noise = torch.cholesky_inverse(cholesky(self.information))
        factor = self.factor @ cholesky(noise + build_identity(noise))
        alpha = solve_triangular(self.factor.T, self.theta, upper=True)
        typical_noise = self.covariance.likelihood.compute_typical_noise(self.data)
        return self.covariance.build_belief(self.inducing, factor, alpha, typical_noise)

    @property
    def fitted_values(self) -> Tensor:
        return self.y - self.residuals * self.noise.sqrt()

    def predict_left_out(self) -> tuple[Tensor, Tensor]:
        whitened = (solve_triangular(self.root, G.T, upper=False).T for G in self.G)
        precisions = (1 - _compute_squared_norms(whitened)).clamp_min(1e-9) / self.noise
        coefficients = self.residuals / self.noise.sqrt()
        return predict_left_out(self.y, coefficients, precisions, self.reading_noise)


type Posterior = ExactPosterior | SparsePosterior


def _compute_squared_norms(chunks: Iterable[Tensor]) -> Tensor:
    return torch.cat([torch.linalg.vector_norm(G, dim=1, keepdim=True).square() for G in chunks])
