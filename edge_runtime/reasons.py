"""Which features an answer rests on: those whose replacement by a typical value most weakens it."""

from collections.abc import Callable, Sequence

import numpy as np

from edge_runtime.answers import NO_REASON
from edge_runtime.arrays import Array, Floats, Ints, spans
from edge_runtime.backends.base import Arrays
from edge_runtime.bundle.manifest import MEMORY, RECOGNIZER, SHORTLIST, Memory
from edge_runtime.schema import Schema
from edge_runtime.signals import StepSignals

SHORTLISTED = 4  # features
_VALUES_AT_ONCE = 2**20  # bounds the memory of the altered copies
_SMALLEST = np.finfo(np.float32).smallest_subnormal


class Reasons:
    """For a track, a feature is replaced in the window and in all that is averaged of its past.

    Args:
        schema: Of the bundle, like the next two.
        typical: Each feature's usual value.
        memory: Its settings, if there is any.
        run: Runs one of the bundle's models by name.
        has_shortlist: Whether one of those can say which features of a track are worth trying.
    """

    def __init__(
        self,
        schema: Schema,
        typical: Sequence[float],
        memory: Memory | None,
        run: Callable[[str, Arrays], dict[str, Array]],
        has_shortlist: bool = False,
    ) -> None:
        self._run = run
        self._typical = np.array(typical, np.float32)
        self._has_shortlist = has_shortlist
        if memory:
            self._unaffected = StepSignals(schema, memory.averaging).without.astype(np.float32)
            # How much each kind of evidence would count, had it been the same all along.
            settings = memory.filter
            steps = min(1 / settings.fading, max(memory.averaging.spans))
            weights = np.multiply(settings.gathered, settings.trust * steps) + settings.direct
            self._shares = (weights / weights.sum()).astype(np.float32)

    def strongest(self, inputs: Arrays, outputs: Arrays, labels: Ints, count: int) -> Ints:
        """Up to `count` features for each label, strongest first, and none against it.

        `outputs` are the model's own, from the `inputs` as they are.
        """
        tried = self._worth_trying(inputs)
        support = self.support(inputs, outputs, labels, tried)
        order = np.argsort(-support, axis=1, kind="stable")[:, :count]
        ranked = np.take_along_axis(np.where(support > 0, tried, NO_REASON), order, axis=1)
        reasons = np.full((len(labels), count), NO_REASON, np.int32)
        reasons[:, : ranked.shape[1]] = ranked
        return reasons

    def support(self, inputs: Arrays, outputs: Arrays, labels: Ints, tried: Ints) -> Floats:
        """How far each label's log-odds fall without each of its `tried` features, [n, some]."""
        model = MEMORY if "averages" in inputs else RECOGNIZER
        copies = tried.shape[1]
        row_values = sum(array[:1].size for array in inputs.values())
        without = np.empty(tried.shape)
        for rows in spans(0, len(labels), max(1, _VALUES_AT_ONCE // max(1, copies * row_values))):
            own = {name: array[rows] for name, array in inputs.items()}
            altered = self._run(model, self._altered(own, tried[rows]))
            without[rows] = self._log_odds(altered, labels[rows].repeat(copies)).reshape(-1, copies)
        return self._log_odds(outputs, labels)[:, None] - without

    def _worth_trying(self, inputs: Arrays) -> Ints:
        """[n, some]; features, in their own order."""
        if self._has_shortlist and "averages" in inputs:
            promise = self._run(SHORTLIST, inputs)["promise"]
            return np.sort(promise.argsort(axis=1)[:, -SHORTLISTED:], axis=1)
        return np.tile(np.arange(len(self._typical)), (len(inputs["windows"]), 1))

    def _altered(self, inputs: Arrays, tried: Ints) -> Arrays:
        """Each row once for each of its features, without that one."""
        features = tried.ravel()
        copies = {name: array.repeat(tried.shape[1], axis=0) for name, array in inputs.items()}
        copies["windows"][np.arange(len(features)), :, features] = self._typical[features, None]
        if "averages" in copies:
            copies["averages"] *= self._unaffected.take(features, axis=0)[:, None]
        return copies

    def _log_odds(self, outputs: Arrays, labels: Ints) -> Floats:
        """The other labels are summed, since 1 - p is 0 for every answer that has rounded to 1."""
        if "evidence" in outputs:
            alone, with_averages = outputs["evidence"].transpose(1, 2, 0).copy()
            chances = np.exp(self._shares[0] * alone + self._shares[1] * with_averages)
        else:
            chances = outputs["probabilities"].T.copy()  # NumPy is slow along a short last axis
        chosen = labels, np.arange(len(labels))
        own = chances[chosen]
        chances[chosen] = 0
        others = chances.sum(axis=0, dtype=np.float64)
        odds: Floats = np.maximum(own, _SMALLEST) / np.maximum(others, _SMALLEST)
        return np.log(odds)
