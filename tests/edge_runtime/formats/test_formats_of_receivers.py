import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cloud_trainer.data.draft_schema import suggest_schema
from edge_runtime import load_schema
from edge_runtime.errors import DataError, SchemaError
from edge_runtime.features import Angle, Number, short_way
from edge_runtime.formats.basestation import GARBLED, parse_lines
from edge_runtime.formats.motion import Motion
from edge_runtime.formats.reports import MOTION, Reports
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.tables.reading import read_tracks
from tests.support import flights
from tests.support.flights import FOOT, KNOT, SCHEMA, WRITERS, flight

METRIC = replace(
    SCHEMA,
    features={
        "Vertical Rate": Number(unit="m/s"),
        "height": Number(unit="metres", quantity="altitude"),
        "speed": Number(unit="km/h", quantity="groundspeed"),
        "course": Angle(quantity="track"),
    },
)
every_format = pytest.mark.parametrize("name", WRITERS)


def written(folder, name, content=None):
    (folder / name).write_bytes(WRITERS[name](flight()) if content is None else content)
    return folder / name


def by_time(source, schema=SCHEMA):
    table = read_tracks(source, schema, positions=True)
    columns = [*schema.features, "latitude", "longitude"]
    rows = pd.DataFrame(np.hstack([table.values, table.positions]), columns=columns)
    return rows.groupby(table.times).first()


@every_format
def test_every_format_gives_the_same_flight_in_the_schemas_units(tmp_path, name):
    truth = flight().set_index("time")[1:]
    assert truth["longitude"].max() - truth["longitude"].min() > 350
    got = by_time(written(tmp_path, name), METRIC)[1:]
    np.testing.assert_array_equal(got.index, truth.index)
    np.testing.assert_allclose(got["height"], truth["altitude"] * FOOT, atol=0.51)
    np.testing.assert_allclose(got["speed"], truth["groundspeed"] * KNOT * 3.6, atol=2)
    np.testing.assert_allclose(short_way(got["course"] - truth["track"]), 0, atol=1)
    np.testing.assert_allclose(got["Vertical Rate"], 600 * FOOT / 60, atol=0.21)
    np.testing.assert_allclose(got[["latitude", "longitude"]], truth.iloc[:, 1:3], atol=1e-4)


@every_format
def test_the_draft_for_one_format_reads_them_all(tmp_path, name):
    (tmp_path / "schema.toml").write_text(suggest_schema([written(tmp_path, name)]))
    schema = load_schema(tmp_path / "schema.toml")
    assert (schema.features, schema.window, schema.period) == (SCHEMA.features, 12, 10)
    for other in ("log.txt", "states.csv", "traffic.parquet", "flight.gpx"):
        assert by_time(written(tmp_path, other), schema)["altitude"].iloc[0] == pytest.approx(3000)


def test_a_folder_of_formats_has_its_labels_and_one_track_for_each_aircraft(tmp_path):
    for label, names in {
        "survey": ["log.txt", "trace_full.json"],
        "glider": ["flight.igc"],
    }.items():
        (tmp_path / label).mkdir()
        for name in names:
            written(tmp_path / label, name)
    (tmp_path / "survey" / "notes.json").write_text('{"aircraft": ["not a receiver\'s"]}')
    table = read_tracks(tmp_path, SCHEMA, labelled=True)
    assert table.ids == ["39e4a1", "flight"]
    assert {(t, table.labels[at]) for t, at in zip(table.track, table.label, strict=True)} == {
        (0, "survey"),
        (1, "glider"),
    }


def test_logs_of_one_name_in_two_folders_are_two_tracks(tmp_path):
    for folder in ("monday", "tuesday"):
        (tmp_path / folder).mkdir()
        written(tmp_path / folder, "flight.gpx")
    assert read_tracks(tmp_path, SCHEMA).ids == ["monday/flight", "tuesday/flight"]


def test_a_known_table_keeps_its_own_ids_and_labels_and_is_grouped_by_aircraft():
    states = flights.opensky_table(flight()).assign(flight=np.arange(200) // 100, label="survey")
    table = read_tracks(states, SCHEMA, labelled=True)
    assert (table.ids, table.groups, table.labels) == (["0", "1"], ["39e4a1"], ["survey"])
    assert table.given_times.to_pylist() == list(states["time"])


def test_a_table_that_has_the_schemas_columns_is_read_as_it_is():
    own = replace(SCHEMA, id="icao24", time="time", time_unit="s")
    states = flights.opensky_table(flight())
    by_name = replace(own, features={"velocity": Number(unit="kt"), "heading": Angle()})
    assert by_time(states, by_name)["velocity"].iloc[0] == pytest.approx(200 * KNOT)
    in_metres = replace(own, time="timestamp", features={"altitude": Number(unit="m")})
    assert by_time(flights.traffic_table(flight()), in_metres)["altitude"].iloc[0] == 3000


def test_an_own_table_that_lacks_only_its_climb_keeps_its_units_under_any_names():
    features = {"altitude": Number(unit="m"), "vertical_rate": Number(unit="m/s")}
    schema = replace(SCHEMA, id="icao24", features=features)
    rows = flights.traffic_table(flight()).drop(columns="vertical_rate")
    np.testing.assert_allclose(by_time(rows, schema).iloc[1, :2], [3050, 10])
    with pytest.raises(DataError, match="no column named 'altitude'"):
        by_time(rows.drop(columns="altitude"), schema)
    repeated = pd.concat([rows.assign(vertical_rate=1), rows["latitude"]], axis=1)
    assert by_time(repeated, schema)["latitude"].isna().all()


def test_own_tables_that_only_resemble_a_format_are_read_as_they_are(tmp_path):
    schema = replace(SCHEMA, time="ms", features={"level": Number()})
    lines = b"kind,a,b,c,flight,ms,level\nMSG,3,1,1,AA0001,5000,7\n"
    objects = b'{"flight": "A", "ms": 5000, "level": 7, "states": null}\n' * 2
    for name, content in {"own.csv": lines, "own.jsonl": objects}.items():
        assert by_time(written(tmp_path, name, content), schema)["level"].to_dict() == {5: 7}


def test_a_table_of_positions_in_the_schemas_names_gets_its_motion():
    rows = flight().assign(flight="A", timestamp=lambda rows: 1000 * rows["time"])
    rows = rows.assign(height=rows["altitude"] * FOOT).rename(columns={"latitude": "Lat"})
    got = by_time(rows[["flight", "timestamp", "Lat", "longitude", "height"]], METRIC).iloc[1]
    np.testing.assert_allclose(got[:4], [3.048, 3050 * FOOT, 370.9, 60.5], atol=0.3)


def test_the_ground_has_no_altitude_and_stale_values_are_missing(tmp_path):
    states = flights.opensky_table(flight(4))
    states.loc[1, "onground"] = True
    states.loc[2, "lastposupdate"] -= 20
    states.loc[3, "lastcontact"] -= 20
    assert by_time(states).isna().sum(axis=1).tolist() == [0, 1, 2, 6]

    rows = flight(3).astype({"altitude": object})
    rows.loc[1, "altitude"] = "ground"
    contents = {
        "trace_full.json": flights.as_trace(rows),
        "export.csv": flights.as_flightradar24(rows.replace("ground", 0)),
        "log.txt": flights.as_basestation(flight(3)).replace(b",,0,,0,0", b",,0,,0,-1", 2),
    }
    for name, content in contents.items():
        assert by_time(written(tmp_path, name, content))["altitude"].isna().tolist()[1:] == [
            True,
            False,
        ]


def test_snapshots_give_each_aircraft_as_of_when_it_was_heard(tmp_path):
    aircraft = [
        {
            "hex": "AA0001",
            "alt_baro": "ground",
            "gs": 9,
            "seen": 1,
            "lat": 1,
            "lon": 2,
            "seen_pos": 40,
        },
        {"hex": "~aa0002", "altitude": 900, "speed": 80, "vert_rate": 64, "seen": 0.5},
        {"hex": "aa0003", "alt_baro": 5000, "seen": 200},
    ]
    content = json.dumps({"now": 1.7e9, "messages": 9, "aircraft": aircraft}).encode()
    table = read_tracks(written(tmp_path, "aircraft.json", content), SCHEMA, positions=True)
    assert (table.ids, list(1.7e9 - table.times)) == (["aa0001", "~aa0002"], [1, 0.5])
    np.testing.assert_array_equal(
        table.values, [[np.nan, 9, np.nan, np.nan], [900, 80, np.nan, 64]]
    )
    assert np.isnan(table.positions).all()

    state = ["aa0001", "AB1", "X", 99, 100, 2.0, 1.0, 304.8, False, KNOT * 50, 10.0, 5.08, None]
    content = json.dumps({"time": 100, "states": [state]}).encode()
    got = by_time(written(tmp_path, "all.json", content))
    np.testing.assert_allclose(got, [[1000, 50, 10, 1000, 1, 2]], rtol=1e-6)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(1, 150), st.integers(0, 150), st.binary(max_size=8))
def test_a_cut_or_garbled_line_gives_no_wrong_value(cut, resumed, noise):
    first, second = flights.as_basestation(flight(1)).splitlines()
    damaged = [first[:cut], first[:cut] + second, first[:cut] + b"\xff" + noise + second[resumed:]]
    reports = parse_lines(b"\n".join([*damaged, first, second]))
    assert len(reports) >= 2
    assert set(reports.ids.to_pylist()) == {"39e4a1"}
    for name, column in reports.quantities.items():
        assert set(column[~np.isnan(column)]) == {flight(1)[name][0]}


def test_lines_that_are_passed_over_are_counted():
    other = b"MSG,8,1,1,39E4A1,1,2024/03/14,10:00:00.000,2024/03/14,10:00:00.000,,,,,,,,,,,,0"
    no_date = flights.as_basestation(flight(1)).replace(b"/03/", b"/13/")
    reports = parse_lines(b"\n".join([other, b"STA,,1,1,39E4A1", b"", b"MSG,3,1", no_date]))
    assert not len(reports)
    assert reports.skipped == {GARBLED: 3, "a message that measures nothing": 1}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.integers(1, 40))
def test_derived_motion_does_not_depend_on_how_the_fixes_are_split(seed, size):
    rng = np.random.default_rng(seed)
    times = rng.choice([0.3, 1, 1, 2, 9], 120).cumsum()
    ids = rng.choice(["a", "b", "c"], 120)
    places = np.where(rng.random((3, 120)) < 0.1, np.nan, rng.integers(0, 2, (3, 120)) / 100)

    def derived(motion, rows):
        quantities = dict(zip(("latitude", "longitude", "altitude"), places[:, rows], strict=True))
        reports = motion.completed(Reports(pa.array(ids[rows]), times[rows], quantities))
        return np.column_stack([reports[name] for name in MOTION])

    motion = Motion(whole=False)
    parts = [derived(motion, slice(start, start + size)) for start in range(0, 120, size)]
    np.testing.assert_array_equal(np.vstack(parts), derived(Motion(whole=False), slice(None)))


def test_at_rest_the_speed_is_0_and_the_track_stays(tmp_path):
    rows = flight(30)
    rows.loc[:4, ["latitude", "longitude"]] = rows.loc[5, ["latitude", "longitude"]].tolist()
    rows.loc[21:, ["latitude", "longitude"]] = rows.loc[20, ["latitude", "longitude"]].tolist()
    got = by_time(written(tmp_path, "flight.gpx", flights.as_gpx(rows))).reset_index(drop=True)
    assert (got.loc[[1, 5, 21, 29], "groundspeed"] == 0).all()
    assert got.loc[1:, "track"].notna().all()
    assert got.loc[20:, "track"].nunique() == 1


@every_format
def test_a_schema_that_a_format_cannot_fill_is_refused_with_the_reason(tmp_path, name):
    with pytest.raises(DataError, match="'speed', 'acceleration'"):
        read_tracks(written(tmp_path, name), DEFAULT_SCHEMA)
    with pytest.raises(SchemaError, match="altitude cannot be given in 'kt'"):
        read_tracks(tmp_path / name, replace(SCHEMA, features={"altitude": Number(unit="kt")}))


@pytest.mark.parametrize("name", ["flight.gpx", "trace_full.json"])
def test_a_document_that_is_cut_short_is_refused_by_name(tmp_path, name):
    with pytest.raises(DataError, match=f"cannot read .*{name}"):
        read_tracks(written(tmp_path, name, WRITERS[name](flight())[:-40]), SCHEMA)
