"""BaseStation (SBS) text, as dump1090 and readsb give it on port 30003."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_runtime.arrays import Floats
from edge_runtime.errors import DataError
from edge_runtime.features import Quantity
from edge_runtime.formats.reports import Reports

SIGNATURE = rb"(?m)^[^,\n]*,?(MSG|MLAT),\d,[^,\n]*,[^,\n]*,~?[0-9A-Fa-f]{6},"
GARBLED = "cut or garbled"
_FEW_LINES = 10
ZONE_STEP = 900  # seconds; every time zone is a multiple

# A line is checked whole, so that no part of a cut one can pass for a value.
_NUMBER = r"(?:[-+]?\d{1,6}(?:\.\d*)?(?:[eE]-\d+)?)?"
_MESSAGE = (
    r"^(?:[-+:.\dTZ /]{8,40}[,; \t])?(?:MSG|MLAT),\d,[-\w]*,[-\w]*,~?[0-9A-Fa-f]{6},[-\w]*,"
    r"\d{4}[/-]\d\d[/-]\d\d,[0-2]\d:[0-5]\d:[0-6]\d(?:\.\d+)?,[-/\d]*,[:.\d]*,[ -+\--~]{0,16},"
    rf"{_NUMBER}H?,{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER}H?,[-\w,. ]*$"
)
_OTHER_LINE = r"^(?:[^,]*[, ])?(?:SEL|ID|AIR|STA|CLK),|^\s*$"
_LOGGER_TIME = r"^(\d{9,10}(?:\.\d+)?|\d{4}-\d\d-\d\d[T ][\d:.]+(?:Z|[-+]\d\d:?\d\d))[,; \t]$|^.*$"
# Counted from the field after `MSG`.
_ADDRESS, _DATE, _CLOCK, _ON_GROUND = 3, 5, 6, 20
_FIELDS: dict[Quantity, int] = {
    "altitude": 10,
    "groundspeed": 11,
    "track": 12,
    "latitude": 13,
    "longitude": 14,
    "vertical_rate": 15,
}


def read_basestation(blocks: Iterable[bytes]) -> Reports:
    """Blocks of whole lines. A line that is damaged, or that measures nothing, is passed over."""
    parts = [parse_lines(block) for block in blocks]
    skipped = sum((part.skipped for part in parts), Counter[str]())
    if skipped[GARBLED] > max(sum(map(len, parts)), _FEW_LINES):
        raise DataError("most of its lines are garbled. Give it as the receiver wrote it")
    return Reports(
        pa.concat_arrays([part.ids for part in parts]),
        np.concatenate([part.times for part in parts]),
        {name: np.concatenate([part[name] for part in parts]) for name in _FIELDS},
        skipped,
    )


def parse_lines(block: bytes) -> Reports:
    lines = pa.array(block.splitlines(), pa.binary())
    is_message = pc.match_substring_regex(lines, _MESSAGE)
    others = pc.match_substring_regex(lines.filter(pc.invert(is_message)), _OTHER_LINE)
    messages = lines.filter(is_message).cast(pa.string())
    halves = pc.split_pattern(pc.replace_substring(messages, "MLAT,", "MSG,"), "MSG,", max_splits=1)
    padded = pc.binary_join_element_wise(pc.list_element(halves, 1), ",,,,", "")
    fields = pc.split_pattern(padded, ",")

    def field(at: int) -> pa.Array:
        return pc.list_element(fields, at)

    quantities = {name: _numbers(pc.ascii_rtrim(field(at), "H")) for name, at in _FIELDS.items()}
    on_ground = np.asarray(pc.is_in(field(_ON_GROUND), pa.array(["-1", "1"])))
    quantities["altitude"] = np.where(on_ground, np.nan, quantities["altitude"])
    times = _seconds(field(_DATE), field(_CLOCK))
    ahead = times - _logger_seconds(pc.list_element(halves, 0))
    times -= np.nan_to_num(np.rint(ahead / ZONE_STEP) * ZONE_STEP)

    measures = ~np.isnan(list(quantities.values())).all(0)
    kept = np.flatnonzero(measures & ~np.isnan(times))
    skipped = {
        GARBLED: others.false_count + int(np.isnan(times).sum()),
        "a message that measures nothing": int((~measures & ~np.isnan(times)).sum()),
    }
    ids = pc.ascii_lower(field(_ADDRESS).take(kept))
    quantities = {name: column[kept] for name, column in quantities.items()}
    return Reports(ids, times[kept], quantities, +Counter(skipped))


def _numbers(cells: pa.Array) -> Floats:
    return np.asarray(pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64()))


def _seconds(dates: pa.Array, clocks: pa.Array) -> Floats:
    """By the receiver's own clock, which has no zone."""
    days = pc.replace_substring(dates, "-", "/").dictionary_encode()
    midnights = pc.strptime(days.dictionary, "%Y/%m/%d", "s", error_is_null=True).cast(pa.int64())
    seconds = np.asarray(midnights.cast(pa.float64()).take(days.indices))
    for start, stop, size in ((0, 2, 3600), (3, 5, 60), (6, 15, 1)):
        seconds = seconds + size * _numbers(pc.utf8_slice_codeunits(clocks, start, stop))
    return seconds


def _logger_seconds(prefixes: pa.Array) -> Floats:
    """The time that a logger put before each line, where that is sure to be UTC."""
    seconds = np.full(len(prefixes), np.nan)
    if not pc.sum(pc.binary_length(prefixes)).as_py():
        return seconds
    cells = pc.replace_substring_regex(prefixes, _LOGGER_TIME, r"\1", max_replacements=1)
    is_dated = np.asarray(pc.match_substring(cells, ":"))
    seconds[~is_dated] = _numbers(cells.filter(~is_dated))
    whole = pc.replace_substring_regex(cells.filter(is_dated), r"[T ]([\d:]+)[.\d]*", r"T\1")
    moments = pc.strptime(whole, "%Y-%m-%dT%H:%M:%S%z", "s", error_is_null=True)
    seconds[is_dated] = np.asarray(moments.cast(pa.int64()).cast(pa.float64()))
    return seconds
