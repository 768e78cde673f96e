"""The network that reads a window beside its track's averages, with the batch as last axis."""

import torch
from torch import Tensor, nn

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.features import usual_range
from cloud_trainer.fitting.sampling import in_chunks, rows_within
from cloud_trainer.recognizer.layers import Dense
from cloud_trainer.recognizer.network import Recognizer
from cloud_trainer.recognizer.operations import batch_first, batch_last, softmax_first, standardised
from cloud_trainer.recognizer.signals import Encoder, Signals
from cloud_trainer.recognizer.thresholds import Thresholds
from cloud_trainer.settings import MemorySettings
from edge_runtime.bundle.manifest import Averaging
from edge_runtime.signals import StepSignals

MIN_PROBABILITY = 0.01  # in evidence, so that no single window outweighs a track
SMALL_GAIN = 2.0  # since wide thresholds give values well below 1
MAX_VALUES = 2**25  # in the windows and averages of made-up tracks
MIN_VARIANCE = 1e-4  # well above what is lost to rounding in a mean of squares


class TrackEncoder(nn.Module):
    """A window's summaries, and the track's over each span. It learns nothing.

    Of an angle's past it sees only how straight it ran, and how the present lies to it.
    """

    def __init__(self, examples: Examples, averaging: Averaging) -> None:
        super().__init__()
        self.window_encoder = Encoder(examples.schema, examples.directions)
        signals = StepSignals(examples.schema, averaging)
        self.averaging = averaging
        row_values = examples.windows[0].numel() + (1 + len(averaging.spans)) * signals.count
        self.most_rows = rows_within(MAX_VALUES, [row_values])  # to hold at once
        self.window_features = len(self.window_encoder(examples.windows[:1]).brief())
        self.blocks = signals.blocks
        self.numbers = len(signals.numbers)
        first, second = torch.from_numpy(signals.factors[:, self.numbers :])
        self.first = nn.Buffer(first.clone())
        self.second = nn.Buffer(second.clone())

    def forward(self, window: Signals, averages: Tensor) -> Tensor:
        """`averages` are as the runtime gives them. Returns [features, batch]."""
        sums = batch_last(averages)  # [1 + spans, signals, batch]
        means = sums / sums[:, self.blocks["one"]]
        past = {name: means[1:, block] for name, block in self.blocks.items()}
        now = {name: means[:1, block] for name, block in self.blocks.items()}
        parts = [past["category"]]
        if self.numbers:
            parts += self._of_numbers(now["level"], past)
        if past["change"].shape[1]:
            parts += [past["size of change"], past["change"].abs()]
        if past["sine"].shape[1]:
            cosine = 1 - past["versine"]
            straightness = (past["sine"].square() + cosine.square() + MIN_VARIANCE).sqrt()
            alignment = past["sine"] * now["sine"] + cosine * (1 - now["versine"])
            parts += [straightness, alignment]
        filled = [part.flatten(0, 1) for part in parts if part.shape[1]]
        return torch.cat([window.brief(), *filled])

    def table(self, windows: Tensor, averages: Tensor) -> Tensor:
        """[n, features], for any number of rows."""

        def encode(windows: Tensor, averages: Tensor) -> Tensor:
            return self.forward(self.window_encoder(windows), averages).T

        return in_chunks(encode, windows.device, windows, averages)

    def _of_numbers(self, level: Tensor, past: dict[str, Tensor]) -> list[Tensor]:
        mean = past["level"]
        variance = past["product"][:, : self.numbers] - mean.square()
        spread = variance.clamp(min=0).add(MIN_VARIANCE).sqrt()
        parts = [mean, spread, level - mean, past["change"][:, : self.numbers]]
        if len(self.first):
            covariance = past["product"][:, self.numbers :] - self._of_pairs(mean)
            parts.append(covariance / (self._of_pairs(spread) + 0.01))
        return parts

    def _of_pairs(self, values: Tensor) -> Tensor:
        return values.index_select(1, self.first) * values.index_select(1, self.second)


class Tamed(nn.Module):
    """[features, batch], near 1 in size, with long tails brought in as by a fourth root."""

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        medians, reaches = usual_range(sample)
        self.centre = nn.Buffer(medians[:, None])
        self.gain = nn.Buffer(1 / reaches[:, None])

    def forward(self, features: Tensor) -> Tensor:
        standard = standardised(features, self.centre, self.gain)
        root = (1 + standard.abs()).sqrt()  # ONNX Runtime's logarithm is five times as slow
        return standard * 2 / (root * root.sqrt())


class MemoryNetwork(nn.Module):
    """[features, batch] from a `TrackEncoder`, to logits.

    Args:
        scaled: Makes the inputs of the first layer from the features.
        inputs: How many it makes.
        width: Of that layer.
        outputs: How many logits.
    """

    def __init__(self, scaled: nn.Module, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.scaled = scaled
        self.first = Dense(inputs, width)
        self.second = Dense(width, width // 2)
        self.classify = Dense(width // 2, outputs, gain=0.3)

    @staticmethod
    def small(sample: Tensor, targets: Tensor, settings: MemorySettings) -> "MemoryNetwork":
        """One to ship. It reads only the features that tell the targets, [n, outputs], apart."""
        wide = min(settings.features, sample.shape[1])
        count = wide + settings.thresholds
        thresholds = Thresholds(count, wide)
        thresholds.initialise(sample, targets.argmax(1))
        network = MemoryNetwork(thresholds, count, settings.width, targets.shape[1])
        network.first.weight.data *= SMALL_GAIN
        return network

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(self.scaled(features))

    def logits(self, scaled: Tensor) -> Tensor:
        logits: Tensor = self.classify(self.second(self.first(scaled).relu()).relu())
        return logits

    def predict_proba(self, table: Tensor) -> Tensor:
        """[n, features] to [n, outputs], on the CPU."""
        return in_chunks(lambda part: self(part.T).T, self.first.weight.device, table).softmax(1)


class Evidence(nn.Module):
    """Raw windows and their averages, to the filter's evidence: [batch, 2, labels]."""

    def __init__(
        self, recognizer: Recognizer, encoder: TrackEncoder, network: MemoryNetwork
    ) -> None:
        super().__init__()
        self.recognizer = recognizer
        self.encoder = encoder
        self.network = network

    def forward(self, windows: Tensor, averages: Tensor) -> Tensor:
        return self.of_encoded(*self.encode(windows, averages))

    def encode(self, windows: Tensor, averages: Tensor) -> tuple[Signals, Tensor]:
        window: Signals = self.recognizer.encoder(windows)
        return window, self.encoder(window, averages)

    def of_encoded(self, window: Signals, features: Tensor) -> Tensor:
        logits = [self.recognizer.logits(window), self.network(features)]
        probabilities = torch.stack([softmax_first(part) for part in logits])  # [2, labels, batch]
        return batch_first((probabilities + MIN_PROBABILITY).log())

    def predict(self, windows: Tensor, averages: Tensor) -> Tensor:
        """For any number of rows, on the CPU."""
        return in_chunks(self, self.network.first.weight.device, windows, averages)


class ShippedMemory(nn.Module):
    """The graph that answers tracks: the evidence, and the novelty."""

    def __init__(self, evidence: Evidence, novelty: nn.Module) -> None:
        super().__init__()
        self.evidence = evidence
        self.novelty = novelty

    def forward(self, windows: Tensor, averages: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.evidence.encode(windows, averages)
        return self.evidence.of_encoded(*encoded), self.novelty(*encoded)
