"""A commented schema for tables that have none yet."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import tomlkit
from msgspec.structs import replace

from cloud_trainer.data.period import median_period
from cloud_trainer.data.survey import CODE, MAX_MISSING_WORDS, Sample, Survey, all_words, survey
from edge_runtime.arrays import Floats
from edge_runtime.errors import DataError
from edge_runtime.features import Angle, Category, Feature, Number, word_key
from edge_runtime.formats.layouts import LAYOUTS
from edge_runtime.formats.opening import format_in
from edge_runtime.schema import DEFAULT_SCHEMA, GAP_PERIODS, PER_SECOND, Schema, TimeUnit
from edge_runtime.tables.cells import SWITCHES
from edge_runtime.tables.paths import TableFile, find_files
from edge_runtime.tables.reading import open_file, read_tracks
from edge_runtime.tables.table import TrackTable
from edge_runtime.tables.times import CLOCK_ONLY, DAY_ORDERS, LATEST_SECOND, epoch_unit

MAX_CATEGORIES = 20
REPORT_PERIOD = 10.0
REPORT_WINDOW = 12

_QUANTITIES: dict[str, Feature] = {
    "altitude": Number(unit="ft"),
    "groundspeed": Number(unit="kt", min=0),
    "track": Angle(),
    "vertical_rate": Number(unit="ft/min"),
}
_ANGLE = r"\b(heading|hdg|azimuth|bearing|course|cog|yaw|direction|angle)\b"
_TRACK_ANGLE = r"^(true |mag )?track( deg)?$"
# Angles that are measured from the horizon or the airframe, and so mean the same at any site.
_ABSOLUTE = r"\b(roll|pitch|bank|elevation|attack|aoa|sideslip|climb|path|relative|aspect)\b"
_POSITION = r"\b(lat|latitude|lon|lng|longitude)\b|^(gps )?long( deg| dd)?$"
_MOTION = r"\b(rate|speed|vel\w*|acc\w*|g)\b"  # "lat accel" is lateral
_MEASURE = rf"{_ANGLE}|{_TRACK_ANGLE}|{_MOTION}|speed|alt|height|distance|range"
_COORDINATES = r"\W*\d+\.\d+\s*[,; ]\s*-?\d+\.\d+|POINT ?\("
_COUNTER = (
    r"^(unnamed \d+|index|index level \d+|row|year|month|day|hour)$"
    r"|\b(id|code|seq|counter|messages)$"
)
_UNIT_NAMES: dict[TimeUnit, str] = {
    "ms": "ms|millis|milliseconds",
    "us": "us|micros",
    "ns": "ns|nanos",
    "min": "min|minutes",
}
_TIME_FORMATS = {  # of times that do not read without one
    CLOCK_ONLY + "$": "%H:%M",
    CLOCK_ONLY + r":\d\d$": "%H:%M:%S",
    CLOCK_ONLY + r":\d\d\.\d+$": "%H:%M:%S.%f",
    r"20\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d$": "%Y%m%d%H%M",
    r"[1-4]\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d$": "%y%m%d%H%M%S",
}


def suggest_schema(paths: Sequence[str | Path]) -> str:
    """TOML that `load_schema` accepts, and under which these tables have been read."""
    files = find_files(paths)
    if of_a_format := _of_a_format(paths, files[0]):
        return of_a_format
    found = survey(files)
    roles = (found.id, *found.time, found.label, found.group)
    others = [column for column in found.columns if column not in roles]
    reasons = {column.name: _why_left_out(column, files[0]) for column in others}
    kept = [column for column in others if not reasons[column.name]]
    features: dict[str, Feature] = {}
    for column, words in zip(kept, all_words(files, found, kept), strict=True):
        if column.numeric:
            features[column.name] = Number(missing=words if len(words) <= MAX_MISSING_WORDS else ())
        elif 1 < len(values := _with_other_switch_word(words)) <= MAX_CATEGORIES:
            features[column.name] = Category(values=values)
        else:
            reasons[column.name] = f"it holds text with {len(values):,} value(s)"
    if not features:
        why = "".join(f". {name!r}: {why}" for name, why in list(reasons.items())[:5])
        raise DataError(f"{found.source.title}: no other column looks like a feature{why}")
    date = found.time[0]
    clock = found.time[-1]
    # A schema with `columns` also reads files that have no header, or no id column.
    names = [name for name in found.source.names if name not in files[0].partitions]
    schema = Schema(
        id=found.id.name if found.id else "recording",
        time=clock.name if date is clock else (date.name, clock.name),
        label=found.label.name if found.label else "label",
        group=found.group.name if found.group else None,
        time_format=_time_format(date),
        window=DEFAULT_SCHEMA.window,
        features=features,
        columns=() if found.source.has_header and found.id else tuple(names),
    )
    if not date.dated and not schema.time_format:
        schema = replace(schema, time_unit=_time_unit(date))
    table = read_tracks(paths, schema)
    idle = _idle_numbers(schema, kept, table)
    if len(idle) < len(features):
        reasons |= idle
        is_kept = [name not in idle for name in features]
        table = dataclasses.replace(table, values=table.values[:, is_kept])
        features = {name: kind for name, kind in features.items() if name not in idle}
        schema = replace(schema, features=features)
    lines = [*_settings(schema, found, table), *_features(schema, kept, table)]
    for name, why in reasons.items():
        if why:
            lines.append("# " + _line(name, Number(), f"left out: {why}"))
    return "\n".join(lines) + "\n"


def _of_a_format(paths: Sequence[str | Path], first: TableFile) -> str | None:
    """The schema for a receiver's or a logger's files, under which every other format reads too."""
    track_id, label = "track_id", "label"
    if known := format_in(first.path):
        name = known.name
    else:
        source = open_file(first, ())
        layout = next((each for each in LAYOUTS if each.fits(source)), None)
        if not layout or not (layout.is_distinct or source.find(["callsign"])):
            return None
        name = layout.name
        track_id = next(iter(source.find(["flight_id"])), track_id)
        label = next(iter(source.find(["label", "intention", "mission"])), label)
    schema = Schema(
        id=track_id, label=label, group="icao24", time="time", window=1, features=_QUANTITIES
    )
    table = read_tracks(paths, schema)
    has_values = dict(zip(_QUANTITIES, np.isfinite(table.values).sum(0) > 0, strict=True))
    period, window = _timing_of_reports(table)
    about_label = "labels come from a sheet (--labels), a folder's name, or a column of this name"
    lines = [
        f"# For {name}, with {len(table):,} rows of {len(table.ids):,} track(s).",
        _line("id", schema.id, "unless a table has this column, the aircraft or the file's name"),
        _line("label", schema.label, about_label),
        _line("group", schema.group, "validation keeps an aircraft's tracks together"),
        _line("time", schema.time),
        "",
        _line("window", window, "steps that one answer rests on"),
        _line("period", period, "seconds between steps"),
        "",
        "# Every format gives these, in the unit named here, or else they are derived.",
        "[features]",
    ]
    for key, feature in _QUANTITIES.items():
        line = _line(key, feature, "" if has_values[key] else "left out: these files have none")
        lines.append(line if has_values[key] else f"# {line}")
    return "\n".join(lines) + "\n"


def _timing_of_reports(table: TrackTable) -> tuple[float, int]:
    """A period and a window. Receivers report far more often than an aircraft changes its ways."""
    usable = (table.track >= 0) & np.isfinite(table.times)
    times = pd.Series(table.times[usable]).groupby(table.track[usable])
    if not (seconds := (times.max() - times.min()).max()) > 0:
        return REPORT_PERIOD, REPORT_WINDOW  # a snapshot says nothing of either
    period = median_period(table)
    if seconds > 2 * REPORT_PERIOD * REPORT_WINDOW:
        period = max(period, REPORT_PERIOD)
    return period, int(np.clip(seconds / period / 2, 1, REPORT_WINDOW))


def _why_left_out(column: Sample, file: TableFile) -> str:
    if column.absent_from:
        return f"{column.absent_from} lacks it"
    if not column.distinct:
        return "it is empty"
    is_epoch = column.numeric and epoch_unit(float(np.nanmedian(column.numbers)))
    is_clock = column.dated or (is_epoch and not column.named_like(r"\b(freq\w*|hz|rf)\b"))
    if is_clock or column.named_like(f"{_COUNTER}|{CODE}") or column.name in file.partitions:
        return "it names or dates a row, and measures nothing"
    is_position = not column.numeric and column.share(_COORDINATES) > 0.5
    if is_position or (column.named_like(_POSITION) and not column.named_like(_MOTION)):
        return "a model would learn where the training tracks were"
    if not column.numeric and len(set(map(word_key, column.distinct))) > MAX_CATEGORIES:
        return f"it holds text with more than {MAX_CATEGORIES} values"
    return ""


def _idle_numbers(schema: Schema, columns: Sequence[Sample], table: TrackTable) -> dict[str, str]:
    """Why to leave out the numbers that behave like clocks, counters or codes."""
    order = np.lexsort((table.times, table.track))
    reasons = {}
    for column in columns:
        if not column.numeric or column.named_like(_MEASURE):
            continue
        values = table.values[order, list(schema.features).index(column.name)]
        is_seen = np.isfinite(values)
        is_step = np.diff(table.track[order][is_seen]) == 0
        is_constant = is_step.any() and not np.diff(values[is_seen])[is_step].any()
        if is_constant and not np.array_equal(np.unique(values[is_seen]), [0, 1]):
            reasons[column.name] = "it never changes within a track"
        elif _counts_rows_or_time(column, table):
            reasons[column.name] = "it counts the rows or the time"
    return reasons


def _counts_rows_or_time(column: Sample, table: TrackTable) -> bool:
    """Judged by the sample, since the table's float32 values are too coarse for a clock."""
    numbers = column.numbers[: column.first_file_rows]
    rows = table.track[: len(numbers)].argsort(kind="stable")
    elapsed = np.diff(table.times[rows])
    rises = np.diff(numbers[rows])[elapsed > 0]
    ticks = [np.isclose(rises, elapsed[elapsed > 0] * rate, 0.01) for rate in PER_SECOND.values()]
    counts = np.diff(numbers) == 1
    return any(len(fits) > 10 and fits.mean() > 0.8 for fits in (*ticks, counts))


def _with_other_switch_word(words: tuple[str, ...]) -> tuple[str, ...]:
    """A switch that was only ever off can still be on."""
    switches = (pair for pair in SWITCHES if len(words) == 1 and word_key(words[0]) in pair)
    return next(switches, words)


def _time_format(time: Sample) -> str | None:
    """The order of day and month is written down too, since a later file may not show it."""
    needed = [form for pattern, form in _TIME_FORMATS.items() if time.share(pattern) == 1]
    orders = [order for order, sign in DAY_ORDERS.items() if time.share(sign)]
    return next(iter(needed or orders), None)


def _time_unit(time: Sample) -> TimeUnit:
    for unit, spelling in _UNIT_NAMES.items():
        if time.named_like(rf"\b({spelling})\b"):
            return unit
    typical = np.nanmedian(time.numbers)
    units: tuple[TimeUnit, ...] = ("s", "ms", "us")
    return next((unit for unit in units if typical / PER_SECOND[unit] <= LATEST_SECOND), "ns")


def _settings(schema: Schema, found: Survey, table: TrackTable) -> list[str]:
    period = median_period(table)
    rows = int(np.median(np.bincount(table.track[table.track >= 0])))
    about_id = "tells tracks apart" if found.id else "no such column: each file is one track"
    if unused := np.count_nonzero(table.track < 0):
        about_id += f"; missing in {unused:,} rows, which are not used"
    no_label = "no such column: a file's folder gives its label, or else name the column here"
    group = _line("group", schema.group or "aircraft", "validation keeps a group's tracks together")
    lines = [
        f"# Guessed from {len(table):,} rows of {len(table.ids):,} tracks. Check each line.",
        _line("id", schema.id, about_id),
        _line("label", schema.label, "what to recognize" if found.label else no_label),
        group if schema.group else f"# {group}",
        _line("time", schema.time),
    ]
    if schema.time_format:
        lines.append(_line("time_format", schema.time_format, "as for strptime"))
    elif not found.time[0].dated:
        lines.append(_line("time_unit", schema.time_unit, "s, ms, us, ns, min, h or d"))
    if schema.columns:
        lines.append(_line("columns", schema.columns, "for files with no header"))
    about_window = f"steps that one answer rests on; the median track has {rows:,} rows"
    return [
        *lines,
        "",
        _line("window", min(schema.window, rows), about_window),
        _line("period", period, "seconds between steps; the measurements' median spacing"),
        f"# max_gap = {GAP_PERIODS * period:g}  # seconds of silence before a track starts afresh",
    ]


def _features(schema: Schema, columns: Sequence[Sample], table: TrackTable) -> list[str]:
    lines = [
        "",
        '# A number may have `unit`, `scale = "log"`, and a `min` and `max` for valid rows.',
        "# An angle is in degrees. `missing` lists the words or numbers that mean no value.",
        "# Delete the features that a live track will not have.",
        "[features]",
    ]
    is_default = DEFAULT_SCHEMA.features.keys() <= schema.features.keys()
    defaults = DEFAULT_SCHEMA.features if is_default else {}
    samples = {column.name: column for column in columns}
    for (name, feature), values in zip(schema.features.items(), table.values.T, strict=True):
        seen = values[np.isfinite(values)]
        notes = []
        if isinstance(feature, Number) and len(seen):
            kind = _kind_of_number(samples[name], seen)
            seen = seen[~np.isin(seen, kind.missing_numbers())]
            notes.append(f"seen from {seen.min():.6g} to {seen.max():.6g}")
            feature = replace(defaults.get(name, kind), missing=(*feature.missing, *kind.missing))
            if feature == Number() and seen.min() > 0 and seen.max() > 100 * np.median(seen):
                notes.append('scale = "log" may suit it')
            if isinstance(feature, Angle) and not feature.absolute:
                notes.append("add absolute = true if its direction means the same at every site")
        if len(seen) < len(values):
            notes.append(f"missing in {len(values) - len(seen):,} rows")
        lines.append(_line(name, feature, "; ".join(notes)))
    return lines


def _kind_of_number(column: Sample, seen: Floats) -> Feature:
    if np.array_equal(np.unique(seen), [0, 1]):
        return Category(values=("0", "1"))
    is_angle = column.named_like(f"{_ANGLE}|{_TRACK_ANGLE}")
    if not is_angle or column.named_like(r"\b(rate|speed)\b"):
        return Number()
    # A few whole numbers off the circle are codes for no value, such as AIS's 511.
    beyond = np.unique(seen[np.abs(seen) > 360])
    is_coded = len(beyond) <= MAX_MISSING_WORDS and len(np.unique(seen)) > 2 * len(beyond)
    codes = tuple(int(code) for code in beyond if is_coded and code % 1 == 0)
    is_degrees = 2 * np.pi < np.abs(seen[~np.isin(seen, codes)]).max() <= 720
    if not is_degrees:
        return Number(missing=codes)
    return Angle(missing=codes, absolute=True if column.named_like(_ABSOLUTE) else None)


def _line(key: str, value: Any, comment: str = "") -> str:
    """One line of TOML, with nothing in it that a terminal would act on."""
    value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        keys = dict(sorted(value.items(), key=lambda item: item[0] == "missing"))
        value = tomlkit.inline_table()
        value.update(keys)
    line = tomlkit.dumps({key: value}).rstrip("\n") + (f"  # {comment}" if comment else "")
    return re.sub(r"[^ -~]", lambda c: c[0] if c[0].isprintable() else f"\\U{ord(c[0]):08X}", line)
