"""Answers to episodes, for files and live tracks alike. It uses only a track's past.

A track's first answer begins an episode. Another takes over once it has been given without a break
for a while, and its episode then begins where it was first given. A long silence ends the track.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edge_runtime.answers import Answers, Status
from edge_runtime.arrays import Array, Floats, Ints, Mask
from edge_runtime.bundle.manifest import Manifest

MIN_SILENCE = 300.0  # seconds, after which a track has ended
_ROUNDING = 1e-6  # seconds

_TALLY = np.dtype([("end", "f8"), ("rows", "f8"), ("belief", "f8"), ("unfamiliar", "f8")])
_STATE = np.dtype(
    [
        ("label", "i4"),  # -1 where there is no episode
        ("rival", "i4"),  # another answer that is being given; -1 for none
        ("start", "f8"),
        ("tally", _TALLY),  # of all its rows, the rival's too
        ("rival_start", "f8"),
        ("before_rival", _TALLY),
        ("rival_belief", "f8"),
    ]
)
EPISODE = np.dtype(
    [
        ("track", "i8"),
        ("change", "i1"),
        ("row", "i8"),  # of the answers, that brought the change about
        ("label", "i4"),
        ("start", "f8"),
        ("end", "f8"),
        ("confidence", "f8"),  # the mean probability of its label
        ("unfamiliar", "f8"),  # the share of its answers
    ]
)


class Change(IntEnum):
    """What has become of an episode. In this order, where one row does several."""

    REPLACED = 0
    ENDED = 1  # with its track
    BEGAN = 2  # `end`, `confidence` and `unfamiliar` are then those of the row that confirmed it
    GOES_ON = 3


class _Runs(NamedTuple):
    """Rows of one track and answer, with no silence between them."""

    track: Ints
    answer: Ints
    first: Ints  # among the sorted rows
    last: Ints
    beliefs: Floats  # [runs, labels]; sums
    unfamiliar: Floats

    def take(self, chosen: Ints | Mask) -> "_Runs":
        return _Runs._make(part[chosen] for part in self)


class _Rows(NamedTuple):
    """The answered ones, by track."""

    place: Ints  # among all the rows
    times: Floats
    probabilities: Floats
    unfamiliar: Mask


class Episodes:
    """The open episode of each track. Tracks go by numbers from 0, which may be used again.

    What it gives is arrays of `EPISODE`. They do not depend on how the answers are split.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._states = np.empty(0, _STATE)
        self.time_by(manifest)

    def time_by(self, manifest: Manifest) -> None:
        period, max_gap = manifest.schema.timing()
        # Memory already holds an answer against flicker, so a change needs less time to confirm.
        self.dwell = manifest.schema.window * period / (2 if manifest.memory else 1)
        self.silence = max(MIN_SILENCE, max_gap)

    def advance(self, tracks: Ints, times: Floats, answers: Answers) -> Array:
        """Take in rows, each track's in time order. Returns the changes, in the rows' order."""
        index = np.flatnonzero(answers.answered)
        if not len(index):
            return np.empty(0, EPISODE)
        index = index[tracks[index].argsort(kind="stable")]
        is_unfamiliar = answers.status[index] == Status.UNFAMILIAR
        rows = _Rows(index, times[index], answers.probabilities.take(index, 0), is_unfamiliar)
        self._make_room(int(tracks[index[-1]]) + 1)

        runs = self._runs(tracks[index], rows)
        opens = np.flatnonzero(np.diff(runs.track, prepend=-1))
        counts = np.diff(opens, append=len(runs.track))
        changes: list[Array] = [np.empty(0, EPISODE)]
        # Every track takes its first run at once, then its second, and so on.
        while len(opens):
            self._take_run(runs.take(opens), rows, changes)
            opens, counts = opens[counts > 1] + 1, counts[counts > 1] - 1
        joined = np.concatenate(changes)
        return joined[np.lexsort((joined["change"], joined["row"]))]

    def end(self, tracks: Ints) -> Array:
        """End these tracks, and return their last episodes."""
        ended = self.current(tracks)
        ended["change"] = Change.ENDED
        self._states["label"][ended["track"]] = -1
        return ended

    def current(self, tracks: Ints | None = None) -> Array:
        """The open episodes of these tracks, or of all."""
        is_open = np.flatnonzero(self._states["label"] >= 0) if tracks is None else tracks
        is_open = is_open[is_open < len(self._states)]
        is_open = is_open[self._states["label"][is_open] >= 0]
        states = self._states[is_open]
        return _episodes(Change.GOES_ON, is_open, -1, states, states["tally"])

    def _make_room(self, count: int) -> None:
        if count > len(self._states):
            blank = np.zeros(max(count - len(self._states), len(self._states)), _STATE)
            blank["label"] = -1
            self._states = np.concatenate([self._states, blank])

    def _breaks(self, elapsed: Floats) -> Mask:
        """A silence, or a clock that was set back."""
        return (elapsed > self.silence + _ROUNDING) | (elapsed < 0)

    def _runs(self, tracks: Ints, rows: _Rows) -> _Runs:
        answers = rows.probabilities.argmax(axis=1)
        differs = (
            (np.diff(tracks) != 0) | (np.diff(answers) != 0) | self._breaks(np.diff(rows.times))
        )
        first = np.flatnonzero(np.append(True, differs))
        last = np.append(first[1:], len(tracks)) - 1
        if len(first) == len(tracks):  # as is usual live, and much faster than summing
            return _Runs(tracks, answers, first, last, rows.probabilities, rows.unfamiliar * 1.0)
        beliefs = np.add.reduceat(rows.probabilities, first, dtype=np.float64)
        unfamiliar = np.add.reduceat(rows.unfamiliar, first, dtype=np.float64)
        return _Runs(tracks[first], answers[first], first, last, beliefs, unfamiliar)

    def _take_run(self, runs: _Runs, rows: _Rows, changes: list[Array]) -> None:
        """One run for each of some tracks."""
        states = self._states.take(runs.track)
        tally = states["tally"]
        start, end = rows.times[runs.first], rows.times[runs.last]
        each = np.arange(len(states))

        is_over = (states["label"] >= 0) & self._breaks(start - tally["end"])
        if np.count_nonzero(begins := is_over | (states["label"] < 0)):
            row = rows.place[runs.first]
            changes.append(_episodes(Change.ENDED, runs.track, row, states, tally, is_over))
            states[begins] = 0
            states["label"][begins] = runs.answer[begins]
            states["start"][begins] = start[begins]
            changes.append(_began(runs.track[begins], states[begins], rows, runs.first[begins]))

        differs = runs.answer != states["label"]
        if np.count_nonzero(challenges := differs & (runs.answer != states["rival"])):
            states["rival_start"][challenges] = start[challenges]
            states["before_rival"][challenges] = tally[challenges]
            states["rival_belief"][challenges] = 0
        states["rival"] = np.where(differs, runs.answer, -1)
        states["rival_belief"] += runs.beliefs[each, runs.answer]
        tally["end"] = end
        tally["rows"] += runs.last - runs.first + 1
        tally["belief"] += runs.beliefs[each, states["label"]]
        tally["unfamiliar"] += runs.unfamiliar

        due = states["rival_start"] + self.dwell - _ROUNDING
        if np.count_nonzero(wins := differs & (end >= due)):
            states[wins] = _taken_over(states[wins], runs.take(wins), due[wins], rows, changes)
        self._states.put(runs.track, states)


def _taken_over(
    states: Array, runs: _Runs, due: Floats, rows: _Rows, changes: list[Array]
) -> Array:
    """The states once their rivals have won, at the first row that is `due`."""
    spans = zip(runs.first.tolist(), runs.last.tolist(), due.tolist(), strict=True)
    at = np.array(
        [first + rows.times[first:last].searchsorted(time) for first, last, time in spans]
    )
    before = states["before_rival"]
    changes.append(_episodes(Change.REPLACED, runs.track, rows.place[at], states, before))
    states["label"] = states["rival"]
    states["rival"] = -1
    states["start"] = states["rival_start"]
    states["tally"]["rows"] -= before["rows"]
    states["tally"]["unfamiliar"] -= before["unfamiliar"]
    states["tally"]["belief"] = states["rival_belief"]
    changes.append(_began(runs.track, states, rows, at))
    return states


def _began(tracks: Ints, states: Array, rows: _Rows, at: Ints) -> Array:
    row = np.ones(len(at), _TALLY)
    row["end"] = rows.times[at]
    row["belief"] = rows.probabilities[at, states["label"]]
    row["unfamiliar"] = rows.unfamiliar[at]
    return _episodes(Change.BEGAN, tracks, rows.place[at], states, row)


def _episodes(
    change: Change,
    tracks: Ints,
    row: Ints | int,
    states: Array,
    tally: Array,
    chosen: Mask | slice = slice(None),
) -> Array:
    episodes = np.empty(len(tracks), EPISODE)
    episodes["track"] = tracks
    episodes["change"] = change
    episodes["row"] = row
    episodes["label"] = states["label"]
    episodes["start"] = states["start"]
    episodes["end"] = tally["end"]
    episodes["confidence"] = tally["belief"] / np.maximum(tally["rows"], 1)
    episodes["unfamiliar"] = tally["unfamiliar"] / np.maximum(tally["rows"], 1)
    return episodes[chosen]
