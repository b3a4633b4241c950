"""The keys that saved studies and seeded results depend on. A renaming must keep every one."""

import json

import pytest
import torch

import fisher_design as fd
from fisher_design.digest import compute_digest
from fisher_design.measurements import Measurements
from fisher_design.method import METHODS
from fisher_design.serialization.registry import PARTS, describe_part, map_saved_fields
from fisher_design.space.target import Target
from fisher_design.students.base import Task
from fisher_design.students.cascade import CascadeNetwork

SAVED_FIELDS = {
    "Method": "student criterion search opening",
    "Bootstrap": "student fits",
    "CascadeNetwork": "depth",
    "CommitteeStudent": "contenders",
    "GaussianProcess": "tuned",
    "GibbsPerceptron": "decay temperature input_variance",
    "KernelStudent": "profiles rank bent",
    "ModuleStudent": "module scales",
    "PerOutput": "student",
    "Perceptron": "hidden max_hidden unit degree skip bent sparsity threshold restarts trainer",
    "BackPropagation": "cycles rate check_every",
    "LevenbergMarquardt": "tolerance",
    "MultiPoint": "rate power origin",
    "Optimum": "candidates rounds leaders tolerance replicates",
    "Parametric": "components min_width steps",
}
WITHOUT_FIELDS = (
    "LinearPerceptron SparsePolynomial Entropy ReferencePoint Trace Variance Eigendirection "
    "Passive Sobol"
)


def test_parts_keep_their_saved_keys():
    expected = SAVED_FIELDS | dict.fromkeys(WITHOUT_FIELDS.split(), "")
    assert {name: " ".join(map_saved_fields(PARTS[name])) for name in expected} == expected


def test_saved_warm_starts_of_auto_stay_valid():
    """If this changes, every saved `auto` study is fitted anew, which the changelog must say."""
    assert compute_digest(json.dumps(describe_part(METHODS["auto"].student))) == "2a847273295e86ce"


@pytest.mark.parametrize(
    ("kind", "key"),
    [(CascadeNetwork, "CascadeNetwork(depth=0.9)"), (fd.Perceptron, "sigmoid network")],
)
def test_random_stream_does_not_depend_on_names(kind, key, monkeypatch):
    class Renamed(kind):
        name = "another name"

    keys, original = [], Task.create_rng
    monkeypatch.setattr(
        Task, "create_rng", lambda task, key: keys.append(key) or original(task, key)
    )
    X = torch.linspace(-1, 1, 8, dtype=torch.float64)[:, None]
    Renamed().train(Task(Measurements(X, X.sin()), X[[0, -1]], Target(X), seed=0), None)
    assert set(keys) == {key}
