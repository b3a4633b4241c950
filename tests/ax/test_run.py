import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ax.api.protocols.metric import IMetric
from ax.api.protocols.runner import IRunner, TrialStatus
from ax.orchestration.orchestrator import Orchestrator, OrchestratorOptions

import fisher_design_ax as fda
from fisher_design import stopping


class ImmediateRunner(IRunner):
    def run_trial(self, trial_index, parameterization):
        return dict(parameterization)

    def poll_trial(self, trial_index, trial_metadata):
        return TrialStatus.COMPLETED


class NoisyMetric(IMetric):
    def fetch(self, trial_index, trial_metadata):
        return 0, trial_metadata["u"] + 0.01 * float(np.random.default_rng(trial_index).normal())


def add_runner_and_metric(client):
    client.configure_runner(ImmediateRunner())
    client.configure_metrics([NoisyMetric("y")])
    return client


def test_run_stops_at_requested_rmse(lab, method):
    client = lab.create_client(method, initial_trials=12)
    report = fda.run(client, lab.measure, trials=60, batch_size=12, until_rmse=0.02)
    assert report.reason == "until_rmse" and len(report.completed) < 60
    assert lab.compute_rmse(client) < 0.03
    assert fda.run(client, lab.measure, until_rmse={"y": 0.02}).completed == []


def test_stopping_rule_applies_to_every_named_output(lab):
    client = lab.create_client("min_entropy", outputs=["y", "z"])
    fda.attach_measurements(
        client, lab.sample_table(40).eval("y = y - sin(2 * u) - u * v + u").eval("z = 1e-3 * y")
    )
    model = fda.fitted_model(client)
    estimate = model.expected_rmse()
    assert model.reaches(2 * estimate) and model.points_needed(2 * estimate) == 0
    assert model.reaches({"z": 2 * estimate.z}) and not model.reaches(2 * estimate.z)
    assert not model.reaches(estimate * 1.01), "there is a safety margin"


def test_forecast_is_accurate_for_well_specified_student(lab):
    def measure(p):
        return {"y": (p["u"] + 0.1 * lab.rng.normal(), 0.1)}

    client = lab.create_client("min_entropy")
    fda.run(client, measure, trials=40, batch_size=8)
    model = fda.fitted_model(client)
    requested_rmse = 0.8 * model.expected_rmse().y
    forecast = model.points_needed(requested_rmse)
    assert model.forecast([40 + forecast]).y.item() * stopping.STOPPING_MARGIN == pytest.approx(
        requested_rmse, rel=0.02
    )
    report = fda.run(client, measure, until_rmse=requested_rmse, batch_size=10)
    assert 0.5 < len(report.completed) / forecast < 2


def test_stopping_strategy_stops_ax_orchestrator(lab):
    client = add_runner_and_metric(lab.create_client("min_entropy"))
    options = OrchestratorOptions(
        max_pending_trials=4,
        init_seconds_between_polls=0,
        min_seconds_before_poll=0,
        global_stopping_strategy=fda.RmseStoppingStrategy(client, until_rmse=0.01),
    )
    Orchestrator(client._experiment, client._generation_strategy, options).run_n_trials(60)
    assert 8 <= len(client._experiment.trials) < 30
    assert fda.fitted_model(client).reaches(0.01)


def test_ax_run_trials_exhausts_pool(lab, method):
    client = add_runner_and_metric(
        lab.create_client(method, candidates=lab.sample_points(3, seed=4))
    )
    fda.attach_measurements(client, lab.sample_points(8).eval("y = u"))
    client.run_trials(max_trials=5, parallelism=5, initial_seconds_between_polls=0)
    assert lab.list_generator_keys(client)[8:] == [method] * 3
    assert fda.fitted_model(client).points == 11


def test_invalid_measurement_fails_only_its_trial(lab):
    results = iter(
        [
            lambda: {"y": np.float32(1), "note": "fine", "runtime": 3},
            lambda: 1 / 0,
            lambda: None,
            lambda: {"y": float("nan")},
            lambda: {"y": float("inf"), "runtime": 4},
            lambda: (2.0, 0.1),
        ]
    )
    client = lab.create_client()
    report = fda.run(client, lambda p: next(results)(), trials=6)
    assert report.completed == [0, 5] and list(report.failed) == [1, 2, 3, 4]
    assert "ZeroDivisionError" in client._experiment.trials[1].status_reason
    assert client.summarize().runtime.dropna().to_dict() == {0: 3, 4: 4}


def test_wrong_output_names_stop_run_immediately(lab):
    client = lab.create_client()
    with pytest.raises(ValueError, match=r"returned \['Y'\], with no value of \['y'\]"):
        fda.run(client, lambda p: {"Y": 1.5}, trials=50)
    assert client.summarize().Y.tolist() == [1.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "both None"),
        ({"trials": -1}, "trials must be"),
        ({"trials": 1, "batch_size": 0}, "batch_size must be"),
        ({"until_rmse": 0}, "positive number"),
        ({"until_rmse": {"z": 1}}, r"names \['z'\]"),
        ({"trials": 1, "executor": 4}, "must be an Executor"),
        ({"trials": 1, "checkpoint": "no/such/folder/run.json"}, "create the directory"),
    ],
)
def test_invalid_arguments_raise_before_any_trial(lab, options, message):
    client = lab.create_client()
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        fda.run(client, lab.measure, **options)
    assert not client._experiment.trials


def test_workers_stay_busy_while_one_trial_blocks(lab, method):
    client, others_done, calls = lab.create_client(method, measured=10), threading.Event(), []

    def measure(p):
        calls.append(p)
        if p is calls[0]:
            assert others_done.wait(60)
        elif len(calls) == 4:
            pending.append(
                int(client._generation_strategy.current_node.cache.snapshot.history.pending.sum())
            )
            others_done.set()
        return {"y": lab.compute_truth(p)}

    pending = []
    with ThreadPoolExecutor(2) as executor:
        report = fda.run(client, measure, trials=4, executor=executor)
    assert sorted(report.completed) == [10, 11, 12, 13]
    assert pending == [1]


def test_loop_error_keeps_running_measurements(lab):
    def compute_cost(p):
        if client._experiment.num_trials >= 10:
            raise RuntimeError("cost service unavailable")
        return 1.0

    def measure(p):
        time.sleep(0.3 if p == client._experiment.trials[9].arm.parameters else 0)
        return lab.measure(p)

    client = lab.create_client(measured=8, cost=compute_cost)
    with ThreadPoolExecutor(2) as executor, pytest.raises(RuntimeError, match="cost service"):
        fda.run(client, measure, trials=5, executor=executor)
    assert fda.fitted_model(client).points == 10


def test_dask_run_survives_killed_worker(lab, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    marker = str(tmp_path / "killed")

    def measure(p):
        import contextlib
        import os
        import random

        with contextlib.suppress(FileExistsError):
            open(marker, "x").close()
            os.kill(os.getpid(), 9)
        if p["u"] == 0.5:
            raise RuntimeError("jammed")
        return {"y": p["u"] + random.gauss(0, 0.01)}

    pool = lab.sample_points(2).assign(u=[0.5, 0.9])
    client = lab.create_client("gp_sobol", candidates=pool, repeats=True, initial_trials=20)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as dask,
    ):
        report = fda.run(client, measure, trials=10, batch_size=4, executor=dask.get_executor())
    assert (tmp_path / "killed").exists()
    assert len(report.completed) + len(report.failed) == 10
    assert set(report.failed.values()) == {"RuntimeError: jammed"}
    assert client.summarize().y.nunique() == len(report.completed) >= 6, (
        "replicates are measured anew"
    )
