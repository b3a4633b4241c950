"""The settings of Fukumizu's experiments, and one run of each."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import fisher_design as fd
from benchmarks.suites import Row
from fisher_design.design import Fit
from fisher_design.laplace import Laplace
from fisher_design.method import METHODS
from fisher_design.problems import COLOUR, PROBLEMS, FunctionProblem
from fisher_design.simulation import Simulation

SCORING_INTERVAL = 5
"""A learning curve is saved at the multiples of this number of points."""


def evaluate_two_units(X: Tensor) -> Tensor:
    """The 2-2-1 target. The paper does not give the weights of its own."""
    x1, x2 = X.T
    return torch.sigmoid(x1 + 0.5 * x2 - 1) + torch.sigmoid(-0.5 * x1 + x2 + 1)


ONE_UNIT = FunctionProblem("1-1-1", torch.sigmoid, {"x1": (-4, 4)}, noise=0.1, normal=True)
TWO_UNITS = FunctionProblem(
    "2-2-1", evaluate_two_units, {"x1": (-16, 16), "x2": (-16, 16)}, noise=0.1, normal=True
)
SMALL_SIMULATION = Simulation(points=100, initial=10, batch_size=1, opening=fd.Passive())


@dataclass(frozen=True)
class Arm:
    """One method on one problem, repeated for the seeds 0 to `seed_count` - 1."""

    problem: FunctionProblem
    simulation: Simulation
    method: fd.Method
    seed_count: int
    records_pruning: bool = False

    def run_seed(self, seed: int) -> Row:
        curve = []
        for step in self.simulation.steps(self.problem, self.method, seed):
            if step.point_count % SCORING_INTERVAL == 0:
                scores = step.scores(calibration=False)
                curve.append({key: scores[key] for key in ("points", "error")})
                if self.records_pruning:
                    curve[-1]["hidden_units"] = scores["hidden_units"]
                    curve[-1] |= compute_condition_numbers(step.fitted)
        return summarize_run(curve, step.fitted.data.X[self.simulation.initial :], seed)


def summarize_run(curve: list[Row], selected_X: Tensor, seed: int) -> Row:
    """Return the learning curve and statistics of the selected inputs, and seed 0's inputs."""
    X = selected_X.numpy()
    distances = np.linalg.norm(X, axis=1)
    row = pd.DataFrame(curve).to_dict("list")
    if X.shape[1] == 1:
        row["tail_fraction"] = np.mean(distances > 3)
    if X.shape[1] == 2:
        row |= {"cell_count": len(np.unique(X.round(), axis=0)), "distance": np.median(distances)}
        row["inputs"] = X if seed == 0 else None
    return row


def compute_condition_numbers(fitted: Fit) -> dict[str, float]:
    """Return those of the paper's J (eq. 8) and of J with weight decay, in standardised units."""
    estimate = fitted.student.estimate(fitted.task, fitted.state.student)
    laplace = Laplace(estimate, fitted.task.data)
    jacobian = torch.cat([chunk for _, chunk in laplace.iterate_jacobians()])
    is_singular = len(jacobian) < len(laplace.J)
    return {
        "condition": torch.inf if is_singular else float(torch.linalg.cond(jacobian)) ** 2,
        "condition_with_decay": float(torch.linalg.cond(laplace.J)),
    }


def _create_method(name: str, student: fd.Perceptron, component_count: int = 4) -> fd.Method:
    if name == "parametric":
        return fd.Method(student=student, search=fd.Parametric(components=component_count))
    if name == "max_variance":
        return replace(METHODS[name], student=fd.Bootstrap(student))
    return replace(METHODS[name], student=student)


def _create_small_arms(problem: FunctionProblem, hidden: int, extra_method: str) -> dict[str, Arm]:
    """As in Section III, the networks have the true size and are neither pruned nor restarted."""
    student, arms = fd.Perceptron(hidden=hidden, threshold=0, restarts=False), {}
    for name in ("passive", "multi_point", "parametric", "reference_point", extra_method):
        batch_size = 3 if name == "max_variance" else 1  # the bootstrap trains 21 networks per fit
        simulation = replace(SMALL_SIMULATION, batch_size=batch_size)
        arms[name] = Arm(problem, simulation, _create_method(name, student), 50)
    return arms


def _create_erf_arms() -> dict[str, Arm]:
    pruned, unpruned = fd.Perceptron(hidden=7), fd.Perceptron(hidden=7, threshold=0)
    search = fd.MultiPoint(rate=1, power=1, origin=0)  # n candidates at n points

    def create_arm(method: fd.Method, batch_size: int = 1) -> Arm:
        simulation = Simulation(points=300, batch_size=batch_size, opening=fd.Passive())
        return Arm(PROBLEMS["erf"], simulation, method, 10, records_pruning=True)

    return {
        "passive": create_arm(_create_method("passive", pruned)),
        "multi_point": create_arm(fd.Method(student=pruned, search=search)),
        "parametric": create_arm(_create_method("parametric", pruned, 5), batch_size=5),
        "multi_point_unpruned": create_arm(fd.Method(student=unpruned, search=search)),
    }


def _create_colour_arms() -> dict[str, Arm]:
    sequential = Simulation(batch_size=1, opening=fd.Passive())
    batched = replace(sequential, batch_size=5)
    return {
        name: Arm(COLOUR, sequential, METHODS[name], 30)
        for name in ("passive", "multi_point", "parametric")
    } | {name: Arm(COLOUR, batched, METHODS[name], 6) for name in ("gp", "gp_tuned")}


EXPERIMENTS = {
    "colour": _create_colour_arms(),
    "erf": _create_erf_arms(),
    "one_unit": _create_small_arms(ONE_UNIT, 1, "max_variance"),
    "two_units": _create_small_arms(TWO_UNITS, 2, "deterministic"),
}
