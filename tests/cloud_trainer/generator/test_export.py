import numpy as np
import pytest
import torch

from cloud_trainer.export.graphs import to_onnx
from cloud_trainer.fitting.run import Run
from cloud_trainer.generator.student import Continuation
from cloud_trainer.generator.train import train_generator
from edge_runtime.backends.cpu import open_session
from tests.support.training import TINY, examples_of, small_schema, small_tracks


@pytest.mark.parametrize(("window", "features"), [(2, ["mode"]), (3, ["course"])])
def test_a_track_goes_on_in_onnx_as_in_torch_under_a_schema_of_one_kind(window, features):
    examples = examples_of(small_tracks(), small_schema(window, features))
    generator = train_generator(Run(), examples, TINY).generator.requires_grad_(False)
    inputs = {
        "start": examples.windows[:8, : generator.codec.overlap].contiguous(),
        "noise": torch.randn(8, *generator.codec.shape),
        "label": examples.labels[:8].int(),
    }
    continuation = Continuation(generator)
    session = open_session(to_onnx(continuation, inputs, ["steps"]))
    [steps] = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    np.testing.assert_allclose(steps, continuation(*inputs.values()), atol=0.11)
