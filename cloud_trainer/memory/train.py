"""From tracks and the folds' recognizers to a memory, and answers that show how good it is."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cloud_trainer.data.folds import Fold, Split, out_of_fold
from cloud_trainer.data.sequences import Sequences, made_up
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import rows_within
from cloud_trainer.memory.averages import SPANS, averages_along, choose_averaging
from cloud_trainer.memory.committee import train_memory_network
from cloud_trainer.memory.filter import (
    FITTED_WINDOWS,
    Trail,
    completed,
    fit_filter,
    short_trail,
    transitions_in,
    whole_trail,
)
from cloud_trainer.memory.network import Evidence, TrackEncoder
from cloud_trainer.recognizer.calibration import Validated, fit_plausible_sets, fit_scaling
from cloud_trainer.recognizer.network import Recognizer
from cloud_trainer.settings import Settings
from edge_runtime.bundle.manifest import Averaging, Memory
from edge_runtime.signals import StepSignals

MIN_FOLLOWING = 0.5  # the share of windows that must have another before them in their track
JOINED = 0.67  # of the stretches that test the filter
MAX_VALUES = 2**25  # in the windows and averages of made-up tracks


@dataclass(frozen=True)
class TrainedMemory:
    evidence: Evidence
    settings: Memory
    validated: Validated  # of the sequences


@dataclass(frozen=True)
class _HeldOut:
    """A fold's own tracks, whole and in pieces to fit on."""

    whole: Trail
    pieces: Trail


def train_memory(
    run: Run,
    sequences: Sequences,
    folds: Sequence[Fold],
    fold_recognizers: Sequence[Recognizer],
    recognizer: Recognizer,
    settings: Settings,
) -> TrainedMemory | None:
    """`recognizer` is the one that ships. None where the tracks are too short to learn from."""
    splits = [fold.of(sequences) for fold in folds]
    if not _can_be_learnt(sequences, splits):
        return None
    averaging = choose_averaging(folds[0].examples)
    encoder = TrackEncoder(folds[0].examples, averaging)
    signals = StepSignals(sequences.schema, averaging).count
    limit = rows_within(MAX_VALUES, [sequences.windows[0].numel() + (1 + len(SPANS)) * signals])

    def evidence_from(run: Run, tracks: Sequences, recognizer: Recognizer) -> Evidence:
        network = train_memory_network(run, tracks, encoder, averaging, settings.memory, limit)
        return Evidence(recognizer, TrackEncoder(folds[0].examples, averaging), network)

    held_out = []
    for fold, own_recognizer in zip(splits, fold_recognizers, strict=True):
        fold_run = run.in_fold(fold.number)
        training = fold.training()
        evidence = evidence_from(fold_run, training, own_recognizer).to(run.device)
        fold_run.reseed("joined tracks")
        count = min(limit, FITTED_WINDOWS // len(folds))
        tracks = [fold.held_out(), made_up(fold.held_out(), count, JOINED)]
        parts = [
            (own, evidence.predict(own.windows, averages_along(own, averaging))) for own in tracks
        ]
        transitions = transitions_in(training)
        whole = whole_trail(*parts[0], transitions, averaging)
        held_out.append(_HeldOut(whole, short_trail(parts, transitions, averaging, 1 / len(folds))))

    def memory_from(trails: Sequence[_HeldOut]) -> Memory:
        return _fit(trails, sequences, averaging, settings.coverage)

    probabilities = []
    plausible = []
    with run.bar("filter", len(folds) + 1) as show:
        for number, own in enumerate(held_out):
            others = memory_from([*held_out[:number], *held_out[number + 1 :]])
            probabilities.append(own.whole.probabilities(others.filter, averaging))
            plausible.append(Validated.sets_of(probabilities[-1], others.plausible))
            show(number + 1)
        memory = memory_from(held_out)
    validated = Validated(
        sequences, *(out_of_fold(splits, part) for part in (probabilities, plausible))
    )
    return TrainedMemory(evidence_from(run, sequences, recognizer), memory, validated)


def _can_be_learnt(sequences: Sequences, folds: Sequence[Split[Sequences]]) -> bool:
    labelled = sequences.labels >= 0
    following = float(sequences.elapsed[labelled].isfinite().double().mean())
    return following >= MIN_FOLLOWING and all(
        labelled[fold.is_held_out].any()
        and len(sequences.labels[labelled & ~fold.is_held_out].unique()) > 1
        for fold in folds
    )


def _fit(
    held_out: Sequence[_HeldOut], sequences: Sequences, averaging: Averaging, coverage: float
) -> Memory:
    """The filter, its calibration and the plausible sets, from some folds' evidence."""
    trails = [own.whole for own in held_out]
    labels = torch.cat([trail.labels for trail in trails])
    labelled = labels >= 0
    truth = (labels[labelled], torch.cat([trail.groups for trail in trails])[labelled])

    def joined(parts: list[Tensor]) -> Tensor:
        return torch.cat(parts)[labelled]

    fitted = fit_filter([own.pieces for own in held_out], sequences.schema.window, averaging)
    logits = joined([torch.from_numpy(trail.logits(fitted, averaging)) for trail in trails])
    settings = completed(fitted, fit_scaling(logits, *truth), transitions_in(sequences))
    probabilities = joined([trail.probabilities(settings, averaging) for trail in trails])
    sets = fit_plausible_sets(probabilities, *truth, coverage)
    return Memory(averaging=averaging, filter=settings, plausible=sets)
