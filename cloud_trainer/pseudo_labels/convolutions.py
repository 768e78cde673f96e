"""Ridge regression on random convolutions, after ROCKET. It sees shapes that summaries lose."""

import torch
from sklearn.linear_model import RidgeClassifier
from torch import Tensor
from torch.nn import functional as F

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.features import safe_std
from cloud_trainer.fitting.sampling import in_chunks, sample_within
from cloud_trainer.recognizer.signals import Encoder

TAPS = 9
KERNELS = 384
QUANTILES = (0.2, 0.5, 0.8)  # of each kernel's output, which that output is compared with
QUANTILE_STEPS = 2400
MAX_WINDOWS = 4000
MAX_STEPS_AT_ONCE = 768  # in all the windows that are convolved together, to stay in the cache
RIDGE = 1000.0  # about the number of features, so that together they may explain a label
SHARPNESS = 4.0  # from ridge scores, near -1 and 1, to logits


class RandomConvolutions:
    def __init__(self, max_windows: int, seed: int) -> None:
        self.max_windows = min(max_windows, MAX_WINDOWS)
        self.seed = seed

    def fit(self, examples: Examples) -> "RandomConvolutions":
        examples = sample_within(examples.subsample(self.max_windows))
        self.encoder = Encoder(examples.schema, examples.directions)
        levels = self.encoder.steps(examples.windows).levels.mT
        steps, _, channels = levels.shape
        self.mean = levels.mean((0, 1))[:, None]
        self.std = safe_std(levels)[:, None]
        self.batch = max(1, MAX_STEPS_AT_ONCE // steps)

        random = torch.Generator().manual_seed(self.seed)
        self.kernels = _random_kernels(steps, channels, random)
        rows = torch.randperm(len(examples), generator=random)[: max(1, QUANTILE_STEPS // steps)]
        outputs = self._convolve(self._levels(examples.windows[rows])).flatten(0, 1)
        self.biases = outputs.quantile(torch.tensor(QUANTILES), dim=0)  # [quantiles, kernels]

        features = in_chunks(self._features, examples.windows.device, examples.windows)
        self.scale = safe_std(features)
        weights = examples.weights().numpy() * len(examples)
        self.ridge = RidgeClassifier(RIDGE)
        self.ridge.fit((features / self.scale).numpy(), examples.labels.numpy(), weights)
        return self

    def predict_proba(self, windows: Tensor) -> Tensor:
        def scores(part: Tensor) -> Tensor:
            features = self._features(part) / self.scale
            return torch.from_numpy(self.ridge.decision_function(features.numpy())).float()

        logits = SHARPNESS * in_chunks(scores, windows.device, windows)
        if logits.ndim == 1:  # two labels get one score
            logits = torch.stack([-logits, logits], 1)
        return logits.softmax(1)

    def _levels(self, windows: Tensor) -> Tensor:
        """[steps, batch, channels]."""
        levels: Tensor = (self.encoder.steps(windows).levels - self.mean) / self.std
        return levels.clamp(-6, 6).mT.contiguous()

    def _convolve(self, levels: Tensor) -> Tensor:
        """[steps, batch, kernels]. As a product, which is several times faster than torch's own."""
        outputs = []
        for dilation, kernels in self.kernels.items():
            reach = dilation * (TAPS // 2)
            padded = F.pad(levels, (0, 0, 0, 0, reach, reach))
            taps = padded.unfold(0, 2 * reach + 1, 1)[..., ::dilation]  # [..., channels, taps]
            outputs.append(taps.flatten(2) @ kernels.flatten(1).T)
        return torch.cat(outputs, 2)

    def _features(self, windows: Tensor) -> Tensor:
        """[batch, quantiles * kernels]: the steps above each bias, less those below it."""
        parts = []
        for outputs in map(self._convolve, self._levels(windows).split(self.batch, 1)):
            counts = [(outputs - biases).sign_().sum(0) for biases in self.biases]
            parts.append(torch.cat(counts, 1))
        return torch.cat(parts)


def _random_kernels(steps: int, channels: int, random: torch.Generator) -> dict[int, Tensor]:
    """[kernels, channels, taps] for each dilation. Each sums to 0, and mixes a few channels."""
    wider = [2**power for power in range(1, 8) if 2**power * (TAPS - 1) < 2 * steps]
    dilations = [1, *wider]
    taps = torch.randn(KERNELS, 1, TAPS, generator=random)
    mixing = torch.randn(KERNELS, channels, generator=random)
    by_chance = torch.rand(KERNELS, channels, generator=random) < 1 / channels
    mixing *= by_chance | (mixing == mixing.amax(1, keepdim=True))
    kernels = mixing[..., None] * (taps - taps.mean(-1, keepdim=True))
    return dict(zip(dilations, kernels.tensor_split(len(dilations)), strict=True))
