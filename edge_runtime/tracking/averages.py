"""A track's moving averages. They need no model, so they advance as its rows are pushed."""

import math
from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.bundle.manifest import Averaging
from edge_runtime.compiled import compiled, inlined
from edge_runtime.schema import Schema
from edge_runtime.signals import StepSignals
from edge_runtime.tracking.moves import change
from edge_runtime.tracking.state import feature_table

REACH = 8.0  # a signal goes no further from 0, so that one wild value cannot outweigh a track


class _Layout(NamedTuple):
    """Of the `StepSignals`."""

    features: Array
    scales: Floats  # [3, features]: the centres, and the inverse units of levels and of changes
    moving: Ints  # the numbers, and then the angles
    numbers: int
    factors: Ints
    indicators: Ints


class Averages:
    """One signal is always 1, so that the model can turn the fading sums into means.

    Attributes:
        blank: A track's state: its newest step's signals, and the sums from before that step, as
            faded by then. So a later row can revise the step. A first step ignores the state.
    """

    def __init__(self, schema: Schema, averaging: Averaging) -> None:
        signals = StepSignals(schema, averaging)
        units = np.array([averaging.level_units, averaging.change_units], np.float32)
        self._layout = _Layout(
            feature_table(schema, {}),
            np.vstack([np.array(averaging.centres, np.float32), 1 / units]),
            np.concatenate([signals.numbers, signals.angles]),
            len(signals.numbers),
            signals.factors.copy(),
            signals.indicators.copy(),
        )
        self._spans = np.array(averaging.spans, float)
        self.blank = np.zeros((1 + len(averaging.spans), signals.count), np.float32)

    def advance(self, states: Floats, places: Array, windows: Floats) -> Floats:
        """[n, 1 + spans, signals]: each window's newest signals, then their sum over each span."""
        averages = np.empty((len(places), *self.blank.shape), np.float32)
        _advance(self._layout, self._spans, states, places, windows, averages)
        return averages


@inlined
def coverage(elapsed: float, window: int, longest_span: float) -> tuple[bool, float]:
    """Whether memory begins with a window, and for how many steps that window speaks."""
    begins = elapsed > longest_span
    return begins, 1.0 if begins else min(elapsed, window)


@compiled
def _advance(
    layout: _Layout, spans: Floats, states: Floats, places: Array, windows: Floats, averages: Floats
) -> None:
    longest_span = max(spans)
    for row in range(len(places)):
        place, own = places[row], averages[row]
        state = states[place.slot]
        _put_signals(layout, windows[row], own[0])
        begins, covered = coverage(place.elapsed, windows.shape[1], longest_span)
        weight = np.float32(covered)
        for span in range(1, len(state)):
            if begins:
                state[span] = 0
            elif place.advances:
                kept = np.float32(math.exp(-place.elapsed / spans[span - 1]))
                for at in range(state.shape[1]):
                    state[span, at] = (state[span, at] + state[0, at]) * kept
            for at in range(state.shape[1]):
                own[span, at] = state[span, at] + own[0, at] * weight
        for at in range(state.shape[1]):
            state[0, at] = own[0, at] * weight


@inlined
def _put_signals(layout: _Layout, window: Floats, signals: Floats) -> None:
    """Those of the window's last step, block after block."""
    features, scales, moving, numbers, factors, indicators = layout
    last, before = len(window) - 1, max(len(window) - 2, 0)
    signals[0] = 1
    for index in range(numbers):
        at = moving[index]
        level = change(features[at], window[last, at], scales[0, at])
        signals[1 + index] = _within_reach(level * scales[1, at])

    start = 1 + numbers
    for index in range(factors.shape[1]):
        signals[start + index] = signals[1 + factors[0, index]] * signals[1 + factors[1, index]]

    start += factors.shape[1]
    for index in range(len(moving)):
        at = moving[index]
        moved = change(features[at], window[last, at], window[before, at]) * scales[2, at]
        size = _within_reach(math.log(abs(moved) + math.sqrt(moved * moved + 1)))  # of its asinh
        signals[start + index] = math.copysign(size, moved)
        signals[start + len(moving) + index] = size

    start += 2 * len(moving)
    angles = len(moving) - numbers
    for index in range(angles):
        at = moving[numbers + index]
        turn = math.radians(np.float64(window[last, at]) - scales[0, at])
        sine, cosine = math.sin(turn), math.cos(turn)
        signals[start + index] = sine
        signals[start + angles + index] = 2 * sine * cosine
        signals[start + 2 * angles + index] = 1 - cosine
        signals[start + 3 * angles + index] = 2 * sine * sine

    start += 4 * angles
    for index in range(indicators.shape[1]):
        signals[start + index] = window[last, indicators[0, index]] == indicators[1, index]


@inlined
def _within_reach(signal: float) -> float:
    """NaN too comes out finite."""
    return min(signal, REACH) if signal > -REACH else -REACH
