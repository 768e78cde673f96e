"""Everything about a run that a user may change, and the presets."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from edge_runtime.errors import TrainingError

Preset = Literal["quick", "standard"]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class TeacherSettings(_Section, frozen=True):
    width: Annotated[int, Meta(ge=2, multiple_of=2)] = 32
    codec_steps: Count = 3000
    shared_steps: Count = 3000
    own_steps: Count = 200
    batch: Count = 256
    learning_rate: Positive = 4e-3


class StudentSettings(_Section, frozen=True):
    steps: Count = 1200
    data_weight: Share = 0.1
    output_weight: Share = 0.8
    feature_weight: Share = 0.1
    sampling_steps: Literal[1, 2, 3, 4] = 2
    paths: Count = 30_000
    path_steps: Count = 3000
    batch: Count = 256
    learning_rate: Positive = 6e-3

    def __post_init__(self) -> None:
        if abs(self.data_weight + self.output_weight + self.feature_weight - 1) > 1e-6:
            raise ValueError("data_weight, output_weight and feature_weight must sum to 1")


class CommitteeSettings(_Section, frozen=True):
    trees: Count = 200
    windows: Annotated[int, Meta(ge=100)] = 16_000


Architecture = Literal["temporal-graph", "bigru-attention"]


class RecognizerSettings(_Section, frozen=True):
    architecture: Architecture = "temporal-graph"
    temporal_blocks: Annotated[int, Meta(ge=0)] = 2
    channels: Annotated[int, Meta(ge=4, multiple_of=4)] = 16
    thresholds: Count = 192
    nodes: Count = 4
    node_width: Count = 16
    heads: Annotated[int, Meta(ge=0)] = 2
    recurrent_width: Count = 32
    generated: Count = 80_000
    real_steps: Count = 1200
    fold_steps: Count | None = None  # calibration holds only if the folds train for `steps` too
    steps: Count = 3000
    batch: Count = 256
    learning_rate: Positive = 6e-3
    weight_decay: Annotated[float, Meta(ge=0)] = 0.02

    def __post_init__(self) -> None:
        if self.heads and self.node_width % self.heads:
            raise ValueError("node_width must be a multiple of heads")


class MemorySettings(_Section, frozen=True):
    width: Annotated[int, Meta(ge=2)] = 64
    features: Count = 96
    thresholds: Annotated[int, Meta(ge=0)] = 32
    rows: Annotated[int, Meta(ge=100)] = 12_000
    trees: Count = 60
    steps: Count = 1500
    batch: Count = 256
    learning_rate: Positive = 6e-3


class NoveltySettings(_Section, frozen=True):
    width: Count = 32
    features: Count = 48
    rows: Annotated[int, Meta(ge=100)] = 24_000
    steps: Count = 600
    batch: Count = 256
    learning_rate: Positive = 1e-2


class LookAheadSettings(_Section, frozen=True):
    width: Count = 32
    steps: Count = 2500
    batch: Count = 256
    learning_rate: Positive = 5e-3


class Settings(_Section, frozen=True):
    folds: Annotated[int, Meta(ge=2)] = 5
    max_windows: Annotated[int, Meta(ge=100)] = 200_000
    coverage: Annotated[float, Meta(gt=0, lt=1)] = 0.9
    teachers: TeacherSettings = TeacherSettings()
    student: StudentSettings = StudentSettings()
    committee: CommitteeSettings = CommitteeSettings()
    recognizer: RecognizerSettings = RecognizerSettings()
    memory: MemorySettings = MemorySettings()
    novelty: NoveltySettings = NoveltySettings()
    look_ahead: LookAheadSettings = LookAheadSettings()


PRESETS: dict[Preset, Settings] = {
    "standard": Settings(),
    "quick": Settings(
        folds=3,
        max_windows=50_000,
        teachers=TeacherSettings(codec_steps=1500, shared_steps=800, own_steps=60),
        student=StudentSettings(steps=400, paths=8000, path_steps=600),
        committee=CommitteeSettings(trees=80, windows=5000),
        recognizer=RecognizerSettings(generated=35_000, real_steps=400, steps=1400),
        memory=MemorySettings(rows=5000, trees=40, steps=600),
        novelty=NoveltySettings(rows=12_000, steps=400),
        look_ahead=LookAheadSettings(steps=400),
    ),
}


def load_settings(preset: Preset = "standard", path: Path | None = None) -> Settings:
    """The preset, with whatever the TOML file at `path` changes.

    Raises:
        TrainingError: The preset or a key is unknown, a value is wrong, or the file unreadable.
    """
    if preset not in PRESETS:
        raise TrainingError(f"there is no preset {preset!r}; choose {' or '.join(PRESETS)}")
    if path is None:
        return PRESETS[preset]
    try:
        changes = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        return with_overrides(PRESETS[preset], changes)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise TrainingError(f"{path}: {error}") from error


def with_overrides(settings: Settings, changes: dict[str, Any]) -> Settings:
    """A section in `changes` replaces only the keys that it names."""
    merged = msgspec.to_builtins(settings)
    for key, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if is_section else value
    return msgspec.convert(merged, Settings)
