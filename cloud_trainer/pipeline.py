"""`distill`: from labelled tracks to a bundle, every stage in order."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from torch import nn

from cloud_trainer.cross_validation import (
    out_of_fold_logits,
    start_in_folds,
    train_on_all,
    validate_committee,
)
from cloud_trainer.data.dataset import HORIZON
from cloud_trainer.data.folds import make_folds
from cloud_trainer.data.sheets import Sheets
from cloud_trainer.data.simulator import simulate
from cloud_trainer.data.tracks import Source, TrainingData, read_training
from cloud_trainer.directions import with_proven_directions
from cloud_trainer.export.bundling import start_bundle, typical_values
from cloud_trainer.fitting.run import Run, digest
from cloud_trainer.fitting.run_folder import open_run, run_folder, save_fingerprints
from cloud_trainer.generator.student import Continuation
from cloud_trainer.generator.train import TrainedGenerator, train_generator
from cloud_trainer.look_ahead.network import ShippedLookAhead
from cloud_trainer.look_ahead.train import TrainedLookAhead, train_look_ahead, with_scores
from cloud_trainer.memory.network import ShippedMemory
from cloud_trainer.memory.shortlist import Shortlist, train_shortlist
from cloud_trainer.memory.train import TrainedMemory, train_memory
from cloud_trainer.novelty.train import TrainedNovelty, train_novelty
from cloud_trainer.pseudo_labels.sources import Generated, Jittered
from cloud_trainer.recognizer.calibration import calibrate, equal_prior
from cloud_trainer.recognizer.network import ShippedRecognizer
from cloud_trainer.report.page import write_report
from cloud_trainer.report.quality import Quality, measure_quality
from cloud_trainer.settings import Preset, Settings, load_settings
from edge_runtime.bundle import Bundle, write_bundle
from edge_runtime.bundle.manifest import (
    CONTINUATION,
    GENERATOR,
    LOOK_AHEAD,
    MEMORY,
    RECOGNIZER,
    SHORTLIST,
    TRANSITIONS,
    Manifest,
)
from edge_runtime.bundle.signing import load_private_key
from edge_runtime.errors import DataError, OutputError, TrainingError
from edge_runtime.files import check_output
from edge_runtime.schema import Schema
from edge_runtime.tables.paths import TABLE_FORMATS, format_of

SIMULATED_TRACKS = 3000
MAX_COPIED_BYTES = 2**29
NOT_ASKED_FOR = "it was left out of training, with --no-generator"
COPIES = (
    "its windows lay too near the training windows, even from earlier teachers, "
    "and would have given them away"
)
ONE_STEP = "a window of one step shows nothing of how a track goes on"
ONE_WINDOW = "most training tracks are too short to have a past beyond their first window"
TOO_SHORT = (
    "too few training tracks have a number or an angle, "
    f"and go on for {HORIZON} labelled steps after a window"
)
NO_UNLABELLED = (
    "there were no unlabelled tracks to learn from, so the bundle cannot know what else flies: "
    "a track of any other kind may get one of its labels, with confidence, and not be `unfamiliar`"
)

log = logging.getLogger(__name__)


def distill(
    data: Source = None,
    *,
    labels: Sheets = None,
    out: Path | str | None = None,
    schema: Schema | Path | str | None = None,
    settings: Settings | Preset = "standard",
    seed: int = 0,
    key: Path | None = None,
    generator: bool = True,
) -> Bundle:
    """Train a bundle on labelled tracks, and on any unlabelled ones beside them.

    Example:
        >>> bundle = distill("tracks.csv", out="model.iderdl", settings="quick")

    Args:
        data: Paths, a DataFrame or an Arrow table. Without any, the simulator's tracks are used.
        labels: Label sheets, each laid over the tracks' own labels and the sheets before it.
        out: Where to write the bundle. The folder beside it gets the report, and the checkpoints
            that an interrupted run goes on from. Without it, nothing is written.
        schema: What the columns mean. By default, the paper's.
        settings: Or the name of a preset.
        seed: Of all that is random.
        key: A private key to sign the written bundle with.
        generator: If false, none is trained, and jittered real windows take the place of its own.

    Raises:
        SchemaError: The schema cannot be read.
        DataError: The data cannot be read, or a label has too few tracks.
        OutputError: `out` cannot be written, or another run is writing it.
        BundleError: The key cannot be read.
        TrainingError: The preset is unknown, the seed is out of range, or a stage diverged.
    """
    settings = load_settings(settings) if isinstance(settings, str) else settings
    if not 0 <= seed < 2**32:
        raise TrainingError(f"the seed must be from 0 to {2**32 - 1}, and is {seed}")
    out = None if out is None else Path(out)
    if data is None and labels is not None:
        raise DataError("a label sheet needs the tracks that it labels")
    _check_files(out, key, [data, labels, schema])
    training = read_training(_or_simulated(data, seed), schema, settings.max_windows, labels)
    examples = training.examples
    folds = make_folds(examples, settings.folds, seed)
    data_digest = digest(examples, training.sequences, training.unlabelled)
    inputs = {"data": data_digest, "schema": examples.schema, "settings": settings}

    sequences, unlabelled = training.sequences, training.unlabelled

    with (
        open_run(out, seed, inputs | {"generator": generator}) as opened,
        opened.side_by_side(workers_for(training, len(folds))) as shared_run,
    ):
        _say(shared_run, f"{len(examples):,} windows, with {len(examples.names)} labels")
        generating = None
        if generator:
            _say(shared_run, "training the teachers and the student")
            generating = shared_run.start(train_generator, examples, settings)
        if not shared_run.ranks.is_main:
            return _from_main_rank(shared_run, None)
        run = shared_run.single_process()

        _say(run, "training the committee and the recognizers")
        folds = with_proven_directions(folds, seed)
        examples = folds[0].examples
        committee = validate_committee(run, folds, settings)
        checking = run.start(train_novelty, folds, sequences, unlabelled, settings.novelty)
        folding = start_in_folds(run, folds, committee, settings.recognizer)
        trained = generating() if generating else None
        source = Generated(trained.generator.sample) if trained else Jittered()
        recognizing = run.start(train_on_all, examples, source, committee.weights, settings)
        by_fold = [wait() for wait in folding]
        calibration = calibrate(out_of_fold_logits(folds, by_fold), folds, settings.coverage)

        _say(run, "training the memory and the look-ahead")
        forecasting = run.start(train_look_ahead, folds[0], settings.look_ahead, unlabelled)
        novelty = checking()
        recognizer = recognizing()
        memory = train_memory(
            run, sequences, folds, by_fold, recognizer, settings, novelty.familiar
        )
        typical = typical_values(examples)
        shortlist = train_shortlist(run, sequences, memory, typical, settings.memory)
        answers = (memory or calibration).validated
        look_ahead = with_scores(forecasting(), folds[0], answers)

        _say(run, "exporting and checking the models")
        shipped = ShippedRecognizer(recognizer, calibration.scaling, novelty.of_windows)
        models, omitted = _models_to_ship(shipped, novelty, trained, memory, shortlist, look_ahead)
        manifest = Manifest(
            schema=examples.schema,
            labels=examples.names,
            prior=equal_prior(examples.names),
            plausible=calibration.sets,
            typical=typical,
            change_limits=training.change_limits,
            memory=memory.settings if memory else None,
            simulated=data is None,
            omitted=omitted,
        )
        bundling = start_bundle(run, manifest, models, examples)
        quality = measure_quality(
            run, folds, trained, committee, calibration, novelty, memory, look_ahead
        )
        bundle = _with_quality(bundling(), quality)
        _say_what_is_unknown(quality)
        if out:
            origins = training.origins_of_sequences if memory else training.origins_of_examples
            report = run_folder(out) / "report.html"
            write_bundle(bundle, out, private_key=key)
            save_fingerprints(run_folder(out), training.fingerprints)
            write_report(report, run, bundle, quality, trained, answers, origins)
            log.info("wrote %s, and its report %s", out, report)
        return _from_main_rank(shared_run, bundle)


def _check_files(out: Path | None, key: Path | None, inputs: list[Any]) -> None:
    """Refuse now what would otherwise fail only after training."""
    if out:
        lists = [item if isinstance(item, list | tuple) else [item] for item in (*inputs, key)]
        paths = [Path(item).resolve() for item in chain(*lists) if isinstance(item, str | Path)]
        check_output(out, paths)
        if format_of(out) in TABLE_FORMATS and set(paths) & set(out.resolve().parents):
            raise OutputError(f"{out} names a table in an input folder; end it in .iderdl")
        if out == run_folder(out):
            raise OutputError(f"{out} is the name of the run's own folder; end it in .iderdl")
    if key:
        load_private_key(key)


def workers_for(training: TrainingData, folds: int) -> int:
    """One for each fold and each stage beside them, but few where each must copy much data."""
    parts = (training.examples, training.sequences, training.unlabelled)
    size = sum(part.windows.nbytes for part in parts if part is not None)
    return min(folds + 3, MAX_COPIED_BYTES // size)


def _or_simulated(data: Source, seed: int) -> Source:
    if data is not None:
        return data
    log.info("no data was given, so the bundle is trained on simulated tracks")
    return simulate(SIMULATED_TRACKS, seed)


def _say(run: Run, message: str) -> None:
    if run.ranks.is_main:
        log.info(message)


def _say_what_is_unknown(quality: Quality) -> None:
    if quality.unlabelled:
        share = f"{quality.unlabelled.unlike_share:.0%}"
        log.info("%s of the unlabelled tracks are unlike any labelled one, so `unfamiliar`", share)
    else:
        log.info(NO_UNLABELLED)


def _with_quality(bundle: Bundle, quality: Quality) -> Bundle:
    manifest = msgspec.structs.replace(bundle.manifest, quality=msgspec.to_builtins(quality))
    return replace(bundle, manifest=manifest)


def _from_main_rank(run: Run, own: Bundle | None) -> Bundle:
    bundle = run.ranks.gather(own)[0]
    assert bundle is not None
    return bundle


def _models_to_ship(
    shipped: ShippedRecognizer,
    novelty: TrainedNovelty,
    trained: TrainedGenerator | None,
    memory: TrainedMemory | None,
    shortlist: Shortlist | None,
    look_ahead: TrainedLookAhead | None,
) -> tuple[dict[str, nn.Module], dict[str, str]]:
    """The bundle's models, and why any other is omitted."""
    models: dict[str, nn.Module] = {RECOGNIZER: shipped}
    omitted = {}
    if trained and not trained.memorisation.copies:
        models[GENERATOR] = trained.generator
        if trained.generator.codec.overlap:
            models[CONTINUATION] = Continuation(trained.generator)
        else:
            omitted[CONTINUATION] = ONE_STEP
    else:
        omitted[GENERATOR] = omitted[CONTINUATION] = COPIES if trained else NOT_ASKED_FOR
    if memory and novelty.of_tracks:
        models[MEMORY] = ShippedMemory(memory.evidence, novelty.of_tracks)
    else:
        omitted[MEMORY] = ONE_WINDOW
    if shortlist:
        models[SHORTLIST] = shortlist
    if look_ahead:
        models[LOOK_AHEAD] = ShippedLookAhead(shipped, look_ahead.model)
        models[TRANSITIONS] = look_ahead.model.transitions
    else:
        omitted[LOOK_AHEAD] = TOO_SHORT
    return models, omitted
