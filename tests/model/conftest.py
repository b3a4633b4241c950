from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from fisher_design import BinaryOutput, Output
from fisher_design.design import fit
from fisher_design.measurements import Measurements
from fisher_design.method import resolve_method
from fisher_design.model.fitted import FittedModel
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Choice, Constraint, Derived, Fixed, Range
from fisher_design.space.target import Target


class SyntheticStudy:
    """A parameter space, and for each output its true function of a table of inputs."""

    def __init__(self, parameters, outputs, constraints=(), noise=0.01):
        self.encoding, self.outputs, self.noise = Encoding(parameters, constraints), outputs, noise

    def sample_points(self, n, seed=1):
        return pd.DataFrame(
            self.encoding.decode_points(self.encoding.build_domain().sample_sobol(n, seed=seed))
        )

    def compute_truth(self, rows):
        return pd.DataFrame({o.name: f(rows) for o, f in self.outputs.items()}).astype(float)

    def fit_model(self, method="min_entropy", n=40, perturb=None, is_failure=None):
        encoding, rows, outputs = self.encoding, self.sample_points(n, seed=0), list(self.outputs)
        Y = self.compute_truth(rows)
        for k, output in enumerate(outputs):
            noise = self.noise * np.random.default_rng(k).normal(size=n)
            if isinstance(output, Output):
                noisy = Y[output.name] + noise * (Y[output.name] if output.scale == "log" else 1)
                Y[output.name] = noisy.clip(*output.range)
        X, Y = encoding.encode(rows), torch.tensor((perturb(rows, Y) if perturb else Y).to_numpy())
        failed = torch.tensor(is_failure(rows).to_numpy() if is_failure else np.zeros(n, bool))
        fitted = fit(
            resolve_method(method).student,
            Measurements(X[~failed], Y[~failed]),
            bounds=encoding.bounds,
            target=Target.from_space(encoding.build_domain()),
            seed=0,
            outputs=outputs,
            failed=X[failed],
        )
        names = [output.name for output in outputs]
        return FittedModel(
            encoding, names, fitted, output_columns=dict(zip(names, outputs, strict=True))
        )


MIXED_STUDY = SyntheticStudy(
    [
        Range("a", 0, 1),
        Range("b", 0, 1),
        Range("dose", 0.1, 10, scale="log"),
        Range("share", 0.1, 0.9, scale="logit"),
        Range("coats", 1, 4, value_type=int),
        Choice("metal", ("tin", "zinc", "Fe³⁺")),
        Choice("baked", (False, True)),
        Fixed("lab", "north"),
        Derived("rest", {"a": -1, "b": -1}, 1.2),
    ],
    {
        Output("y"): lambda p: p.a + np.log(p.dose) / 4 + 0.2 * p.coats + (p.metal == "zinc"),
        Output("rate", scale="log"): lambda p: p.dose**0.5 * np.exp(p.b + 0.3 * p.baked),
        Output("yield", bounds=(0, 1)): lambda p: (
            0.5 * p.a + p.b + np.log(p.share / (1 - p.share)) / 8
        ),
        BinaryOutput("passed"): lambda p: p.a > p.b,
    },
    [Constraint({"a": 1, "b": 1}, 1.2)],
)
"""Every kind of parameter and of output. Each latent function is linear in the encoded inputs."""


@pytest.fixture
def make_study():
    return SyntheticStudy


@pytest.fixture
def mixed_study():
    return MIXED_STUDY


@pytest.fixture(scope="session")
def get_mixed_model():
    """A cached function from a method's name to its model of `MIXED_STUDY`."""
    return cache(lambda method="min_entropy": MIXED_STUDY.fit_model(method))
