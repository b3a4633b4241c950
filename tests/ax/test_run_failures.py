"""A broken measurement stops a run and consumes no points. A failing region is only recorded."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import active_children, get_context

import pytest
from ax.core import Trial

import fisher_design_ax as fda
from fisher_design_ax.private.client import get_node


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A job that a shell starts in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def get_history(client):
    return get_node(client).get_snapshot().history


def count_statuses(client):
    return client.summarize().trial_status.value_counts().to_dict()


def send_sigint():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize("start_executor", [nullcontext, partial(ThreadPoolExecutor, 3)])
@pytest.mark.parametrize(
    ("measure", "cause"), [(lambda p: p["U"], "KeyError: 'U'"), (lambda p: "1.5", "must return")]
)
def test_always_failing_function_consumes_no_pool_rows(lab, start_executor, measure, cause):
    client, calls = lab.create_client("passive", candidates=lab.sample_points(16)), []
    with start_executor() as executor, pytest.raises((RuntimeError, TypeError), match=cause):
        fda.run(client, lambda p: calls.append(p) or measure(p), trials=16, executor=executor)
    assert len(calls) <= 10 and not get_history(client).failed.any()
    assert len(fda.run(client, lab.measure, trials=16, batch_size=16).completed) == 16


def test_short_run_without_success_consumes_no_pool_rows(lab, tmp_path):
    client, path = (
        lab.create_client("passive", candidates=lab.sample_points(2)),
        tmp_path / "run.json",
    )
    assert len(fda.run(client, lambda p: 1 / 0, trials=2, checkpoint=path).failed) == 2
    assert len(fda.run(fda.load(path), lab.measure, trials=2).completed) == 2


def test_unpicklable_function_raises(lab):
    client = lab.create_client("passive", candidates=lab.sample_points(30))
    with ProcessPoolExecutor(1) as executor, pytest.raises(RuntimeError, match=r"pickle|local"):
        fda.run(client, lambda p: 1.0, trials=30, executor=executor)
    assert not get_history(client).unsuccessful.any()


@pytest.mark.parametrize("error", [OSError, ConnectionError])
@pytest.mark.parametrize("has_pool", [False, True])
def test_persistent_errors_stop_run(lab, has_pool, error):
    def measure(p):
        if client._experiment.completed_trials[4:]:
            raise error("no answer")
        return lab.measure(p)

    client = lab.create_client("passive", candidates=lab.sample_points(40) if has_pool else None)
    with pytest.raises(RuntimeError, match=r"10 failures in a row.*no answer"):
        fda.run(client, measure, trials=40, batch_size=7)
    assert count_statuses(client)["COMPLETED"] == 5 and "RUNNING" not in count_statuses(client)
    assert not get_history(client).unsuccessful.any()


@pytest.mark.parametrize("has_pool", [False, True])
def test_failure_streak_in_failing_region_does_not_stop_run(lab, has_pool):
    def measure(p):
        if p["u"] > 0.5:
            raise ArithmeticError("diverged")
        return lab.measure(p)

    rows = lab.sample_points(60)
    client = lab.create_client("passive", candidates=rows if has_pool else None)
    for point in [*rows.query("u < 0.5")[:2].iloc, *rows.query("u > 0.5")[:20].iloc]:
        trial = client._experiment.trials[client.attach_trial(point.to_dict())]
        trial.update_run_metadata({"started_by_fda_run": True})
    report = fda.run(client, measure, trials=24)
    assert len(report.failed) == get_history(client).failed.sum() == 20
    assert len(report.completed) == 4, "two of them are controls"


def test_fast_parallel_failures_are_not_a_streak(lab):
    def measure(p):
        time.sleep(0.2 * (p["u"] < 0.5))
        return lab.measure(p) if p["u"] < 0.5 else 1 / 0

    client = lab.create_client("passive", initial_trials=48)
    with ThreadPoolExecutor(32) as executor:
        report = fda.run(client, measure, trials=48, executor=executor)
    assert len(report.failed) == get_history(client).failed.sum() == len(report.completed) == 24


def test_cancelled_and_stale_points_stay_available(lab):
    class CancellingExecutor(ThreadPoolExecutor):
        def submit(self, *call):
            future = Future()
            future.cancel()
            return future

    client = lab.create_client("passive", candidates=lab.sample_points(3))
    fda.run(client, lab.measure, trials=1)
    assert len(fda.run(client, lab.measure, trials=1, executor=CancellingExecutor()).failed) == 1
    experiment = client._experiment
    experiment.new_trial(client._generation_strategy.gen(experiment)[0][0]).mark_stale()
    assert len(client.get_next_trials(2)) == 2


def test_dask_retries_on_in_process_workers(lab, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")

    def measure(p):
        marker = tmp_path / str(p["u"])
        if not marker.exists():
            marker.touch()
            raise RuntimeError("first try")
        return p["u"]

    options = {"processes": False, "dashboard_address": None, "silence_logs": 50, "n_workers": 1}
    with distributed.Client(host="127.0.0.1", protocol="tcp", **options) as dask:
        report = fda.run(
            lab.create_client(), measure, trials=3, executor=dask.get_executor(retries=1)
        )
    assert len(report.completed) == 3


@pytest.mark.parametrize("step", ["measure", "ask", "tell", "save"])
def test_sigint_at_any_step_loses_no_result_or_trial(lab, tmp_path, monkeypatch, step):
    client, path, results = lab.create_client("passive"), tmp_path / "run.json", []

    def wrap_with_sigint(function):
        def call(*args, **kwargs):
            if len(results) == 2:
                monkeypatch.undo()
                send_sigint()
            return function(*args, **kwargs)

        return call

    owner, name = {
        "measure": (lab, "measure"),
        "ask": (Trial, "mark_running"),
        "tell": (client, "complete_trial"),
        "save": (os, "fsync"),
    }[step]
    monkeypatch.setattr(owner, name, wrap_with_sigint(getattr(owner, name)))
    with pytest.raises(KeyboardInterrupt):
        fda.run(
            client,
            lambda p: results.append(lab.measure(p)["y"]) or results[-1],
            trials=6,
            checkpoint=path,
        )
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed = fda.load(path)
    assert resumed.summarize().y.dropna().tolist() == results and len(results) == 2
    fda.run(resumed, lab.measure, trials=1)
    assert count_statuses(resumed) == {"COMPLETED": 3}


@pytest.mark.parametrize(("signal_count", "expected_count"), [(1, 2), (2, 1)])
def test_only_first_sigint_waits_for_threads(lab, tmp_path, signal_count, expected_count):
    client, path, finished = lab.create_client("passive"), tmp_path / "run.json", threading.Event()
    barrier = threading.Barrier(2)

    def measure(p):
        if barrier.wait(60) == 0:
            send_sigint()
        elif signal_count == 2:
            while not client._experiment.completed_trials:
                time.sleep(0.01)
            send_sigint()
            finished.wait(60)
        time.sleep(0.2)
        return lab.measure(p)

    with ThreadPoolExecutor(2) as executor:
        with pytest.raises(KeyboardInterrupt):
            fda.run(client, measure, trials=9, executor=executor, checkpoint=path)
        finished.set()
    assert count_statuses(fda.load(path))["COMPLETED"] == expected_count


@pytest.mark.skipif(not hasattr(os, "fork"), reason="signals to processes")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_terminal_sigint_lets_worker_processes_finish(lab, tmp_path):
    client, path = lab.create_client("passive"), tmp_path / "run.json"
    (markers := tmp_path / "started").mkdir()
    # Source text, since a worker cannot import a test's function. The point is the `globals`.
    touch = f"__import__('tempfile').mkstemp(dir={str(markers)!r})"
    source = f"{touch} and __import__('time').sleep(1) or u"
    existing_children = set(active_children())

    def interrupt_all():
        while len(list(markers.iterdir())) < 2:
            time.sleep(0.01)
        for worker in set(active_children()) - existing_children:
            os.kill(worker.pid, signal.SIGINT)
        send_sigint()

    threading.Thread(target=interrupt_all, daemon=True).start()
    with ProcessPoolExecutor(3, get_context("fork")) as executor, pytest.raises(KeyboardInterrupt):
        fda.run(client, partial(eval, source), trials=2, executor=executor, checkpoint=path)
    assert count_statuses(fda.load(path)) == {"COMPLETED": 2}


def test_progress_bar_requires_terminal(lab, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    fda.run(lab.create_client(), lab.measure, trials=2)
    assert "2/2" not in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fda.run(lab.create_client(), lab.measure, trials=2)
    assert "2/2" in capsys.readouterr().err
