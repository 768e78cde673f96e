"""Answers to episodes, for files and live tracks alike. It uses only a track's past.

A track's first answer begins an episode. Another takes over once it has been given without a break
for a while, and its episode then begins where it was first given. A long silence ends the track.
"""

from enum import IntEnum

import numpy as np

from edge_runtime.answers import Answers, Status
from edge_runtime.arrays import Array, Floats, Ints, Mask
from edge_runtime.bundle.manifest import Manifest
from edge_runtime.compiled import Record, compiled, inlined

MIN_SILENCE = 300.0  # seconds, after which a track has ended
_ROUNDING = 1e-6  # seconds

_Tally = tuple[float, float, float, float]  # an end, and sums: of rows, belief and unfamiliar ones

_STATE = np.dtype(
    [
        ("label", "i4"),  # -1 where there is no episode
        ("rival", "i4"),  # another answer that is being given; -1 for none
        ("start", "f8"),
        ("end", "f8"),  # this and the next three are of all its rows, the rival's too
        ("rows", "f8"),
        ("belief", "f8"),
        ("unfamiliar", "f8"),
        ("rival_start", "f8"),
        ("rival_belief", "f8"),
        ("end_before_rival", "f8"),
        ("rows_before_rival", "f8"),
        ("belief_before_rival", "f8"),
        ("unfamiliar_before_rival", "f8"),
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


_REPLACED, _ENDED, _BEGAN, _ = map(int, Change)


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
        self._make_room(int(tracks.max(initial=-1)) + 1)
        changes = np.empty(2 * len(tracks), EPISODE)
        count = _advance(
            self._states,
            (float(self.dwell), float(self.silence)),
            (np.array(tracks, np.int64), np.array(times, float), answers.answered),
            np.require(answers.probabilities, np.float32, ["C", "W"]),
            answers.status == Status.UNFAMILIAR,
            changes,
        )
        return changes[:count].copy()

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
        episodes = np.empty(len(states), EPISODE)
        episodes["track"] = is_open
        episodes[["change", "row"]] = Change.GOES_ON, -1
        episodes[["label", "start", "end"]] = states[["label", "start", "end"]]
        episodes["confidence"] = states["belief"] / states["rows"]
        episodes["unfamiliar"] = states["unfamiliar"] / states["rows"]
        return episodes

    def _make_room(self, count: int) -> None:
        if count > len(self._states):
            blank = np.zeros(max(count - len(self._states), len(self._states)), _STATE)
            blank["label"] = -1
            self._states = np.concatenate([self._states, blank])


@compiled
def _advance(
    states: Array,
    timing: tuple[float, float],
    rows: tuple[Ints, Floats, Mask],
    probabilities: Floats,
    is_unfamiliar: Mask,
    changes: Array,
) -> int:
    """Fill in `changes`, and return how many there are."""
    dwell, silence = timing
    tracks, times, is_answered = rows
    count = 0
    for row in range(len(tracks)):
        if not is_answered[row]:
            continue
        track, time, own = tracks[row], times[row], probabilities[row]
        state = states[track]
        answer = int(own.argmax())

        # A silence ends the track, and so does a clock that was set back.
        if state.label >= 0 and not 0 <= time - state.end <= silence + _ROUNDING:
            tally = state.end, state.rows, state.belief, state.unfamiliar
            count = _note(changes, count, _ENDED, track, row, state, tally)
            state.label = -1
        begins = state.label < 0
        if begins:
            state.label = answer
            state.start = time
            state.rows = state.belief = state.unfamiliar = 0
        _count(state, time, own, answer, is_unfamiliar[row])

        if state.rival >= 0 and time >= state.rival_start + dwell - _ROUNDING:
            count = _note(changes, count, _REPLACED, track, row, state, _before_rival(state))
            _take_over(state)
            begins = True
        if begins:
            tally = time, 1.0, np.float64(own[answer]), np.float64(is_unfamiliar[row])
            count = _note(changes, count, _BEGAN, track, row, state, tally)
    return count


@inlined
def _count(state: Record, time: float, own: Floats, answer: int, is_unfamiliar: bool) -> None:
    if answer != state.label and answer != state.rival:
        state.rival_start = time
        state.rival_belief = 0
        state.end_before_rival = state.end
        state.rows_before_rival = state.rows
        state.belief_before_rival = state.belief
        state.unfamiliar_before_rival = state.unfamiliar
    state.rival = -1 if answer == state.label else answer
    state.rival_belief += own[answer]
    state.end = time
    state.rows += 1
    state.belief += own[state.label]
    state.unfamiliar += is_unfamiliar


@inlined
def _before_rival(state: Record) -> _Tally:
    return (
        state.end_before_rival,
        state.rows_before_rival,
        state.belief_before_rival,
        state.unfamiliar_before_rival,
    )


@inlined
def _take_over(state: Record) -> None:
    state.label = state.rival
    state.rival = -1
    state.start = state.rival_start
    state.rows -= state.rows_before_rival
    state.unfamiliar -= state.unfamiliar_before_rival
    state.belief = state.rival_belief


@inlined
def _note(
    changes: Array, count: int, change: int, track: int, row: int, state: Record, tally: _Tally
) -> int:
    """Add an episode to so many changes, and return their new count."""
    episode = changes[count]
    episode.end, rows, belief, unfamiliar = tally
    episode.track = track
    episode.change = change
    episode.row = row
    episode.label = state.label
    episode.start = state.start
    episode.confidence = belief / rows
    episode.unfamiliar = unfamiliar / rows
    return count + 1
