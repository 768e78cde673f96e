"""`evaluate --against`: whether one bundle is better than another, on the same rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from msgspec import Struct

from cloud_trainer.metrics import Difference, paired_recalls
from edge_runtime.answers import Answers
from edge_runtime.bundle import Bundle
from edge_runtime.errors import DataError
from edge_runtime.features import word_key
from edge_runtime.tables.table import TrackTable


class ChangedTrack(Struct, frozen=True):
    """A track whose commonest answer differs."""

    id: str
    rows: int
    label: str  # its commonest true one
    before: str
    now: str


class Shift(Struct, frozen=True):
    before: float
    now: float


class Against(Struct, frozen=True):
    """A bundle beside the one before it, on the labelled rows that both answer."""

    other: str  # its identity
    rows: int
    balanced_accuracy: Difference
    recall: dict[str, Difference]  # of each label that occurs
    changed_tracks: list[ChangedTrack]  # the longest first
    confidence_when_right: Shift  # the mean; NaN where there is no such answer
    confidence_when_wrong: Shift


class Said(NamedTuple):
    """What one bundle said of every row of a table."""

    bundle: Bundle
    answers: Answers


def compare_answers(table: TrackTable, now: Said, before: Said) -> Against:
    """`table` has the true labels. A label that a bundle lacks is always wrong for it."""
    if len(before.answers) != len(table):
        raise DataError("the two bundles' schemas find different rows in the data")
    rows = np.flatnonzero(now.answers.answered & before.answers.answered & (table.label >= 0))
    if not len(rows):
        raise DataError("no labelled row got an answer from both bundles")
    spelling = {word_key(name): name for name in table.labels}

    def named(said: Said) -> pd.Series:
        names = [spelling.get(word_key(name), name) for name in said.bundle.manifest.labels]
        return pd.Series(names).take(said.answers.probabilities[rows].argmax(1)).set_axis(rows)

    truth = pd.Series(table.labels).take(table.label[rows]).set_axis(rows)
    said = pd.DataFrame({"label": truth, "before": named(before), "now": named(now)})
    was_right, is_right = (said[side].eq(truth).to_numpy(copy=True) for side in ("before", "now"))
    columns = (was_right, is_right, table.label[rows], table.group[rows])
    overall, by_label = paired_recalls(*map(torch.from_numpy, columns))

    def confidence(right: bool) -> Shift:
        pairs = ((before, was_right), (now, is_right))
        highest = (own.answers.probabilities[rows[hits == right]].max(1) for own, hits in pairs)
        return Shift(*(float(pd.Series(values).mean()) for values in highest))

    return Against(
        other=before.bundle.identity,
        rows=len(rows),
        balanced_accuracy=overall,
        recall={table.labels[label]: difference for label, difference in by_label.items()},
        changed_tracks=_changed_tracks(said.assign(track=table.track[rows]), table.ids),
        confidence_when_right=confidence(True),
        confidence_when_wrong=confidence(False),
    )


def _changed_tracks(said: pd.DataFrame, ids: list[str]) -> list[ChangedTrack]:
    def commonest(column: str) -> pd.Series:
        counted = said.value_counts(["track", column]).reset_index()
        return counted.drop_duplicates("track").set_index("track")[column]

    tracks = pd.DataFrame({"rows": said.value_counts("track")})
    tracks = tracks.assign(**{name: commonest(name) for name in ("label", "before", "now")})
    changed = tracks[tracks["before"] != tracks["now"]]
    return [ChangedTrack(ids[track], *cells) for track, *cells in changed.itertuples()]
