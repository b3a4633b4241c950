"""The probability of meeting a spec: at a point, and as a fraction of Q."""

from functools import partial

import torch
from torch import Tensor
from torch.special import ndtri

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.fitting.result import Fit
from fisher_design.randomness import draw_sobol
from fisher_design.space.pool import Space
from fisher_design.spec import Spec, compute_interval_probability, sample_population

SPEC_QMC_SAMPLE_COUNT = 256
"""The number of quasi-random samples of the error that is correlated between outputs."""
SPEC_CHUNK_ELEMENTS = 4096
"""The maximum of rows x constrained columns in one evaluation, which bounds memory."""


def compute_spec_probability(fit: Fit, spec: Spec, X: Tensor) -> Tensor:
    """Return the joint probability that the true outputs meet every limit: n x d to n.

    The outputs are independent given the correlated error, so only that is integrated numerically.
    """
    probabilities = []
    for rows in X.split(max(1, SPEC_CHUNK_ELEMENTS // len(spec.columns))):
        factors, variance = fit.factorize_latent_covariance(rows, spec.columns)
        samples = X.new_zeros(1, 0)
        if rank := factors.shape[-1]:
            uniform = draw_sobol(SPEC_QMC_SAMPLE_COUNT, rank, seed=0, like=X)
            samples = ndtri(uniform.clamp_min(1e-12))
        margins = spec.compute_margins(rows)[:, None] - (samples @ factors.mT)[:, :, None]
        conditional = compute_interval_probability(margins, variance[:, None])
        probabilities.append(conditional.prod(-1).mean(1))
    return torch.cat(probabilities)


def estimate_spec_share(
    fit: Fit, spec: Spec, space: Space, level: float
) -> tuple[float, float, float]:
    """Return the expected fraction of Q that meets `spec`, and its lower and upper bounds.

    The bounds count the points whose probability is at least (1 ± `level`) / 2, as if the model's
    errors were perfectly correlated. If Q is subsampled, they also cover the sampling error.
    """
    target = sample_population(fit, space)
    probability = evaluate_in_chunks(partial(compute_spec_probability, fit, spec), target.points)
    weights, tail = target.weights, (1 - level) / 2
    mean = float(weights @ probability)
    low, high = (float(weights[m].sum()) for m in (probability >= 1 - tail, probability > tail))
    variance = mean * max(1 - mean, 0) * float(weights.square().sum()) * (target is not fit.target)
    margin = -float(ndtri(torch.tensor(tail))) * variance**0.5
    return min(mean, 1), max(min(low, mean - margin), 0), min(max(high, mean + margin), 1)
