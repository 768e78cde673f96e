"""`compare`: the paper's experiments and the baselines, all on the same windows of tracks."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional as F

from cloud_trainer.cross_validation import (
    out_of_fold_logits,
    train_in_folds,
    train_on_all,
    validate_committee,
)
from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.folds import Fold, make_folds
from cloud_trainer.data.overlap import warn_of_overlap
from cloud_trainer.data.sequences import Sequences
from cloud_trainer.data.sheets import Sheets
from cloud_trainer.data.tracks import Source, read_test, read_training, resample
from cloud_trainer.directions import with_proven_directions
from cloud_trainer.experiments.baselines import MINIROCKET, baseline_answers
from cloud_trainer.experiments.trees_with_memory import trees_with_memory
from cloud_trainer.fitting.run import Run, start_run
from cloud_trainer.generator.train import TrainedGenerator, train_generator
from cloud_trainer.memory.filter import Trail
from cloud_trainer.memory.train import TrainedMemory, train_memory
from cloud_trainer.metrics import changes_per_100, score
from cloud_trainer.pseudo_labels.committee import Weights, combine, fit_committee
from cloud_trainer.pseudo_labels.members import member_log_probs
from cloud_trainer.pseudo_labels.sources import Generated, Jittered, WindowSource, synthetic_windows
from cloud_trainer.recognizer.calibration import calibrate
from cloud_trainer.recognizer.train import TrainingSet, train_on_real, train_recognizer
from cloud_trainer.settings import Settings

OUTER_FOLDS = 5
DEFAULT = "real and generated (the default)"
WINDOW_ALONE = "the window alone"
TREES_WITH_MEMORY = "boosted trees with memory"

Answered = Iterator[tuple[str, Tensor]]  # each row's name, and the label that it gives each window

log = logging.getLogger(__name__)


class Row(Struct, frozen=True):
    name: str
    accuracy: float
    balanced_accuracy: float  # the mean of the labels' recall
    precision: float  # this and F1 are means over the labels
    f1: float
    changes: float  # of the answer, in 100 along a track


def compare_on(
    data: Source,
    test: Source,
    schema: Path | None,
    settings: Settings,
    seed: int,
    sheets: Sheets = None,
) -> list[Row]:
    """Without `test`, each of five folds of the data is the test set in turn.

    The label `sheets` are for the data, and not for `test`.
    """
    training = read_training(data, schema, settings.max_windows, sheets)
    examples = training.examples
    if test is None:
        outer = [(f, f.of(training.sequences)) for f in make_folds(examples, OUTER_FOLDS, seed)]
        splits = [
            (fold.training(), tracks.training(), tracks.held_out())
            for fold, tracks in outer
            if tracks.is_held_out.any()
        ]
    else:
        table = read_test(test, examples.schema, examples.names)
        warn_of_overlap(training.fingerprints, table)
        tested = resample(table, examples.schema, training.change_limits).test_sequences()
        splits = [(examples, training.sequences, tested)]
    inner = [make_folds(part, settings.folds, seed) for part, _, _ in splits]

    answers = defaultdict(list)
    with start_run(seed) as run:
        for folds, (_, sequences, tested) in zip(inner, splits, strict=True):
            for name, answered in _experiments(run, folds, sequences, tested, settings):
                log.info("done: %s", name)
                answers[name].append(answered)
    if MINIROCKET not in answers:
        log.info("MiniRocket is left out; for it, install iderdl[peers]")
    tests = [tested for _, _, tested in splits]
    return [score_row(name, torch.cat(parts), tests) for name, parts in answers.items()]


def peer_answers(
    folds: Sequence[Fold], sequences: Sequences, test: Sequences, seed: int
) -> Answered:
    """`sequences` are the tracks of the folds' groups."""
    yield TREES_WITH_MEMORY, trees_with_memory(folds, sequences, test, seed)
    yield from baseline_answers(folds[0].examples, test.windows, seed)


def score_row(name: str, answered: Tensor, tests: Sequence[Sequences]) -> Row:
    """`answered` has a label for each window of the `tests`, one after another."""
    labels = torch.cat([test.labels for test in tests])
    tracks = torch.cat([test.elapsed for test in tests]).isinf().cumsum(0)
    answered, tracks, labels = (column[labels >= 0] for column in (answered, tracks, labels))
    names = tests[0].names
    certain = F.one_hot(answered, len(names))
    scores = score(certain.float(), certain.bool(), labels, torch.zeros_like(labels), names)
    precision = fmean(label.precision.value for label in scores.labels.values())
    f1 = fmean(label.f1.value for label in scores.labels.values())
    changes = changes_per_100(answered, tracks)
    return Row(name, scores.accuracy, scores.balanced_accuracy, precision, f1, changes)


def _experiments(
    run: Run, folds: Sequence[Fold], sequences: Sequences, test: Sequences, settings: Settings
) -> Answered:
    """The stages of `distill` under the same seeds, and then what is set beside them."""
    trained = train_generator(run, folds[0].training(), folds[0].held_out(), settings)
    run = run.single_process()
    folds = with_proven_directions(folds, run.seed)
    real = folds[0].examples
    committee = validate_committee(run, folds, Generated(trained.generator.sample), settings)
    by_fold = train_in_folds(run, folds, committee, settings.recognizer)
    recognizer = train_on_all(run, real, committee, settings)
    scaling = calibrate(out_of_fold_logits(folds, by_fold), folds, settings.coverage).scaling
    memory = train_memory(run, sequences, folds, by_fold, recognizer, settings)

    by_window = scaling.probabilities(recognizer.predict(test.windows)).argmax(1)
    yield DEFAULT, _remembered(memory, test) if memory else by_window
    yield WINDOW_ALONE, by_window
    yield from _variants(run, real, trained, committee.weights, test.windows, settings)
    yield from peer_answers(folds, sequences, test, run.seed)


def _remembered(memory: TrainedMemory, test: Sequences) -> Tensor:
    settings = memory.settings.filter
    trail = Trail.along(test, memory.evidence, torch.tensor(settings.transitions))
    return trail.probabilities(settings).argmax(1)


def _variants(
    run: Run,
    real: Examples,
    trained: TrainedGenerator,
    weights: Weights,
    test: Tensor,
    settings: Settings,
) -> Answered:
    """The recognizer with one thing changed at a time. Each sees the window alone."""
    real_only = train_on_real(run, real, settings.recognizer)
    committee = fit_committee(real, real_only, settings.committee, run.seed)

    def committee_on(windows: Tensor) -> Tensor:
        return combine(member_log_probs(committee, windows), weights)

    def labelled(windows: Tensor) -> TrainingSet:
        return TrainingSet.synthetic(real, windows, committee_on(windows))

    def with_synthetic(source: WindowSource) -> TrainingSet:
        windows = synthetic_windows(run, source, real, settings.recognizer.generated)
        return labelled(windows).with_real(real)

    def answers(data: TrainingSet, **changes: Any) -> Tensor:
        changed = replace(settings.recognizer, **changes)
        return train_recognizer(run, data, changed, changed.steps).predict(test).argmax(1)

    yield "real alone", real_only.predict(test).argmax(1)
    usual = with_synthetic(Generated(trained.generator.sample))
    drawn_for = torch.arange(len(usual.windows) // 2) % len(real.names)
    generated = trained.generator.sample(drawn_for)
    yield "generated alone", answers(labelled(generated))
    own_labels = F.one_hot(drawn_for, len(real.names)).float()
    evenly = torch.full(drawn_for.shape, 1 / len(drawn_for))
    as_drawn = TrainingSet(real.schema, real.directions, generated, own_labels, evenly)
    yield "real and generated, the paper's labels", answers(as_drawn.with_real(real))
    yield "real and jittered real, no generator", answers(with_synthetic(Jittered()))
    yield "without distillation", answers(with_synthetic(Generated(trained.sample_teachers)))

    graph = "temporal-graph"
    yield "without graph attention", answers(usual, architecture=graph, heads=0)
    yield "without Temporal Blocks", answers(usual, architecture=graph, temporal_blocks=0)
    yield "BiGRU with attention", answers(usual, architecture="bigru-attention")
    yield "the committee itself", committee_on(test).argmax(1)
