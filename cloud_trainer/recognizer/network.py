"""The recognizer: raw windows in, a logit for each label out."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

from cloud_trainer.data.dataset import Directions
from cloud_trainer.fitting.sampling import in_chunks
from cloud_trainer.recognizer.bigru import BiGruAttention
from cloud_trainer.recognizer.calibration import Scaling
from cloud_trainer.recognizer.layers import Dense, GraphAttention, TemporalBlock
from cloud_trainer.recognizer.operations import pool, segment_means, softmax_first
from cloud_trainer.recognizer.signals import Encoder, Signals, StepInputs
from cloud_trainer.recognizer.thresholds import Thresholds
from cloud_trainer.settings import RecognizerSettings
from edge_runtime.schema import Schema

STRETCH = 6  # steps
MAX_STRETCHES = 8


class StepReader(Protocol):
    outputs: int

    def __call__(self, steps: Tensor) -> Tensor:
        """[steps, inputs, batch] to [outputs, batch]."""


Reader = Callable[[int, int, RecognizerSettings], StepReader]  # given the steps and the inputs


class TemporalBlocks(nn.Module):
    """[steps, inputs, batch] to [outputs, batch]: the mean of each stretch, and the last step."""

    def __init__(self, steps: int, inputs: int, settings: RecognizerSettings) -> None:
        super().__init__()
        widths = [inputs] + [settings.channels] * settings.temporal_blocks
        blocks = [TemporalBlock(steps, width, settings.channels) for width in widths[:-1]]
        self.blocks = nn.Sequential(*blocks)
        stretches = segment_means(steps, min(math.ceil(steps / STRETCH), MAX_STRETCHES))
        self.pooling = nn.Buffer(torch.cat([stretches, torch.eye(steps)[-1:]]))
        self.outputs = len(self.pooling) * widths[-1]

    def forward(self, steps: Tensor) -> Tensor:
        return pool(self.pooling, self.blocks(steps))


class Recognizer(nn.Module):
    """Temporal Blocks and thresholds, fused by a 1x1 convolution into the nodes of a graph.

    Or else a BiGRU with attention or another `reader`, under the same dense layers. A new one is
    ready to load weights. To train it, `initialise` it first.
    """

    def __init__(
        self,
        schema: Schema,
        directions: Directions,
        labels: int,
        settings: RecognizerSettings,
        reader: Reader | None = None,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(schema, directions)
        blank = torch.zeros(1, schema.window, len(schema.features))
        self.step_inputs = StepInputs(self.encoder(blank))
        self.sequence: StepReader
        self.thresholds: Thresholds | None = None
        self.attention: GraphAttention | None = None
        if reader:
            self.sequence = reader(schema.window, self.step_inputs.channels, settings)
        elif settings.architecture == "bigru-attention":
            self.sequence = BiGruAttention(self.step_inputs.channels, settings.recurrent_width)
        else:
            self.sequence = TemporalBlocks(schema.window, self.step_inputs.channels, settings)
            self.thresholds = Thresholds(settings.thresholds)
            if settings.heads:
                self.attention = GraphAttention(settings.node_width, settings.heads)
        features = self.sequence.outputs + (settings.thresholds if self.thresholds else 0)
        fused = settings.nodes * settings.node_width
        self.nodes = settings.nodes
        self.fuse = Dense(features, fused)
        self.hidden = Dense(fused, fused // 2)
        self.classify = Dense(fused // 2, labels, gain=0.3)
        self.shortcut = Dense(features, labels, gain=0.0)

    def initialise(self, windows: Tensor, labels: Tensor) -> None:
        """Set the scales and the first thresholds from a sample of the training data."""
        sample: Signals = self.encoder(windows)
        self.step_inputs = StepInputs(sample)
        if self.thresholds:
            self.thresholds.initialise(sample.summary().T, labels)

    def forward(self, windows: Tensor) -> Tensor:
        return self.logits(self.encoder(windows)).T

    def logits(self, signals: Signals) -> Tensor:
        """[labels, batch]."""
        features = self.sequence(self.step_inputs(signals))
        if self.thresholds:
            features = torch.cat([features, self.thresholds(signals.summary())])
        fused = self.fuse(features).relu()
        if self.attention:
            nodes = fused.unflatten(0, (self.nodes, -1))  # [nodes, width, batch]
            fused = fused + self.attention(nodes).flatten(0, 1)
        logits: Tensor = self.classify(self.hidden(fused).relu()) + self.shortcut(features)
        return logits

    def predict(self, windows: Tensor) -> Tensor:
        """Log-probabilities, [batch, labels], on the CPU."""
        return in_chunks(self, self.fuse.weight.device, windows).log_softmax(1)

    def predict_proba(self, windows: Tensor) -> Tensor:
        return self.predict(windows).exp()


class ShippedRecognizer(nn.Module):
    """The graph that ships: calibrated probabilities, and the novelty of the window."""

    def __init__(self, network: Recognizer, scaling: Scaling, novelty: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.temperature = scaling.temperature
        self.bias = nn.Buffer(scaling.bias[:, None])
        self.novelty = novelty

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        signals = self.network.encoder(windows)
        return self.probabilities(signals), self.novelty(signals, signals.brief())

    def probabilities(self, signals: Signals) -> Tensor:
        return softmax_first(self.network.logits(signals) / self.temperature + self.bias).T
