"""What a track remembers, in a state of fixed size: moving averages, a belief, and its answer.

    windows -> moving averages -> the `memory` model -> evidence -> belief -> answer

The averages advance as rows are pushed, and the belief later, once the model has run. Training
drives the same code.
"""

import numpy as np

from edge_runtime.arrays import Array, Floats
from edge_runtime.bundle.manifest import Manifest
from edge_runtime.tracking.averages import Averages
from edge_runtime.tracking.belief import Belief
from edge_runtime.tracking.store import TrackStore


class TrackMemory:
    """The memories of one tracker's tracks, under one bundle."""

    def __init__(self, manifest: Manifest) -> None:
        memory = manifest.memory
        assert memory
        self._labels = len(manifest.labels)
        self._averages = Averages(manifest.schema, memory.averaging)
        self._belief = Belief(memory.filter, manifest.schema.window, memory.averaging)
        self.store = TrackStore({"sums": self._averages.blank} | self._belief.blank)

    def average(self, places: Array, windows: Floats) -> Floats:
        """Advance the moving averages. `believe` must get the same places next."""
        return self._averages.advance(self.store.arrays["sums"], places, windows)

    def believe(self, places: Array, evidence: Array | None) -> Floats:
        """Advance the beliefs, and return probabilities. Without evidence, only time passes."""
        if evidence is None:
            evidence = np.zeros((len(places), 2, self._labels))
        is_finite = np.isfinite(evidence)
        if np.count_nonzero(is_finite) < is_finite.size:
            is_sound = np.reshape(is_finite.all(axis=(1, 2)), (-1, 1, 1))
            probabilities = self.believe(places, np.where(is_sound, evidence, 0))
            return np.where(is_sound[:, 0], probabilities, np.float32("nan"))
        logits = self._belief.logits(self.store.arrays["belief"], places, evidence)
        return self._belief.hold(self.store.arrays["answer"], places, logits)
