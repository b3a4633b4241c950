"""Model inversion: the feasible inputs whose predictions are closest to requested outputs."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fisher_design.chunks import evaluate_in_chunks
from fisher_design.fitting.result import Fit
from fisher_design.model.context import OUTPUT_RESOLUTION, PredictionContext, apply_log_scale
from fisher_design.model.gradient import linearize_rows
from fisher_design.randomness import create_generator
from fisher_design.space.domain import Domain
from fisher_design.space.parameters import Value

SOLVER_MAX_STARTS, SOLVER_CANDIDATE_COUNT = 6, 1024
"""Each start is the best of a set of candidates, which halves each time, for variety. Empirical."""
SOLVER_NEIGHBOR_STARTS, SOLVER_NEIGHBOR_RADIUS = 4, 0.05
"""In a discrete space, the extra starts per start, at perturbations of the best solution."""
SOLVER_MAX_STEPS, SOLVER_COST_TOLERANCE = 40, 1e-5
"""Levenberg-Marquardt stops after these steps, or at this relative change of the cost."""
SOLVER_INITIAL_DAMPING, SOLVER_MIN_DAMPING, SOLVER_DAMPING_FACTORS = 1e-3, 1e-8, (0.1, 10.0)
"""The relative damping, and its factors after an accepted and after a rejected step."""
SOLVER_CONSTRAINT_PENALTY, SOLVER_MAX_ACTIVE_SET_UPDATES = 1e7, 10
"""The penalty on an active constraint, relative to the cost's curvature; updates per step."""
SOLVER_MIN_SUCCESS_RATIO = 0.5
"""Points whose success probability is below this fraction of its maximum are excluded."""
SOLVER_MAX_CHUNK_ROWS, SOLVER_MAX_CHUNK_ELEMENTS = 2048, 2**23
"""Limits on the rows and the Jacobian entries in one batch, which bound memory."""
REACHED_MAX_Z_SCORE, REACHED_STD_FLOOR = 2, 100
"""A solution's maximum RMS z-score, and the floor on its std in units of `OUTPUT_RESOLUTION`."""


def solve_inputs(
    context: PredictionContext, table: pd.DataFrame, fixed: Mapping[str, Value], weights: Tensor
) -> pd.DataFrame:
    """Return the result of `FittedModel.solve` for a parsed `table` and m output `weights`."""
    fit, encoding = context.fit, context.encoding
    nonempty = table.notna().any(axis=1).to_numpy()
    goal = torch.tensor(table.to_numpy(float)[nonempty])
    solver = _Solver(context, encoding.build_domain(encoding.encode_fixed_values(fixed)))
    inputs = context.decode_feasible(solver.solve_rows(goal, weights), fixed)
    X = encoding.encode(inputs)
    mean = evaluate_in_chunks(fit.belief.mean, X)
    result = pd.concat([inputs, pd.DataFrame(mean.numpy(), columns=context.columns)], axis=1)
    result = result.set_axis(np.flatnonzero(nonempty)).reindex(range(len(table)))
    name, reached = "reached", np.zeros(len(table), bool)
    while name in result:
        name += "_"
    reached[nonempty] = _is_reached(fit, X, mean, goal).numpy()
    return pd.concat([result, pd.Series(reached, name=name)], axis=1).set_axis(table.index)


def _is_reached(fit: Fit, X: Tensor, mean: Tensor, goal: Tensor) -> Tensor:
    floor = REACHED_STD_FLOOR * OUTPUT_RESOLUTION * fit.output_std * mean.where(fit.links.log, 1.0)
    variance = evaluate_in_chunks(fit.belief.variance, X) + floor.square()
    return ((mean - goal).square() / variance).nanmean(1) <= REACHED_MAX_Z_SCORE**2


class _Solver:
    """Constrained Levenberg-Marquardt with multiple starts, batched over rows.

    In the private methods, `goal` is n x m with logarithms taken, and `scale` multiplies residuals.
    """

    def __init__(self, context: PredictionContext, domain: Domain) -> None:
        self.fit, self.encoding, self.domain = context.fit, context.encoding, domain
        X = domain.sample(SOLVER_CANDIDATE_COUNT, create_generator(0, "success"))
        max_success = evaluate_in_chunks(self.fit.predict_success, X).max()
        self.min_success = max_success * SOLVER_MIN_SUCCESS_RATIO
        # The constraints A x ≤ b include the bounds.
        low, high = domain.bounds
        eye = torch.eye(len(low)).to(low)
        self.A = torch.cat([self.encoding.A, eye, -eye])
        self.b = torch.cat([self.encoding.b, high, -low])

    def solve_rows(self, goal: Tensor, weights: Tensor) -> Tensor:
        """Minimize the weighted squared residual from each row of `goal` (NaN where free)."""
        goal = apply_log_scale(self.fit, goal)
        weights = weights * ~goal.isnan()
        scale = (weights / (weights @ self.fit.output_std.square() + 1e-300)[:, None]).sqrt()
        jacobian_size = goal.shape[1] * self.domain.bounds.shape[1]
        size = max(1, min(SOLVER_MAX_CHUNK_ROWS, SOLVER_MAX_CHUNK_ELEMENTS // jacobian_size))
        chunks = zip(goal.nan_to_num().split(size), scale.split(size), strict=True)
        return torch.cat([self._run_multistart(*chunk) for chunk in chunks])

    def _predict(self, X: Tensor) -> Tensor:
        values = apply_log_scale(self.fit, self.fit.belief.mean(X))
        is_allowed = self.fit.predict_success(X.detach()) >= self.min_success
        return values.where(is_allowed[:, None], torch.nan)

    def _run_multistart(self, goal: Tensor, scale: Tensor) -> Tensor:
        """Return each row's best local minimum, n x d. A converged row gets no further starts."""
        domain, rng = self.domain, create_generator(0, "solve")
        is_discrete = bool(domain.discrete or domain.one_hot)
        X = domain.sample(1, rng).repeat(len(goal), 1)
        cost = torch.full_like(X[:, 0], torch.inf)
        for attempt in range(SOLVER_MAX_STARTS * (1 + SOLVER_NEIGHBOR_STARTS * is_discrete)):
            if not len(rows := (cost > OUTPUT_RESOLUTION**2).nonzero()[:, 0]):
                break
            problem = goal[rows], scale[rows]
            if attempt < SOLVER_MAX_STARTS:
                candidates = domain.candidates(SOLVER_CANDIDATE_COUNT >> attempt, rng)
                start = self._select_start(candidates, *problem)
                if domain.discrete and attempt % 2:
                    start = domain.project_points(self._minimize(start, *problem, relaxed=True)[0])
            else:
                start = domain.sample_neighbors(X[rows], SOLVER_NEIGHBOR_RADIUS, rng)
            new_X, new_cost = self._minimize(start, *problem)
            improved = new_cost < cost[rows]
            X[rows[improved]], cost[rows[improved]] = new_X[improved], new_cost[improved]
        return X

    def _select_start(self, candidates: Tensor, goal: Tensor, scale: Tensor) -> Tensor:
        values, weights = evaluate_in_chunks(self._predict, candidates), scale.square()
        center = values.nanmean(0)
        values, goal = values - center, goal - center
        cost = weights @ values.square().T - 2 * (weights * goal) @ values.T
        return candidates[cost.nan_to_num(torch.inf).argmin(1)]

    def _minimize(
        self, X: Tensor, goal: Tensor, scale: Tensor, relaxed: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return local minima and their costs. Ordered discrete columns move only if `relaxed`."""
        domain = self._relaxed_domain if relaxed else self.domain
        width = (domain.bounds[1] - domain.bounds[0]) * domain.continuous_mask
        X, (values, jacobians) = X.clone(), linearize_rows(self._predict, X)
        cost = ((values - goal) * scale).square().sum(1)
        damping = torch.full_like(cost, SOLVER_INITIAL_DAMPING)
        rows = (cost > OUTPUT_RESOLUTION**2).nonzero()[:, 0]
        for _ in range(SOLVER_MAX_STEPS if width.any() else 0):
            if not len(rows):
                break
            J = (jacobians[rows] * scale[rows, :, None] * width).nan_to_num(0, 0, 0)
            residual = (values[rows] - goal[rows]) * scale[rows]
            slack = self.b - X[rows] @ self.A.T
            step = _compute_step(J, residual, damping[rows], self.A * width, slack)
            new_X = domain.project_points(X[rows] + step * width)
            new_values, new_jacobians = linearize_rows(self._predict, new_X)
            new_cost = ((new_values - goal[rows]) * scale[rows]).square().sum(1)
            decrease = cost[rows] - new_cost
            accepted = decrease > 0
            updated = rows[accepted]
            X[updated], values[updated], jacobians[updated], cost[updated] = (
                new[accepted] for new in (new_X, new_values, new_jacobians, new_cost)
            )
            factor = torch.where(accepted, *SOLVER_DAMPING_FACTORS)
            damping[rows] = (damping[rows] * factor).clamp_min(SOLVER_MIN_DAMPING)
            stalled = decrease.abs() < SOLVER_COST_TOLERANCE * cost[rows]
            rows = rows[(cost[rows] > OUTPUT_RESOLUTION**2) & ~stalled]
        return X, cost

    @cached_property
    def _relaxed_domain(self) -> Domain:
        d = self.domain
        return Domain(d.bounds, one_hot=d.one_hot, constraints=d.constraints, fixed=d.fixed)


def _compute_step(J: Tensor, residual: Tensor, damping: Tensor, A: Tensor, slack: Tensor) -> Tensor:
    """Minimize |residual + J δ|² + damping |δ|² subject to A δ ≤ slack, for each row.

    This is a primal-dual active set: each solve penalizes the constraints that the last violated.
    """
    norms = A.norm(dim=1)
    A, slack = (A / norms[:, None])[norms > 0], (slack / norms)[:, norms > 0]
    curvature, descent = J.mT @ J, -(residual[:, None] @ J)[:, 0]
    magnitude = J.square().sum((1, 2))[:, None] + descent.norm(dim=1, keepdim=True) + 1e-100
    curvature = curvature + (damping[:, None] * magnitude).expand_as(descent).diag_embed()
    active = slack < 1e-9
    for _ in range(SOLVER_MAX_ACTIVE_SET_UPDATES):
        penalty = SOLVER_CONSTRAINT_PENALTY * magnitude * active
        system = curvature + (A.T * penalty[:, None]) @ A
        step = torch.linalg.solve_ex(system, descent + (penalty * slack) @ A).result
        step = step.nan_to_num(0, 0, 0)
        active, previous = step @ A.T > slack, active
        if active.equal(previous):
            break
    return step
