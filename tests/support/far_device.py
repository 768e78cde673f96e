"""A second device made of the CPU's memory, on which torch refuses what it would on a GPU."""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

from cloud_trainer.export.graphs import to_onnx
from cloud_trainer.fitting.distributed import Ranks

FAR = torch.device("cpu", 1)

_MIXING = {"copy_", "__set__", "view_as", "expand_as", "_has_compatible_shallow_copy_type"}
_INDEXING = {"__getitem__", "__setitem__"}
_OF_THE_OPTIMISER = {"_fused_adamw_", "_foreach_add_", "backward"}  # gradients carry no mark


def is_far(tensor):
    return getattr(tensor.untyped_storage(), "is_far", False)


def _marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().is_far = True
    return result


class FarDevice(TorchFunctionMode):
    """Within it, a tensor on `FAR` can neither be mixed with others nor be given to NumPy."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        name = function.__name__
        leaves = tree_leaves((arguments, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        devices = [torch.device(leaf) for leaf in leaves if _names_a_device(leaf)]
        if name == "__deepcopy__":
            tensors, devices = arguments[:1], []
        far = any(map(is_far, tensors))
        if name == "__get__" and function.__self__ is Tensor.device:
            return FAR if far else function(*arguments)
        if far and name in ("numpy", "__array__"):
            raise TypeError("a tensor on the far device was given to NumPy")

        wanted = devices[0] == FAR if devices else far and name != "cpu"
        if name in ("to", "cpu") and wanted != is_far(arguments[0]):
            arguments = (arguments[0].clone(), *arguments[1:])
        elif name in _INDEXING:
            _check_indexing(*arguments)
        elif far and name not in _MIXING | _OF_THE_OPTIMISER:
            _check_all_far(name, tensors)
        result = function(*arguments, **options)
        if name in _MIXING or name == "__get__":
            return result
        return _marked(result) if wanted else result


def _check_all_far(name, tensors):
    if any(tensor.ndim and tensor.numel() and not is_far(tensor) for tensor in tensors):
        raise RuntimeError(f"{name} was given tensors on two devices")


def _check_indexing(tensor, index, value=None):
    """The CPU may index any tensor, and a slice takes values from anywhere."""
    indices = [leaf for leaf in tree_leaves(index) if isinstance(leaf, Tensor)]
    if any(map(is_far, indices)) and not is_far(tensor):
        raise RuntimeError("a tensor on the CPU was indexed from the far device")
    if indices and isinstance(value, Tensor) and value.ndim and is_far(value) != is_far(tensor):
        raise RuntimeError("values were put into a tensor on another device")


def _names_a_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu")


@contextmanager
def training_far_away():
    """As on a GPU, but for CUDA graphs. The exporter traces torch as it is."""

    def export(*arguments):
        with _pop_mode_temporarily():
            return to_onnx(*arguments)

    with pytest.MonkeyPatch.context() as patch, FarDevice():
        patch.setattr("cloud_trainer.fitting.run.join_ranks", lambda: nullcontext(Ranks(FAR)))
        patch.setattr("cloud_trainer.export.bundling.to_onnx", export)
        yield
