"""What labelled test tracks share with labelled training ones, which makes scores too high."""

import logging
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from edge_runtime.arrays import Array, Mask
from edge_runtime.tables.table import TrackTable

MAX_OWNERS = 3  # a row that more training tracks have is commonplace, and no sign of copying
MIN_COPIED_ROWS = 3

log = logging.getLogger(__name__)
_NO_HASHES = partial(np.zeros, 0, np.uint64)


@dataclass(frozen=True)
class Fingerprints:
    """Hashes by which to know a table's tracks again. Any but the first may be unknown."""

    tracks: Array  # of all of a track's values, whatever the order and the times of its rows
    ids: Array = field(default_factory=_NO_HASHES)
    groups: Array = field(default_factory=_NO_HASHES)
    rows: Array = field(default_factory=_NO_HASHES)  # of each row's values
    track_of_row: Array = field(default_factory=_NO_HASHES)


@dataclass(frozen=True)
class Overlap:
    """Names in the test table. Each is listed under the first heading that fits."""

    copies: list[str]  # tracks that were trained on, whole or in part, under any id
    ids: list[str]
    groups: list[str]  # such as aircraft


def fingerprint(table: TrackTable) -> Fingerprints:
    """Of the tracks that have a label."""
    table = _with_labels(table)
    rows = np.ones(len(table), np.uint64)
    for bits in np.asarray(table.values, np.float32).view(np.uint32).T:
        rows = (rows ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        rows ^= rows >> np.uint64(32)
    tracks = np.zeros(len(table.ids), np.uint64)
    np.add.at(tracks, table.track, rows)
    return Fingerprints(
        tracks,
        ids=_hashed(table.ids),
        groups=_hashed(table.groups),
        rows=rows,
        track_of_row=table.track.astype(np.int32),
    )


def were_labelled(training: Fingerprints, ids: list[str]) -> Mask:
    return np.isin(_hashed(ids), training.ids)


def overlap(training: Fingerprints, table: TrackTable) -> Overlap:
    table = _with_labels(table)
    test = fingerprint(table)

    def names(among: list[str], chosen: Array) -> set[str]:
        return {among[index] for index in np.flatnonzero(chosen)}

    is_copy = np.isin(test.tracks, training.tracks)
    is_copy[_near_copies(training, test)] = True
    copies = names(table.ids, is_copy)
    ids = names(table.ids, np.isin(test.ids, training.ids))
    groups = names(table.groups, np.isin(test.groups, training.groups))
    return Overlap(sorted(copies), sorted(ids - copies), sorted(groups - ids - copies))


def warn_of_overlap(training: Fingerprints, table: TrackTable) -> None:
    shared = overlap(training, table)
    if shared.copies:
        log.warning(
            "%d of these tracks, such as %r, were in the training data: the scores are too high",
            len(shared.copies),
            shared.copies[0],
        )
    for kind, names in {"track ids": shared.ids, "groups": shared.groups}.items():
        if names:
            log.warning(
                "%d of these %s, such as %r, are in the training data too: "
                "if they name the same aircraft, the scores are too high",
                len(names),
                kind,
                names[0],
            )


def _hashed(names: list[str]) -> Array:
    return pd.util.hash_array(np.array(names, object))


def _with_labels(table: TrackTable) -> TrackTable:
    """Without the tracks that have no label at all."""
    kept = np.isin(table.track, table.track[table.label >= 0]) & (table.track >= 0)
    if kept.all():
        return table
    tracks, track = np.unique(table.track[kept], return_inverse=True)
    groups, group = np.unique(table.group[kept], return_inverse=True)
    return replace(
        table,
        track=track,
        ids=[table.ids[at] for at in tracks],
        group=group,
        groups=[table.groups[at] for at in groups],
        times=table.times[kept],
        values=table.values[kept],
        label=table.label[kept],
    )


def _near_copies(training: Fingerprints, test: Fingerprints) -> Array:
    """The test tracks that share with one training track half of the distinct rows of either."""
    trained = pd.DataFrame({"row": training.rows, "source": training.track_of_row})
    trained = trained.drop_duplicates()
    owners = trained["row"].value_counts()
    commonplace = owners.index[owners > MAX_OWNERS]
    trained = trained[~trained["row"].isin(commonplace)]
    tested = pd.DataFrame({"row": test.rows, "track": test.track_of_row}).drop_duplicates()
    tested = tested[~tested["row"].isin(commonplace)]

    pairs = tested.merge(trained).value_counts(["track", "source"]).reset_index()
    shorter = np.minimum(
        pairs["track"].map(tested["track"].value_counts()),
        pairs["source"].map(trained["source"].value_counts()),
    )
    copied = (pairs["count"] >= MIN_COPIED_ROWS) & (2 * pairs["count"] >= shorter)
    return pairs["track"][copied].to_numpy()
