"""Small bundles of real ONNX graphs with random weights, for any schema. They need no torch."""

import msgspec
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from edge_runtime.bundle import Bundle, Manifest, Reference
from edge_runtime.bundle.bundle import tensors_of
from edge_runtime.bundle.manifest import (
    GENERATOR,
    LOOK_AHEAD,
    MEMORY,
    RECOGNIZER,
    Averaging,
    Filter,
    Memory,
    ModelSpec,
    PlausibleSets,
    Tolerance,
)
from edge_runtime.features import Angle, Category
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.signals import StepSignals

LABELS = (
    "attack",
    "electronic_interference",
    "feint",
    "penetration",
    "reconnaissance",
    "retreat",
    "surveillance",
)
UNFAMILIAR_ABOVE = 100_000.0  # a window with a larger magnitude in it is unfamiliar
STEPS_AHEAD = 3
HIDDEN = 16
SPANS = (2.0, 8.0, 32.0)


def toy_bundle(
    schema=DEFAULT_SCHEMA,
    labels=LABELS,
    seed=0,
    *,
    generator=True,
    look_ahead=True,
    memory=False,
    **manifest_fields,
):
    """Its answers depend on every value of a window. A schema with no period gets 5 s.

    `memory` is True, or a `Memory` such as `toy_memory` gives.
    """
    memory = toy_memory(schema, labels) if memory is True else memory or None
    schema = msgspec.structs.replace(schema, period=schema.period or 5.0)
    rng = np.random.default_rng(seed)
    windows = {"windows": toy_windows(16, schema, seed)}
    noise = {
        "noise": rng.standard_normal(windows["windows"].shape, np.float32),
        "label": np.arange(16, dtype=np.int32) % len(labels),
    }
    graphs = {RECOGNIZER: (_recognizer(rng, windows, len(labels)), windows)}
    if generator:
        graphs[GENERATOR] = _generator(rng, noise, len(labels), schema), noise
    if look_ahead:
        graphs[LOOK_AHEAD] = _look_ahead(rng, windows, len(labels), memory), windows
    if memory:
        shape = 16, 1 + len(memory.averaging.spans), StepSignals(schema, memory.averaging).count
        inputs = windows | {"averages": rng.uniform(1, 2, shape).astype(np.float32)}
        graphs[MEMORY] = _memory(rng, inputs, len(labels)), inputs

    references = {
        name: Reference(inputs, run_onnx(model, inputs)) for name, (model, inputs) in graphs.items()
    }
    fields = {
        "schema": schema,
        "labels": tuple(labels),
        "plausible": PlausibleSets(coverage=0.995, threshold=0.2),
        "typical": tuple(float(value) for value in _ranges(schema).mean(axis=0).round()),
        "memory": memory,
        "omitted": {
            name: "the toy was made without one"
            for name in (GENERATOR, LOOK_AHEAD)
            if name not in graphs
        },
        "models": {name: _spec(reference) for name, reference in references.items()},
    }
    manifest = Manifest(**fields | manifest_fields)
    return Bundle(manifest, {name: model for name, (model, _) in graphs.items()}, references)


def toy_memory(schema=DEFAULT_SCHEMA, labels=LABELS, spans=SPANS, **filter_fields):
    """Settings under which every part of the memory shows in the answers."""
    rng = np.random.default_rng(0)
    low, high = _ranges(schema)
    averaging = Averaging(
        spans=spans,
        centres=tuple(((low + high) / 2).round().tolist()),
        level_units=tuple(((high - low) / 4).tolist()),
        change_units=tuple(((high - low) / 20).tolist()),
    )
    transitions = rng.dirichlet(np.full(len(labels), 4), len(labels))
    fields = {
        "gathered": (0.1, 0.3),
        "direct": (0.2, 0.4),
        "trust": 0.7,
        "fading": 0.05,
        "hazard": 0.02,
        "transitions": tuple(map(tuple, transitions.tolist())),
        "bias": tuple(rng.normal(0, 0.2, len(labels)).tolist()),
        "margin": 0.8,
    }
    thresholds = tuple(np.linspace(0.1, 0.3, len(labels)).tolist())
    return Memory(
        averaging=averaging,
        filter=Filter(**fields | filter_fields),
        plausible=PlausibleSets(coverage=0.95, threshold=0.2, by_label=thresholds),
    )


def toy_windows(count, schema=DEFAULT_SCHEMA, seed=0):
    """Random windows that obey the schema."""
    low, high = _ranges(schema)
    values = np.random.default_rng(seed).uniform(low, high, (count, schema.window, len(low)))
    return np.where(_categorical(schema), values.round(), values).astype(np.float32)


def run_onnx(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return dict(
        zip(
            (output.name for output in session.get_outputs()),
            session.run(None, inputs),
            strict=True,
        )
    )


def _spec(reference):
    tolerances = {name: Tolerance(absolute=(1e-3,), relative=1e-4) for name in reference.outputs}
    return ModelSpec(
        inputs=tensors_of(reference.inputs),
        outputs=tensors_of(reference.outputs),
        tolerances=tolerances,
    )


def _categorical(schema):
    return np.array([isinstance(feature, Category) for feature in schema.features.values()])


def _ranges(schema):
    def span(feature):
        if isinstance(feature, Category):
            return 0, len(feature.values) - 1
        if isinstance(feature, Angle):
            return 0, 359
        low = next(
            bound
            for bound in (feature.min, feature.max and min(feature.max - 1, 1), 1)
            if bound is not None
        )
        return low, low + 100 if feature.max is None else feature.max

    return np.array([span(feature) for feature in schema.features.values()], np.float32).T


class Graph:
    """Collects ONNX nodes. An argument is a value's name, or an array to keep as a constant."""

    def __init__(self, inputs):
        self.inputs = [_value(name, array.dtype, array.shape[1:]) for name, array in inputs.items()]
        self.nodes, self.constants = [], []

    def __call__(self, op, *arguments, out=None, **attributes):
        names = [
            argument if isinstance(argument, str) else self._constant(argument)
            for argument in arguments
        ]
        out = out or f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [out], **attributes))
        return out

    def serialized(self, **output_shapes):
        outputs = [
            _value(name, np.dtype(np.float32), shape) for name, shape in output_shapes.items()
        ]
        graph = helper.make_graph(self.nodes, "toy", self.inputs, outputs, self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8
        ).SerializeToString()

    def _constant(self, array):
        self.constants.append(
            numpy_helper.from_array(np.asarray(array), f"constant_{len(self.constants)}")
        )
        return self.constants[-1].name


def _value(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", *shape]
    )


def _weights(rng, rows, columns, gain=1.0):
    return (rng.standard_normal((rows, columns)) * gain / np.sqrt(rows)).astype(np.float32)


def _logits(graph, rng, windows, width):
    flat = graph("Flatten", "windows")
    squashed = graph(
        "Mul", graph("Sign", flat), graph("Log", graph("Add", graph("Abs", flat), np.float32(1)))
    )
    hidden = graph(
        "Sin", graph("MatMul", squashed, _weights(rng, windows["windows"][0].size, HIDDEN, gain=3))
    )
    return graph("MatMul", hidden, _weights(rng, HIDDEN, width, gain=3))


def _recognizer(rng, windows, labels):
    graph = Graph(windows)
    graph("Softmax", _logits(graph, rng, windows, labels), out="probabilities")
    _novelty(graph)
    return graph.serialized(probabilities=[labels], novelty=[])


def _novelty(graph):
    largest = graph("ReduceMax", graph("Abs", "windows"), [1, 2], keepdims=0)
    graph("Div", largest, np.float32(UNFAMILIAR_ABOVE), out="novelty")


def _memory(rng, inputs, labels):
    graph = Graph(inputs)
    alone = _logits(graph, rng, inputs, labels)
    means = graph("Flatten", graph("Div", "averages", graph("Gather", "averages", [0], axis=2)))
    past = graph("MatMul", means, _weights(rng, inputs["averages"][0].size, labels))
    both = graph("Concat", alone, graph("Add", alone, past), axis=1)
    graph("LogSoftmax", graph("Reshape", both, [-1, 2, labels]), out="evidence")
    _novelty(graph)
    return graph.serialized(evidence=[2, labels], novelty=[])


def _look_ahead(rng, windows, labels, memory):
    graph = Graph(windows)
    _, steps, features = windows["windows"].shape
    logits = graph(
        "Reshape", _logits(graph, rng, windows, STEPS_AHEAD * labels), [-1, STEPS_AHEAD, labels]
    )
    graph("Softmax", logits, out="ahead")
    graph("Gather", "windows", [steps - 1] * STEPS_AHEAD, axis=1, out="forecast")
    outputs = {"ahead": [STEPS_AHEAD, labels], "forecast": [STEPS_AHEAD, features]}
    if memory:
        staying = 3 * np.eye(labels, dtype=np.float32)
        moves = graph("Add", graph("Unsqueeze", logits, [2]), staying)
        graph("Softmax", moves, out="transitions")
        outputs["transitions"] = [STEPS_AHEAD, labels, labels]
    return graph.serialized(**outputs)


def _generator(rng, noise, labels, schema):
    graph = Graph(noise)
    low, high = _ranges(schema)
    centres = rng.standard_normal((labels, 1, len(low)), np.float32)
    share = graph("Sigmoid", graph("Add", "noise", graph("Gather", centres, "label")))
    values = graph("Add", graph("Mul", share, high - low), low)
    graph("Where", _categorical(schema), graph("Round", values), values, out="windows")
    return graph.serialized(windows=noise["noise"].shape[1:])
