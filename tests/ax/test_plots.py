import re

import numpy as np
import pandas as pd
import pytest
from ax.api.configs import RangeParameterConfig as Range

import fisher_design_ax as fda


def compute_card(client, analysis):
    return analysis.compute(client._experiment, client._generation_strategy)


@pytest.mark.parametrize(
    ("n", "predicted", "method_name"), [(12, 12, "8-fold"), (320, 160, "Hold-out check")]
)
def test_held_out_plot_names_its_method_and_excludes_the_reading(lab, n, predicted, method_name):
    def compute_shifted_card(shifted_rows):
        client, sheet = lab.create_client(), lab.sample_table(n)
        sheet.loc[shifted_rows, "y"] += 5
        fda.attach_measurements(client, sheet)
        lab.suggest_points(client)  # leaves a warm start that has seen every reading
        return compute_card(client, fda.HeldOutPlot())

    first = compute_shifted_card([])
    assert len(first.df) == predicted and first.subtitle.startswith(method_name)
    before, after = first.df.iloc[3], compute_shifted_card([first.df.trial_index[3]]).df.iloc[3]
    assert after.measured == before.measured + 5
    assert after[["predicted", "low", "high"]].equals(before[["predicted", "low", "high"]])


def test_folds_of_sorted_factorial_table_are_shuffled(lab):
    grid = pd.MultiIndex.from_product([np.linspace(0, 1, 160), [0.0, 1.0]], names=["u", "v"])
    client = lab.create_client()
    fda.attach_measurements(client, grid.to_frame(index=False).assign(y=lab.compute_truth))
    table = compute_card(client, fda.HeldOutPlot()).df
    assert (table.predicted - table.measured).abs().max() < 0.05


def test_each_output_type_is_plotted_on_its_scale(lab):
    outputs = [
        fda.Output("share", bounds=(0, 1)),
        fda.Output("size", scale="log"),
        fda.BinaryOutput("passed"),
        "trace",
    ]
    client, points = lab.create_client(outputs=outputs), lab.sample_points(24)
    sheet = points.assign(
        share=(2 * points.u - 0.5).clip(0, 1),
        size=1e-9 * np.exp(6 * points.v),
        passed=points.u > 0.5,
        trace=points.v.astype(object).where(points.v > 0.2, "<0.2"),
    )
    fda.attach_measurements(client, sheet)
    for name in ("share", "passed"):
        effects = compute_card(client, fda.EffectsPlot(name)).df
        assert effects[["predicted", "low", "high"]].stack().between(0, 1).all()
        effect = effects.query("parameter == 'u'").predicted
        assert effect.iloc[0] < 0.2 and effect.iloc[-1] > 0.8
    figure = compute_card(client, fda.HeldOutPlot("passed")).get_figure()
    assert set(figure.data[0].x) == {"pass", "fail"}

    layout = compute_card(client, fda.HeldOutPlot("size")).get_figure().layout
    assert layout.xaxis.type == layout.yaxis.type == "log"
    shares = compute_card(client, fda.ImportancePlot("size")).df.set_index("parameter").share
    assert shares.v == pytest.approx(1, abs=0.1) and shares.u < 0.01
    assert compute_card(client, fda.DesignPlot(output="size")).df["std"].between(1e-7, 1).all()

    traces = {t.name: t for t in compute_card(client, fda.HeldOutPlot("trace")).get_figure().data}
    assert traces["below this limit"].text == tuple(
        f"trial {i}" for i in points.query("v <= 0.2").index
    )
    with pytest.raises(ValueError, match="Choose output among"):
        compute_card(client, fda.EffectsPlot("other"))


def test_mixture_plots_adjust_other_components(lab):
    components = [Range(name, (0, 1), "float") for name in "uvw"]
    client = lab.create_client(
        parameters=components, constraints=["u + v + w <= 1", "u + v + w >= 1"]
    )
    sheet = pd.DataFrame(lab.rng.dirichlet([1, 1, 1], 20), columns=list("uvw"))
    fda.attach_measurements(client, sheet.assign(y=sheet.u - sheet.v - sheet.w))
    effect = compute_card(client, fda.EffectsPlot()).df.query("parameter == 'u'")
    assert effect.predicted.tolist() == pytest.approx((2 * effect.value - 1).tolist(), abs=0.05)
    cells = compute_card(client, fda.DesignPlot("u", "v")).df
    assert cells["std"].notna().equals(cells.u + cells.v < 1 + 1e-9)


def test_success_plot_ranks_failing_parameter_first(lab):
    client = lab.create_client()
    for point in lab.sample_points(30).to_dict("records"):
        index = client.attach_trial(point)
        if point["v"] > 0.7:
            client.mark_trial_failed(index)
        else:
            client.complete_trial(index, lab.measure(point))
    table = compute_card(client, fda.SuccessPlot()).df
    assert table.columns[0] == "v"
    assert table.query("v > 0.85").probability.mean() < 0.2
    assert table.query("v < 0.5").probability.mean() > 0.8


def test_spec_plot_slices_through_point_that_meets_spec(lab):
    parameters = [Range(name, (0, 1), "float") for name in "uvw"]
    client = lab.create_client(parameters=parameters, spec={"y": (2.2, None)})
    sheet = pd.DataFrame(lab.rng.random((25, 3)), columns=list("uvw"))
    fda.attach_measurements(client, sheet.assign(y=2 * sheet.u + sheet.v / 2 + sheet.w))
    region = compute_card(client, fda.SpecPlot())
    fixed_value = float(re.search(r"v = (\d\.\d+)", region.subtitle)[1])
    cells = region.df
    margin = 2 * cells.u + fixed_value / 2 + cells.w - 2.2
    assert cells.probability[margin > 0.1].min() > 0.9
    assert cells.probability[margin < -0.1].max() < 0.1
    other = compute_card(client, fda.SpecPlot("v", "u", spec={"y": (None, 1)})).df
    assert other.probability.iloc[0] > 0.9 and other.probability.iloc[-1] < 0.1


def test_spec_plot_ranks_parameters_for_curve_limited_by_name(lab):
    curve, points = fda.CurveOutput("s", axis=range(4)), lab.sample_points(12)
    client = lab.create_client(outputs=[curve])
    values = pd.DataFrame(np.add.outer(points.v.to_numpy(), curve.axis), columns=curve.columns)
    fda.attach_measurements(client, points.join(values))
    assert compute_card(client, fda.SpecPlot(spec={"s": (0.5, None)})).df.columns[0] == "v"


def test_log_scale_curve_has_log_axis_and_relative_std(lab):
    curve = fda.CurveOutput("growth", axis=range(12), scale="log")
    client, points = lab.create_client(outputs=[curve]), lab.sample_points(12)
    values = 1e6 * np.exp(np.outer(points.u, curve.axis) / 4)
    fda.attach_measurements(client, points.join(pd.DataFrame(values, columns=curve.columns)))
    assert compute_card(client, fda.EffectsPlot()).get_figure().layout.yaxis.type == "log"
    assert compute_card(client, fda.DesignPlot()).df["std"].between(0, 1).all()
