"""The exact Gaussian process, and Newton's method on its evidence."""

import math
from functools import cached_property

import torch
from torch import Tensor

from fisher_design.beliefs.kernel import KernelBelief, compute_squared_distances, evaluate_in_blocks
from fisher_design.laplace.likelihood import MIN_NOISE_VARIANCE
from fisher_design.linalg import predict_left_out
from fisher_design.measurements import Measurements
from fisher_design.students.kernel.covariance import Covariance

MIN_NEWTON_DECREMENT, DECREMENT_POINT_SCALE = 0.1, 1000
"""Tuning stops once step · gradient is under this or under (n / scale)², since a step costs n³."""
MAX_NEWTON_STEP, MIN_NEWTON_DAMPING, NEWTON_DAMPING_FACTOR = 1.5, 2.0, 4
"""The largest change in an entry of η; the damping after a rejected step, and its factor."""


class ExactPosterior:
    """The posterior given all `data`, at a cost of n³. `log_evidence` omits n log(2π) / 2."""

    def __init__(self, covariance: Covariance, data: Measurements) -> None:
        self.covariance, self.data, self.Z = covariance, data, covariance.metric(data.X)
        self.y, self.noise, self.slopes = covariance.compute_latent_data(data)
        K = evaluate_in_blocks(covariance, self.Z, self.Z)
        K.diagonal().mul_(1 + 1e-13).add_(self.noise[:, 0])
        self.factor, has_failed = torch.linalg.cholesky_ex(K.T)
        z = torch.linalg.solve_triangular(self.factor, self.y, upper=False)
        self.alpha = torch.linalg.solve_triangular(self.factor.T, z, upper=True)
        value = -z.square().sum() / 2 + (self.slopes[:, 0] / self.factor.diagonal()).log().sum()
        self.log_evidence = -math.inf if has_failed or value.isnan() else float(value)

    def build_belief(self) -> KernelBelief:
        kernel, factor, alpha = self.covariance, self.factor, self.alpha
        noise = kernel.likelihood.compute_typical_noise(self.data)
        if self.log_evidence == -math.inf:  # the matrix needs jitter
            jittered = KernelBelief.from_data(kernel, 0, self.Z, self.y, self.noise[:, 0], noise)
            factor, alpha = jittered.factor, jittered.coefficients
        return kernel.build_belief(self.Z, factor, alpha, noise)

    @property
    def fitted_values(self) -> Tensor:
        return self.y - self.noise * self.alpha

    def predict_left_out(self) -> tuple[Tensor, Tensor]:
        """Return each reading's leave-one-out mean and variance on the latent scale, n x 1."""
        return predict_left_out(self.y, self.alpha, self.inverse.diagonal()[:, None], self.noise)

    @cached_property
    def inverse(self) -> Tensor:
        return torch.cholesky_inverse(self.factor).T  # symmetric, and now row-major


class Hyperposterior(ExactPosterior):
    """The log posterior of the hyperparameters at one η, with its gradient and curvature."""

    def __init__(self, covariance: Covariance, data: Measurements) -> None:
        super().__init__(covariance, data)
        prior_mean, self.prior_std = covariance.structure.build_hyperprior(data.X)
        self.z_scores = (covariance.eta - prior_mean) / self.prior_std
        self.log_posterior = self.log_evidence - float(self.z_scores @ self.z_scores) / 2

    @cached_property
    def derivatives(self) -> tuple[Tensor, Tensor, Tensor]:
        """The gradient, the average information, and -∂α/∂η = K⁻¹ (∂K/∂η) α; η is standardized."""
        covariance, alpha, inverse = self.covariance, self.alpha, self.inverse
        r2 = compute_squared_distances(self.Z, self.Z)
        values, slopes = zip(*(t.evaluate_with_slope(r2) for t in covariance.terms), strict=True)
        total_slope = sum(slopes[1:], start=slopes[0])
        z, u = covariance.metric.compute_derivatives(self.data.X)
        columns = torch.cat([z, u, z * u, torch.ones_like(alpha)], 1)

        def contract_metric(product: Tensor) -> Tensor:
            """Return Σⱼ Mᵢⱼ ∂r²ᵢⱼ/∂η from M @ `columns`, without an n x n array for each η."""
            Mz, Mu, Mzu, M1 = product.split(z.shape[1], 1)
            return 2 * (z * u * M1 - z * Mu - u * Mz + Mzu)

        dense = [*values, *(slope * r2 for slope in slopes)]
        noise_terms = covariance.likelihood.compute_learned_variances(self.data)
        diagonal = noise_terms[..., 0].T * self.slopes.square()
        products = [contract_metric(total_slope @ (columns * alpha))]
        products += [*(M @ alpha for M in dense), diagonal * alpha]
        traces = [
            contract_metric((total_slope * inverse) @ columns).sum(0),
            torch.stack([M.flatten() @ inverse.flatten() for M in dense]),
            inverse.diagonal() @ diagonal,
        ]
        if covariance.warp:
            d_value, d_log_slope = covariance.warp.compute_skew_derivatives(self.data.Y)
            products.insert(1, 2 * (d_log_slope * self.noise * alpha - d_value))
            traces.insert(1, 2 * (inverse.diagonal() * self.noise[:, 0] - 1) @ d_log_slope)
        dK_alpha = torch.cat(products, 1) * self.prior_std
        trace = torch.cat(traces) * self.prior_std
        d_alpha = inverse @ dK_alpha
        curvature = dK_alpha.T @ d_alpha / 2
        curvature.diagonal().add_(1)
        return (alpha[:, 0] @ dK_alpha - trace) / 2 - self.z_scores, curvature, d_alpha

    def find_mode(self, max_steps: int) -> Hyperposterior:
        """Return the result of up to `max_steps` damped Newton steps."""
        best, damping = self, 0.0
        tolerance = max(MIN_NEWTON_DECREMENT, (len(self.data) / DECREMENT_POINT_SCALE) ** 2)
        for _ in range(max_steps):
            gradient, curvature, _ = best.derivatives
            damped = curvature + (damping * self.prior_std.square()).diag()
            step = torch.linalg.solve(damped, gradient)
            if not float(step @ gradient) > tolerance:
                break
            step = step * self.prior_std
            eta = best.covariance.eta + step / (step.abs().max() / MAX_NEWTON_STEP).clamp_min(1)
            eta[-2:].clamp_(min=math.log(MIN_NOISE_VARIANCE))
            candidate = Hyperposterior(Covariance(self.covariance.structure, eta), self.data)
            if candidate.log_posterior > best.log_posterior:
                best, damping = candidate, damping / NEWTON_DAMPING_FACTOR
            else:
                damping = max(NEWTON_DAMPING_FACTOR * damping, MIN_NEWTON_DAMPING)
        return best

    @property
    def occam_penalty(self) -> float:
        """The decrease in log evidence from marginalizing η, by Laplace's approximation."""
        log_determinant = torch.linalg.slogdet(self.derivatives[1]).logabsdet.nan_to_num(1e6, 1e6)
        return float(log_determinant + self.z_scores @ self.z_scores) / 2

    @property
    def inflation(self) -> float:
        """The factor by which the variance at fixed η understates the error.

        Uncertainty in η multiplies the median leave-one-out variance by a factor. That is squared,
        as in Akaike's final prediction error, since fitting η also shrinks the residuals by it.
        """
        _, curvature, d_alpha = self.derivatives
        total = 1 / self.inverse.diagonal()
        added = (torch.linalg.solve(curvature, d_alpha.T).T * d_alpha).sum(1) * total.square()
        conditional = (total - self.noise[:, 0]).clamp_min(1e-300)
        return (1 + float((added / conditional).nan_to_num(posinf=0).median())) ** 2

    def compute_mean_gradients(self) -> Tensor:
        """Return the posterior mean's gradients at the measured points, in metric coordinates."""
        r2 = compute_squared_distances(self.Z, self.Z)
        slope = sum(term.evaluate_with_slope(r2)[1] for term in self.covariance.terms)
        return 2 * (self.Z * (slope @ self.alpha) - slope @ (self.Z * self.alpha))
