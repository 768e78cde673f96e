"""Speed, track and climb from positions and altitudes, by a track's past alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edge_runtime.arrays import Array, Floats, Ints, Mask
from edge_runtime.features import Quantity
from edge_runtime.formats.reports import MOTION, Reports
from edge_runtime.quantities import SPEEDS

BASELINE = 4.0  # seconds; over less, a fix's rounding would pass for motion
LONGEST = 120.0  # seconds; over more, the straight line says little of the way taken
AT_REST = 0.5  # m/s; any slower, and the direction is noise
EARTH_RADIUS = 6_371_008.8


class _Fixes(NamedTuple):
    ids: Array  # of strings
    times: Floats
    values: Floats  # [n, columns]

    def take(self, rows: Ints) -> "_Fixes":
        return _Fixes._make(part[rows] for part in self)


class Motion:
    """Derives what reports lack. It keeps each track's last fixes, so tracks may come in parts.

    With `whole`, a track that has no value at all for a quantity gets it derived too.
    """

    def __init__(self, *, whole: bool) -> None:
        self._whole = whole
        self._positions = _Fixes(np.empty(0, object), np.empty(0), np.empty((0, 3)))
        self._altitudes = _Fixes(np.empty(0, object), np.empty(0), np.empty((0, 1)))

    def completed(self, reports: Reports) -> Reports:
        track = _codes(reports.ids)

        def lacks(quantity: Quantity) -> Mask:
            if self._whole:
                return ~np.isin(track, track[~np.isnan(reports[quantity])])
            return np.full(len(reports), quantity not in reports.quantities)

        wanted: dict[Quantity, Mask] = {name: lacks(name) for name in MOTION if name != "altitude"}
        derived: dict[Quantity, Floats] = {}
        if wanted["groundspeed"].any() or wanted["track"].any():
            derived["groundspeed"], derived["track"] = self._velocities(reports)
        if wanted["vertical_rate"].any():
            derived["vertical_rate"] = self._climbs(reports)
        filled = {name: np.where(wanted[name], own, reports[name]) for name, own in derived.items()}
        return replace(reports, quantities={**reports.quantities, **filled})

    def _velocities(self, reports: Reports) -> Floats:
        """[2, n], in knots and degrees. At rest, the track stays as it was."""
        no_track = np.full(len(reports), np.nan)
        columns = np.column_stack([np.radians(reports.positions()), no_track])
        fixes, rows, earlier, opens = _in_order(self._positions, reports, columns)
        distance, bearing = _arrival(fixes.values[earlier, :2], fixes.values[:, :2])
        speed = distance / _seconds_between(fixes, earlier)

        track = fixes.values[:, 2]
        is_moving = (speed >= AT_REST) & (rows >= 0)
        track[is_moving] = bearing[is_moving]
        last_known = np.maximum.accumulate((~np.isnan(track) | opens) * np.arange(len(track)))
        track[:] = track[last_known]
        self._positions = _still_needed(fixes, earlier, opens)
        shown = np.where(np.isnan(speed), np.nan, np.nan_to_num(track))
        return _scattered(np.stack([speed / SPEEDS["kt"], shown]), rows, len(reports))

    def _climbs(self, reports: Reports) -> Floats:
        """[n], in feet a minute."""
        fixes, rows, earlier, opens = _in_order(
            self._altitudes, reports, reports["altitude"][:, None]
        )
        climbed = (fixes.values - fixes.values[earlier])[:, 0]
        self._altitudes = _still_needed(fixes, earlier, opens)
        return _scattered(60 * climbed / _seconds_between(fixes, earlier), rows, len(reports))


def _codes(ids: pa.Array) -> Ints:
    codes: Ints = ids.fill_null("").dictionary_encode().indices.to_numpy()
    return codes


def _in_order(kept: _Fixes, reports: Reports, columns: Floats) -> tuple[_Fixes, Ints, Ints, Mask]:
    """The kept fixes and the new ones, by track and time.

    Returns:
        Those; each one's row in the reports, or -1; the fix that it is measured from, which is
        itself if there is none; and whether it opens its track.
    """
    new = np.flatnonzero(np.isfinite(columns[:, :2]).all(1) & np.isfinite(reports.times))
    ids = reports.ids.fill_null("").take(new).to_numpy(zero_copy_only=False)
    added = _Fixes(ids, reports.times[new], columns[new])
    fixes = _Fixes._make(map(np.concatenate, zip(kept, added, strict=True)))
    track = _codes(pa.array(fixes.ids, pa.string()))
    order = np.lexsort((fixes.times, track))
    fixes, track = fixes.take(order), track[order]
    rows = np.concatenate([np.full(len(kept.times), -1), new])[order]

    # Complex numbers are ordered by their real part first, so one search serves all the tracks.
    keys = track + 1j * fixes.times
    earlier = keys.searchsorted(keys - 1j * (BASELINE - 1e-3), "right") - 1
    is_usable = (earlier >= 0) & (track[earlier] == track)
    is_usable &= fixes.times - fixes.times[earlier] <= LONGEST
    earlier = np.where(is_usable, earlier, np.arange(len(track)))
    return fixes, rows, earlier, np.diff(track, prepend=-1) != 0


def _seconds_between(fixes: _Fixes, earlier: Ints) -> Floats:
    seconds = fixes.times - fixes.times[earlier]
    return np.where(seconds > 0, seconds, np.nan)


def _still_needed(fixes: _Fixes, earlier: Ints, opens: Mask) -> _Fixes:
    """Those that a later fix may be measured from."""
    if not len(earlier):
        return fixes
    lasts = np.flatnonzero(np.append(opens[1:], True))
    last = lasts[opens.cumsum() - 1]
    is_recent = (np.arange(len(last)) >= earlier[last]) | (
        fixes.times[last] - fixes.times < BASELINE
    )
    is_live = fixes.times[last] >= np.median(fixes.times[lasts]) - LONGEST
    return fixes.take(np.flatnonzero(is_recent & is_live))


def _arrival(start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """The great circle's metres, and its direction at the end, between [n, 2] radians."""
    (from_latitude, from_longitude), (latitude, longitude) = start.T, end.T
    across = longitude - from_longitude
    sine, cosine = np.sin(from_latitude), np.cos(from_latitude)
    east = cosine * np.sin(across)
    north = np.sin(latitude) * cosine * np.cos(across) - np.cos(latitude) * sine
    up = np.sin(latitude) * sine + np.cos(latitude) * cosine * np.cos(across)
    arc = np.arctan2(np.hypot(east, north), up)
    return EARTH_RADIUS * arc, np.degrees(np.arctan2(east, north)) % 360


def _scattered(values: Floats, rows: Ints, count: int) -> Floats:
    scattered = np.full((*values.shape[:-1], count), np.nan)
    scattered[..., rows[rows >= 0]] = values[..., rows >= 0]
    return scattered
