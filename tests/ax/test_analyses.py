import numpy as np
import pandas as pd
import pytest
from ax.adapter.cross_validation import cross_validate
from ax.adapter.registry import Generators
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range
from ax.core.analysis_card import ErrorAnalysisCard
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generators.torch.botorch_modular.surrogate import ModelConfig, SurrogateSpec
from botorch.acquisition.logei import qLogExpectedImprovement

import fisher_design as fd
import fisher_design_ax as fda


def compute_cards(client, *analyses):
    groups = client.compute_analyses(list(analyses) or None, display=False)
    flat = [card for group in groups for card in group.flatten()]
    assert not [(c.title, c.blob) for c in flat if isinstance(c, ErrorAnalysisCard)]
    return flat


def test_default_and_custom_analyses_render(lab, method):
    client = lab.create_client(method, outputs=["y", "L*"])
    fda.attach_measurements(
        client, lab.sample_table(14).assign(**{"L*": lambda t: t.v.where(t.u > 0.2)})
    )
    failed, _ = client.get_next_trials(2)
    client.mark_trial_failed(failed)
    rendered = compute_cards(client)
    names = {card.name for card in rendered}
    assert {"SensitivityAnalysisPlot", "SlicePlot", "ContourPlot"} <= names
    held_out, with_gaps, _ = (card.df for card in rendered if card.name == "CrossValidationPlot")
    assert len(with_gaps) == (lab.sample_points(14).u > 0.2).sum()
    assert len(held_out) == 14 and held_out.observed.corr(held_out.predicted) > 0.8
    plots = fda.ErrorCurvePlot(0.001), fda.DesignPlot(), fda.MembersPlot()
    assert len(compute_cards(client, *plots)) == 3


@pytest.mark.parametrize(
    ("method", "folds"), [("auto", -1), ("multi_point", -1), ("gp", -1), ("parametric", 3)]
)
def test_held_out_reading_does_not_affect_its_prediction(lab, method, folds):
    def predict_shifted(shift):
        client, sheet = lab.create_client(method), lab.sample_table(12)
        sheet.loc[5, "y"] += shift
        fda.attach_measurements(client, sheet)
        lab.suggest_points(client)  # leaves a warm start that has seen the reading
        np.random.seed(0)  # Ax shuffles folds with the global generator
        adapter = client._generation_strategy.adapter
        (result,) = cross_validate(adapter, folds, lambda row: row.features.trial_index == 5)
        return result.predicted.means[0], result.predicted.covariance[0, 0]

    assert predict_shifted(0.0) == predict_shifted(5.0)


def test_fitted_model_summaries_match_data(lab, method):
    client = lab.create_client(method)
    frame = lab.sample_points(40).rename(index="row {}".format)
    fda.attach_measurements(
        client, frame.assign(y=np.sin(3 * frame.u) + lab.rng.normal(0, 0.02, 40))
    )
    model = fda.fitted_model(client)
    members = model.members()
    assert members.y.sum() == pytest.approx(1)
    assert members.hidden_units.notna().any() == (method != "gp")
    assert 0.01 < model.noise_std().y < 0.04
    importance = model.input_importance().y
    assert importance.u == pytest.approx(1, abs=0.1) and importance.v < 0.01
    test = lab.sample_points(500, seed=7)
    assert model.predict_std(test).pow(2).mean().y ** 0.5 == pytest.approx(
        model.expected_rmse().y, rel=0.2
    )
    assert "40 points" in repr(model) and members.index[0] in repr(model)

    frame.loc["blank"] = np.nan
    predicted = model.predict(frame[["v", "u"]].assign(note="x"))
    assert predicted.index.equals(frame.index)
    assert predicted.y.isna().tolist() == [False] * 40 + [True]
    assert model.predict(frame[:0]).shape == (0, 1)


def test_plots_show_history_and_escape_names(lab):
    kind = Choice("<i>kind</i>", ["<b>", "$x$", "c"], "str", is_ordered=False)
    parameters = [Range("u", (0, 1), "float"), Range("v", (0.01, 1), "float", scaling="log"), kind]
    client = lab.create_client(parameters=parameters, outputs=["y", "<a href='x'>"])
    fda.run(client, lambda p: lab.measure(p) | {"<a href='x'>": p["u"]}, trials=16, batch_size=4)
    plots = fda.ErrorCurvePlot({"y": 1e-3}), fda.DesignPlot("<i>kind</i>", "v"), fda.MembersPlot()
    curve, design, members = compute_cards(client, *plots)
    estimate = curve.df.query("kind == 'estimate' and output == 'y'")
    assert estimate.points.tolist() == members.df.points.tolist() == [8, 12, 16]
    assert estimate.rmse.iloc[-1] == fda.fitted_model(client).expected_rmse().y
    assert len(design.df) == 3 * 31 and len(design.get_figure().data[1].x) == 16
    for card in (curve, design):
        text = str(card.get_figure().to_dict())
        assert "&lt;" in text and not any(raw in text for raw in ("<b>", "<i>", "<a", "$x$"))


def test_design_plot_handles_one_input_and_no_data(lab):
    client = lab.create_client(parameters=[Range("u", (0, 1), "float")])
    assert "no measurements" in client.compute_analyses([fda.DesignPlot()], display=False)[0].blob
    fda.attach_measurements(client, lab.sample_table(9))
    assert compute_cards(client, fda.DesignPlot())[0].df["std"].gt(0).all()


@pytest.mark.parametrize("acquisition", [fd.qTraceReduction, qLogExpectedImprovement])
def test_model_works_in_ax_modular_generator(lab, tmp_path, acquisition):
    options = {
        "surrogate_spec": SurrogateSpec(
            model_configs=[ModelConfig(botorch_model_class=fd.PrunedMLP)]
        ),
        "botorch_acqf_class": acquisition,
    }
    effort = {"optimizer_kwargs": {"num_restarts": 2, "raw_samples": 32}}
    spec = GeneratorSpec(Generators.BOTORCH_MODULAR, options, {"model_gen_options": effort})
    client = lab.create_client(measured=15)
    client.set_generation_strategy(GenerationStrategy(nodes=[GenerationNode("stock", [spec])]))
    lab.suggest_points(client)
    client.save_to_json_file(tmp_path / "stock.json")
    loaded = Client.load_from_json_file(tmp_path / "stock.json")
    assert lab.suggest_points(loaded).stack().between(0, 1).all()
    point = pd.Series({"u": 0.5, "v": 0.5})
    assert loaded.predict([dict(point)])[0]["y"][0] == pytest.approx(
        lab.compute_truth(point), abs=0.05
    )


def test_outlier_is_reported_and_stored_but_not_modelled(lab):
    client = lab.create_client("auto", measured=30)
    client.mark_trial_failed(lab.suggest_points(client).index[0])
    point = {"u": 0.5, "v": 0.5}
    index = client.attach_trial(point)
    client.complete_trial(index, {"y": 10 * lab.compute_truth(point)})
    outliers = fda.fitted_model(client).wild_readings()
    assert outliers.index.tolist() == [index] and outliers.output[index] == "y"
    assert outliers.predicted[index] == pytest.approx(lab.compute_truth(point), abs=0.02)
    assert client.summarize().y[index] == outliers.reading[index] == 10 * lab.compute_truth(point)
    assert lab.compute_rmse(client) < 0.02
