"""Plain operations, each in the form that ONNX Runtime runs fastest. The batch is the last axis."""

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional as F

LONGEST_SUM = 128  # ONNX Runtime adds up a longer one in an order that depends on the batch size


def product(weight: Tensor, x: Tensor) -> Tensor:
    """`weight @ x` for each leading index. Torch's broadcasting would transpose `x` twice."""
    if is_exporting():
        return weight @ x
    return torch.bmm(weight.expand(len(x), -1, -1), x)


def standardised(x: Tensor, centre: Tensor, gain: Tensor) -> Tensor:
    """`(x - centre) * gain` in one pass, where those two are [channels, 1]."""
    if not is_exporting():
        return (x - centre) * gain
    if x.ndim == 2:
        return standardised(x[None], centre, gain).squeeze(0)
    centre, gain = centre.flatten(), gain.flatten()
    return F.batch_norm(x, centre, torch.ones_like(gain), gain, torch.zeros_like(gain), eps=1e-12)


def sum_first(x: Tensor) -> Tensor:
    """`x.sum(0)`, which is several times faster as a product."""
    if not is_exporting() or len(x) > LONGEST_SUM:
        return x.sum(0)
    return (x.new_ones(1, len(x)) @ x.flatten(1)).view(x.shape[1:])


def softmax_first(logits: Tensor) -> Tensor:
    """`logits.softmax(0)`, which would transpose twice."""
    powers = (logits - logits.amax(0)).exp()
    return powers / sum_first(powers)


def mean_over_steps(x: Tensor) -> Tensor:
    return sum_first(x) * (1 / len(x))


def segment_means(steps: int, count: int) -> Tensor:
    """[stretches, steps]: the matrix that averages each of up to `count` equal stretches."""
    stretch_of_step = torch.arange(steps) * min(steps, count) // steps
    members = nn.functional.one_hot(stretch_of_step).T.float()
    return members / members.sum(1, keepdim=True)


def pool(matrix: Tensor, x: Tensor) -> Tensor:
    """Mix the steps of [steps, channels, batch] by a matrix, into [mixtures * channels, batch]."""
    return (matrix @ x.flatten(1)).reshape(len(matrix) * x.shape[1], x.shape[2])


def batch_last(x: Tensor) -> Tensor:
    """Only the transposition of a matrix is fast."""
    return torch.unflatten(x.flatten(1).T, 0, x.shape[1:])


def batch_first(x: Tensor) -> Tensor:
    return torch.unflatten(x.flatten(0, -2).T, 1, x.shape[:-1])
