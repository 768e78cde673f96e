"""How a value of each kind moves: how far, what lies between, and whether it can have."""

import math

import numpy as np

from edge_runtime.arrays import Array, Floats, Mask
from edge_runtime.bundle.manifest import ChangeLimits
from edge_runtime.compiled import Record, compiled, inlined
from edge_runtime.schema import Schema
from edge_runtime.tracking.state import ANGLE, CATEGORY, LOGARITHMIC, feature_table

_CIRCLE = 360.5  # degrees, with room for rounding
_OFF_CIRCLE = 1e6  # a leap to a code such as 511 is beyond any limit


@inlined
def change(feature: Record, later: float, earlier: float) -> float:
    """Angles go the short way round, and log scales by their ratio."""
    if feature.kind == LOGARITHMIC:
        return math.log(later / earlier)
    moved = later - earlier
    if feature.kind != ANGLE:
        return moved
    if abs(moved) > 90 and (abs(later) > _CIRCLE) != (abs(earlier) > _CIRCLE):
        return math.copysign(_OFF_CIRCLE, moved)
    return _short_way(moved)


@inlined
def between(feature: Record, later: float, earlier: float, share: float) -> float:
    """`share` of the way back from the later value to the earlier. A category is held."""
    if feature.kind == CATEGORY:
        return earlier
    back = np.float64(earlier) - later  # in float32, bounds could break
    if feature.kind != ANGLE:
        return later + back * share
    degrees = later + _short_way(back) * share
    return degrees - 360 * float(np.floor(degrees / 360))


@inlined
def reach(feature: Record, seconds: float) -> float:
    """The furthest move in that time. It grows in proportion to a longer silence."""
    return float(feature.max * max(seconds / feature.seconds, 1.0))


@inlined
def _short_way(degrees: float) -> float:
    return degrees - 360 * float(np.rint(degrees / 360))


class Moves:
    """The same for arrays of rows, [n, features]."""

    def __init__(self, schema: Schema, limits: ChangeLimits | None = None) -> None:
        self._features = feature_table(schema, limits or {})
        self._period = schema.period

    def changes(self, later: Floats, earlier: Floats) -> Floats:
        return _changes(self._features, _plain(later), _plain(earlier))

    def between(self, later: Floats, earlier: Floats, shares: Floats) -> Floats:
        return _between(self._features, _plain(later), _plain(earlier), shares.astype(float))

    def hold_a_jump(self, windows: Floats) -> Mask:
        """Mark each of [n, steps, features] in which a value is out of reach of the one before."""
        assert self._period
        return _hold_a_jump(self._features, _plain(windows), float(self._period))


def _plain(values: Floats) -> Floats:
    """Any other type or layout would be compiled for anew."""
    return np.array(values, np.float32, order="C")


@compiled
def _changes(features: Array, later: Floats, earlier: Floats) -> Floats:
    for row in range(len(later)):
        for at in range(len(features)):
            later[row, at] = change(features[at], later[row, at], earlier[row, at])
    return later


@compiled
def _between(features: Array, later: Floats, earlier: Floats, shares: Floats) -> Floats:
    for row in range(len(later)):
        for at in range(len(features)):
            later[row, at] = between(features[at], later[row, at], earlier[row, at], shares[row])
    return later


@compiled
def _hold_a_jump(features: Array, windows: Floats, period: float) -> Mask:
    jumps = np.zeros(len(windows), np.bool_)
    for row in range(len(windows)):
        for step in range(1, windows.shape[1]):
            for at in range(len(features)):
                moved = change(features[at], windows[row, step, at], windows[row, step - 1, at])
                jumps[row] |= abs(moved) > reach(features[at], period)
    return jumps
