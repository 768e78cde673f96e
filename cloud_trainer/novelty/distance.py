"""How far a window lies from the training data. Above 1 it is `unfamiliar`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cloud_trainer.data.dataset import Directions, Examples
from cloud_trainer.data.features import robust_scale, safe_std
from cloud_trainer.data.folds import Fold
from cloud_trainer.fitting.sampling import in_chunks, sample_within
from cloud_trainer.recognizer.calibration import conformal_rank
from cloud_trainer.recognizer.operations import standardised
from cloud_trainer.recognizer.signals import Encoder, Signals
from edge_runtime.schema import Schema

FALSE_ALARMS = 0.0025  # of held-out windows, for each of the two tests
POOLED_WINDOWS = 30  # a label's covariance is shrunk as if by this many windows of the pooled one
FITTED_WINDOWS = 30_000
MIN_LIMITS = (1.0, 1.05)


class Distance(nn.Module):
    """Two tests: the distance to the nearest label finds odd combinations, a range wrong units."""

    def __init__(self, schema: Schema, directions: Directions) -> None:
        super().__init__()
        self.encoder = Encoder(schema, directions)
        self.ranged = max(1, self.encoder.columns.numbers)  # the leading traits, which have a range
        self.limits = nn.Buffer(torch.ones(2, 1))

    def fit(self, examples: Examples) -> "Distance":
        examples = sample_within(examples.subsample(FITTED_WINDOWS))
        signals = self.encoder(examples.windows)
        self.unit = nn.Buffer(robust_scale(signals.changes.mT)[:, None])
        traits = self._traits(signals).T  # [n, traits]
        self.centre = nn.Buffer(traits.mean(0)[:, None])
        self.gain = nn.Buffer(1 / safe_std(traits)[:, None])
        standard = ((traits - self.centre.T) * self.gain.T).double()

        ranged = standard[:, : self.ranged, None]
        low, high = ranged.quantile(ranged.new_tensor([0.001, 0.999]), dim=0)
        self.middle = nn.Buffer(((high + low) / 2).float())
        self.half_range = nn.Buffer(((high - low) / 2 + 0.1).float())

        by_label = [standard[examples.labels == label] for label in range(len(examples.names))]
        means = torch.stack([rows.mean(0) for rows in by_label])  # [labels, traits]
        centred = [rows - rows.mean(0) for rows in by_label]
        scatters = torch.stack([rows.T @ rows for rows in centred])  # [labels, traits, traits]
        pooled = scatters.sum(0) / len(examples)
        counts = examples.labels.bincount()[:, None, None]
        covariances = (scatters + POOLED_WINDOWS * pooled) / (counts + POOLED_WINDOWS)
        whiten = torch.linalg.cholesky(covariances + 2e-3 * torch.eye(len(pooled))).inverse()
        self.whiten = nn.Buffer(whiten.flatten(0, 1).float())  # [labels * traits, traits]
        self.offset = nn.Buffer(-(whiten @ means[..., None]).flatten(0, 1).float())
        return self

    def forward(self, signals: Signals) -> Tensor:
        return (self.tests(signals) / self.limits).amax(0)

    def tests(self, signals: Signals) -> Tensor:
        """[2, batch]: the least Mahalanobis distance, and the farthest reach across a range."""
        standard = standardised(self._traits(signals), self.centre, self.gain).clamp(-1e6, 1e6)
        whitened = torch.addmm(self.offset, self.whiten, standard)
        whitened = whitened.unflatten(0, (-1, len(self.centre)))  # [labels, traits, batch]
        distance = (whitened * whitened).sum(1).amin(0, keepdim=True).sqrt()
        reach = (standard[: self.ranged] - self.middle).abs() / self.half_range
        return torch.cat([distance, reach.amax(0, keepdim=True)])

    def score(self, windows: Tensor) -> Tensor:
        """`tests` of any number of raw windows, as [n, 2]."""
        return in_chunks(lambda part: self.tests(self.encoder(part)).T, self.limits.device, windows)

    def _traits(self, signals: Signals) -> Tensor:
        """Each measure's mean, and each feature's drift and roughness with their tails tamed."""
        blocks = signals.summaries
        means = ["mean"] if "mean" in blocks else ["direction", "categories"]
        traits = [blocks[name] for name in means if name in blocks]
        if "drift" in blocks:
            drift = blocks["drift"] / self.unit
            roughness = blocks["roughness"] / self.unit
            traits += [drift / (drift.abs() + 4).sqrt(), (roughness + 0.3).log()]
        return torch.cat(traits)


def fit_distance(examples: Examples, folds: Sequence[Fold]) -> Distance:
    """The limits come from groups that the tests were not fitted on."""

    def fitted_on(training: Examples) -> Distance:
        return Distance(examples.schema, examples.directions).fit(training)

    by_fold = [fitted_on(fold.training()).score(fold.held_out().windows) for fold in folds]
    scores = torch.cat(by_fold)
    limits = scores.kthvalue(conformal_rank(len(scores), 1 - FALSE_ALARMS), dim=0).values
    distance = fitted_on(examples)
    distance.limits.copy_(limits.maximum(torch.tensor(MIN_LIMITS))[:, None])
    return distance
