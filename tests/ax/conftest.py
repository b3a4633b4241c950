import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig, StorageConfig
from ax.storage.sqa_store import db

import fisher_design_ax as fda


class Lab:
    """A smooth test function on the unit square, with factories for its data and clients."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    @staticmethod
    def compute_truth(p):
        return np.sin(2 * p["u"]) + p["u"] * p["v"]

    def measure(self, p):
        return {"y": float(self.compute_truth(p) + 0.01 * self.rng.normal())}

    @staticmethod
    def sample_points(n, seed=1):
        return pd.DataFrame(np.random.default_rng(seed).random((n, 2)), columns=["u", "v"])

    def sample_table(self, n):
        frame = self.sample_points(n)
        return frame.assign(
            y=self.compute_truth(frame) + 0.01 * np.random.default_rng(2).normal(size=n)
        )

    def create_client(
        self,
        method="multi_point",
        measured=0,
        outputs=("y",),
        parameters=None,
        constraints=None,
        storage=None,
        name=None,
        **options,
    ):
        client = Client(storage_config=storage)
        square = [RangeParameterConfig(name, (0, 1), "float") for name in "uv"]
        client.configure_experiment(parameters or square, constraints, name=name)
        options = {"seed": 0, "initial_trials": 8} | options
        fda.configure_design(client, outputs, method=method, **options)
        if measured:
            fda.attach_measurements(client, self.sample_table(measured))
        return client

    @staticmethod
    def suggest_points(client, n=1, **options):
        return pd.DataFrame.from_dict(client.get_next_trials(n, **options), orient="index")

    @staticmethod
    def list_generator_keys(client):
        return [t.generator_run._generator_key for t in client._experiment.trials.values()]

    def compute_rmse(self, client):
        test = self.sample_points(200, seed=9)
        residuals = fda.fitted_model(client).predict(test)["y"] - self.compute_truth(test)
        return residuals.pow(2).mean() ** 0.5


@pytest.fixture
def lab():
    return Lab()


@pytest.fixture
def storage(tmp_path):
    """An empty SQLite database, `lab.db` in `tmp_path`."""
    url = f"sqlite:///{tmp_path}/lab.db"
    db.init_engine_and_session_factory(url=url, force_init=True)
    db.create_all_tables(db.get_engine())
    return StorageConfig(url=url)


@pytest.fixture(params=["auto", "multi_point", "parametric", "gp"])
def method(request):
    return request.param
