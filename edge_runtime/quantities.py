"""What receivers measure, and which feature takes each in which unit."""

import re
from collections.abc import Mapping
from typing import get_args

import numpy as np

from edge_runtime.arrays import Floats
from edge_runtime.errors import SchemaError
from edge_runtime.features import Category, Feature, Quantity, short_way

FOOT = 0.3048
NAUTICAL_MILE = 1852.0

# The size of each unit, in the first of its kind.
LENGTHS = {"m": 1.0, "ft": FOOT, "km": 1000.0, "nm": NAUTICAL_MILE, "fl": 100 * FOOT}
SPEEDS = {
    "m/s": 1.0,
    "kt": NAUTICAL_MILE / 3600,
    "km/h": 1 / 3.6,
    "ft/min": FOOT / 60,
    "ft/s": FOOT,
    "m/min": 1 / 60,
    "mph": 5280 * FOOT / 3600,
}
ANGLES = {"deg": 1.0}
_SPELLINGS = {
    "m": "met(er|re)s?",
    "ft": "feet|foot",
    "nm": "nmi",
    "m/s": "mps|ms-1",
    "kt": "kts|kn|knots?",
    "km/h": "kmh|kph",
    "ft/min": "fpm|ft/m|feet/min(ute)?",
    "ft/s": "fps",
    "deg": "degrees?|°",
}

# Formats give each quantity in these, and so does a feature that names no unit get it.
USUAL_UNITS: dict[Quantity, str] = {
    "altitude": "ft",
    "groundspeed": "kt",
    "track": "deg",
    "vertical_rate": "ft/min",
    "latitude": "deg",
    "longitude": "deg",
}


def quantity_of(name: str, feature: Feature) -> Quantity | None:
    """The one that the feature says, or else the one that it is named for."""
    if isinstance(feature, Category):
        return None
    key = re.sub(r"[\s_-]", "", name.casefold())
    named = (quantity for quantity in get_args(Quantity) if quantity.replace("_", "") == key)
    return feature.quantity or next(named, None)


def unit_of(feature: Feature) -> str | None:
    """In the spelling of the tables above, if it is one of theirs."""
    unit = (getattr(feature, "unit", None) or "").casefold().replace(" ", "")
    known = (name for name, spellings in _SPELLINGS.items() if re.fullmatch(spellings, unit))
    return next(known, unit or None)


def on_the_globe(positions: Floats) -> Floats:
    """[n, 2] latitudes, and longitudes from -180 to 180. Both are NaN unless they are a place."""
    latitude, longitude = positions.T
    is_place = (np.abs(latitude) <= 90) & (np.abs(longitude) <= 360)
    longitude = np.where(is_place, longitude, 0)
    east = np.where(np.abs(longitude) > 180, short_way(longitude), longitude)
    return np.where(is_place[:, None], np.column_stack([latitude, east]), np.nan)


def per_usual_unit(quantity: Quantity, unit: str | None) -> float:
    """How many of this unit make the quantity's usual one."""
    usual = USUAL_UNITS[quantity]
    sizes: Mapping[str, float] = next(kind for kind in (LENGTHS, SPEEDS, ANGLES) if usual in kind)
    if (unit or usual) not in sizes:
        raise SchemaError(
            f"{quantity} cannot be given in {unit!r}; its units are {', '.join(sizes)}"
        )
    return sizes[usual] / sizes[unit or usual]
