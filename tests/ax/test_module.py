import numpy as np
import pandas as pd
import pytest
import torch
from ax.api.configs import RangeParameterConfig as Range

import fisher_design as fd
import fisher_design_ax as fda
from fisher_design.students.base import PerOutput

SPACE = [Range("T", (300, 500), "float"), Range("c", (1e-4, 1), "float", scaling="log")]


class RateLaw(torch.nn.Module):
    def __init__(self, energy=1000.0):
        super().__init__()
        self.factor = torch.nn.Parameter(torch.tensor(1.0))
        self.energy = torch.nn.Parameter(torch.tensor(energy))
        self.order = torch.nn.Parameter(torch.tensor(0.5), requires_grad=False)

    def forward(self, x):
        if (x[:, 0] < 299).any() or (x[:, 1] <= 0).any():
            raise ValueError("not the user's units")
        return self.factor * torch.exp(-self.energy / x[:, 0]) * x[:, 1] ** self.order


def build_rate_function(lab):
    return lambda p: {"y": 5000 * np.exp(-2500 / p["T"]) * p["c"] ** 0.5 + 0.05 * lab.rng.normal()}


@pytest.mark.parametrize(("energy", "search"), [(1000.0, fd.Optimum()), (1.0, fd.Parametric())])
def test_rate_law_recovers_its_constants_from_a_poor_start(lab, energy, search):
    module = RateLaw(energy)
    client = lab.create_client(fd.Method(student=module, search=search), parameters=SPACE)
    fda.run(client, build_rate_function(lab), trials=14, batch_size=4)
    constants = fda.fitted_model(client).module_parameters()
    assert constants.index.tolist() == ["factor", "energy"]
    assert ((constants.value - [5000, 2500]).abs() < 4 * constants["std"]).all()
    assert (constants["std"] < 0.05 * constants.value).all()
    assert client.summarize().c[8:].min() > 0.1, "high rates are the most informative"
    assert module.factor.item() == 1 and module.factor.dtype == torch.float32


def test_network_fits_two_outputs(lab):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Dropout(), torch.nn.Linear(4, 2)]
    client = lab.create_client(fd.Method(student=torch.nn.Sequential(*layers)), outputs=["y", "z"])
    fda.attach_measurements(client, lab.sample_table(30).eval("z = u - v"))
    assert lab.compute_rmse(client) < 0.05 and len(client.get_next_trials(1)) == 1


def test_load_requires_the_saved_module(lab, tmp_path):
    client, path = (
        lab.create_client(fd.Method(student=RateLaw()), parameters=SPACE),
        tmp_path / "run.json",
    )
    fda.run(client, build_rate_function(lab), trials=9, batch_size=8, checkpoint=path)
    with pytest.raises(ValueError, match=r"fda.load\(path, module=...\)"):
        fda.load(path)
    with pytest.raises(ValueError, match="differs from the saved one"):
        fda.load(path, module=torch.nn.Linear(2, 1))
    assert fda.load(path, module=RateLaw()).get_next_trials(1) == client.get_next_trials(1)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (torch.nn.Tanh(), "0 trainable values"),
        (torch.nn.Linear(2, 2000), "6,000 trainable values"),
        (torch.nn.Linear(3, 1), "fails on a float64 tensor of n x 2"),
        (torch.nn.Linear(2, 2), "each of the 1 outputs"),
        (RateLaw(-1e9), "not finite"),
    ],
)
def test_invalid_module_is_rejected_at_configuration(lab, module, message):
    with pytest.raises(ValueError, match=message):
        lab.create_client(fd.Method(student=module), parameters=SPACE)


@pytest.mark.parametrize(
    ("wrap", "outputs"),
    [
        (lambda module: fd.Bootstrap(fd.ModuleStudent(module), fits=2), ["y"]),
        (lambda module: fd.Bootstrap(module, fits=2), ["y"]),
        (lambda module: PerOutput(fd.Bootstrap(fd.ModuleStudent(module), fits=2)), ["y", "z"]),
    ],
)
def test_nested_module_receives_unscaled_inputs(lab, wrap, outputs):
    method = fd.Method(student=wrap(torch.nn.Linear(1, 1)))
    client = lab.create_client(method, 0, outputs, [Range("c", (1, 1000), "float", scaling="log")])
    c = np.geomspace(1, 1000, 12)
    fda.attach_measurements(client, pd.DataFrame({"c": c, "y": 2 * c, "z": 5 - c}))
    predicted = fda.fitted_model(client).predict(pd.DataFrame({"c": [500.0]}))
    assert predicted.loc[0].tolist() == pytest.approx([1000, -495][: len(outputs)], rel=0.01)


def test_wrapper_that_rescales_module_inputs_is_rejected(lab):
    class Rescaling(PerOutput):
        standard_units = True

    with pytest.raises(ValueError, match="Rescaling works in standard units"):
        lab.create_client(fd.Method(student=Rescaling(fd.ModuleStudent(torch.nn.Linear(2, 1)))))
