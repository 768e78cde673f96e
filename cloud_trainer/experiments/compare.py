"""`compare`: the paper's experiments and the baselines, all on the same windows of tracks."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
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
    start_in_folds,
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
from cloud_trainer.experiments.baselines import MINIROCKET, Answered, baseline_answers
from cloud_trainer.experiments.other_generators import Gan, Vae, train_other_generator
from cloud_trainer.experiments.other_networks import OTHER_NETWORKS
from cloud_trainer.experiments.trees_with_memory import trees_with_memory
from cloud_trainer.fitting.run import Run, start_run
from cloud_trainer.generator.fidelity import MAX_WINDOWS, Fidelity, measure_fidelity
from cloud_trainer.generator.train import TrainedGenerator, train_generator
from cloud_trainer.memory.filter import Trail
from cloud_trainer.memory.train import TrainedMemory, train_memory
from cloud_trainer.metrics import changes_per_100, score
from cloud_trainer.pipeline import workers_for
from cloud_trainer.pseudo_labels.committee import Weights, combine, fit_committee, train_member
from cloud_trainer.pseudo_labels.members import member_log_probs
from cloud_trainer.pseudo_labels.sources import Generated, Jittered, WindowSource, synthetic_windows
from cloud_trainer.recognizer.calibration import calibrate
from cloud_trainer.recognizer.network import Reader, Recognizer
from cloud_trainer.recognizer.train import TrainingSet, train_on_real, train_recognizer
from cloud_trainer.report.pictures import POINTS_SHOWN, styled, t_sne
from cloud_trainer.settings import Settings
from edge_runtime.files import replacing

OUTER_FOLDS = 5
DEFAULT = "real and generated (the default)"
WINDOW_ALONE = "the window alone"
TREES_WITH_MEMORY = "boosted trees with memory"

Sample = Callable[[Tensor], Tensor]  # from labels to windows
Training = Callable[[], Recognizer]  # waits for it

log = logging.getLogger(__name__)


class Row(Struct, frozen=True):
    name: str
    accuracy: float
    balanced_accuracy: float  # the mean of the labels' recall
    precision: float  # this and F1 are means over the labels
    f1: float
    changes: float  # of the answer, in 100 along a track
    mmd: float | None = None  # this and the AUC are of a generator's windows, beside the test's
    auc: float | None = None


def compare_on(
    data: Source,
    test: Source,
    schema: Path | None,
    settings: Settings,
    seed: int,
    sheets: Sheets = None,
    picture: Path | None = None,
) -> list[Row]:
    """Without `test`, each of five folds of the data is the test set in turn.

    The label `sheets` are for the data, and not for `test`. A `picture` gets the t-SNE of the
    generators' windows and the first test set's.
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
    fidelities = defaultdict(list)
    workers = workers_for(training, settings.folds)
    with start_run(seed) as started, started.side_by_side(workers) as shared_run:
        for folds, (real, sequences, tested) in zip(inner, splits, strict=True):
            trained = train_generator(shared_run, real, settings)
            run = shared_run.single_process()
            generators = _generators(run, trained, real, settings)
            labelled = tested[tested.labels >= 0].subsample(MAX_WINDOWS)
            for name, sample in generators.items():
                fidelities[name].append(measure_fidelity(sample(labelled.labels), labelled, real))
            if picture and folds is inner[0] and shared_run.ranks.is_main:
                _draw(picture, labelled.subsample(POINTS_SHOWN), generators)
            rows = _experiments(run, folds, sequences, tested, trained, generators, settings)
            for name, answered in rows:
                log.info("done: %s", name)
                answers[name].append(answered)
    if MINIROCKET not in answers:
        log.info("aeon's classifiers are left out; for them, install iderdl[peers]")
    tests = [tested for _, _, tested in splits]
    scored = [score_row(name, torch.cat(parts), tests) for name, parts in answers.items()]
    return [_with_fidelity(row, fidelities[row.name]) for row in scored]


def peer_answers(
    folds: Sequence[Fold], sequences: Sequences, test: Sequences, seed: int
) -> Answered:
    """`sequences` are the tracks of the folds' groups."""
    yield TREES_WITH_MEMORY, trees_with_memory(folds, sequences, test, seed)
    yield from baseline_answers(folds, test.windows, seed)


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


def _generators(
    run: Run, trained: TrainedGenerator, real: Examples, settings: Settings
) -> dict[str, Sample]:
    """By the name of the row whose recognizer learns from that one's windows alone."""
    given = (trained.codec, real, settings.teachers)
    return {
        "the student's windows and labels": trained.generator.sample,
        "a VAE's windows and labels": train_other_generator(run, Vae, *given),
        "a GAN's windows and labels": train_other_generator(run, Gan, *given),
    }


def _draw(path: Path, real: Examples, generators: dict[str, Sample]) -> None:
    generated = {name.split("'")[0]: sample(real.labels) for name, sample in generators.items()}
    with styled(), replacing(path) as scratch:
        t_sne(real, generated).savefig(scratch, format=path.suffix[1:].lower())


def _with_fidelity(row: Row, by_test: list[Fidelity]) -> Row:
    if not by_test:
        return row
    aucs = [own.auc for own in by_test if own.auc is not None]
    return replace(row, mmd=fmean(own.mmd for own in by_test), auc=fmean(aucs) if aucs else None)


def _experiments(
    run: Run,
    folds: Sequence[Fold],
    sequences: Sequences,
    test: Sequences,
    trained: TrainedGenerator,
    generators: dict[str, Sample],
    settings: Settings,
) -> Answered:
    """The stages of `distill` under the same seeds, and then what is set beside them."""
    folds = with_proven_directions(folds, run.seed)
    real = folds[0].examples
    committee = validate_committee(run, folds, settings)
    source = Generated(trained.generator.sample)
    by_fold = [wait() for wait in start_in_folds(run, folds, committee, settings.recognizer)]
    recognizer = train_on_all(run, real, source, committee.weights, settings)
    scaling = calibrate(out_of_fold_logits(folds, by_fold), folds, settings.coverage).scaling
    memory = train_memory(run, sequences, folds, by_fold, recognizer, settings)

    by_window = scaling.probabilities(recognizer.predict(test.windows)).argmax(1)
    yield DEFAULT, _remembered(memory, test) if memory else by_window
    yield WINDOW_ALONE, by_window
    yield from _variants(run, real, trained, generators, committee.weights, test.windows, settings)
    yield from peer_answers(folds, sequences, test, run.seed)


def _remembered(memory: TrainedMemory, test: Sequences) -> Tensor:
    settings = memory.settings.filter
    trail = Trail.along(test, memory.evidence, torch.tensor(settings.transitions))
    return trail.probabilities(settings).argmax(1)


def _variants(
    run: Run,
    real: Examples,
    trained: TrainedGenerator,
    generators: dict[str, Sample],
    weights: Weights,
    test: Tensor,
    settings: Settings,
) -> Answered:
    """The recognizer with one thing changed at a time. Each sees the window alone."""
    sizes = settings.recognizer
    drawn = synthetic_windows(run, Generated(trained.generator.sample), real, sizes.generated)
    member = train_member(run, real, drawn, sizes)
    committee = fit_committee(real, member, settings.committee, run.seed)

    def committee_on(windows: Tensor) -> Tensor:
        return combine(member_log_probs(committee, windows), weights)

    def labelled(windows: Tensor) -> TrainingSet:
        return TrainingSet.synthetic(real, windows, committee_on(windows))

    def learning(data: TrainingSet, reader: Reader | None = None, **changes: Any) -> Training:
        changed = replace(sizes, **changes)
        return run.start(train_recognizer, data, changed, changed.steps, reader=reader)

    def from_source(source: WindowSource) -> Training:
        return run.start(train_on_all, real, source, weights, settings)

    drawn_for = torch.arange(len(drawn.labels) // 2) % len(real.names)
    generated = trained.generator.sample(drawn_for)
    as_drawn = TrainingSet.as_drawn(real, generated, drawn_for)
    by_generator = {
        name: TrainingSet.as_drawn(real, sample(drawn_for), drawn_for)
        for name, sample in generators.items()
    }
    usual = labelled(drawn.windows).with_real(real)
    graph = "temporal-graph"
    started = {
        "real alone": run.start(train_on_real, real, sizes),
        "generated alone": learning(labelled(generated)),
        "real and generated, the paper's labels": learning(as_drawn.with_real(real)),
        "real and jittered real, no generator": from_source(Jittered()),
        "without distillation": from_source(Generated(trained.sample_teachers)),
        **{name: learning(data) for name, data in by_generator.items()},
        "without graph attention": learning(usual, architecture=graph, heads=0),
        "without Temporal Blocks": learning(usual, architecture=graph, temporal_blocks=0),
        "BiGRU with attention": learning(usual, architecture="bigru-attention"),
        **{name: learning(usual, reader) for name, reader in OTHER_NETWORKS.items()},
    }
    for name, wait in started.items():
        yield name, wait().predict(test).argmax(1)
    yield "the committee itself", committee_on(test).argmax(1)
