"""`suggest`: the stretches of unlabelled tracks whose labels would teach a bundle the most."""

import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.spatial.distance import cdist, pdist

from cloud_trainer.data.overlap import Fingerprints, were_labelled
from cloud_trainer.data.sheets import END, START, Sheets, read_labelled, refuse_to_replace
from cloud_trainer.data.tracks import Source
from cloud_trainer.fitting.run_folder import open_bundle
from edge_runtime.answers import Answers, Status
from edge_runtime.arrays import Floats, Ints
from edge_runtime.bundle import Bundle
from edge_runtime.bundle.manifest import Manifest
from edge_runtime.errors import DataError
from edge_runtime.features import Features
from edge_runtime.model import Model
from edge_runtime.offline import recognize_table
from edge_runtime.tables.table import TrackTable
from edge_runtime.tables.times import time_cells
from edge_runtime.tables.writing import check_table_output, write_table
from edge_runtime.tracking.batches import time_order
from edge_runtime.tracking.moves import Moves

REASON = "reason"
MIN_STRETCH = 4  # windows' lengths
MOST_UNLIKE = 0.75  # of the suggestions
NEAR_DOUBTFUL = 0.05  # two stretches are alike if only this share of all pairs is closer
NEAR_UNLIKE = 0.3  # wider, since one label for each unknown kind is a start
SAME_GROUP = 0.5  # is left of a stretch's worth, once another of its group is chosen
COMPARED = 1000  # stretches, to tell what is near

log = logging.getLogger(__name__)


def suggest(
    bundle: Bundle | Path | str,
    data: Source,
    *,
    labels: Sheets = None,
    count: int = 20,
    out: Path | str | None = None,
) -> pa.Table:
    """A label sheet to fill in: the unlabelled stretches most worth labelling, each with a reason.

    Args:
        bundle: Given as a path with its run folder beside it, tracks that had a label in its
            training are passed over, unless the data or the sheets have labels of their own.
        data: Paths, a DataFrame or an Arrow table.
        labels: Label sheets. Rows that have a label are never suggested.
        count: The most rows to give.
        out: Where to write the sheet too.

    Raises:
        BundleError: The bundle cannot be read.
        DataError: The data cannot be read, or no unlabelled row gets an answer.
        OutputError: `out` cannot be written, or holds anything but a blank sheet.
    """
    if count < 1:
        raise DataError(f"the count must be 1 or more, and is {count}")
    bundle, trained_on = open_bundle(bundle)
    manifest = bundle.manifest
    schema = manifest.schema
    if out:
        check_table_output(Path(out))
        refuse_to_replace(Path(out), schema)
    table = read_labelled(data, schema, labels, manifest.labels, needs_labels=False)
    with Model(bundle) as model:
        answers = recognize_table(model, table)
    rows = _unlabelled_rows(table, answers, trained_on)
    if not answers.answered[rows].any():
        raise DataError(
            "there is nothing to suggest: every track has a label already, "
            f"or is too short for a window of {schema.window} steps"
        )

    stretches = _Stretches(table, answers, rows, manifest)
    chosen, reasons = zip(*stretches.choose(count), strict=True)
    first, last = stretches.first_rows[list(chosen)], stretches.last_rows[list(chosen)]
    starts, ends = time_cells(table.times[[first, last]], schema.time_unit)
    ids = [table.ids[track] for track in table.track[first]]
    columns = [ids, pa.nulls(len(ids), pa.string()), starts, ends, reasons]
    sheet = pa.table(columns, [schema.id, schema.label, START, END, REASON])
    if out:
        write_table(sheet, Path(out))
    return sheet


def _unlabelled_rows(table: TrackTable, answers: Answers, trained_on: Fingerprints | None) -> Ints:
    """Those that were used, by track and then by time."""
    is_open = (table.label < 0) & (answers.status <= Status.WARMING_UP)
    if trained_on and not table.labels and (known := were_labelled(trained_on, table.ids)).any():
        log.info("%s track(s) had labels in training, and are passed over", f"{known.sum():,}")
        is_open &= ~known[table.track]
    order = time_order(table)
    return order[is_open[order]]


class _Stretches:
    """The candidates: whole tracks, or pieces about as long as a label usually holds."""

    def __init__(self, table: TrackTable, answers: Answers, rows: Ints, manifest: Manifest) -> None:
        numbers = _cut(table, rows, manifest)
        has_answer = np.isin(numbers, numbers[answers.answered[rows]])
        rows, numbers = rows[has_answer], numbers[has_answer]

        def means(values: Floats) -> Floats:
            by_stretch: Floats = pd.DataFrame(values).groupby(numbers).mean().to_numpy()
            return by_stretch

        self._labels = manifest.labels
        self.first_rows = rows[np.diff(numbers, prepend=-1) > 0]
        self.last_rows = rows[np.diff(numbers, append=numbers[-1] + 1) > 0]
        self._groups = table.group[self.first_rows]
        self._probabilities = means(answers.probabilities[rows])
        is_unfamiliar = np.where(answers.answered, answers.status == Status.UNFAMILIAR, np.nan)
        self._unfamiliar = means(is_unfamiliar[rows])[:, 0]
        seconds = table.times[self.last_rows] - table.times[self.first_rows]
        window_seconds = manifest.schema.window * manifest.schema.timing()[0]
        self._yield = np.sqrt(1 + seconds / window_seconds)  # as a group weighs in training
        self._label_groups = _groups_of_labels(manifest)

        features = Features(manifest.schema.features.values())
        values = features.mark_missing(table.values[rows])
        with np.errstate(all="ignore"):
            changes = Moves(manifest.schema).changes(values, np.roll(values, 1, 0))
            rates = np.abs(changes) / np.diff(table.times[rows], prepend=np.nan)[:, None]
        rates[np.diff(numbers, prepend=-1) > 0] = np.nan
        traits = [means(np.delete(values, features.angles, 1)), means(rates)]
        ranks = pd.DataFrame(np.hstack(traits)).rank(pct=True).fillna(0.5).to_numpy()
        self._places = np.hstack([ranks, self._probabilities / 2])

    def choose(self, count: int) -> Iterator[tuple[int, str]]:
        """Stretches and their reasons. The unfamiliar ones get their share, within a limit."""
        is_unlike = self._unfamiliar > 0.5
        unlike, doubtful = np.flatnonzero(is_unlike), np.flatnonzero(~is_unlike)
        share = min(is_unlike.mean(), MOST_UNLIKE)
        unlike_count = max(math.ceil(share * count), count - len(doubtful))

        company = self._company(unlike)
        for at in self._varied(unlike, lambda: company, NEAR_UNLIKE, unlike_count):
            yield at, f"unlike the labelled tracks: {self._unfamiliar[at]:.0%} is unfamiliar"
        probabilities = self._probabilities[doubtful]
        ranked = -np.sort(-probabilities)
        doubt = 1 - ranked[:, 0] + ranked[:, 1]
        groups = self._label_groups.copy()

        def worth() -> Floats:
            rarity: Floats = probabilities @ np.square(groups.min() / groups)
            return doubt * rarity

        for at in self._varied(doubtful, worth, NEAR_DOUBTFUL, count - unlike_count):
            own = self._probabilities[at]
            groups += own
            first, second = (f"{self._labels[i]} ({own[i]:.0%})" for i in np.argsort(-own)[:2])
            yield at, f"in doubt between {first} and {second}"

    def _varied(
        self, among: Ints, worth: Callable[[], Floats], near: float, count: int
    ) -> Iterator[int]:
        """The worthiest, one at a time. Each makes those that are like it worth less."""
        news = self._yield[among]
        reach = self._reach(among, near)
        is_open = np.ones(len(among), bool)
        for _ in range(min(count, len(among))):
            best = np.where(is_open, worth() * news, -1).argmax()
            is_open[best] = False
            news *= 1 - self._likeness(among, among[[best]], reach)[:, 0]
            news[self._groups[among] == self._groups[among[best]]] *= SAME_GROUP
            yield int(among[best])

    def _company(self, among: Ints) -> Floats:
        """How many others are like each, so that a common kind goes before an oddity."""
        reach = self._reach(among, NEAR_UNLIKE)
        company: Floats = self._likeness(among, _some(among, COMPARED // 5), reach).sum(1)
        return company

    def _reach(self, among: Ints, near: float) -> float:
        distances = pdist(self._places[_some(among, COMPARED)])
        return max(float(np.quantile(distances, near)), 1e-6) if len(distances) else 1.0

    def _likeness(self, among: Ints, others: Ints, reach: float) -> Floats:
        distances = cdist(self._places[among], self._places[others])
        likeness: Floats = np.exp(-np.square(distances / reach))
        return likeness


def _cut(table: TrackTable, rows: Ints, manifest: Manifest) -> Ints:
    """Each row's stretch, counted up from 0. None spans two tracks, or a row that has a label."""
    order = time_order(table)
    labelled_before = np.empty(len(table), int)
    labelled_before[order] = np.cumsum(table.label[order] >= 0)
    opens = (np.diff(table.track[rows], prepend=-1) > 0) | (
        np.diff(labelled_before[rows], prepend=-1) > 0
    )
    times = pd.Series(table.times[rows]).groupby(opens.cumsum())
    since = table.times[rows] - times.transform("min").to_numpy()
    length = (times.transform("max") - times.transform("min")).to_numpy()
    pieces = np.maximum(np.rint(length / _usual_seconds(manifest)), 1)
    piece = np.minimum(since * pieces // np.maximum(length, 1e-9), pieces - 1)
    numbers: Ints = np.cumsum(opens | (np.diff(piece, prepend=0) > 0)) - 1
    return numbers


def _usual_seconds(manifest: Manifest) -> float:
    """For how long a label held in the training tracks, on average. Infinite if none changed."""
    changes = (manifest.quality.get("memory") or {}).get("true_changes")
    steps = max(100 / changes, MIN_STRETCH * manifest.schema.window) if changes else math.inf
    return float(steps * manifest.schema.timing()[0])


def _groups_of_labels(manifest: Manifest) -> Floats:
    """How many had each label in training. All count as one where the bundle does not say."""
    scores = manifest.quality.get("recognizer", {}).get("scores", {}).get("labels", {})
    return np.array([scores.get(name, {}).get("groups", 1) for name in manifest.labels], float)


def _some(among: Ints, limit: int) -> Ints:
    return among[:: len(among) // limit + 1]
