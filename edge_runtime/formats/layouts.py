"""Tables whose columns are known: OpenSky's, Flightradar24's, jet1090's and `traffic`'s."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_runtime.arrays import Floats, Mask
from edge_runtime.features import Category, Quantity
from edge_runtime.formats.reports import MOTION, POSITION, STALE_SECONDS, Reports
from edge_runtime.quantities import per_usual_unit, quantity_of, unit_of
from edge_runtime.schema import PER_SECOND, Schema, TimeUnit
from edge_runtime.tables import times
from edge_runtime.tables.cells import NumberReader, categories, words
from edge_runtime.tables.sources import Column, Source, name_key

_SWITCH = Category(values=("false", "true"))
_METRIC: dict[Quantity, str | None] = {
    "altitude": "m",
    "groundspeed": "m/s",
    "vertical_rate": "m/s",
}
_OWN_NAMES: dict[Quantity, str] = {name: name for name in MOTION + POSITION}
_POSITION_NAMES = (("latitude", "lat"), ("longitude", "lon", "lng", "long"))


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The names of its columns. A table may lack any but its time and its `marks`."""

    name: str
    marks: tuple[str, ...]  # by which it is known
    time: str
    quantities: Mapping[Quantity, str]
    id: str = "icao24"
    units: Mapping[Quantity, str | None] = field(default_factory=dict)  # if not the usual ones
    time_unit: TimeUnit | None = None  # of numbers; by default, their size tells
    on_ground: str | None = None
    ground_altitude: float | None = None
    last_contact: str | None = None
    last_position: str | None = None
    position: str | None = None  # latitude and longitude in one cell
    is_distinct: bool = True  # nobody's own table has these marks by chance

    def fits(self, source: Source) -> bool:
        return set(map(name_key, source.names)) >= set(map(name_key, (self.time, *self.marks)))


LAYOUTS = (
    Layout(
        name="OpenSky state vectors",
        marks=("icao24", "lat", "velocity", "vertrate"),
        time="time",
        quantities={
            "altitude": "baroaltitude",
            "groundspeed": "velocity",
            "track": "heading",
            "vertical_rate": "vertrate",
            "latitude": "lat",
            "longitude": "lon",
        },
        units=_METRIC,
        on_ground="onground",
        last_contact="lastcontact",
        last_position="lastposupdate",
    ),
    Layout(
        name="OpenSky state vectors",
        marks=("icao24", "velocity", "true_track"),
        time="last_contact",
        quantities=_OWN_NAMES
        | {"altitude": "baro_altitude", "groundspeed": "velocity", "track": "true_track"},
        units=_METRIC,
        on_ground="on_ground",
        last_position="time_position",
    ),
    Layout(
        name="a Flightradar24 export",
        marks=("UTC", "Callsign", "Position", "Altitude"),
        time="Timestamp",
        id="Callsign",
        quantities={"altitude": "Altitude", "groundspeed": "Speed", "track": "Direction"},
        ground_altitude=0,
        position="Position",
    ),
    Layout(name="jet1090 lines", marks=("icao24", "df"), time="timestamp", quantities=_OWN_NAMES),
    Layout(
        name="a table of the traffic library",
        marks=("icao24", "latitude", "longitude", "altitude"),
        time="timestamp",
        quantities=_OWN_NAMES,
        on_ground="onground",
        last_position="last_position",
        is_distinct=False,
    ),
)


def position_columns(source: Source) -> dict[Quantity, str]:
    """The names of the latitude and the longitude, if it has one of each."""
    keys = list(map(name_key, source.names))
    found = [next((n for n in names if keys.count(n) == 1), None) for names in _POSITION_NAMES]
    return dict(zip(POSITION, filter(None, found), strict=True)) if all(found) else {}


def own_layout(source: Source, schema: Schema) -> Layout | None:
    """That of a table in the schema's own names and units, from whose positions more can follow."""
    quantities = position_columns(source)
    if not quantities or not isinstance(schema.time, str):
        return None
    units = {}
    for name in source.find(list(schema.features)):
        if quantity := quantity_of(name, schema.features[name]):
            quantities[quantity] = name
            units[quantity] = unit_of(schema.features[name])
    wanted = set(starmap(quantity_of, schema.features.items()))
    if "altitude" not in quantities and (wanted - quantities.keys()) & {
        "altitude",
        "vertical_rate",
    }:
        return None
    return Layout(
        name="a table of positions",
        marks=(schema.id,),
        time=schema.time,
        id=schema.id,
        quantities=quantities,
        units=units,
        time_unit=schema.time_unit,
        is_distinct=False,
    )


def whole_columns(source: Source, names: list[str]) -> dict[str, Column]:
    """Those that it has, each in one piece. None, if it has no rows."""
    batches = list(source.batches(source.find(list(dict.fromkeys(names)))))
    return {
        name: Column(
            source,
            first.name,
            pa.concat_arrays([batch[name].cells for batch in batches]),
            np.concatenate([batch[name].records for batch in batches]),
        )
        for name, first in (batches[0] if batches else {}).items()
    }


def column_names(layout: Layout) -> list[str]:
    further = (layout.on_ground, layout.last_contact, layout.last_position, layout.position)
    return [layout.id, layout.time, *layout.quantities.values(), *filter(None, further)]


def reports_of(columns: Mapping[str, Column], layout: Layout, recording: str) -> Reports:
    """A table that names no flight is one, called `recording`."""
    present = {name: columns[name] for name in layout.quantities.values() if name in columns}
    numbers = NumberReader(dict.fromkeys(present, ("ground",))).read(present)
    quantities = {
        quantity: numbers[name] / per_usual_unit(quantity, layout.units.get(quantity))
        for quantity, name in layout.quantities.items()
        if name in numbers
    }
    if layout.position:
        quantities |= dict(zip(POSITION, _split(columns[layout.position]), strict=True))
    seconds = _seconds(columns[layout.time], layout.time_unit)

    def blank(rows: Mask, *names: Quantity) -> None:
        for name in quantities.keys() & names:
            quantities[name][rows] = np.nan

    if layout.on_ground and layout.on_ground in columns:
        blank(categories(columns[layout.on_ground], _SWITCH) == 1, "altitude")
    if layout.ground_altitude is not None:
        blank(quantities["altitude"] == layout.ground_altitude, "altitude")
    for name, stale in ((layout.last_contact, MOTION + POSITION), (layout.last_position, POSITION)):
        if name and name in columns:
            age = np.subtract(seconds, _seconds(columns[name], None))
            blank(age > STALE_SECONDS, *stale)

    codes, ids = words(columns[layout.id])
    if layout.id == "icao24":
        ids = [name.lower() for name in ids]
    elif layout.position:  # a callsign may be heard late, or never
        ids = [next(filter(None, ids), recording)] * len(ids) if len(set(ids) - {""}) < 2 else ids
    given = columns[layout.time].cells
    return Reports(pa.array(ids).take(codes), seconds, quantities, given_times=given)


def _seconds(column: Column, unit: TimeUnit | None) -> Floats:
    if times.holds_date_times(column):
        return times.as_seconds([column])
    numbers = NumberReader({}).read({"time": column})["time"]
    return numbers / PER_SECOND[unit or times.epoch_unit(np.fmax.reduce(numbers)) or "s"]


def _split(column: Column) -> list[Floats]:
    number = r"\s*(?P<{}>[-+]?\d+\.?\d*)\s*"
    pattern = f"^{number.format('latitude')},{number.format('longitude')}$"
    halves = pc.extract_regex(column.cast(pa.string()), pattern).flatten()
    return [np.array(half.cast(pa.float64())) for half in halves]
