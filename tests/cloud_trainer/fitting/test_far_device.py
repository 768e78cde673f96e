"""The stand-in for a GPU refuses what one would, or a run on it would show nothing."""

import copy

import pytest
import torch

from tests.support.far_device import FAR, FarDevice


def test_tensors_on_two_devices_do_not_mix():
    with FarDevice():
        near = torch.ones(2)
        layer = copy.deepcopy(torch.nn.Linear(2, 2).to(FAR))
        far = layer(near.to(FAR)).detach()
        assert far.device == layer.weight.device == FAR != far.cpu().device
        for mistake in (lambda: layer(near), lambda: far + near, lambda: near[far.argsort()]):
            with pytest.raises(RuntimeError, match="device"):
                mistake()
        with pytest.raises(TypeError, match="NumPy"):
            far[:1].numpy()
