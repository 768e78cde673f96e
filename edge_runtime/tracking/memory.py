"""What a track remembers, in a state of fixed size: moving averages, a belief, and its answer.

    windows -> moving averages -> the `memory` model -> evidence -> belief -> answer

The averages need no model, so they advance as rows are pushed. The belief advances later, once the
model has run. Training drives the same code.
"""

from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import Array, Floats, Ints, marked_rows, row_maxima
from edge_runtime.bundle.manifest import Averaging, Filter, Manifest
from edge_runtime.signals import StepSignals
from edge_runtime.tracking.resampling import Resampled
from edge_runtime.tracking.rows import Fields, TrackRows, TrackStore, unless_all
from edge_runtime.tracking.scan import Scan

_JUST_AHEAD = 1e-4  # of a logit; enough to outlast the rounding of results
_MAX_SURPRISE = 300.0  # the most log-odds from one step, so that no label's belief underflows

# In seconds, of a track's newest window and the one before. These are cleared with the track.
WINDOW_TIMES: Fields = {"window_time": np.array(-np.inf), "window_time_before": np.array(-np.inf)}


class Steps(NamedTuple):
    """Where some windows stand in their tracks."""

    scan: Scan
    elapsed: Floats  # [n, 1]; steps since the window before, and infinite where memory begins
    covered: Floats  # [n, 1]; how many of those the window speaks for

    @staticmethod
    def of(scan: Scan, elapsed: Floats, window: int, averaging: Averaging) -> "Steps":
        elapsed = elapsed[:, None]
        forgotten = elapsed > max(averaging.spans)
        covered = np.where(forgotten, 1.0, np.minimum(elapsed, window))
        return Steps(scan, np.where(forgotten, np.inf, elapsed), covered)


def average(states: Floats, steps: Steps, signals: Floats, averaging: Averaging) -> Floats:
    """[n, 1 + spans, signals]: each step's own signals, then their fading sum over each span.

    One signal is always 1, so the model can turn the sums into means.
    """
    kept = np.exp(-steps.elapsed / averaging.spans).astype(np.float32)[:, :, None]
    added = (signals * steps.covered.astype(np.float32))[:, None]
    sums = steps.scan.run(states, _fade_and_add, kept, added)
    return np.concatenate([signals[:, None], sums], axis=1)


def _fade_and_add(sums: Floats, kept: Floats, added: Floats) -> Floats:
    sums *= kept
    sums += added
    return sums


class Belief:
    """A hidden Markov filter over the labels, whose old evidence also fades with time.

    Evidence is [n, 2, labels]: log-probabilities from the window alone, and with the averages.
    """

    def __init__(self, settings: Filter) -> None:
        self._settings = settings
        self._weights = np.array([settings.gathered, settings.direct])
        self._bias = np.array(settings.bias)
        self._transitions = np.array(settings.transitions)

    def logits(self, states: Floats, steps: Steps, evidence: Floats) -> Floats:
        """Advance the beliefs, and return [n, labels]."""
        settings = self._settings
        gathered, direct = (self._weights @ evidence).swapaxes(0, 1)
        support = (gathered - row_maxima(gathered)) * steps.covered
        likelihood = np.exp(np.maximum(support, -_MAX_SURPRISE))
        # Spelt out for each label, since NumPy is slow to broadcast along a short axis.
        changed = (-np.expm1(-settings.hazard * steps.elapsed)).repeat(len(self._bias), 1)
        kept = np.exp(-settings.fading * steps.elapsed).repeat(len(self._bias), 1)
        belief = steps.scan.run(states, self._update, 1 - changed, changed, kept, likelihood)
        logits: Floats = settings.trust * np.log(belief) + direct + self._bias
        return logits

    def hold(self, states: Ints, steps: Steps, logits: Floats) -> Floats:
        """Probabilities. An answer stays just ahead until another leads it by the margin."""
        labels = logits.shape[1]
        leader = logits.argmax(axis=1)
        starts = np.arange(0, logits.size, labels)  # of the rows, in a flattened array
        logits = logits - logits.take(starts + leader)[:, None]
        stands = (logits > -self._settings.margin) & (steps.elapsed < np.inf)
        successor = np.where(stands, np.arange(labels), leader[:, None])
        answer = steps.scan.run(states, lambda held, start: successor.take(start + held), starts)
        logits.put(starts + answer, _JUST_AHEAD)
        return _normalized(np.exp(logits)).astype(np.float32)

    def _update(
        self, belief: Floats, stayed: Floats, changed: Floats, kept: Floats, likelihood: Floats
    ) -> Floats:
        # One product of all the rows would round each according to its place among them.
        moved = (belief[:, None] @ self._transitions)[:, 0]
        moved *= changed
        belief *= stayed
        belief += moved
        belief **= kept
        belief *= likelihood
        return _normalized(belief)


def _normalized(odds: Floats) -> Floats:
    shares: Floats = odds / np.add.reduce(odds, axis=1, keepdims=True)
    return shares


def blank_states(averaging: Averaging, signals: int, labels: int) -> Fields:
    """One track's state. A track's first step ignores it, so a slot never needs clearing."""
    return {
        "sums": np.zeros((2, len(averaging.spans), signals), np.float32),
        "belief": np.zeros((2, labels)),
        "answer": np.zeros(2, np.int64),
    }


class TrackMemory:
    """The memories of one tracker's tracks, under one bundle."""

    def __init__(self, manifest: Manifest) -> None:
        assert manifest.memory
        self._period, _ = manifest.schema.timing()
        self._window = manifest.schema.window
        self._labels = len(manifest.labels)
        self._averaging = manifest.memory.averaging
        self._signals = StepSignals(manifest.schema, self._averaging)
        self._belief = Belief(manifest.memory.filter)
        self.store = TrackStore(blank_states(self._averaging, self._signals.count, self._labels))

    def average(self, rows: TrackRows, made: Resampled) -> tuple[Steps, Floats]:
        """Advance the moving averages by the rows' windows. `believe` must get the steps next."""
        time = np.full(len(rows), -np.inf)  # for a row with no window of its own
        time[made.row] = made.origin + made.newest * self._period
        has_window = None if len(made.row) == len(rows) else time > -np.inf
        latest = rows.carry("window_time", time, has_window)[0]
        advances = time > latest
        before = rows.carry("window_time_before", latest, unless_all(advances))[1]
        elapsed = (time - before)[made.row] / self._period

        scan = Scan(rows.slots[rows.track[made.row]], advances[made.row])
        steps = Steps.of(scan, elapsed, self._window, self._averaging)
        signals = self._signals.of_newest(made.windows)
        return steps, average(self.store.arrays["sums"], steps, signals, self._averaging)

    def believe(self, steps: Steps, evidence: Array | None) -> Floats:
        """Advance the beliefs, and return probabilities. Without evidence, only time passes."""
        if evidence is None:
            evidence = np.zeros((len(steps.scan), 2, self._labels))
        overflowed = marked_rows(~np.isfinite(evidence.reshape(-1, 2 * self._labels)))
        if len(overflowed):
            evidence = evidence.copy()
            evidence[overflowed] = 0
        logits = self._belief.logits(self.store.arrays["belief"], steps, evidence)
        probabilities = self._belief.hold(self.store.arrays["answer"], steps, logits)
        probabilities[overflowed] = np.nan
        return probabilities
