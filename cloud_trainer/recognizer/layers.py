"""The paper's Temporal Block and graph attention, with the batch as the last axis."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.recognizer.operations import LONGEST_SUM, product, sum_first

DILATIONS = (1, 2, 4, 8)
EDGE_SIMILARITY = 0.5


class Dense(nn.Module):
    """A 1x1 convolution: [..., inputs, batch] to [..., outputs, batch]."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim > 2:
            return product(self.weight, x) + self.bias
        if not torch.compiler.is_exporting():
            return torch.addmm(self.bias, self.weight, x)
        y: Tensor = self.bias
        for start in range(0, x.shape[0], LONGEST_SUM):
            part = slice(start, start + LONGEST_SUM)
            y = torch.addmm(y, self.weight[:, part], x[part])
        return y


class TemporalBlock(nn.Module):
    """Eq. 17-19: four causal convolutions of two taps, each with its own dilation.

    [steps, inputs, batch] to [steps, channels, batch]. Together they are a product for each tap,
    and one gather that delays the older. The first step stands in for earlier ones.
    """

    def __init__(self, steps: int, inputs: int, channels: int) -> None:
        super().__init__()
        self.present = Dense(inputs, channels)
        self.past = nn.Parameter(torch.randn(channels, inputs) / math.sqrt(inputs))
        delays = torch.tensor(DILATIONS).repeat_interleave(channels // len(DILATIONS))
        source_steps = (torch.arange(steps)[:, None] - delays).clamp(min=0)  # [steps, channels]
        self.delayed_rows = nn.Buffer((source_steps * channels + torch.arange(channels)).flatten())

    def forward(self, x: Tensor) -> Tensor:
        past = product(self.past, x)
        present: Tensor = self.present(x)
        delayed = past.flatten(0, 1).index_select(0, self.delayed_rows)  # [steps * channels, batch]
        convolved = present + delayed.view_as(past)
        return convolved.tanh() + convolved.sigmoid()


class GraphAttention(nn.Module):
    """Eq. 20-22 on [nodes, width, batch], with an edge between nodes of high cosine similarity."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.transform = nn.Parameter(torch.randn(width, width) / math.sqrt(width))
        # a^T W: each head's part for i, and then each head's for j.
        self.attention = nn.Parameter(torch.randn(2 * heads, width) / math.sqrt(width))

    def forward(self, nodes: Tensor) -> Tensor:
        count = len(nodes)
        products = (nodes[:, None] * nodes[None]).sum(2).detach()  # [j, i, batch]
        norms = products.flatten(0, 1)[:: count + 1].sqrt()  # the diagonal, [nodes, batch]
        edges = products > EDGE_SIMILARITY * norms[:, None] * norms[None]
        scores = product(self.attention, nodes)  # [nodes, 2 * heads, batch]
        pairs = scores[None, :, : self.heads] + scores[:, None, self.heads :]
        # The clamp stands in for a softmax's subtraction of the maximum.
        logits = F.leaky_relu(pairs, 0.2).clamp(-20.0, 20.0)  # [j, i, heads, batch]
        weights = logits.exp() * edges[:, :, None].to(nodes.dtype)
        weights = weights / sum_first(weights).clamp(min=1e-12)
        values = torch.unflatten(product(self.transform, nodes), 1, (self.heads, -1))
        messages = weights[:, :, :, None] * values[:, None]  # [j, i, heads, width / heads, batch]
        return sum_first(messages).flatten(1, 2).relu()
