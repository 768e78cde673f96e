"""What a track keeps of its rows, and the rules that all tracks follow. Times are in seconds."""

from typing import NamedTuple

import numpy as np

from edge_runtime.arrays import Array
from edge_runtime.bundle.manifest import ChangeLimit, ChangeLimits
from edge_runtime.features import Angle, Category, Feature
from edge_runtime.schema import Schema
from edge_runtime.tracking.store import Fields

# Two times are the same if they differ by a few roundings, or by a millionth of a period.
TIME_ROUNDING = 4 * float(np.finfo(np.float64).eps)
PERIOD_ROUNDING = 1e-6
MIN_DOUBT_STEPS = 4  # even under a shorter window, doubt lasts from one alternation to the next

LINEAR, LOGARITHMIC, ANGLE, CATEGORY = range(4)
FAULTS = ("jump", "time", "gap")
JUMP, TIME, GAP = range(len(FAULTS))

_NEVER = -np.inf
_UNLIMITED = ChangeLimit(usual=np.inf, spike=np.inf, max=np.inf, seconds=1)


def _record(**fields: np.generic) -> Array:
    kind = np.dtype([(name, value.dtype) for name, value in fields.items()], align=True)
    return np.array(tuple(fields.values()), kind)


NEW_TRACK = _record(
    time=np.float64(_NEVER),  # of its last row
    pending=np.float64("nan"),  # of a row that waits, or of the first one far behind
    origin=np.float64(0),  # of step 0 of its run
    newest=np.int64(-1),  # the number of its last step in that run
    base_time=np.float64(_NEVER),  # of the last row of an earlier time, from which steps are made
    base_newest=np.int64(-1),
    leap_at=np.float64(_NEVER),
    alternations=np.int64(0),
    foreign_at=np.float64(_NEVER),
    doubted_at=np.float64(_NEVER),
    window_time=np.float64(_NEVER),  # of the last step of the newest window in its memory
    window_time_before=np.float64(_NEVER),
    window=np.int64(-1),  # its newest among those of the push in hand
)
NEW_COLUMN = _record(  # one for each feature of a track
    measured_at=np.float64(_NEVER),
    heard_at=np.float64(_NEVER),
    held=np.float32("nan"),  # the last value that entered the track
    heard=np.float32("nan"),  # the last, whether set aside or not
    heard_before=np.float32("nan"),
    base=np.float32("nan"),
    pending=np.float32("nan"),
    leap=np.float32(0),  # its part in the track's last, in usual changes
)
_FEATURE = np.dtype(
    [("kind", "i4"), ("max", "f4"), ("seconds", "f8"), ("spike", "f4"), ("per_usual", "f4")]
)


class Rules(NamedTuple):
    period: float
    max_gap: float
    window: int
    doubt_seconds: float
    has_limits: bool

    @staticmethod
    def of(schema: Schema, limits: ChangeLimits) -> "Rules":
        period, max_gap = map(float, schema.timing())
        doubt_seconds = max(schema.window, MIN_DOUBT_STEPS) * period
        return Rules(period, max_gap, schema.window, doubt_seconds, bool(limits))


def new_track(schema: Schema) -> Fields:
    count = len(schema.features)
    steps = np.zeros((schema.window, count), np.float32)
    return {"tracks": NEW_TRACK, "columns": NEW_COLUMN.repeat(count), "steps": steps}


def feature_table(schema: Schema, limits: ChangeLimits) -> Array:
    """A record for each feature: its kind, and how far it may move."""
    rows = []
    for name, feature in schema.features.items():
        limit = limits.get(name, _UNLIMITED)
        spike = min(limit.spike, limit.max)
        rows.append((_kind_of(feature), limit.max, limit.seconds, spike, 1 / limit.usual))
    return np.array(rows, _FEATURE)


def _kind_of(feature: Feature) -> int:
    if isinstance(feature, Category):
        return CATEGORY
    if isinstance(feature, Angle):
        return ANGLE
    return LOGARITHMIC if feature.scale == "log" else LINEAR
