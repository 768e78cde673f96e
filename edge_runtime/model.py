"""A bundle on a backend, ready to recognize and generate."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from edge_runtime.answers import Answers, Status, plausible
from edge_runtime.arrays import Array, Floats, Ints, Mask, spans
from edge_runtime.backends.base import Arrays, BackendChoice, Provider, rows_in
from edge_runtime.backends.registry import load_models
from edge_runtime.bundle import Bundle
from edge_runtime.bundle.manifest import (
    CONTINUATION,
    GENERATOR,
    LOOK_AHEAD,
    MEMORY,
    RECOGNIZER,
    SHORTLIST,
    TRANSITIONS,
    ModelSpec,
    PlausibleSets,
)
from edge_runtime.errors import BundleError, DataError
from edge_runtime.features import Features
from edge_runtime.reasons import Reasons

if TYPE_CHECKING:
    from edge_runtime.tracking.moves import Moves

MAX_REASONS = 3
MAX_GENERATED_STEPS = 100_000
_MAX_NOISE = 100  # far beyond it, a generator overflows and its backend fails
_WHY_NONE = {CONTINUATION: "train it again with this version, to generate past one window"}
_TRANSITIONS_AT_ONCE = 2**22  # values, of which a row has the square of the labels


@dataclass(frozen=True)
class Generated:
    """Consecutive generated windows or tracks, the first of which has the index `start`."""

    start: int
    labels: Ints
    windows: Floats


class Model(AbstractContextManager["Model"]):
    """A bundle's models, each of which has reproduced its reference outputs on the backend.

    Threads may share it. Close it, or use it in a `with` block.

    Args:
        bundle: From `read_bundle`.
        backend: `auto` takes TensorRT where it works, and else the CPU.

    Raises:
        BackendError: The backend is missing, or fails the reference check.
    """

    def __init__(self, bundle: Bundle, backend: BackendChoice | Provider = "auto") -> None:
        self.bundle = bundle
        self.manifest = bundle.manifest
        self._features = Features(self.manifest.schema.features.values())
        self._reasons = Reasons(
            self.manifest.schema,
            self.manifest.typical,
            self.manifest.memory,
            self._run_valid,
            has_shortlist=SHORTLIST in self.manifest.models,
        )
        self.backend_name, self._backends = load_models(bundle, backend)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for backend in self._backends.values():
            backend.close()

    def check_request(self, *, ahead: int = 0, reasons: int = 0) -> None:
        """Raise what `recognize` would for these options."""
        if ahead:
            furthest = self._spec(LOOK_AHEAD).outputs["ahead"].shape[0]
            if not 0 < ahead <= furthest:
                raise DataError(f"this bundle looks 1 to {furthest} steps ahead, not {ahead}")
        if not 0 <= reasons <= MAX_REASONS:
            raise DataError(f"an answer has up to {MAX_REASONS} reasons, not {reasons}")

    def recognize(self, windows: ArrayLike, *, ahead: int = 0, reasons: int = 0) -> Answers:
        """Answer whole windows, each on its own. For a track's memory, use a `Tracker`.

        One with a value that the schema forbids is `invalid`, and one that jumps is `unfamiliar`.

        Args:
            windows: [n, steps, features], in the schema's order and units, with nothing missing.
            ahead: Also predict the intention up to so many steps from now.
            reasons: Also name up to so many features that each answer rests on.

        Raises:
            DataError: The windows have another shape, or an option is out of range.
            BundleError: The bundle has no look-ahead model.
            BackendError: The model failed.
        """
        self.check_request(ahead=ahead, reasons=reasons)
        windows = np.asarray(windows, np.float32)
        _check_inputs(RECOGNIZER, self._spec(RECOGNIZER), {"windows": windows})
        inputs = {"windows": windows}
        outputs = self.infer(inputs)
        answers = answers_of(outputs["probabilities"], outputs["novelty"], self.manifest.plausible)
        answers = self.explain(answers, inputs, outputs, ahead=ahead, reasons=reasons)
        if self.manifest.change_limits:
            jumps = self._moves.hold_a_jump(windows)
            np.maximum(answers.status, jumps, out=answers.status)  # UNFAMILIAR
        return _invalid_where(self.disallowed(windows), answers)

    def disallowed(self, windows: Floats) -> Mask:
        """Mark each value of whole windows that is missing, or outside the schema's bounds."""
        values = self._features.mark_missing(windows)
        return self._features.out_of_bounds(values) | np.isnan(values)

    def infer(self, inputs: Arrays) -> dict[str, Array]:
        """Run checked `windows` through the recognizer or, with `averages`, the memory model."""
        return self._run_valid(MEMORY if "averages" in inputs else RECOGNIZER, inputs)

    def explain(
        self, answers: Answers, inputs: Arrays, outputs: Arrays, *, ahead: int, reasons: int
    ) -> Answers:
        """Add what was asked for to the answers that rest on this call of `infer`."""
        # Values near the largest float can overflow inside a model.
        faults = ~np.isfinite(answers.probabilities)
        if reasons:
            labels = answers.probabilities.argmax(axis=1)
            strongest = self._reasons.strongest(inputs, outputs, labels, reasons)
            answers = replace(answers, reasons=strongest)
        if ahead:
            later = self._look_ahead(inputs, answers.probabilities, ahead)
            answers = replace(answers, ahead=later)
            faults |= ~np.isfinite(sum(later.swapaxes(0, 1)))
        return _invalid_where(faults, answers)

    def reasons_for(self, inputs: Arrays, labels: Ints) -> Ints:
        """Those of answers that were given earlier, to these inputs of `infer`."""
        return self._reasons.strongest(inputs, self.infer(inputs), labels, MAX_REASONS)

    def generate(
        self,
        count: int,
        *,
        intention: str | None = None,
        seed: int = 0,
        chunk: int = 1024,
        start: int = 0,
        steps: int | None = None,
    ) -> Iterator[Generated]:
        """Generate windows. Each depends only on the seed, its index and its label.

        Args:
            count: How many.
            intention: Their label. By default the labels take turns.
            seed: 0 or more.
            chunk: How many to yield at a time.
            start: Leave out those before this index.
            steps: Their length, in place of the schema's `window`. A longer one goes on from the
                same window, as a whole track.

        Raises:
            DataError: The bundle has no such intention, or a number is out of range.
            BundleError: The bundle has no generator, or cannot go on past a window.
        """
        noise_shape = self._spec(GENERATOR).inputs["noise"].shape
        names = self.manifest.labels
        if intention is not None and intention not in names:
            raise DataError(f"the bundle has no intention {intention!r}; it has {', '.join(names)}")
        if min(count, seed, start) < 0 or chunk < 1:
            raise DataError("the count and the seed cannot be negative, and a chunk needs a window")
        window = self.manifest.schema.window
        length = window if steps is None else steps
        if not 1 <= length <= max(MAX_GENERATED_STEPS, window):
            raise DataError(
                f"a generated track has 1 to {MAX_GENERATED_STEPS:,} steps, not {steps}"
            )
        overlap = self._spec(CONTINUATION).inputs["start"].shape[0] if length > window else 0
        turns = np.flatnonzero([intention in (None, name) for name in names]).astype(np.int32)

        def generated(first: int) -> Generated:
            labels = turns[np.arange(first, min(first + chunk, count)) % len(turns)]
            noise = window_noise(seed, first, len(labels), noise_shape)
            latest = self.run(GENERATOR, {"noise": noise, "label": labels})["windows"]
            parts = [latest]
            for done in range(window, length, window - overlap):
                noise = window_noise((seed, done), first, len(labels), noise_shape)
                inputs = {"start": latest[:, -overlap:].copy(), "noise": noise, "label": labels}
                parts.append(self.run(CONTINUATION, inputs)["steps"])
                latest = np.concatenate([inputs["start"], parts[-1]], axis=1)
            windows = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
            return Generated(first, labels, windows[:, :length])

        return map(generated, range(start, count, chunk))

    def run(self, name: str, inputs: Arrays) -> dict[str, Array]:
        """Run one of the bundle's models as it is. Raises `DataError` unless the inputs fit it."""
        _check_inputs(name, self._spec(name), inputs)
        labels = len(self.manifest.labels)
        if "label" in inputs and not np.isin(inputs["label"], range(labels)).all():
            raise DataError(f"`label` runs from 0 to {labels - 1}")
        if "noise" in inputs and not (np.abs(inputs["noise"]) <= _MAX_NOISE).all():
            raise DataError(f"`noise` is standard normal, and never beyond {_MAX_NOISE}")
        if "start" in inputs and self.disallowed(inputs["start"]).any():
            raise DataError(
                "`start` has a value that is missing, or that the schema does not allow"
            )
        return self._run_valid(name, inputs)

    @cached_property
    def _moves(self) -> "Moves":
        from edge_runtime.tracking.moves import Moves  # only here, since Numba is slow to import

        return Moves(self.manifest.schema, self.manifest.change_limits)

    def _run_valid(self, name: str, inputs: Arrays) -> dict[str, Array]:
        if rows_in(inputs):
            return self._backends[name].run(inputs)
        outputs = self._spec(name).outputs.items()
        return {output: np.empty((0, *spec.shape), spec.dtype) for output, spec in outputs}

    def _spec(self, name: str) -> ModelSpec:
        if name not in self.manifest.models:
            why = self.manifest.omitted.get(name) or _WHY_NONE.get(name)
            raise BundleError(f"the bundle has no {name} model" + (f": {why}" if why else ""))
        return self.manifest.models[name]

    def _look_ahead(self, inputs: Arrays, present: Floats, steps: int) -> Floats:
        """[n, steps, labels]. A track's goes on from its answer, and not from its window's."""
        count, labels = present.shape
        later = np.empty((count, steps, labels), np.float32)
        name = TRANSITIONS if TRANSITIONS in self.manifest.models else LOOK_AHEAD
        for rows in spans(0, count, max(1, _TRANSITIONS_AT_ONCE // labels**2)):
            outputs = self._run_valid(name, {"windows": inputs["windows"][rows]})
            if name == TRANSITIONS or "averages" in inputs:
                carried = present[rows, None, None] @ outputs["transitions"][:, :steps]
                later[rows] = carried[:, :, 0]
            else:
                later[rows] = outputs["ahead"][:, :steps]
        return later


def answers_of(probabilities: Floats, novelty: Floats, sets: PlausibleSets) -> Answers:
    status = (~(novelty <= 1)).view(np.uint8)  # OK or UNFAMILIAR
    return Answers(status, probabilities, plausible(probabilities, sets.by_label or sets.threshold))


def _invalid_where(faults: Mask, answers: Answers) -> Answers:
    """Take away the answer of each row that has a fault anywhere in `faults`, [n, ...]."""
    if not np.count_nonzero(faults):
        return answers
    faulty = np.count_nonzero(faults.reshape(len(faults), -1), axis=1) > 0
    status = np.where(faulty, Status.INVALID, answers.status).astype(np.uint8)
    return answers.scatter(status, np.where(faulty, -1, np.arange(len(faulty))))


def _check_inputs(model: str, spec: ModelSpec, inputs: Arrays) -> None:
    if inputs.keys() != spec.inputs.keys():
        given = " and ".join(inputs) or "nothing"
        raise DataError(f"the {model} takes {' and '.join(spec.inputs)}, not {given}")
    batch = next(iter(inputs.values())).shape[:1] or (1,)
    for name, tensor in spec.inputs.items():
        array = inputs[name]
        shape = batch + tensor.shape
        if array.shape != shape or array.dtype != tensor.dtype:
            given = f"{array.dtype} {list(array.shape)}"
            raise DataError(f"`{name}` must be {tensor.dtype} {list(shape)}, not {given}")


def window_noise(
    seed: int | tuple[int, int], start: int, count: int, shape: tuple[int, ...]
) -> Floats:
    """Standard normal noise for the windows from `start` on, whatever the batching.

    Box-Muller, unlike NumPy's sampler, spends fixed bits on a window, so it can skip to any.
    """
    size = math.prod(shape)
    pairs = (size + 1) // 2
    words = np.random.PCG64(seed).advance(start * pairs).random_raw((count, pairs))
    high = (words >> 32).astype(np.uint32).astype(np.float32)
    low = words.astype(np.uint32).astype(np.float32)
    radius = np.sqrt(-2 * np.log((high + 1) * np.float32(2**-32)))
    angle = low * np.float32(math.tau * 2**-32)
    normal = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return normal[:, :size].reshape(count, *shape)
