"""A bundle in memory. One whose parts disagree cannot be made."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np

from edge_runtime.arrays import Array
from edge_runtime.bundle.manifest import (
    CONTINUATION,
    GENERATOR,
    LOOK_AHEAD,
    MEMORY,
    RECOGNIZER,
    SHORTLIST,
    TRANSITIONS,
    Manifest,
    Memory,
    ModelSpec,
    TensorSpec,
)
from edge_runtime.errors import BundleError
from edge_runtime.features import Angle, Number
from edge_runtime.signals import StepSignals

_FARTHEST_TURN = 1e30  # degrees; any angle less this is still a float32
_RAREST_CHANGE = 1e-100  # in one step
_DEPENDENT = (GENERATOR, CONTINUATION, LOOK_AHEAD, TRANSITIONS, SHORTLIST)  # on other parts


@dataclass(frozen=True)
class Reference:
    """Synthetic inputs, and the outputs that every backend must reproduce from them."""

    inputs: dict[str, Array]
    outputs: dict[str, Array]


@dataclass(frozen=True)
class Bundle:
    """A manifest, and each model's ONNX and reference, by the model's name.

    Raises:
        BundleError: The parts contradict one another.
    """

    manifest: Manifest
    models: dict[str, bytes] = field(repr=False)
    references: dict[str, Reference] = field(repr=False)

    def __post_init__(self) -> None:
        if fault := next(self._faults(), None):
            raise BundleError(f"the bundle contradicts itself: {fault}")

    @cached_property
    def identity(self) -> str:
        """A short hash of all that decides its answers. In format 1, of its models alone."""
        hashes = [hashlib.sha256(self.models[name]).digest() for name in sorted(self.models)]
        if self.manifest.format_version > 1:
            deciding = msgspec.structs.replace(self.manifest, quality={}, models={}, members={})
            # As a file would give it back, where a whole number may have become a float.
            as_stored = msgspec.json.decode(msgspec.json.encode(deciding), type=Manifest)
            in_order = list(as_stored.schema.features)
            hashes.append(msgspec.json.encode([as_stored, in_order], order="sorted"))
        return hashlib.sha256(b"".join(hashes)).hexdigest()[:12]

    def _faults(self) -> Iterator[str]:
        manifest = self.manifest
        features = manifest.schema.features
        if RECOGNIZER not in manifest.models:
            yield "there is no recognizer"
        if not manifest.models.keys() == self.models.keys() == self.references.keys():
            yield "a model is incomplete"
        if manifest.schema.period is None:
            yield "the schema has no period"
        if not 0 < len(manifest.labels) == len(set(manifest.labels)):
            yield "the labels are missing or repeated"
        if len(manifest.typical) != len(features):
            yield "each feature needs one typical value"
        for name in sorted(manifest.change_limits.keys() - features.keys()):
            yield f"there is a change limit for {name!r}, which is no feature"
        if len(manifest.plausible.by_label) not in (0, len(manifest.labels)):
            yield "each label needs one threshold"
        if len(manifest.prior) not in (0, len(manifest.labels)):
            yield "each label needs one share of the prior"
        if (MEMORY in manifest.models) != bool(manifest.memory):
            yield "the memory is incomplete"
        if manifest.memory:
            yield from _memory_faults(manifest.memory, manifest)
        for name, spec in manifest.models.items():
            if not _fits_schema(name, spec, manifest):
                yield f"the {name} does not fit the schema and labels"
            if not _has_tolerances(spec):
                yield f"each output of the {name} needs a tolerance that fits it"
            if not _fits_spec(self.references[name], spec):
                yield f"the reference of the {name} does not fit it"


def _fits_schema(name: str, spec: ModelSpec, manifest: Manifest) -> bool:
    def floats(*shape: int) -> TensorSpec:
        return TensorSpec(dtype="float32", shape=shape)

    windows = {"windows": floats(manifest.schema.window, len(manifest.schema.features))}
    labels = len(manifest.labels)
    label = TensorSpec(dtype="int32", shape=())
    if name == RECOGNIZER:
        inputs = windows
        outputs = {"probabilities": floats(labels), "novelty": floats()}
    elif name == GENERATOR and "noise" in spec.inputs:
        inputs = {"noise": floats(*spec.inputs["noise"].shape), "label": label}
        outputs = windows
    elif name == CONTINUATION and GENERATOR in manifest.models and "start" in spec.inputs:
        window, features = windows["windows"].shape
        overlap, *_ = *spec.inputs["start"].shape, 0
        inputs = manifest.models[GENERATOR].inputs | {"start": floats(overlap, features)}
        outputs = {"steps": floats(window - overlap, features)}
    elif name == LOOK_AHEAD and "ahead" in spec.outputs:
        inputs = windows
        steps = spec.outputs["ahead"].shape[:1]
        outputs = {"ahead": floats(*steps, labels)}
        if manifest.memory and TRANSITIONS not in manifest.models:
            outputs["transitions"] = floats(*steps, labels, labels)
    elif name == TRANSITIONS and "ahead" in _outputs_of(LOOK_AHEAD, manifest):
        inputs = windows
        outputs = {"transitions": floats(*_outputs_of(LOOK_AHEAD, manifest)["ahead"].shape, labels)}
    elif name == MEMORY and manifest.memory:
        averaging = manifest.memory.averaging
        signals = StepSignals(manifest.schema, averaging).count
        inputs = windows | {"averages": floats(1 + len(averaging.spans), signals)}
        outputs = {"evidence": floats(2, labels), "novelty": floats()}
    elif name == SHORTLIST and MEMORY in manifest.models:
        inputs = manifest.models[MEMORY].inputs
        outputs = {"promise": floats(len(manifest.schema.features))}
    else:
        return name not in _DEPENDENT  # a later version may add models
    return spec.inputs == inputs and spec.outputs.items() >= outputs.items()


def _outputs_of(name: str, manifest: Manifest) -> dict[str, TensorSpec]:
    return manifest.models[name].outputs if name in manifest.models else {}


def _memory_faults(memory: Memory, manifest: Manifest) -> Iterator[str]:
    kinds = manifest.schema.features
    averaging = memory.averaging
    settings = memory.filter
    if manifest.format_version < 2:
        yield "format 1 has no memory"
    if not _has_sizes(memory, len(kinds), len(manifest.labels)):
        yield "the memory does not fit the schema and labels"
    for (name, kind), centre in zip(kinds.items(), averaging.centres, strict=True):
        logged = isinstance(kind, Number) and kind.scale == "log"
        if (logged and centre <= 0) or (isinstance(kind, Angle) and abs(centre) > _FARTHEST_TURN):
            yield f"the memory cannot measure {name!r} from a centre of {centre:g}"
    if not settings.trust * sum(settings.gathered) + sum(settings.direct) > 0:
        yield "the memory gives its evidence no weight"
    if not np.allclose(np.sum(settings.transitions, axis=1), 1, atol=1e-3):
        yield "each label's transitions must add up to 1"
    if not min(settings.hazard, 1) * np.min(settings.transitions) >= _RAREST_CHANGE:
        yield "a change of label is so unlikely that the belief would underflow"


def _has_sizes(memory: Memory, features: int, labels: int) -> bool:
    averaging = memory.averaging
    transitions = memory.filter.transitions
    by_feature = (averaging.centres, averaging.level_units, averaging.change_units)
    by_label = (transitions, *transitions, memory.filter.bias, memory.plausible.by_label)
    return set(map(len, by_feature)) == {features} and set(map(len, by_label)) == {labels}


def _has_tolerances(spec: ModelSpec) -> bool:
    return spec.tolerances.keys() == spec.outputs.keys() and all(
        len(spec.tolerances[name].absolute) in (1, *tensor.shape[-1:])
        for name, tensor in spec.outputs.items()
    )


def _fits_spec(reference: Reference, spec: ModelSpec) -> bool:
    arrays = [*reference.inputs.values(), *reference.outputs.values()]
    return (
        tensors_of(reference.inputs) == spec.inputs
        and tensors_of(reference.outputs) == spec.outputs
        and len({len(array) for array in arrays}) == 1
        and all(array.size and np.isfinite(array).all() for array in arrays)
    )


def tensors_of(arrays: dict[str, Array]) -> dict[str, TensorSpec]:
    """Describe batches of arrays as a spec does."""
    return {
        name: TensorSpec(dtype=array.dtype.name, shape=array.shape[1:])
        for name, array in arrays.items()
    }
