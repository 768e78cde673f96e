"""The recognizer as one would first write it: batch first, in torch's layers, on the same weights.

The tests hold the product's faster form to it, and the benchmark exports it as the plain baseline.
"""

import torch
from torch import nn
from torch.nn import functional as F

from cloud_trainer.data.features import Columns, wrap
from cloud_trainer.recognizer.layers import DILATIONS, EDGE_SIMILARITY
from cloud_trainer.recognizer.signals import STRAIGHT


def linear(dense, x):
    return F.linear(x, dense.weight, dense.bias[:, 0])


def temporal_block(block, x):
    """On [batch, channels, steps]."""
    kernels = torch.stack([block.past, block.present.weight], -1).chunk(len(DILATIONS))
    biases = block.present.bias[:, 0].chunk(len(DILATIONS))
    branches = [
        F.conv1d(F.pad(x, (dilation, 0), mode="replicate"), kernel, bias, dilation=dilation)
        for kernel, bias, dilation in zip(kernels, biases, DILATIONS, strict=True)
    ]
    convolved = torch.cat(branches, 1)
    return convolved.tanh() + convolved.sigmoid()


def graph_attention(layer, nodes):
    """On [batch, nodes, width]."""
    directions = F.normalize(nodes, dim=-1)
    edges = (directions @ directions.mT > EDGE_SIMILARITY)[:, None]
    own, other = F.linear(nodes, layer.attention).mT.chunk(2, 1)
    logits = F.leaky_relu(own[..., :, None] + other[..., None, :], 0.2)
    attention = logits.masked_fill(~edges, -1e4).softmax(-1) * edges
    values = F.linear(nodes, layer.transform).unflatten(-1, (layer.heads, -1)).transpose(1, 2)
    return (attention @ values).transpose(1, 2).flatten(2).relu()


class TextbookRecognizer(nn.Module):
    """For schemas like the default one: six steps or fewer, numbers, angles and categories."""

    def __init__(self, schema, network, temperature=1.0):
        super().__init__()
        self.columns = Columns(schema)
        self.network = network
        self.temperature = temperature

    def forward(self, windows):
        network = self.network
        levels, changes, summaries = self.encode(windows)
        steps = torch.cat([levels, torch.cat([changes[:, :1], changes], 1)], -1).mT
        steps = ((steps - network.step_inputs.centre) * network.step_inputs.gain).tanh()
        for block in network.sequence.blocks:
            steps = temporal_block(block, steps)
        units = network.thresholds
        beyond = (summaries[:, units.chosen] - units.start.T) / units.width.T - units.shift.T
        features = torch.cat(
            [steps.mean(-1), steps[..., -1], (beyond * units.sharpness.T.exp()).tanh()], -1
        )
        fused = linear(network.fuse, features).relu()
        fused = fused + graph_attention(
            network.attention, fused.unflatten(1, (network.nodes, -1))
        ).flatten(1)
        logits = linear(network.classify, linear(network.hidden, fused).relu()) + linear(
            network.shortcut, features
        )
        return (logits / self.temperature).softmax(-1)

    def encode(self, windows):
        continuous = self.columns.continuous(windows)
        numbers, angles = self.columns.by_kind(continuous)
        encoder = self.network.encoder
        pairs = zip(encoder.first.tolist(), encoder.second.tolist(), strict=True)
        apart = [wrap(angles[..., a, None] - angles[..., b, None]).abs() for a, b in pairs]
        measured = torch.cat([numbers, *apart], -1)
        number_changes, turns = self.columns.by_kind(self.columns.changes(continuous))
        turns_left = turns.sum(1, keepdim=True) < -STRAIGHT
        side = 1 - 2 * encoder.mirrored.T * turns_left
        radians = (side * (angles - encoder.relative.T * angles[:, -1:])).deg2rad()
        levels = torch.cat(
            [measured, radians.sin(), radians.cos(), self.columns.indicators(windows)], -1
        )
        changes = torch.cat([number_changes, side * turns], -1)

        def extent(x):
            return [x.amin(1), x.amax(1), (x - x.mean(1, keepdim=True)).square().sum(1).sqrt()]

        drift = changes.mean(1)
        summaries = [
            levels.mean(1),
            *extent(measured),
            measured[:, -1],
            drift,
            drift.abs(),
            *extent(changes),
        ]
        return (
            levels,
            changes,
            torch.cat([*summaries, changes.abs().mean(1), measured.flatten(1)], -1),
        )
