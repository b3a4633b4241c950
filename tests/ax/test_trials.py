import numpy as np
import pandas as pd
import pytest
from ax.api.configs import RangeParameterConfig as Range
from scipy.spatial.distance import pdist

import fisher_design_ax as fda


def get_history(client):
    return client._generation_strategy.current_node.get_snapshot().history


def test_sequential_requests_equal_one_batch(lab, method):
    sequential = lab.create_client(method, measured=12)
    batch = lab.suggest_points(lab.create_client(method, measured=12), 5)
    pd.testing.assert_frame_equal(
        pd.concat(lab.suggest_points(sequential) for _ in range(5)), batch
    )
    assert pdist(batch).mean() > 0.3


def test_batch_of_100_covers_space(lab, method):
    client = lab.create_client(method, measured=12)
    batch = lab.suggest_points(client, 100)
    assert lab.list_generator_keys(client)[12:] == [method] * 100
    assert (batch > 0.5).value_counts().min() >= 10


def test_first_request_can_exceed_initial_design(lab, method):
    client = lab.create_client(method)
    assert len(lab.suggest_points(client, 20).drop_duplicates()) == 20
    assert set(lab.list_generator_keys(client)) == {"initial"}


def test_attached_data_count_towards_initial_design(lab):
    client = lab.create_client(measured=5)
    client.attach_trial({"u": 0.0, "v": 0.0})
    lab.suggest_points(client, 3)
    assert lab.list_generator_keys(client)[6:] == ["initial", "initial", "multi_point"]


def test_failed_point_is_not_suggested_again(lab, method):
    client, failures = lab.create_client(method, measured=12), []
    for _ in range(5):
        failures.append(lab.suggest_points(client))
        client.mark_trial_failed(failures[-1].index[0])
    assert pdist(pd.concat(failures)).min() > 1e-6
    assert pdist(pd.concat(failures)).mean() > 0.3


@pytest.mark.parametrize("measured", [10, 110])
def test_each_trial_status_sets_correct_mask(lab, measured):
    """Ax's own list of pending points changes its rule at 100 trials."""
    client = lab.create_client(outputs=["y", "z"])
    fda.attach_measurements(client, lab.sample_table(measured).assign(z=1.0))
    partial, in_progress, failed, abandoned, empty, stepping, stepped = client.get_next_trials(7)
    client.complete_trial(partial, {"y": 1.0, "z": float("nan")})
    client.attach_data(in_progress, {"z": 2.0})
    for index in (failed, abandoned):
        client.attach_data(index, {"y": 99.0, "z": 99.0})
    client.mark_trial_failed(failed)
    client.mark_trial_abandoned(abandoned)
    client.complete_trial(empty)
    for index in (stepping, stepped):
        client.attach_data(index, {"y": 99.0, "z": 99.0}, progression=1)
    client.complete_trial(stepped, {"y": 3.0, "z": 4.0}, progression=2)

    history = get_history(client)
    assert history.pending.nonzero()[:, 0].tolist() == [in_progress, stepping]
    assert history.unsuccessful.nonzero()[:, 0].tolist() == [failed, abandoned, empty]
    assert history.failed.nonzero()[:, 0].tolist() == [failed, empty]
    np.testing.assert_array_equal(history.data.Y[measured:], [[1, np.nan], [np.nan, 2], [3, 4]])
    assert len(client.get_next_trials(1)) == 1


def test_replicates_partial_rows_sems_and_out_of_bounds_points_are_used(lab, method):
    client = lab.create_client(method, outputs=["y", "z"])
    sheet = pd.concat([lab.sample_points(16)] * 2, ignore_index=True)
    sheet.loc[32] = [1.3, 0.5]
    sheet = sheet.assign(
        y=lab.compute_truth(sheet) + lab.rng.normal(0, 0.01, 33), z=sheet.u - 50 * sheet.v
    )
    sheet.loc[::3, "z"] = np.nan
    sheet.loc[:10, "y_sem"] = 0.01
    sheet.loc[0, ["y", "y_sem"]] = 30.0, 100.0
    fda.attach_measurements(client, sheet)
    model = fda.fitted_model(client)
    assert model.points == 33
    predicted = model.predict(sheet)
    assert (predicted.y - lab.compute_truth(sheet)).abs().max() < 0.25
    assert (predicted.z - (sheet.u - 50 * sheet.v)).abs().max() < 1
    assert lab.suggest_points(client, 2).stack().between(0, 1).all()
    region = client._generation_strategy.current_node.get_design().region
    assert region.bounds.tolist() == [[0, 0], [1, 1]]


def test_optimal_design_can_repeat_point(lab):
    client = lab.create_client(
        "min_entropy", parameters=[Range("u", (0, 1), "float")], initial_trials=4
    )
    fda.run(client, lambda p: {"y": p["u"] + 0.01 * lab.rng.normal()}, trials=10, batch_size=2)
    assert client.summarize().u[4:].isin([0, 1]).all()
    assert fda.fitted_model(client).points == 10


def test_constant_and_noise_free_outputs_fit_with_few_points(lab, method):
    client = lab.create_client(method, outputs=["y", "flat", "zero"], initial_trials=2)
    fda.run(client, lambda p: {"y": lab.compute_truth(p), "flat": 7.0, "zero": 0.0}, trials=3)
    model = fda.fitted_model(client)
    assert np.allclose(model.predict(lab.sample_points(5))[["flat", "zero"]], [7, 0], atol=0.05)
    assert np.isfinite(model.expected_rmse()).all()


@pytest.mark.parametrize("value", [float("inf"), (1.0, -0.1)])
def test_invalid_reading_names_its_trial_and_can_be_corrected(lab, value):
    client = lab.create_client(measured=9)
    client.complete_trial(lab.suggest_points(client).index[0], {"y": value})
    with pytest.raises(ValueError, match=r"Trial 9 has y.*attach_data\(9"):
        client.get_next_trials(1)
    client.attach_data(9, {"y": float("nan")})
    assert list(client.get_next_trials(1)) == [10]
    assert fda.fitted_model(client).points == 9


def test_unencodable_trial_warns(lab):
    client = lab.create_client(
        parameters=[Range(n, (1e-3, 1), "float", scaling="log") for n in "uv"], measured=9
    )
    with pytest.warns(RuntimeWarning, match="out-of-design"):
        client.complete_trial(client.attach_trial({"u": 0.0, "v": 0.5}), {"y": 0.0})
    with pytest.warns(UserWarning, match=r"Trials \[9\] are left out"):
        assert fda.fitted_model(client).points == 9


def test_abandoned_arm_of_batch_trial_is_not_pending(lab):
    client = lab.create_client(measured=9)
    experiment, strategy = client._experiment, client._generation_strategy
    trial = experiment.new_batch_trial(generator_runs=strategy.gen(experiment, n=3)[0])
    trial.mark_running(no_runner_required=True).mark_arm_abandoned(trial.arms[0].name)
    assert get_history(client).pending[9:].tolist() == [False, True, True]


def test_fitted_model_does_not_change_suggestions(lab, method):
    def suggest(fit_between):
        client = lab.create_client(method, measured=8)
        for index, point in client.get_next_trials(2).items():
            client.complete_trial(index, {"y": lab.compute_truth(point)})
            if fit_between:
                predicted = fda.fitted_model(client).predict(pd.DataFrame([point])).y[0]
                assert client.predict([point])[0]["y"][0] == predicted  # never a trial behind
        return client.get_next_trials(1)

    assert suggest(fit_between=True) == suggest(fit_between=False)
