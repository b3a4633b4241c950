"""The design in a strategy with Ax's nodes, and inside Ax's stock generator."""

import ast
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch
from ax.adapter.cross_validation import cross_validate
from ax.adapter.registry import Generators
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig as Choice
from ax.api.configs import RangeParameterConfig as Range
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generation_strategy.transition_criterion import MinTrials
from ax.generators.torch.botorch_modular.surrogate import ModelConfig, SurrogateSpec

import fisher_design as fd
import fisher_design_ax as fda

SQUARE = [Range(name, (0, 1), "float") for name in "uv"]


def build_client_after_sobol(*nodes, parameters=SQUARE, constraints=None, objective="y"):
    client = Client(random_seed=0)
    client.configure_experiment(parameters, constraints)
    client.configure_optimization(objective)
    spec = GeneratorSpec(Generators.SOBOL, {"seed": 0})
    sobol = GenerationNode("sobol", [spec], [MinTrials(10, nodes[0].name)])
    client.set_generation_strategy(GenerationStrategy(nodes=[sobol, *nodes]))
    return client


def build_modular_node(name, options, restart_count, sample_count):
    effort = {"num_restarts": restart_count, "raw_samples": sample_count}
    gen_options = {"model_gen_options": {"optimizer_kwargs": effort}}
    return GenerationNode(name, [GeneratorSpec(Generators.BOTORCH_MODULAR, options, gen_options)])


def run_trials(lab, client, count, **extra_outputs):
    for index, p in client.get_next_trials(count).items():
        client.complete_trial(index, lab.measure(p) | {k: f(p) for k, f in extra_outputs.items()})


def test_design_follows_sobol_and_transitions_at_the_requested_rmse(lab, tmp_path):
    rmse = {"y": 0.012}
    criteria = [fda.RmseReached(rmse, transition_to="ax")]
    design = fda.generation_node(
        ["y"], name="design", transition_criteria=criteria, method="gp", seed=0, initial_trials=10
    )
    optimizer = build_modular_node("ax", {}, restart_count=1, sample_count=8)
    client = build_client_after_sobol(design, optimizer)
    run_trials(lab, client, 10)
    fda.save(client, tmp_path / "study.json")
    client = fda.load(tmp_path / "study.json")
    assert client._generation_strategy.nodes_by_name["design"] == design
    batch_count = 0
    while not fda.fitted_model(client).reaches(rmse) and batch_count < 15:
        run_trials(lab, client, 4)
        batch_count += 1
    run_trials(lab, client, 1)
    expected = ["Sobol"] * 10 + ["design"] * 4 * batch_count + ["BoTorch"]
    assert batch_count and lab.list_generator_keys(client) == expected
    assert lab.compute_rmse(client) < 0.02


def test_criterion_rejects_a_negative_rmse():
    with pytest.raises(ValueError, match="positive"):
        fda.RmseReached({"y": -1}, "ax")


@pytest.mark.parametrize("method", ["multi_point", fd.Method(search=fd.Parametric())])
def test_method_runs_in_the_stock_generator_and_is_saved(lab, method, tmp_path):
    parameters = [
        *SQUARE,
        Choice("kind", list("abc"), "str", is_ordered=False),
        Choice("lid", ["on", "off"], "str", is_ordered=False),
        Range("n", (1, 100), "int", scaling="log"),
    ]
    node = GenerationNode("stock", [fda.generator_spec(method)])
    client = build_client_after_sobol(node, parameters=parameters, constraints=["u + v <= 0.8"])
    run_trials(lab, client, 10, z=lambda p: p["u"])
    client.save_to_json_file(tmp_path / "stock.json")
    points = client.get_next_trials(2)
    assert Client.load_from_json_file(tmp_path / "stock.json").get_next_trials(2) == points
    assert points[10] != points[11] and lab.list_generator_keys(client)[10:] == ["BoTorch"] * 2
    assert all(client._experiment.search_space.check_membership(p) for p in points.values())
    client.save_to_json_file(tmp_path / "stock.json")
    assert Client.load_from_json_file(tmp_path / "stock.json").get_next_trials(1)


def test_stock_generator_maximizes_the_trace_criterion(lab):
    node = GenerationNode("stock", [fda.generator_spec("deterministic")])
    client = build_client_after_sobol(node)
    run_trials(lab, client, 10)
    point = torch.tensor(lab.suggest_points(client).to_numpy())
    grid = torch.tensor(lab.sample_points(256).to_numpy())
    gain = fd.qTraceReduction(client._generation_strategy.adapter.botorch_model, grid)
    assert gain(point) > gain(grid[:, None]).quantile(0.95)


def test_stock_generator_rejects_user_code():
    with pytest.raises(ValueError, match="your own code"):
        fda.generator_spec(fd.Method(student=torch.nn.Linear(2, 1)))


def build_stock_node(acquisition):
    surrogate = SurrogateSpec(model_configs=[ModelConfig(botorch_model_class=fd.PrunedMLP)])
    options = {"surrogate_spec": surrogate, "botorch_acqf_class": acquisition}
    return build_modular_node("stock", options, restart_count=2, sample_count=16)


@pytest.mark.parametrize("acquisition", [fd.qTraceReduction, fd.qEntropyReduction])
@pytest.mark.filterwarnings("ignore:Encountered a `MultiObjective` without objective thresholds")
def test_acquisitions_accept_the_stock_model_list(lab, acquisition):
    client = build_client_after_sobol(build_stock_node(acquisition), objective="y, z")
    run_trials(lab, client, 10, z=lambda p: p["u"] ** 2)
    assert lab.suggest_points(client).stack().between(0, 1).all()


def test_stock_cross_validation_does_not_load_the_held_out_reading(lab):
    client = build_client_after_sobol(build_stock_node(fd.qTraceReduction))
    run_trials(lab, client, 10)
    adapter = client._generation_strategy.fit(client._experiment)
    (result,) = cross_validate(adapter, test_selector=lambda o: o.features.trial_index == 3)
    in_sample, _ = adapter.predict([result.observed.features])
    assert result.predicted.means[0] != pytest.approx(in_sample["y"][0], abs=1e-6)


def test_only_the_private_package_uses_ax_internals():
    allowed_modules = ("ax.api.", "ax.core", "ax.exceptions.", "ax.analysis.")
    allowed_modules += ("ax.global_stopping.", "ax.adapter.base", "ax.utils.common.")
    allowed_modules += ("ax.generation_strategy.", "ax.storage.registry_bundle")
    root = Path(fda.__file__).parent.parent
    files = [p for p in root.glob("fisher_design_a*/**/*.py") if p.parent.name != "private"]
    nodes = [(p.name, node) for p in files for node in ast.walk(ast.parse(p.read_text()))]
    attributes = [(name, node) for name, node in nodes if isinstance(node, ast.Attribute)]
    allowed_attributes = {n.attr for _, n in attributes if ast.unparse(n.value) in ("self", "cls")}
    allowed_attributes |= {"_fields", "_replace", "_asdict"}  # of named tuples
    allowed_attributes |= set(vars(ProcessPoolExecutor(1)))  # of the standard library
    violations = [
        (name, n.attr)
        for name, n in attributes
        if n.attr.startswith("_") and not n.attr.endswith("__") and n.attr not in allowed_attributes
    ]
    for name, node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "ax":
            is_private = any(alias.name.startswith("_") for alias in node.names)
            if is_private or not node.module.startswith(allowed_modules):
                violations.append((name, node.module))
    assert len(files) > 10 and not violations
