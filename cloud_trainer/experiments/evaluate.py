"""`evaluate`: scoring the answers that a bundle gives to labelled tracks."""

from pathlib import Path

import torch
from msgspec.structs import asdict

from cloud_trainer.data.dataset import HORIZON
from cloud_trainer.data.overlap import warn_of_overlap
from cloud_trainer.data.sheets import Sheets
from cloud_trainer.data.tracks import Source, Tracks, read_test, resample
from cloud_trainer.experiments.against import Against, Said, compare_answers
from cloud_trainer.fitting.run_folder import open_bundle
from cloud_trainer.look_ahead.scores import AheadScores, score_look_ahead
from cloud_trainer.metrics import Scores, changes_per_100, score
from edge_runtime.answers import Answers, Status
from edge_runtime.bundle import Bundle
from edge_runtime.bundle.manifest import LOOK_AHEAD
from edge_runtime.errors import DataError
from edge_runtime.model import Model
from edge_runtime.offline import recognize_table
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tracking.batches import time_order

MAX_FORECASTS = 200_000  # windows that the look-ahead is scored on


class Evaluation(Scores, frozen=True):
    """`windows` counts the answers that were scored."""

    prior: tuple[float, ...]  # the bundle's; if empty, the labels count as often as they occur
    unfamiliar: float  # their share
    changes: float  # of the answer, in 100 along a track
    true_changes: float
    look_ahead: AheadScores | None
    against: Against | None


def evaluate(
    bundle: Bundle | Path | str,
    data: Source,
    *,
    labels: Sheets = None,
    against: Bundle | Path | str | None = None,
) -> Evaluation:
    """Score the answer that `recognize` gives to each labelled row that gets one.

    Args:
        bundle: Given as a path with its run folder beside it, trained-on tracks get a warning.
        data: Paths, a DataFrame or an Arrow table.
        labels: Label sheets, each laid over the tracks' own labels and the sheets before it.
        against: An earlier bundle, to tell whether this one is better.

    Raises:
        BundleError: The bundle cannot be read.
        DataError: The data cannot be read, has an unknown label, or has no labelled window.
    """
    bundle, trained_on = open_bundle(bundle)
    other, other_trained_on = (None, None) if against is None else open_bundle(against)
    manifest = bundle.manifest
    table = read_test(data, manifest.schema, manifest.labels, labels)
    for fingerprints in filter(None, (trained_on, other_trained_on)):
        warn_of_overlap(fingerprints, table)
    tracks = resample(table, manifest.schema, manifest.change_limits)
    with Model(bundle) as model:
        ahead = HORIZON if LOOK_AHEAD in manifest.models else 0
        answers = recognize_table(model, table, ahead=ahead)
        look_ahead = _score_look_ahead(model, tracks, answers)
    comparison = None
    if other:
        comparison = compare_answers(table, Said(bundle, answers), _said_by(other, data))

    order = time_order(table)
    rows = order[(answers.answered & (table.label >= 0))[order]]
    if not len(rows):
        raise DataError("no labelled row got an answer: the values are too large to compute with")
    answers = answers[rows]
    probabilities = torch.from_numpy(answers.probabilities)
    plausible = torch.from_numpy(answers.plausible)
    truth = torch.from_numpy(table.label[rows]).long()
    groups = torch.from_numpy(table.group[rows])
    track = torch.from_numpy(table.track[rows])
    return Evaluation(
        **asdict(score(probabilities, plausible, truth, groups, manifest.labels, manifest.prior)),
        prior=manifest.prior,
        unfamiliar=float((answers.status == Status.UNFAMILIAR).mean()),
        changes=changes_per_100(probabilities.argmax(1), track),
        true_changes=changes_per_100(truth, track),
        look_ahead=look_ahead,
        against=comparison,
    )


def _said_by(bundle: Bundle, data: Source) -> Said:
    """The data is read again, since this bundle's schema may differ."""
    with Model(bundle) as model:
        return Said(bundle, recognize_table(model, read_tracks(data, bundle.manifest.schema)))


def _score_look_ahead(model: Model, tracks: Tracks, answers: Answers) -> AheadScores | None:
    if answers.ahead is None:
        return None
    examples = tracks.test_examples(MAX_FORECASTS)
    examples = examples[examples.has_future()]
    if not len(examples):
        return None
    rows = tracks.steps["row"][examples.positions.numpy()]
    forecast = model.run(LOOK_AHEAD, {"windows": examples.windows.numpy()})["forecast"]
    predictions = (answers.probabilities[rows], answers.ahead[rows], forecast)
    return score_look_ahead(examples, *map(torch.from_numpy, predictions))
