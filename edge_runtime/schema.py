"""What a table's columns mean, and how its rows become windows."""

import difflib
import math
import re
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from edge_runtime.errors import SchemaError
from edge_runtime.features import Angle, Category, Feature, Number, refuse_repeats

TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "d"]
PER_SECOND = {
    "s": 1.0,
    "ms": 1e3,
    "us": 1e6,
    "ns": 1e9,
    "min": 1 / 60,
    "h": 1 / 3600,
    "d": 1 / 86_400,
}
PLAIN_NUMBERS = "%s"  # the `time_format` of numbers that are only ever a count of `time_unit`
GAP_PERIODS = 6
MAX_WINDOW = 1024

_KINDS = {kind.__struct_config__.tag: kind for kind in get_args(Feature)}


class Schema(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    id: str
    time: str | tuple[str, str]  # one column, or a date and a clock
    label: str
    window: int
    features: dict[str, Feature]
    group: str | None = None
    time_unit: TimeUnit = "s"
    time_format: str | None = None  # as for strptime
    period: float | None = None
    max_gap: float | None = None
    columns: tuple[str, ...] = ()  # the columns of files that have no header

    def __post_init__(self) -> None:
        if not self.features:
            raise SchemaError("`features` is empty")
        if not 1 <= self.window <= MAX_WINDOW:
            raise SchemaError(f"`window` must be from 1 to {MAX_WINDOW} steps")
        if not all(name.strip() for name in self.column_names()):
            raise SchemaError("a column's name is empty")
        roles = [self.id, *self.time_columns, self.label, *self.features]
        refuse_repeats(roles, "has two roles among id, time, label, features")
        if self.group in (*self.time_columns, self.label):
            raise SchemaError(f"`group` cannot be the time or the label column, {self.group!r}")
        for seconds in (self.period, self.max_gap):
            if seconds is not None and not 0 < seconds < math.inf:
                raise SchemaError("`period` and `max_gap` must be finite and above 0")
        refuse_repeats(filter(None, self.columns), "is in `columns` twice")
        for name in (*self.time_columns, *self.features):
            if self.columns and name not in self.columns:
                raise SchemaError(f"`columns` lacks {name!r}")
        if self.time_format is not None and self.time_format != PLAIN_NUMBERS:
            _check_time_format(self.time_format)

    @property
    def time_columns(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time

    def column_names(self, *, labelled: bool = True) -> list[str]:
        """The columns to read. Recognition needs no label and no group."""
        training = [self.label, self.group or self.id] if labelled else []
        return list(dict.fromkeys([self.id, *self.time_columns, *self.features, *training]))

    def windowing(self) -> tuple[object, ...]:
        """All that decides which windows a track's updates make."""
        return list(self.as_measured().features.items()), self.window, self.timing()

    def as_measured(self) -> "Schema":
        """Without the features' keys that only training reads."""
        features = {name: kind.as_measured() for name, kind in self.features.items()}
        return msgspec.structs.replace(self, features=features)

    def timing(self) -> tuple[float, float]:
        """The period and the longest gap, in seconds."""
        if self.period is None:
            raise SchemaError("the schema has no period yet")
        return self.period, self.max_gap or GAP_PERIODS * self.period


def _check_time_format(time_format: str) -> None:
    if "%" not in time_format:
        raise SchemaError('`time_format` must be written as for strptime, such as "%d/%m/%Y"')
    try:
        example = datetime(2024, 3, 14, tzinfo=timezone.utc).strftime(time_format)
        datetime.strptime(example, time_format)
    except (ValueError, re.error) as error:
        raise SchemaError(f"`time_format` cannot be used: {error}") from error


def load_schema(path: Path) -> Schema:
    """Read a schema from a TOML file.

    Raises:
        SchemaError: The file cannot be read, has an unknown key, or contradicts itself.
    """
    try:
        document = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SchemaError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SchemaError(f"{path}: not UTF-8 text") from error
    except msgspec.DecodeError as error:
        raise SchemaError(f"{path}: not valid TOML: {error}") from error
    # Features are converted one by one, because msgspec's messages do not name a mapping's key.
    if isinstance(features := document.get("features"), dict):
        for name, feature in features.items():
            if not isinstance(feature, dict) and name in Schema.__struct_fields__:
                raise SchemaError(f"{path}: `{name}` must come before the [features] line")
            features[name] = _feature(feature, f"{path}, feature {name!r}")
    schema: Schema = _convert(document, Schema, str(path))
    return schema


def _feature(keys: object, place: str) -> Any:
    if not isinstance(keys, dict):
        raise SchemaError(f'{place}: must be a table, such as {{ kind = "number" }}')
    if "kind" not in keys:
        raise SchemaError(f"{place}: missing key `kind`")
    kind = str(keys.pop("kind"))
    if kind not in _KINDS:
        raise SchemaError(f"{place}: Invalid value {kind!r} - at `kind`{_hint(kind, _KINDS)}")
    if isinstance(values := keys.get("values"), list):  # codes, true and false need no quotes
        keys["values"] = [str(word).lower() if isinstance(word, int) else word for word in values]
    return _convert(keys, _KINDS[kind], place)


def _convert(keys: dict[str, Any], struct: type[Struct], place: str) -> Any:
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    for key in keys:
        if key not in fields:
            raise SchemaError(f"{place}: unknown key `{key}`{_hint(key, fields)}")
    for key, field in fields.items():
        if field.required and key not in keys:
            raise SchemaError(f"{place}: missing key `{key}`")
    try:
        return msgspec.convert(keys, struct, strict=False)
    except (msgspec.ValidationError, SchemaError) as error:
        raise SchemaError(f"{place}: {error}") from error


def _hint(word: str, known: Iterable[str]) -> str:
    meant = difflib.get_close_matches(word.lower(), known, 1)
    return f". Did you mean `{meant[0]}`?" if meant else ""


_SWITCH = Category(values=("off", "on"))

DEFAULT_SCHEMA = Schema(
    id="track_id",
    time="time",
    label="intention",
    window=6,
    features={
        "altitude": Number(unit="m"),
        "speed": Number(unit="km/h", min=0),
        "acceleration": Number(unit="m/s2"),
        "heading": Angle(),
        "azimuth": Angle(),
        "distance": Number(unit="km", min=0),
        "range_profile": Number(min=0, max=1),
        "rcs": Number(unit="m2", scale="log"),
        "air_radar": _SWITCH,
        "ground_radar": _SWITCH,
        "jamming": _SWITCH,
        "iff_response": _SWITCH,
    },
)
