import io

import numpy as np
import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import DerivedParameterConfig as Derived
from ax.api.configs import RangeParameterConfig as Range

import fisher_design_ax as fda

SHEET = """\
Operator,Yield ,n,step,solvent,stir,rate,pressure,rest,purity,yield_sem
A,0.5,2.0,0.3, Water,TRUE,0.01,2.5,0.7,,0.1
,,,,,,,,,,
B,3.3e-12,3.0,0.7,1,no,2,,0.3,97,
to do,,4,0.1,water,yes,0.1,2.5,0.9, ,
"""


@pytest.fixture
def client(lab):
    parameters = [
        Range("rate", (1e-3, 1), "float", scaling="log"),
        Range("n", (1, 6), "int"),
        Range("step", (0, 1), "float", step_size=0.1),
        Choice("solvent", ["water", "1", "oil"], "str", is_ordered=False),
        Choice("stir", [True, False], "bool", is_ordered=False),
        Choice("pressure", [2.5], "float"),
        Derived("rest", "1 - step", "float"),
    ]
    return lab.create_client(
        outputs=["yield", "purity"], parameters=parameters, constraints=["n <= 2"]
    )


@pytest.mark.parametrize("options", [{}, {"dtype": str}, {"dtype_backend": "numpy_nullable"}])
def test_untidy_table_is_parsed_without_mutation(client, options):
    sheet = pd.read_csv(io.StringIO(SHEET), **options)
    original = sheet.copy()
    assert fda.attach_measurements(client, sheet) == [0, 1]
    first, second = (trial.arm.parameters for trial in client._experiment.trials.values())
    client._experiment.search_space.validate_membership(first)
    assert (first["n"], first["solvent"], first["stir"]) == (2, "water", True)
    assert (second["rate"], second["solvent"], second["stir"]) == (2.0, "1", False)
    data = client._experiment.lookup_data().df.set_index(["trial_index", "metric_name"])
    expected = {(0, "yield"): 0.5, (1, "yield"): 3.3e-12, (1, "purity"): 97}
    assert data["mean"].to_dict() == expected
    assert data["sem"].dropna().to_dict() == {(0, "yield"): 0.1}
    assert all(trial.status.is_completed for trial in client._experiment.trials.values())
    pd.testing.assert_frame_equal(sheet, original)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("purity", "97,5", "'97,5' is not a number"),
        ("purity", np.inf, "inf is not finite"),
        ("n", 2.5, "2.5 is not a whole number"),
        ("n", None, "the empty cell needs a value"),
        ("rate", 0, "0 is off the log scale"),
        ("solvent", "wine", "'wine' is not one of"),
        ("stir", None, "the empty cell is not one of"),
        ("pressure", 3, "3 is not one of"),
        ("rest", 0.9, "0.9 is not 1 - step"),
        ("yield_sem", -1, "-1 is negative"),
    ],
)
def test_invalid_cell_is_named_and_nothing_is_attached(client, column, cell, message):
    sheet = pd.read_csv(io.StringIO(SHEET)).astype(object)
    sheet.loc[2, column] = cell
    with pytest.raises(
        ValueError, match=f"Row 2, column '{column}' of the table of measurements: {message}"
    ):
        fda.attach_measurements(client, sheet)
    assert not client._experiment.trials


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda sheet: sheet.drop(columns="y"), r"no column \['y'\]"),
        (lambda sheet: pd.concat([sheet, sheet.y], axis=1), "2 columns 'y'"),
        (lambda sheet: sheet.assign(not_measured=[None, "model", None]), "Row 1.*a prediction"),
        (lambda sheet: sheet.assign(y=np.nan), "nothing to attach"),
        (lambda sheet: sheet.assign(y=pd.Timestamp("2020-01-01")), "is not a number"),
        (lambda sheet: pd.read_csv(io.StringIO(sheet.to_csv(sep=";"))), "sep="),
    ],
)
def test_invalid_table_is_rejected(lab, corrupt_table, message):
    with pytest.raises(ValueError, match=message):
        fda.attach_measurements(lab.create_client(), corrupt_table(lab.sample_table(3)))


def test_names_that_differ_only_in_case_are_distinct(lab):
    client = lab.create_client(outputs=["U", "y"])
    with pytest.raises(ValueError, match=r"no column \['U'\]"):
        fda.attach_measurements(client, lab.sample_table(3))
    fda.attach_measurements(client, lab.sample_table(3).assign(U=5.0))
    assert client.summarize().u.tolist() == lab.sample_points(3).u.tolist()


def test_level_matches_in_any_unicode_normal_form(lab):
    choice = Choice("u", ["cr\u00e8me", "gel", "oil"], "str", is_ordered=False)
    client = lab.create_client(parameters=[choice])
    fda.attach_measurements(client, pd.DataFrame({"u": ["Cre\u0300me"], "y": [1.0]}))
    assert client.summarize().u.tolist() == ["cr\u00e8me"]


@pytest.mark.parametrize("title", ["y sem", "Y-SEM", "y (s.e.m.)", "SE(y)", "y std. error"])
def test_common_sem_titles_are_recognized(lab, title):
    client = lab.create_client()
    fda.attach_measurements(client, lab.sample_table(2).assign(**{title: [0.1, 0.2]}))
    assert client._experiment.lookup_data().df["sem"].tolist() == [0.1, 0.2]


@pytest.mark.parametrize("title", ["SEM", "yield_sem", "y sd"])
def test_ignored_sem_like_column_warns(lab, title):
    with pytest.warns(UserWarning, match=f"'{title}' is ignored"):
        fda.attach_measurements(lab.create_client(), lab.sample_table(2).assign(**{title: 0.1}))


def test_two_columns_of_standard_errors_are_rejected(lab):
    with pytest.raises(ValueError, match="both standard errors of 'y'"):
        fda.attach_measurements(
            lab.create_client(), lab.sample_table(2).assign(y_sem=0.1, y_se=0.2)
        )


def test_empty_cell_is_the_empty_level_unless_another_level_parses_as_nan(lab):
    def make_client(*levels):
        return lab.create_client(
            "min_entropy", parameters=[Choice("u", list(levels), "str", False)]
        )

    client, sheet = make_client("", "salt", "acid"), pd.DataFrame({"u": ["", None, " ", "salt"]})
    fda.attach_measurements(client, sheet.assign(y=[1, 1.01, 0.99, 5]))
    levels = [trial.arm.parameters["u"] for trial in client._experiment.trials.values()]
    assert levels == ["", "", "", "salt"]
    assert fda.fitted_model(client).predict(sheet).y.round().tolist() == [1, 1, 1, 5]
    client = make_client("", "None", "salt")
    assert fda.attach_measurements(client, sheet[:1].assign(y=1)) == [0]
    with pytest.raises(ValueError, match="keep_default_na=False"):
        fda.attach_measurements(client, sheet.assign(y=1))


@pytest.mark.parametrize("scaling", ["linear", "log"])
def test_rows_far_outside_a_range_are_named(lab, scaling):
    parameters = [Range("u", (0.01, 1), "float", scaling=scaling)]
    client = lab.create_client("min_entropy", parameters=parameters)
    sheet = pd.DataFrame({"u": [0.2, 45, 1.3], "y": [1.0, 2.0, 3.0]}, index=["a", "b", "c"])
    with pytest.warns(UserWarning, match=r"Rows \['b'\].*'u', 0.01 to 1, with \[45.0\]"):
        assert fda.attach_measurements(client, sheet) == [0, 1, 2]
    with pytest.warns(UserWarning, match=r"Rows \['b'\] of the table of inputs"):
        fda.fitted_model(client).predict(sheet)


def test_far_row_warning_names_the_calling_file(lab):
    client = lab.create_client(outputs=["y"], parameters=[Range("x", (0, 1), "float")])
    table = pd.DataFrame({"x": [0.1, 0.5, 0.9, 85], "y": [1.0, 2.0, 2.5, 3.0]})
    with pytest.warns(UserWarning, match=r"Rows \[3\] .* lie far outside") as caught:
        fda.attach_measurements(client, table)
        model = fda.fitted_model(client)
        model.predict(table)
        model.predict_interval(table)
    assert [w.filename for w in caught if w.category is UserWarning] == [__file__] * 3
