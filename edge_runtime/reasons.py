"""Which features an answer rests on: those whose replacement by a typical value most weakens it."""

from collections.abc import Callable

import numpy as np

from edge_runtime.answers import NO_REASON
from edge_runtime.arrays import Array, Floats, Ints, spans
from edge_runtime.backends.base import Arrays
from edge_runtime.bundle.manifest import MEMORY, RECOGNIZER, Manifest
from edge_runtime.signals import StepSignals

_VALUES_AT_ONCE = 2**20  # bounds the memory of the altered copies
_SMALLEST = np.finfo(np.float32).smallest_subnormal


class Reasons:
    """For a track, a feature is replaced in the window and in all that is averaged of its past.

    Args:
        manifest: Of the bundle.
        run: Runs one of its models by name.
    """

    def __init__(self, manifest: Manifest, run: Callable[[str, Arrays], dict[str, Array]]) -> None:
        self._run = run
        self._typical = np.array(manifest.typical, np.float32)
        self._replaced = np.eye(len(self._typical), dtype=bool)[:, None, None, :]
        if memory := manifest.memory:
            self._unaffected = StepSignals(manifest.schema, memory.averaging).without[:, None, None]
            # How much each kind of evidence would count, had it been the same all along.
            settings = memory.filter
            steps = min(1 / settings.fading, max(memory.averaging.spans))
            weights = np.multiply(settings.gathered, settings.trust * steps) + settings.direct
            self._shares = weights / weights.sum()

    def strongest(self, inputs: Arrays, probabilities: Floats, count: int) -> Ints:
        """Up to `count` features for each answer, strongest first, and none against it."""
        features = len(self._typical)
        reasons = np.full((len(probabilities), count), NO_REASON, np.int32)
        row_values = sum(array[:1].size for array in inputs.values())
        at_once = max(1, _VALUES_AT_ONCE // max(1, features * row_values))
        for rows in spans(0, len(reasons), at_once):
            own = {name: array[rows] for name, array in inputs.items()}
            as_it_is = self._recognize(own) if "averages" in own else probabilities[rows]
            without = self._recognize(self._altered(own)).reshape(features, *as_it_is.shape)
            answer = probabilities[rows].argmax(axis=-1)
            support = (_log_odds(as_it_is, answer) - _log_odds(without, answer)).T
            order = np.argsort(-support, axis=1, kind="stable")[:, :count]
            supports = np.take_along_axis(support, order, axis=1) > 0
            reasons[rows, :features] = np.where(supports, order, NO_REASON)
        return reasons

    def _altered(self, inputs: Arrays) -> Arrays:
        """A copy of all the rows for each feature, one after another."""
        copies = {"windows": np.where(self._replaced, self._typical, inputs["windows"])}
        if "averages" in inputs:
            copies["averages"] = inputs["averages"] * self._unaffected
        return {name: array.reshape(-1, *array.shape[2:]) for name, array in copies.items()}

    def _recognize(self, inputs: Arrays) -> Floats:
        """[n, labels], in proportion to the probabilities."""
        if "averages" not in inputs:
            return self._run(RECOGNIZER, inputs)["probabilities"]
        likelihood: Floats = np.exp(self._shares @ self._run(MEMORY, inputs)["evidence"])
        return likelihood


def _log_odds(probabilities: Floats, label: Ints) -> Floats:
    """The other labels are summed, since 1 - p is 0 for every answer that has rounded to 1."""
    chosen = label[:, None] == np.arange(probabilities.shape[-1])
    own = np.where(chosen, probabilities, 0).sum(axis=-1, dtype=np.float64)
    others = np.where(chosen, 0, probabilities).sum(axis=-1, dtype=np.float64)
    odds: Floats = np.maximum(own, _SMALLEST) / np.maximum(others, _SMALLEST)
    return np.log(odds)
