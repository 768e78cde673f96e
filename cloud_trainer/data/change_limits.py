"""How fast each feature changes in the training tracks, for the runtime to check rows against.

Real tracks hold wild values of their own, so the rows near those are left out first. The limits
then follow the label that moves most, so that a rare kind of manoeuvre passes too.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d

from edge_runtime.answers import Status
from edge_runtime.arrays import Floats, Ints, Mask
from edge_runtime.bundle.manifest import ChangeLimit, ChangeLimits
from edge_runtime.features import Features
from edge_runtime.schema import Schema
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import time_order
from edge_runtime.tracking.moves import Moves
from edge_runtime.tracking.screening import SPIKE_SHARE, UNDONE_SHARE
from edge_runtime.tracking.tracker import Windower
from edge_runtime.updates import Updates

MAX_ROWS = 200_000
STRETCH_ROWS = 200  # a larger table is sampled in stretches of so many consecutive rows
MIN_MOVES = 100  # a feature that changes less often gets no limit
WILD_MOVES = 10  # a spike is wild at so many times the ninth decile of the changes
NEAR_ROWS = 25  # to either side of a wild value
MARGIN = 3  # between the fastest changes seen and the limit
SPIKE_MARGIN = 2  # likewise for spikes
USUAL_CHOICES = (0.5, 0.75, 1, 1.5, 2, 3, 5, 8, 15, 30)  # in median changes
FALSE_ALARMS = 0.002  # the share of rows in which one aircraft may be taken for two
TRIAL_WINDOW = 12  # longer ones would only slow the count of false alarms


@dataclass(frozen=True)
class _Sample:
    """Usable rows, by track and then by time."""

    track: Ints
    times: Floats
    values: Floats
    label: Ints

    def __getitem__(self, rows: Mask) -> "_Sample":
        return _Sample(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class _Changes:
    """One feature's changes between a track's successive measurements."""

    row: Ints  # the later row, in the sample
    signed: Floats  # within `seconds`
    spike: Mask  # it undoes the last change, or the next undoes it
    returns: Mask  # it is the far side of a spike, as the runtime tells one
    seconds: float


def learn_change_limits(table: TrackTable, schema: Schema) -> ChangeLimits:
    """A limit for each number and angle that changes often enough in the table to tell."""
    features = Features(schema.features.values())
    sample = _sample(table, features)
    changes = {}
    for column, name in enumerate(schema.features):
        own = _changes(sample, column, Moves(schema), max_gap=schema.timing()[1])
        if not features.is_category[column] and np.count_nonzero(own.signed) >= MIN_MOVES:
            changes[name] = own
    if not changes:
        return {}
    wild = np.zeros(len(sample.track), bool)
    for own in changes.values():
        wild[_wild_rows(own)] = True
    calm = ~maximum_filter1d(wild, 2 * NEAR_ROWS + 1)
    limits = {name: _limit(own, calm, sample.label) for name, own in changes.items()}
    return _scale_usual(limits, sample[calm], schema)


def _sample(table: TrackTable, features: Features) -> _Sample:
    rows = time_order(table)
    if len(rows) > MAX_ROWS:
        stretches = rows[: len(rows) // STRETCH_ROWS * STRETCH_ROWS].reshape(-1, STRETCH_ROWS)
        label = table.label[stretches[:, 0]] + 1
        # The stretches of rare labels tend to come first.
        turn = np.random.default_rng(0).random(len(stretches)) * np.bincount(label)[label]
        drawn = np.sort(turn.argsort()[: MAX_ROWS // STRETCH_ROWS])
        rows = stretches[drawn].ravel()
    values = features.mark_missing(table.values[rows])
    sample = _Sample(table.track[rows], table.times[rows], values, table.label[rows])
    usable = (sample.track >= 0) & np.isfinite(sample.times)
    return sample[usable & ~features.out_of_bounds(values).any(axis=1)]


def _changes(sample: _Sample, column: int, moves: Moves, max_gap: float) -> _Changes:
    rows = np.flatnonzero(~np.isnan(sample.values[:, column]))
    elapsed = np.diff(sample.times[rows])
    follows = (np.diff(sample.track[rows]) == 0) & (elapsed > 0) & (elapsed <= max_gap)
    earlier = rows[:-1][follows]
    later = rows[1:][follows]
    change = moves.changes(sample.values[later], sample.values[earlier])[:, column]
    left = np.append(np.inf, np.abs(change[1:] + change[:-1]))[: len(change)]
    undoes = left < UNDONE_SHARE * np.abs(change)
    spike = undoes | np.roll(undoes, -1)
    returns = left < SPIKE_SHARE * np.abs(change)
    seconds = float(np.median(elapsed[follows])) if len(later) else max_gap
    return _Changes(
        later, change / np.maximum(elapsed[follows] / seconds, 1), spike, returns, seconds
    )


def _wild_rows(changes: _Changes) -> Ints:
    size = np.abs(changes.signed)
    gross = max(WILD_MOVES * np.quantile(size[size > 0], 0.9), np.quantile(size, 0.99))
    wild: Mask = changes.spike & (size > gross)
    return changes.row[wild]


def _limit(changes: _Changes, calm: Mask, labels: Ints) -> ChangeLimit:
    size = np.abs(changes.signed)
    # Three changes in one direction are a manoeuvre, however seldom they come.
    triples = sliding_window_view(np.pad(changes.signed, 1), 3)
    lasting = np.maximum(triples.min(axis=1), -triples.max(axis=1)).clip(0)
    is_calm = calm[changes.row]
    label = labels[changes.row]
    # Whatever else holds, few rows may be set aside, and fewer still for a step that stays.
    reaches = [np.quantile(size, 0.99), np.quantile(size * (is_calm & ~changes.spike), 0.998)]
    medians = []
    spikes = []
    for each in np.unique(label[is_calm & (size > 0)]):
        own = is_calm & (label == each)
        median, ninth_decile = np.quantile(size[own & (size > 0)], [0.5, 0.9])
        medians.append(median)
        rare_spike = np.quantile(size[own] * changes.returns[own], 0.999)
        spikes += [SPIKE_MARGIN * ninth_decile, SPIKE_MARGIN * rare_spike]
        reaches += [MARGIN * ninth_decile, MARGIN * np.quantile(lasting[own], 0.999)]
    usual = float(np.mean(medians or size))
    reach = float(max(usual, *reaches))
    spike = float(max(spikes, default=reach))
    return ChangeLimit(usual=usual, spike=min(spike, reach), max=reach, seconds=changes.seconds)


def _scale_usual(limits: ChangeLimits, sample: _Sample, schema: Schema) -> ChangeLimits:
    """Scale every `usual` to the least at which a sensor's noise seldom passes for two aircraft."""
    trial_schema = replace(schema, window=min(schema.window, TRIAL_WINDOW))
    updates = Updates(sample.track.astype(str).tolist(), sample.times, sample.values)
    label = np.unique(sample.label, return_inverse=True)[1]

    def scaled(factor: float) -> ChangeLimits:
        return {
            name: replace(limit, usual=min(factor * limit.usual, limit.max))
            for name, limit in limits.items()
        }

    def doubted(factor: float) -> Mask:
        windower = Windower(trial_schema, scaled(factor))
        parts = updates.split(windower.batch_rows, len(schema.features))
        status = np.concatenate([windower.push([("", part)]).status for part in parts])
        return np.isin(status, Status.UNFAMILIAR)

    # What even the last choice doubts is wrong with the tracks themselves.
    sound = ~doubted(USUAL_CHOICES[-1])
    weights = sound / (np.bincount(label)[label] * len(np.unique(label)))  # labels count the same
    quiet = (factor for factor in USUAL_CHOICES if weights @ doubted(factor) <= FALSE_ALARMS)
    return scaled(next(quiet))
