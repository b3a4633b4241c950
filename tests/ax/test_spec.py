import numpy as np
import pandas as pd
import pytest

import fisher_design_ax as fda


def compute_boundary_distances(lab, client, n=6):
    return (lab.compute_truth(lab.suggest_points(client, n)) - 0.6).abs()


@pytest.mark.parametrize("method", ["auto", "multi_point", "parametric", "reference_point"])
def test_suggestions_concentrate_on_spec_boundary(lab, method):
    client = lab.create_client(method, measured=20, spec={"y": (0.6, None)})
    assert compute_boundary_distances(lab, client).median() < 0.15
    assert (lab.compute_truth(lab.sample_points(500)) - 0.6).abs().median() > 0.3


def test_model_defaults_to_design_spec(lab):
    model = fda.fitted_model(lab.create_client(measured=25, spec={"y": (0.6, None)}))
    share, expected = (
        model.spec_share(),
        (lab.compute_truth(lab.sample_points(100_000)) > 0.6).mean(),
    )
    assert share.low < expected < share.high < share.low + 0.1
    probability = model.probability(pd.DataFrame({"u": [0.05, 0.8], "v": 0.5}))
    assert probability.tolist() == pytest.approx([0, 1], abs=1e-6)


def test_spec_share_counts_pool_rows(lab):
    pool = pd.DataFrame({"u": [0.0, 0.1, 0.05, 0.8], "v": 0.5})
    client = lab.create_client(measured=20, candidates=pool, spec={"y": (0.6, None)})
    assert fda.fitted_model(client).spec_share().tolist() == pytest.approx([0.25] * 3, abs=1e-3)
    assert len(lab.suggest_points(client)) == 1


def test_trivial_or_unmeasured_spec_does_not_block_suggestions(lab):
    client = lab.create_client(measured=12, spec={"y": (-1e6, None)})
    assert len(lab.suggest_points(client, 3).drop_duplicates()) == 3
    fda.configure_design(client, ["y", "z"], spec={"z": (0, None)})
    with pytest.warns(UserWarning, match="z"):
        assert len(lab.suggest_points(client)) == 1
    assert fda.fitted_model(client).spec_share().isna().all()


def test_optimization_ignores_spec(lab):
    client = lab.create_client(measured=20, spec={"y": (0.3, None)})
    client.configure_optimization("y")
    fda.optimize_with_model(client)
    assert lab.compute_truth(lab.suggest_points(client)).item() > 1.7


def test_only_active_spec_boundaries_are_sampled(lab):
    outputs = [fda.Output("y", scale="log"), fda.Output("z", bounds=(0, 1)), "other"]
    client = lab.create_client(outputs=outputs, spec={"y": (np.exp(0.7), None), "z": (0.7, None)})
    rows, noise = lab.sample_points(24), np.random.default_rng(0).normal(0, 0.02, (3, 24))
    readings = {"y": np.exp(rows.u + noise[0]), "z": (rows.v + noise[1]).clip(0, 1)}
    fda.attach_measurements(client, rows.assign(**readings, other=noise[2]))
    assert (lab.suggest_points(client, 6).min(axis=1) - 0.7).abs().median() < 0.15
