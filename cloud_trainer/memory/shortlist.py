"""A network that guesses a track's reasons, so that the runtime need try only a few features."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from cloud_trainer.data.sequences import Sequences, as_other_airframes
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import sampler
from cloud_trainer.memory.averages import averages_along
from cloud_trainer.memory.committee import train_small_network
from cloud_trainer.memory.network import MemoryNetwork, TrackEncoder
from cloud_trainer.memory.rows import JOINED, stretches_for
from cloud_trainer.memory.train import TrainedMemory
from cloud_trainer.settings import MemorySettings
from edge_runtime.arrays import Array
from edge_runtime.backends.base import Arrays
from edge_runtime.model import MAX_REASONS
from edge_runtime.reasons import SHORTLISTED, Reasons

MIN_FEATURES = SHORTLISTED + 2  # with fewer, it would cost about as much as it saves
MAX_TRIALS = 300_000  # rows times features
AIRFRAMES = 0.3  # how far made-up ones differ


class Shortlist(nn.Module):
    """Raw windows and their averages, to each feature's promise as a reason: [batch, features]."""

    def __init__(self, encoder: TrackEncoder, network: MemoryNetwork) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = network

    def forward(self, windows: Tensor, averages: Tensor) -> Tensor:
        promise: Tensor = self.network(self.encoder(self.encoder.window_encoder(windows), averages))
        return promise.T


def train_shortlist(
    run: Run,
    real: Sequences,
    memory: TrainedMemory | None,
    typical: tuple[float, ...],
    settings: MemorySettings,
) -> Shortlist | None:
    """It learns the reasons that trying every feature finds. None where that is quick enough."""
    if memory is None or len(typical) < MIN_FEATURES:
        return None
    run.reseed("shortlist rows")
    encoder = copy.deepcopy(memory.evidence.encoder).cpu()
    count = min(settings.rows, encoder.most_rows, MAX_TRIALS // len(typical))
    tracks = as_other_airframes(stretches_for(real, encoder, count, JOINED), AIRFRAMES)
    drawn = sampler(tracks.weights(), count)()
    windows, averages = tracks.windows[drawn], averages_along(tracks, encoder.averaging)[drawn]

    def evidence_of(_: str, inputs: Arrays) -> dict[str, Array]:
        return {"evidence": memory.evidence.predict(*map(torch.tensor, inputs.values())).numpy()}

    inputs = {"windows": windows.numpy(), "averages": averages.numpy()}
    outputs = evidence_of("", inputs)
    likeliest = outputs["evidence"].sum(1).argmax(1)
    every_feature = np.tile(np.arange(len(typical)), (count, 1))
    reasons = Reasons(real.schema, typical, memory.settings, evidence_of)
    support = torch.tensor(reasons.support(inputs, outputs, likeliest, every_feature)).float()
    is_named = support >= support.topk(MAX_REASONS).values[:, -1:]
    shares = (support * is_named).clamp(min=1e-6).sqrt()  # so that the weaker reasons count too
    targets = shares / shares.sum(1, keepdim=True)
    features = encoder.table(windows, averages)
    return Shortlist(encoder, train_small_network(run, "shortlist", features, targets, settings))
