"""The memory of docs/tracks.md and docs/bundle.md, one step at a time, to hold the runtime to."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from edge_runtime.features import Angle, Category, Number
from tests.support.tracking import short_way


def plain_signals(manifest, window):
    averaging = manifest.memory.averaging
    last = window[-1].tolist()
    before = window[max(len(window) - 2, 0)].tolist()
    kinds = list(manifest.schema.features.values())
    numbers, angles, categories = (
        [at for at, kind in enumerate(kinds) if isinstance(kind, wanted)]
        for wanted in (Number, Angle, Category)
    )

    def moved(at, origin):
        if at in angles:
            return short_way(last[at] - origin)
        return math.log(last[at] / origin) if kinds[at].scale == "log" else last[at] - origin

    levels = [moved(at, averaging.centres[at]) / averaging.level_units[at] for at in numbers]
    levels = np.clip(levels, -8, 8).tolist()
    pairs = [one * other for one, other in combinations(levels, 2)] if len(levels) <= 8 else []
    changes = [moved(at, before[at]) / averaging.change_units[at] for at in numbers + angles]
    changes = np.clip(np.arcsinh(changes), -8, 8).tolist()
    turns = [math.radians(last[at] - averaging.centres[at]) for at in angles]
    turns += [2 * turn for turn in turns]
    indicators = [
        last[at] == value
        for at in categories
        for value in range(len(kinds[at].values))
        if value != averaging.centres[at]
    ]
    of_numbers = [levels, np.square(levels), pairs, changes, np.abs(changes)]
    return np.concatenate([[1], *of_numbers, np.sin(turns), 1 - np.cos(turns), indicators])


class Step(NamedTuple):
    time: float
    sums: np.ndarray
    belief: np.ndarray
    probabilities: np.ndarray


class PlainMemory:
    """One track's. It keeps every step, and takes back the newest when that is made again."""

    def __init__(self, model):
        self.model = model
        self.steps = []

    def take(self, time, window):
        """The probabilities after a window whose last step is at this time."""
        manifest = self.model.manifest
        spans = np.array(manifest.memory.averaging.spans)
        settings = manifest.memory.filter
        if self.steps and self.steps[-1].time == time:
            self.steps.pop()
        last = self.steps[-1] if self.steps else None
        elapsed = (time - last.time) / manifest.schema.period if last else math.inf
        begins = elapsed > spans.max()
        covered = 1 if begins else min(elapsed, manifest.schema.window)

        signals = plain_signals(manifest, window)
        sums = np.tile(covered * signals, (len(spans), 1))
        if not begins:
            sums += np.exp(-elapsed / spans)[:, None] * last.sums
        averages = np.vstack([signals, sums]).astype(np.float32)
        outputs = self.model.run("memory", {"windows": window[None], "averages": averages[None]})
        evidence = outputs["evidence"][0].astype(float)

        belief = np.exp(covered * np.dot(settings.gathered, evidence))
        if not begins:
            stays = math.exp(-settings.hazard * elapsed)
            expected = stays * last.belief + (1 - stays) * np.dot(last.belief, settings.transitions)
            belief *= expected ** math.exp(-settings.fading * elapsed)
        belief /= belief.sum()

        logits = settings.trust * np.log(belief) + np.dot(settings.direct, evidence) + settings.bias
        answer = logits.argmax()
        if not begins and logits[last.probabilities.argmax()] > logits.max() - settings.margin:
            answer = last.probabilities.argmax()
        logits[answer] = logits.max() + 1e-4
        self.steps.append(Step(time, sums, belief, np.exp(logits) / np.exp(logits).sum()))
        return self.steps[-1].probabilities
