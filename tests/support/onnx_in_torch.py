"""Runs an ONNX graph with torch kernels, for the operators that bundles use."""

import functools
import math

import onnx
import torch
from onnx import helper, numpy_helper


class TorchGraph:
    """Shapes are worked out on the host, so a second run of one size uploads nothing."""

    def __init__(self, model, device):
        graph = onnx.load_from_string(model).graph
        self.device = device
        self.constants = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
        self.nodes = [
            (node, {field.name: _attribute(field) for field in node.attribute})
            for node in graph.node
        ]
        self.uploaded = {}

    def __call__(self, inputs):
        values = {"": None, **self.constants, **inputs}
        batch = len(next(iter(inputs.values())))
        varying = set(inputs)
        for node, attributes in self.nodes:
            operator, data_count = OPERATORS[node.op_type]
            data, lists = node.input[:data_count], node.input[data_count:]
            if varying.intersection(data) and node.op_type != "Shape":
                varying.update(node.output)
                arguments = [
                    self._on_device(name, values[name], batch, name in varying) for name in data
                ]
            else:
                arguments = [values[name] for name in data]
            results = operator(
                *arguments,
                *(values[name].tolist() if name else None for name in lists),
                **attributes,
            )
            values.update(
                zip(node.output, results if isinstance(results, tuple) else [results], strict=False)
            )
        return values

    def _on_device(self, name, value, batch, varies):
        if varies or value is None:
            return value
        if (name, batch) not in self.uploaded:
            self.uploaded[name, batch] = value.to(self.device)
        return self.uploaded[name, batch]


def _tensor(proto):
    return torch.from_numpy(numpy_helper.to_array(proto).copy())


def _attribute(field):
    value = helper.get_attribute_value(field)
    return _tensor(value) if isinstance(value, onnx.TensorProto) else value


def _reduction(function):
    return lambda x, axes=None, keepdims=1, **_: function(x, axes, bool(keepdims))


def _reshape(x, shape, allowzero=0):
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def _slice(x, starts, ends, axes=None, steps=None):
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        size = x.shape[axis]
        start, end, _ = slice(start, end, step).indices(size)
        if step < 0:  # torch slices only forwards
            x, start, end = x.flip(axis), size - 1 - start, size - 1 - end
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, abs(step)),)]
    return x


def _gather(x, indices, axis=0):
    taken = x[(slice(None),) * (axis % x.ndim) + (indices.reshape(-1),)]
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis % x.ndim + 1 :])


def _gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * a @ b if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _split(x, sizes=None, axis=0, num_outputs=None):
    return x.split(sizes or math.ceil(x.shape[axis] / num_outputs), axis)


def _pad(x, pads, value=None, mode=b"constant"):
    last_axis_first = [
        pads[axis + side] for axis in reversed(range(x.ndim)) for side in (0, x.ndim)
    ]
    return torch.nn.functional.pad(x, last_axis_first, mode.decode(), value)


def _layer_normalization(x, scale, bias=None, axis=-1, epsilon=1e-5, **_):
    return torch.nn.functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _batch_normalization(x, scale, bias, mean, variance, epsilon=1e-5, **_):
    return torch.nn.functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _cast(x, to, **_):
    return x.to(getattr(torch, helper.tensor_dtype_to_np_dtype(to).name))


_ALL = 99
_SAME_NAME = """
    Abs Add Atan Cos Div Erf Exp Floor Greater Less Log MatMul Mul Neg Pow Reciprocal Relu Round
    Sigmoid Sign Sin Sqrt Sub Tanh Where
"""

# Operator -> its function, and how many of its first inputs are tensors. The rest become lists.
OPERATORS = {name: (getattr(torch, name.lower()), _ALL) for name in _SAME_NAME.split()} | {
    "And": (torch.logical_and, _ALL),
    "ArgMax": (lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)), 1),
    "BatchNormalization": (_batch_normalization, _ALL),
    "Cast": (_cast, 1),
    "Clip": (torch.clamp, _ALL),
    "Concat": (lambda *parts, axis: torch.cat(parts, axis), _ALL),
    "Constant": (lambda value: value, 0),
    "Equal": (torch.eq, _ALL),
    "Expand": (lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, tuple(shape))), 1),
    "Flatten": (lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1), 1),
    "Gather": (_gather, _ALL),
    "Gemm": (_gemm, _ALL),
    "GreaterOrEqual": (torch.ge, _ALL),
    "Identity": (lambda x: x, 1),
    "LayerNormalization": (_layer_normalization, _ALL),
    "LeakyRelu": (lambda x, alpha=0.01: torch.nn.functional.leaky_relu(x, alpha), 1),
    "LessOrEqual": (torch.le, _ALL),
    "LogSoftmax": (lambda x, axis=-1: x.log_softmax(axis), 1),
    "Max": (lambda *parts: functools.reduce(torch.maximum, parts), _ALL),
    "Min": (lambda *parts: functools.reduce(torch.minimum, parts), _ALL),
    "Not": (torch.logical_not, 1),
    "Pad": (_pad, 1),
    "ReduceL2": (_reduction(lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep)), 1),
    "ReduceMax": (_reduction(torch.amax), 1),
    "ReduceMean": (_reduction(torch.mean), 1),
    "ReduceMin": (_reduction(torch.amin), 1),
    "ReduceSum": (_reduction(torch.sum), 1),
    "Reshape": (_reshape, 1),
    "Shape": (lambda x, start=0, end=None: torch.tensor(x.shape[start:end]), 1),
    "Slice": (_slice, 1),
    "Softmax": (lambda x, axis=-1: x.softmax(axis), 1),
    "Split": (_split, 1),
    "Squeeze": (lambda x, axes=None: x.squeeze(axes) if axes else x.squeeze(), 1),
    "Transpose": (lambda x, perm: x.permute(perm), 1),
    "Unsqueeze": (lambda x, axes: functools.reduce(torch.unsqueeze, sorted(axes), x), 1),
}
