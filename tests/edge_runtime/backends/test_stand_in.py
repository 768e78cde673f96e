"""The stand-in must know the demo's operators before it is worth taking to a GPU."""

import pytest

pytest.importorskip("torch")

import torch

from edge_runtime.backends import Provider
from edge_runtime.bundle import read_bundle
from edge_runtime.model import Model
from tests.support.onnx_in_torch import TorchGraph
from tests.support.toy import toy_bundle


class TorchOnCpu:
    buckets = (8,)

    def __init__(self, model, spec):
        self.graph, self.outputs = TorchGraph(model, "cpu"), spec.outputs

    def run(self, inputs):
        values = self.graph({name: torch.tensor(array) for name, array in inputs.items()})
        return {name: values[name].numpy() for name in self.outputs}

    def close(self):
        pass


def test_other_kernels_than_onnx_runtimes_pass_the_demos_reference_check():
    with Model(read_bundle("demo"), Provider("torch", TorchOnCpu)) as model:
        assert model.recognize(next(model.generate(7)).windows, ahead=1).answered.all()


def test_and_that_of_a_toy_with_memory():
    with Model(toy_bundle(memory=True), Provider("torch", TorchOnCpu)) as model:
        assert "memory" in model.bundle.models
