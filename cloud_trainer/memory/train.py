"""From tracks and the folds' recognizers to a memory, and answers that show how good it is."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.folds import Fold, Split, out_of_fold
from cloud_trainer.data.sequences import Sequences, made_up
from cloud_trainer.fitting.run import Run
from cloud_trainer.memory.averages import choose_averaging
from cloud_trainer.memory.committee import train_memory_network
from cloud_trainer.memory.filter import Trail, column_of, completed, fit_filter, transitions_in
from cloud_trainer.memory.network import Evidence, TrackEncoder
from cloud_trainer.recognizer.calibration import Validated, fit_plausible_sets, fit_scaling, sets_of
from cloud_trainer.recognizer.network import Recognizer
from cloud_trainer.settings import Settings
from edge_runtime.bundle.manifest import Memory

MIN_FOLLOWING = 0.5  # the share of windows that must have another before them in their track
JOINED = 0.67  # of the stretches that test the filter
FITTED_WINDOWS = 12_000  # of real tracks that the filter is fitted on, and as many of joined ones


@dataclass(frozen=True)
class TrainedMemory:
    evidence: Evidence
    settings: Memory
    validated: Validated  # of the sequences


class _HeldOut(NamedTuple):
    """A fold's own tracks: whole, and in pieces to fit on."""

    whole: Trail
    pieces: Trail


def train_memory(
    run: Run,
    sequences: Sequences,
    folds: Sequence[Fold],
    fold_recognizers: Sequence[Recognizer],
    recognizer: Recognizer,
    settings: Settings,
    unlabelled: Sequences | None = None,
) -> TrainedMemory | None:
    """`recognizer` is the one that ships. None where the tracks are too short to learn from."""
    if not has_memory(sequences, folds):
        return None
    sequences = replace(sequences, directions=folds[0].examples.directions)
    splits = [fold.of(sequences) for fold in folds]
    encoder = track_encoder(folds[0].examples)
    shipping = run.start(_train_evidence, sequences, unlabelled, encoder, recognizer, settings)

    def remember_in_fold(run: Run, split: Split[Sequences], own: Recognizer) -> _HeldOut:
        run = run.in_fold(split.number)
        others = None if unlabelled is None else split.of(unlabelled).training()
        model = _train_evidence(run, split.training(), others, encoder, own, settings)
        transitions = transitions_in(split.training())
        run.reseed("joined tracks")
        whole = Trail.along(split.held_out(), model, transitions)
        joined = Trail.along(made_up(split.held_out(), share, JOINED), model, transitions)
        return _HeldOut(whole, whole.pieces(share).with_made_up(joined.pieces(share)))

    share = min(FITTED_WINDOWS // len(folds), encoder.most_rows)
    trails = run.each(remember_in_fold, splits, fold_recognizers)
    probabilities = []
    members = []
    with run.bar("filter", len(folds)) as show:
        memory = _fit(trails, sequences, settings.coverage)
        for number, own in enumerate(trails, 1):
            by_others = _fit([t for t in trails if t is not own], sequences, settings.coverage)
            probabilities.append(own.whole.probabilities(by_others.filter))
            members.append(sets_of(probabilities[-1], by_others.plausible))
            show(number)
    answers = Validated(sequences, out_of_fold(splits, probabilities), out_of_fold(splits, members))
    return TrainedMemory(shipping(), memory, answers)


def _train_evidence(
    run: Run,
    tracks: Sequences,
    unlabelled: Sequences | None,
    encoder: TrackEncoder,
    recognizer: Recognizer,
    settings: Settings,
) -> Evidence:
    network = train_memory_network(run, tracks, encoder, settings.memory, unlabelled)
    return Evidence(recognizer, copy.deepcopy(encoder), network).to(run.device)


def track_encoder(examples: Examples) -> TrackEncoder:
    return TrackEncoder(examples, choose_averaging(examples))


def has_memory(sequences: Sequences, folds: Sequence[Fold]) -> bool:
    """Most windows have a past, and each fold has labels to learn and to test."""
    labels = sequences.labels
    labelled = labels >= 0
    has_a_past = sequences.elapsed[labelled].isfinite()
    return float(has_a_past.double().mean()) >= MIN_FOLLOWING and all(
        labelled[split.is_held_out].any() and labels[labelled & ~split.is_held_out].diff().any()
        for split in (fold.of(sequences) for fold in folds)
    )


def _fit(held_out: Sequence[_HeldOut], sequences: Sequences, coverage: float) -> Memory:
    """The filter, its calibration and the plausible sets, from some folds' evidence."""
    trails = [own.whole for own in held_out]
    labelled = column_of(trails, "labels") >= 0
    labels, groups = (column_of(trails, name)[labelled] for name in ("labels", "groups"))
    fitted = fit_filter([own.pieces for own in held_out])
    logits = torch.cat([trail.logits(fitted) for trail in trails])[labelled]
    settings = completed(fitted, fit_scaling(logits, labels, groups), transitions_in(sequences))
    probabilities = torch.cat([trail.probabilities(settings) for trail in trails])[labelled]
    sets = fit_plausible_sets(probabilities, labels, groups, coverage)
    return Memory(averaging=trails[0].averaging, filter=settings, plausible=sets)
