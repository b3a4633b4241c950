"""Fig. 3 with the paper's trainer. All runs advance together, so one loop trains every network."""

import torch

import fisher_design as fd
from benchmarks.suites import Row
from benchmarks.suites.fukumizu.experiments import (
    SCORING_INTERVAL,
    SMALL_SIMULATION,
    TWO_UNITS,
    summarize_run,
)
from fisher_design.beliefs.transformed import undo_scaling
from fisher_design.design import propose
from fisher_design.families.network import Network
from fisher_design.laplace import Laplace
from fisher_design.laplace.backprop import tune_hyperparameters
from fisher_design.measurements import Measurements
from fisher_design.method import METHODS
from fisher_design.randomness import create_generator
from fisher_design.scaling import Scaling
from fisher_design.searches.base import Request
from fisher_design.students.perceptron.growth import initialize_network

TRAINER = fd.BackPropagation(cycles=300)


class Run:
    """One seed of one method on the 2-2-1 network, with its training left to the caller."""

    def __init__(self, method_name: str, seed: int) -> None:
        self.method_name, self.seed, self.method = method_name, seed, METHODS[method_name]
        self.curve: list[Row] = []
        self.bench = bench = TWO_UNITS.bench(seed)
        self.seed = seed
        X = propose(
            self.method,
            None,
            bench.space,
            bench.target,
            n=SMALL_SIMULATION.initial,
            index=0,
            seed=seed,
            initial=SMALL_SIMULATION.initial,
        )
        self.data = Measurements(X, bench.measure(X, 0))
        self.scaling = Scaling(bench.space.bounds, self.data.output_mean, self.data.output_std)
        self.estimate = initialize_network(
            Network(2, 1, 2), self.scaled_data, create_generator(seed, "weights")
        )

    @property
    def scaled_data(self) -> Measurements:
        """The data in the network's units."""
        return self.scaling.scale_data(self.data)

    def run_step(self) -> None:
        """Score the trained network, then measure the point that it chooses."""
        bench, X, Y = self.bench, self.data.X, self.data.Y
        self.estimate = tune_hyperparameters(self.estimate, self.scaled_data)
        belief = undo_scaling(Laplace(self.estimate, self.scaled_data).build_belief(), self.scaling)
        if len(X) % SCORING_INTERVAL == 0:
            error = float((belief.mean(bench.test_X) - bench.test_Y).square().mean())
            self.curve.append({"points": len(X), "error": error})
        if len(X) == SMALL_SIMULATION.points:
            return
        request = Request(
            space=bench.space,
            target=bench.target,
            index=len(X),
            excluded_points=X[:0],
            fitted_belief=belief,
            criterion=self.method.criterion,
            output_weights=Y.new_ones(1),
            seed=self.seed,
            initial_count=SMALL_SIMULATION.initial,
        )
        x = self.method.search(request)[None]
        self.data = Measurements(torch.cat([X, x]), torch.cat([Y, bench.measure(x, len(X))]))


def run_backprop(seed_count: int) -> list[Row]:
    """Return one row for each seed of passive and of deterministic learning."""
    runs = [Run(name, seed) for name in ("passive", "deterministic") for seed in range(seed_count)]
    initial = SMALL_SIMULATION.initial
    for point_count in range(initial, SMALL_SIMULATION.points + 1):
        update_count = TRAINER.count_updates(point_count, is_cold=point_count == initial)
        starts, data = [run.estimate for run in runs], [run.scaled_data for run in runs]
        estimates = TRAINER.run_updates(starts, data, range(update_count), update_count)
        for run, estimate in zip(runs, estimates, strict=True):
            run.estimate = estimate
            run.run_step()
    return [
        {"method": run.method_name, "seed": run.seed}
        | summarize_run(run.curve, run.data.X[initial:], run.seed)
        for run in runs
    ]
