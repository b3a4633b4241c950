"""A fitted model as an ONNX file that takes and returns vectors in the user's units."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fisher_design.atomic import check_directory, write_atomically
from fisher_design.model.context import PredictionContext
from fisher_design.model.onnx.graph import Graph, Symbol
from fisher_design.model.onnx.tracing import trace_function
from fisher_design.randomness import create_generator
from fisher_design.space.axis import Axis

if TYPE_CHECKING:
    from onnx import GraphProto

ONNX_OPSET, ONNX_IR_VERSION = 19, 9
"""The earliest versions that support string comparison."""
ONNX_BLOCK_ROWS, ONNX_TEST_BLOCK_COUNT = 32, 4
"""The file loops over blocks of the traced size, and is tested on this many and one more row."""
ONNX_TOLERANCE = 1e-5
"""The maximum difference between file and model, relative to an output's standard deviation."""
PRODUCER = "fisher-design"


@torch.no_grad()
def export_onnx(
    context: PredictionContext, path: str | os.PathLike[str], metadata: Mapping[str, object]
) -> None:
    """Verify the graph with onnxruntime and write it, with each `metadata` value as JSON."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ImportError("Export needs onnx and onnxruntime: pip install 'fisher-design[onnx]'.")
    import onnx

    path = Path(path)
    _check_replaceable(path)
    encoding, row_count = context.encoding, ONNX_TEST_BLOCK_COUNT * ONNX_BLOCK_ROWS + 1
    X = encoding.build_domain().candidates(row_count, create_generator(0, "export"))
    model = onnx.helper.make_model(
        _build_graph(context, X[:ONNX_BLOCK_ROWS]),
        opset_imports=[onnx.helper.make_opsetid("", ONNX_OPSET)],
        ir_version=ONNX_IR_VERSION,
        producer_name=PRODUCER,
    )
    parameters = {name: _describe_axis(axis) for name, axis in encoding.axes.items()}
    constraints = [vars(constraint) for constraint in encoding.constraints]
    labels = np.array(context.columns)
    columns = {name: labels[index].tolist() for name, index in _index_outputs(context).items()}
    metadata = dict(parameters=parameters, constraints=constraints, columns=columns, **metadata)
    onnx.helper.set_model_props(model, {key: json.dumps(v) for key, v in metadata.items()})
    content = model.SerializeToString()
    _verify_export(content, context, X)
    write_atomically(path, content, _check_replaceable)


def _check_replaceable(path: Path) -> None:
    check_directory(path)
    if path.exists() and path.stat().st_size and path.suffix.lower() != ".onnx":
        raise FileExistsError(f"{path} exists and is not an .onnx file. Choose another name.")


def _predict_moments(context: PredictionContext, X: Tensor) -> Tensor:
    """Return the means and standard deviations, n x 2 x m."""
    return torch.stack([context.fit.belief.mean(X), context.fit.belief.variance(X).sqrt()], 1)


def _index_outputs(context: PredictionContext) -> dict[str, int | list[int]]:
    """Map each scalar output to its column index, and each curve to a list of them."""
    curve_names = {k: name for name, indices in context.curve_indices.items() for k in indices}
    names = {curve_names.get(k, name): k for k, name in enumerate(context.columns)}
    return names | {name: list(indices) for name, indices in context.curve_indices.items()}


def _build_graph(context: PredictionContext, example: Tensor) -> GraphProto:
    axes, outputs = context.encoding.axes, _index_outputs(context)
    names = [*axes, *outputs, *(f"{name}_std" for name in outputs)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The ONNX names {duplicates} would be used twice. Rename one of each.")
    prefix = "/" * (1 + max(len(name) - len(name.lstrip("/")) for name in names))
    (size, d), m = example.shape, len(context.columns)

    body, rows = Graph(f"{prefix}block/"), Symbol(f"{prefix}rows")
    result = trace_function(lambda X: _predict_moments(context, X), example, body, rows)
    body_output = body.declare_value(result, float, [size, 2, m])
    loop = body.build_proto("block", [body.declare_value(rows, float, [size, d])], [body_output])

    graph = Graph(prefix)
    op = graph.add_node
    X = op("Concat", *(_encode_axis(graph, axis) for axis in axes.values()), axis=1)
    invalid = op("ReduceSum", op("Sub", X, X), [1])  # 0, or NaN for a row that is not finite
    X = op("Where", op("Equal", invalid, 0.0), X, example[0])
    n = op("Shape", X, end=1)
    padding = op("Sub", [size], op("Mod", n, [size]))  # never 0, so that n = 0 is valid
    padded = op("Concat", X, op("Slice", example, [0], padding), axis=0)
    blocks = op("Scan", op("Reshape", padded, [-1, size, d]), body=loop, num_scan_inputs=1)
    values = op("Slice", op("Reshape", blocks, [-1, 2, m]), [0], n)
    values = op("Add", values, op("Unsqueeze", invalid, [2]))
    graph_outputs = []
    for k, suffix in enumerate(["", "_std"]):
        moment = op("Gather", values, k, axis=1)
        for name, index in outputs.items():
            output = op("Gather", moment, index, axis=1, name=name + suffix)
            graph_outputs.append(graph.declare_value(output, float, ["n", *np.shape(index)]))
    inputs = [graph.declare_value(Symbol(a.name), _get_dtype(a), ["n"]) for a in axes.values()]
    return graph.build_proto(PRODUCER, inputs, graph_outputs)


def _get_dtype(axis: Axis) -> type:
    """Keep strings and booleans; represent every number as a double."""
    return {str: object, bool: bool}.get(axis.parameter.value_type, float)


def _encode_axis(graph: Graph, axis: Axis) -> Symbol:
    """Add the nodes of `axis.encode` on the input of that name, n x k."""
    op = graph.add_node
    x = op("Unsqueeze", Symbol(axis.name), [1])
    if not axis.is_numeric:
        matches = graph.cast(op("Equal", x, np.array(axis.values, _get_dtype(axis))), torch.float64)
        return op("Div", op("MatMul", matches, axis.levels), op("ReduceSum", matches, [1]))
    if axis.scale == "logit":
        x = op("Div", x, op("Sub", 1.0, x))
    return x if axis.scale == "linear" else op("Log", x)


def _describe_axis(axis: Axis) -> dict[str, object]:
    extent = {"levels": axis.values} if axis.values else {"range": axis.raw_bounds.tolist()}
    return {"type": axis.parameter.value_type.__name__, "scale": axis.scale, **extent}


def _verify_export(content: bytes, context: PredictionContext, X: Tensor) -> None:
    """Raise unless the serialized graph reproduces the model's predictions at `X`."""
    from onnxruntime import InferenceSession

    columns, axes = context.encoding.decode(X), context.encoding.axes
    feed: dict[str, np.ndarray] = {
        name: np.array(columns[name], _get_dtype(axis)) for name, axis in axes.items()
    }
    expected = _predict_moments(context, context.encoding.encode(columns))
    scale = expected[:, :1].where(context.fit.links.log, 1.0)
    tolerance = ONNX_TOLERANCE * context.fit.output_std * scale
    session = InferenceSession(content, providers=["CPUExecutionProvider"])
    for name, index in _index_outputs(context).items():
        actual = torch.from_numpy(np.stack(session.run([name, f"{name}_std"], feed), 1))
        if not ((actual - expected[..., index]).abs() <= tolerance[..., index]).all():
            raise ValueError(
                f"The exported {name!r} would differ from the model's, so nothing was written. A "
                "custom module must use only torch operations, and branch with torch.where."
            )
