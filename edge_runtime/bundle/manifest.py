"""What a bundle says about itself. Unknown keys are ignored, to leave room for additions."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from edge_runtime.schema import Schema

FORMAT_VERSION = 2

RECOGNIZER = "recognizer"
GENERATOR = "generator"
CONTINUATION = "continuation"
LOOK_AHEAD = "look_ahead"
TRANSITIONS = "transitions"
MEMORY = "memory"
SHORTLIST = "shortlist"

Positive = Annotated[float, Meta(gt=0)]
Float32 = Annotated[float, Meta(ge=-3.4e38, le=3.4e38)]
Unit = Annotated[float, Meta(ge=1e-38, le=3.4e38)]  # a float32 that has an inverse
Weight = Annotated[float, Meta(ge=0, le=100)]
Probability = Annotated[float, Meta(gt=0, le=1)]


class TensorSpec(Struct, frozen=True, kw_only=True):
    """An input or output of a model. Its shape leaves out the batch axis."""

    dtype: Annotated[str, Meta(pattern=r"\A(float(16|32|64)|int(32|64))\Z")]
    shape: tuple[Annotated[int, Meta(ge=1, lt=2**31)], ...]


class Tolerance(Struct, frozen=True, kw_only=True):
    """A backend passes if |got - expected| <= absolute + relative * |expected|.

    `absolute` has one value, or one for each position of the output's last axis.
    """

    absolute: tuple[float, ...]
    relative: float = 0.0


class ModelSpec(Struct, frozen=True, kw_only=True):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    tolerances: dict[str, Tolerance]


class PlausibleSets(Struct, frozen=True, kw_only=True):
    """The likeliest label and all that reach a threshold hold the true one at rate `coverage`."""

    coverage: float
    threshold: float  # for all labels
    by_label: tuple[float, ...] = ()  # in its place, each label's own


class ChangeLimit(Struct, frozen=True, kw_only=True):
    """How far a feature moves within `seconds`."""

    usual: Positive  # often
    spike: Positive  # at most, there and straight back
    max: Positive
    seconds: Positive


ChangeLimits = dict[str, ChangeLimit]  # by feature; one that has none is not checked


class Averaging(Struct, frozen=True, kw_only=True):
    """How a track's steps become moving averages. All but `spans` have a value for each feature."""

    spans: Annotated[tuple[Positive, ...], Meta(min_length=1)]  # in steps
    centres: tuple[Float32, ...]
    level_units: tuple[Unit, ...]
    change_units: tuple[Unit, ...]


class Filter(Struct, frozen=True, kw_only=True):
    """How evidence becomes an answer. A pair is for the window's evidence, then the averages'."""

    gathered: tuple[Weight, Weight]  # into the belief, for each step
    direct: tuple[Weight, Weight]  # into the answer
    trust: Weight  # of the belief in the answer
    fading: Positive  # of the belief, for each step
    hazard: Positive  # the rate at which a label changes, for each step
    transitions: tuple[tuple[Probability, ...], ...]  # [from][to], given that it changes
    bias: tuple[Float32, ...]
    margin: Weight  # of log-odds, by which a label must lead to take over as the answer


class Memory(Struct, frozen=True, kw_only=True):
    """What goes with the `memory` model, which answers tracks in the recognizer's place."""

    averaging: Averaging
    filter: Filter
    plausible: PlausibleSets


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    schema: Schema
    labels: tuple[str, ...]
    prior: tuple[float, ...] = ()  # the shares of the labels that the probabilities assume
    plausible: PlausibleSets
    typical: tuple[Float32, ...]  # each feature's usual value, to measure reasons against
    change_limits: ChangeLimits = {}
    memory: Memory | None = None
    simulated: bool = False  # trained on the built-in simulator
    omitted: dict[str, str] = {}  # why an optional model is absent
    quality: dict[str, Any] = {}
    models: dict[str, ModelSpec] = {}
    members: dict[str, str] = {}  # SHA-256 of every other file in the zip

    def longest_silence(self) -> float:
        """The seconds after which nothing of a track bears on its next answer."""
        period, max_gap = self.schema.timing()
        return max(max_gap, period * max(self.memory.averaging.spans)) if self.memory else max_gap
