"""A hidden Markov filter over the labels, whose old evidence also fades, and the held answer.

Evidence is [n, 2, labels]: log-probabilities from the window alone, and with the averages. A later
row may revise a track's newest step, so a state is two: from before that step, and after it.
"""

import math
from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import Array, Floats, Ints
from edge_runtime.bundle.manifest import Averaging, Filter
from edge_runtime.compiled import compiled
from edge_runtime.tracking.averages import coverage
from edge_runtime.tracking.store import Fields

_JUST_AHEAD = 1e-4  # of a logit; enough to outlast the rounding of results
_MAX_SURPRISE = 300.0  # the most log-odds from one step, so that no label's belief underflows
_SMALLEST = float(np.finfo(float).tiny)
_BEFORE, _AFTER = range(2)


class _Settings(NamedTuple):
    weights: Floats  # [2, 2]: gathered, and direct
    bias: Floats
    transitions: Floats
    trust: float
    fading: float
    hazard: float
    margin: float
    window: int
    longest_span: float


class Belief:
    """Advances tracks' states by windows in their `PLACE`s. A first step ignores the state."""

    def __init__(self, settings: Filter, window: int, averaging: Averaging) -> None:
        weights = [settings.gathered, settings.direct]
        arrays = (np.array(part, float) for part in (weights, settings.bias, settings.transitions))
        trust, fading, hazard = map(float, (settings.trust, settings.fading, settings.hazard))
        margin, longest_span = float(settings.margin), float(max(averaging.spans))
        numbers = trust, fading, hazard, margin, window, longest_span
        self._settings = _Settings._make([*arrays, *numbers])
        self._labels = len(settings.bias)
        self.blank: Fields = {
            "belief": np.zeros((2, self._labels)),
            "answer": np.zeros(2, np.int64),
        }

    def logits(self, states: Floats, places: Array, evidence: Floats) -> Floats:
        """[n, labels]."""
        evidence = np.array(evidence, float, order="C").reshape(len(places), 2, self._labels)
        logits = np.empty((len(places), self._labels))
        _believe(self._settings, states, places, evidence, logits)
        return logits

    def hold(self, states: Ints, places: Array, logits: Floats) -> Floats:
        """Probabilities. An answer stays just ahead until another leads it by the margin."""
        probabilities = np.empty(logits.shape, np.float32)
        _hold(self._settings, states, places, logits, probabilities)
        return probabilities


@compiled
def _believe(
    settings: _Settings, states: Floats, places: Array, evidence: Floats, logits: Floats
) -> None:
    (gathered, direct), labels = (settings.weights[0], settings.weights[1]), logits.shape[1]
    for row in range(len(places)):
        place, own = places[row], logits[row]
        before, after = states[place.slot, _BEFORE], states[place.slot, _AFTER]
        begins, covered = coverage(place.elapsed, settings.window, settings.longest_span)
        strongest = -math.inf
        for label in range(labels):
            if place.advances:
                before[label] = after[label]
            own[label] = (
                gathered[0] * evidence[row, 0, label] + gathered[1] * evidence[row, 1, label]
            )
            strongest = max(strongest, own[label])

        changed = -math.expm1(-settings.hazard * place.elapsed)
        kept = math.exp(-settings.fading * place.elapsed)
        highest = -math.inf
        for label in range(labels):
            own[label] = max((own[label] - strongest) * covered, -_MAX_SURPRISE)
            if not begins:
                expected = (1 - changed) * before[label]
                for other in range(labels):
                    expected += changed * before[other] * settings.transitions[other, label]
                own[label] += kept * math.log(max(expected, _SMALLEST))
            highest = max(highest, own[label])

        total = 0.0
        for label in range(labels):
            after[label] = math.exp(own[label] - highest)
            total += after[label]
        log_total = highest + math.log(total)
        for label in range(labels):
            after[label] /= total
            own[label] = settings.trust * (own[label] - log_total) + settings.bias[label]
            own[label] += direct[0] * evidence[row, 0, label] + direct[1] * evidence[row, 1, label]


@compiled
def _hold(
    settings: _Settings, states: Ints, places: Array, logits: Floats, probabilities: Floats
) -> None:
    for row in range(len(places)):
        place, own = places[row], logits[row]
        state = states[place.slot]
        if place.advances:
            state[_BEFORE] = state[_AFTER]
        leader = own.argmax()
        begins, _ = coverage(place.elapsed, settings.window, settings.longest_span)
        stands = not begins and own[state[_BEFORE]] - own[leader] > -settings.margin
        state[_AFTER] = state[_BEFORE] if stands else leader

        total = 0.0
        for label in range(len(own)):
            logit = _JUST_AHEAD if label == state[_AFTER] else own[label] - own[leader]
            probabilities[row, label] = math.exp(logit)
            total += probabilities[row, label]
        for label in range(len(own)):
            probabilities[row, label] /= total
