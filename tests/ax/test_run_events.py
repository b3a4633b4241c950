"""Timeouts, crashes and other events unrelated to a point consume none and do not end a run."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from operator import itemgetter

import pytest

import fisher_design_ax as fda
from fisher_design_ax.private.client import get_node

spawn_pool = partial(ProcessPoolExecutor, 1, get_context("spawn"))
thread_pool = partial(ThreadPoolExecutor, 1)


def start_dask():
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    options = {"processes": False, "dashboard_address": None, "silence_logs": 50, "n_workers": 2}
    return distributed.Client(host="127.0.0.1", protocol="tcp", **options)


def build_measure(statement):
    """Run `statement` where u > 0.5. It is source text, since a worker cannot import a test."""
    return partial(eval, f"{statement} if u > 0.5 else u")


def assert_upper_half_failed(client, report, reason):
    u = fda.describe(client).points.u
    assert sorted(report.failed) == u.index[u > 0.5].tolist() != []
    assert sorted(report.completed) == u.index[u <= 0.5].tolist() != []
    assert all(reason in text for text in report.failed.values())


@pytest.mark.parametrize("start_executor", [nullcontext, thread_pool, spawn_pool, start_dask])
@pytest.mark.parametrize(
    ("statement", "reason"),
    [("__import__('sys').exit(2)", "SystemExit(2)"), ("__import__('time').sleep(60)", "Timeout")],
)
def test_exit_or_timeout_fails_only_its_trial(lab, start_executor, statement, reason):
    client = lab.create_client(
        "passive", candidates=lab.sample_points(4).assign(u=[0.1, 0.2, 0.8, 0.9])
    )
    with start_executor() as executor:
        executor = executor.get_executor() if start_executor is start_dask else executor
        report = fda.run(client, build_measure(statement), trials=4, executor=executor, timeout=0.5)
    assert_upper_half_failed(client, report, reason)
    assert fda.describe(client).status.eq("failed").any()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_timeout_kills_a_subprocess_and_passes_a_broad_except(lab, tmp_path):
    def measure(point):
        try:
            subprocess.run(["sh", "-c", f"echo $$ > {tmp_path}/pid; exec sleep 60"])
        except Exception:
            return 1.0

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread receives signals")
    assert list(fda.run(lab.create_client(), measure, trials=1, timeout=0.5).failed) == [0]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_worker_that_ignores_its_timeout_is_replaced(lab, monkeypatch):
    monkeypatch.setattr("fisher_design.worker.WATCHDOG_DELAY", 0.1)
    set_delay = "import fisher_design.worker as w; w.WATCHDOG_DELAY = 0.1"
    block = (
        "(s := __import__('signal')).signal(s.SIGALRM, s.SIG_IGN) and __import__('time').sleep(60)"
    )
    client = lab.create_client("passive")
    with spawn_pool(exec, (set_delay,)) as executor:
        report = fda.run(client, build_measure(block), trials=7, executor=executor, timeout=0.5)
    assert_upper_half_failed(client, report, "TimeoutError")


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "5", True])
def test_invalid_timeout_is_refused(lab, timeout):
    with pytest.raises(ValueError, match="timeout must be"):
        fda.run(lab.create_client(), lab.measure, trials=1, timeout=timeout)


def test_exit_from_a_signal_handler_ends_the_run(lab):
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit):
            fda.run(
                lab.create_client(), lambda point: signal.raise_signal(signal.SIGTERM), trials=3
            )
    finally:
        signal.signal(signal.SIGTERM, previous)


@pytest.mark.parametrize("worker_count", [1, 12])
def test_crashed_worker_fails_only_its_trial(lab, worker_count):
    client = lab.create_client("passive", initial_trials=12)
    with ProcessPoolExecutor(worker_count, get_context("spawn")) as executor:
        measure = build_measure("__import__('os')._exit(1)")
        report = fda.run(client, measure, trials=12, executor=executor)
    assert_upper_half_failed(client, report, "BrokenProcessPool")
    assert not get_node(client).get_snapshot().history.unsuccessful.any()


def test_executor_that_refuses_jobs_costs_no_points(lab):
    client = lab.create_client("passive", candidates=lab.sample_points(3))
    fda.run(client, lab.measure, trials=1)
    (executor := thread_pool()).shutdown()
    assert len(fda.run(client, lab.measure, trials=1, executor=executor).failed) == 1
    assert len(client.get_next_trials(2)) == 2


def test_lost_dask_worker_costs_no_point(lab):
    dask, distributed = map(pytest.importorskip, ("dask", "distributed"))

    def disconnect_worker(point):
        worker = distributed.get_worker()
        worker.loop.add_callback(worker.batched_stream.abort)
        time.sleep(1)

    client = lab.create_client("passive", candidates=lab.sample_points(3))
    fda.run(client, lab.measure, trials=1)
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), start_dask() as cluster:
        executor = cluster.get_executor()
        report = fda.run(client, disconnect_worker, trials=1, batch_size=1, executor=executor)
    assert report.failed[1].startswith("KilledWorker")
    assert len(client.get_next_trials(2)) == 2


def test_worker_imports_neither_torch_nor_ax(lab):
    with spawn_pool() as executor:
        report = fda.run(
            lab.create_client(), itemgetter("u"), trials=1, executor=executor, timeout=60
        )
        modules = executor.submit(eval, "list(__import__('sys').modules)").result()
    assert report.completed == [0] and not {"torch", "ax", "numpy"} & set(modules)


@pytest.mark.parametrize("old_reading", [1.0, "<0.5"])
def test_replaced_output_leaves_its_trials_available(lab, old_reading):
    pool = lab.sample_points(20)
    client = lab.create_client("min_entropy", candidates=pool)
    fda.attach_measurements(client, pool[:12].assign(y=old_reading))
    fda.configure_design(client, ["z"])
    assert fda.attach_measurements(client, pool[:2].assign(z=[1, 2])) == [0, 1]
    assert fda.fitted_model(client).success_probability(pool).min() == 1
    assert len(client.get_next_trials(18)) == 18
    fda.configure_design(client, ["y"])
    assert fda.describe(client).status.eq("completed").sum() == 12


def test_design_with_only_new_outputs_still_suggests(lab):
    client = lab.create_client(measured=12)
    fda.configure_design(client, ["z"])
    assert len(client.get_next_trials(2)) == 2


def test_trial_with_only_a_tracking_metric_is_a_failure(lab):
    client = lab.create_client(measured=3)
    client.complete_trial(*client.get_next_trials(1), {"runtime": 4.0})
    assert fda.describe(client).status[3] == "failed"


def test_import_and_use_replace_nothing_in_ax():
    script = """
import sys, ax.api.client, ax.api.configs

def collect_attributes():
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("ax.")]
    classes = [c for m in modules for c in vars(m).values() if isinstance(c, type)]
    return {(id(o), k): v for o in modules + classes for k, v in vars(o).items() if callable(v)}

before = collect_attributes()
import fisher_design_ax as fda
client = ax.api.client.Client()
client.configure_experiment([ax.api.configs.RangeParameterConfig("u", (0, 1), "float")])
fda.configure_design(client, ["y"])
after = collect_attributes()
assert [key for key, value in before.items() if after[key] is not value] == []
"""
    subprocess.run([sys.executable, "-c", script], check=True)
