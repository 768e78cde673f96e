"""All the tests of novelty, joined into one score. Above 1, an answer is `unfamiliar`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cloud_trainer.data.dataset import balanced_weights
from cloud_trainer.data.folds import Fold
from cloud_trainer.data.sequences import Sequences, mean_by
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import in_chunks
from cloud_trainer.memory.averages import averages_along
from cloud_trainer.memory.network import TrackEncoder
from cloud_trainer.memory.rows import Rows, draw_rows, rows_of, stretches_for
from cloud_trainer.memory.train import has_memory, track_encoder
from cloud_trainer.novelty.checks import Sample, check_of_kind, check_of_units
from cloud_trainer.novelty.discriminator import Discriminator
from cloud_trainer.novelty.distance import Distance, fit_distance
from cloud_trainer.novelty.units import in_other_units
from cloud_trainer.recognizer.signals import Signals
from cloud_trainer.settings import NoveltySettings

AIRFRAMES = 0.6  # how far made-up ones differ
SLOPE = 0.1  # of the score, for each unit of a discriminator's log-odds


class Novelty(nn.Module):
    """A window's signals, and the features that the discriminators read, to a score: [batch]."""

    def __init__(self, distance: Distance, discriminators: Sequence[Discriminator]) -> None:
        super().__init__()
        self.distance = distance
        self.discriminators = nn.ModuleList(discriminators)

    def forward(self, window: Signals, features: Tensor) -> Tensor:
        score: Tensor = self.distance(window)
        for discriminator in self.discriminators:
            score = score.maximum(1 + SLOPE * discriminator(features))
        return score


@dataclass(frozen=True)
class TrainedNovelty:
    of_windows: Novelty
    of_tracks: Novelty | None  # where the bundle has memory
    labelled: Sample  # the rows that it learnt, with the features that the answers rest on
    familiar: Sequences | None  # the unlabelled tracks, of which the unfamiliar windows are blank
    unlike_share: float  # of those tracks, the ones that are mostly unfamiliar


def train_novelty(
    run: Run,
    folds: Sequence[Fold],
    sequences: Sequences,
    unlabelled: Sequences | None,
    settings: NoveltySettings,
) -> TrainedNovelty:
    with_memory = has_memory(sequences, folds)
    encoder = track_encoder(folds[0].examples)
    distance = fit_distance(folds[0].examples, folds)
    run.reseed("novelty rows")
    labelled, mistaken, others = _samples(folds, sequences, unlabelled, encoder, settings.rows)

    def train(level: str, features: int) -> Novelty:
        known = labelled.leading(features)
        checks: list[Discriminator | None] = []
        if mistaken:
            wrong = mistaken.leading(features)
            checks.append(check_of_units(run, f"{level}-units", known, wrong, settings))
        if others:
            unknown = others.leading(features)
            checks.append(check_of_kind(run, f"{level}-kinds", known, unknown, settings))
        return Novelty(distance, [check.cpu() for check in checks if check])

    # A track's features begin with its window's.
    of_windows = train("window", encoder.window_features)
    of_tracks = train("track", labelled.features.shape[1]) if with_memory else None
    learnt = labelled if with_memory else labelled.leading(encoder.window_features)
    if unlabelled is None:
        return TrainedNovelty(of_windows, of_tracks, learnt, None, 0.0)

    scores = scores_along(unlabelled, of_tracks or of_windows, encoder)
    is_unfamiliar = ~(scores <= 1)
    is_unlike = mean_by(unlabelled.tracks(), is_unfamiliar.float()) > 0.5
    unlike_share = float(is_unlike[unlabelled.elapsed.isinf()].float().mean())
    familiar = replace(unlabelled, labels=unlabelled.labels.where(~(is_unfamiliar | is_unlike), -1))
    return TrainedNovelty(of_windows, of_tracks, learnt, familiar, unlike_share)


def _samples(
    folds: Sequence[Fold],
    sequences: Sequences,
    unlabelled: Sequences | None,
    encoder: TrackEncoder,
    count: int,
) -> tuple[Sample, Sample | None, Sample | None]:
    """Labelled rows, those in other units if there are numbers, and any unlabelled ones."""
    groups = torch.cat([own.groups for own in (folds[0].examples, unlabelled) if own]).unique()
    fold_of_group = torch.zeros(int(groups.max()) + 1, dtype=torch.long)
    fold_of_group[groups] = 1 + torch.randperm(len(groups)) % len(folds)
    for fold in folds:
        fold_of_group[fold.held_out_groups()] = fold.number

    def sample(real: Sequences, rows: Rows) -> Sample:
        by_group = balanced_weights(torch.zeros_like(real.labels), real.groups)
        shares = (by_group / real.weights())[rows.origins]
        return Sample(
            rows.features,
            labels=real.labels[rows.origins],
            groups=real.groups[rows.origins],
            folds=fold_of_group[real.groups[rows.origins]],
            pieces=real.pieces(sequences.steady_length())[rows.origins],
            shares=shares / shares.sum(),
            is_real=rows.is_real,
        )

    labelled = sample(sequences, draw_rows(sequences, encoder, count, AIRFRAMES))
    mistaken = None
    if encoder.numbers:
        wrong = in_other_units(stretches_for(sequences, encoder, count, joined=0))
        mistaken = sample(sequences, rows_of(wrong, sequences, encoder, count))
    if unlabelled is None:
        return labelled, mistaken, None
    return labelled, mistaken, sample(unlabelled, draw_rows(unlabelled, encoder, count, AIRFRAMES))


def scores_along(tracks: Sequences, novelty: Novelty, encoder: TrackEncoder) -> Tensor:
    def score(windows: Tensor, averages: Tensor) -> Tensor:
        window = encoder.window_encoder(windows)
        scores: Tensor = novelty(window, encoder(window, averages))
        return scores

    averages = averages_along(tracks, encoder.averaging)
    return in_chunks(score, torch.device("cpu"), tracks.windows, averages)
