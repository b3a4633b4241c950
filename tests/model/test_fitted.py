import numpy as np
import pandas as pd
import pytest
import torch

from fisher_design.design import fit
from fisher_design.measurements import Measurements
from fisher_design.model.fitted import FittedModel
from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Choice, Range
from fisher_design.space.target import Target
from fisher_design.students.linear import LinearPerceptron


def test_fitted_model_is_constructed_without_ax():
    encoding = Encoding([Range("c", 1, 100, scale="log"), Choice("on", ("glass", "steel", "foil"))])
    target = Target.from_space(encoding.build_domain())
    X = target.points[:20]
    rows = pd.DataFrame(encoding.decode(X))
    Y = torch.tensor((np.log10(rows.c) + (rows.on == "foil")).to_numpy())[:, None]
    fitted = fit(
        LinearPerceptron(), Measurements(X, Y), bounds=encoding.bounds, target=target, seed=0
    )
    model = FittedModel(encoding, ["y"], fitted)
    predicted = model.predict(pd.DataFrame({"c": [10, 100], "on": ["Foil", "glass"]}))
    assert predicted.y.tolist() == pytest.approx([2, 2], abs=1e-3)
    assert model.reaches(0.01) and list(model.input_importance().index) == ["c", "on"]
    with pytest.raises(ValueError, match="1 outputs"):
        FittedModel(encoding, ["y", "z"], fitted)
