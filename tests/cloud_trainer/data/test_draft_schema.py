import numpy as np
import pandas as pd
import pytest

from cloud_trainer.data import survey
from cloud_trainer.data.draft_schema import suggest_schema
from cloud_trainer.data.simulator import simulate
from edge_runtime.errors import DataError
from edge_runtime.features import Angle, Category, Number
from edge_runtime.schema import DEFAULT_SCHEMA, load_schema
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tables.writing import write_table
from tests.support.tables import save


def suggested(folder, path):
    return load_schema(save(folder / "schema.toml", suggest_schema([path])))


@pytest.fixture
def flights():
    rng = np.random.default_rng(0)
    flight, step = np.divmod(np.arange(120), 10)
    return pd.DataFrame(
        {
            "flight_id": [f"F{index}" for index in flight],
            "timestamp": 1_700_000_000_000 + 4000 * step,
            "icao24": [f"39e{index // 2}" for index in flight],
            "latitude": rng.uniform(40, 50, 120),
            "altitude": np.where(step == 3, np.nan, rng.integers(0, 9000, 120)),
            "track": rng.uniform(-180, 180, 120),
            "on ground": rng.integers(0, 2, 120),
            "mode": rng.choice(["A", "S"], 120),
            "remark": [f"note {index}" for index in range(120)],
            "spare": np.nan,
            "label": np.where(flight % 2, "survey", "glider"),
        }
    )


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ",", "index": False}])
def test_flights_get_a_schema_that_needs_no_edit(tmp_path, flights, options):
    flights.to_csv(tmp_path / "flights.csv", **options)
    schema = suggested(tmp_path, tmp_path / "flights.csv")
    assert (schema.id, schema.time, schema.label, schema.group) == (
        "flight_id",
        "timestamp",
        "label",
        "icao24",
    )
    assert (schema.time_unit, schema.period, schema.window) == ("ms", 4, 6)
    assert schema.features == {
        "altitude": Number(),
        "track": Angle(),
        "on ground": Category(values=("0", "1")),
        "mode": Category(values=("A", "S")),
    }


def test_roles_are_found_without_telling_names(tmp_path, flights):
    table = flights[["mode", "timestamp", "flight_id", "altitude", "label"]].set_axis(
        list("abcde"), axis=1
    )
    table.assign(b=pd.to_datetime(table.b, unit="ms")).to_parquet(tmp_path / "t.parquet")
    schema = suggested(tmp_path, tmp_path / "t.parquet")
    assert (schema.id, schema.time, schema.label, list(schema.features), schema.period) == (
        "c",
        "b",
        "e",
        ["a", "d"],
        4,
    )


def test_the_default_columns_get_the_default_features(tmp_path):
    write_table(simulate(20), tmp_path / "t.csv")
    assert suggested(tmp_path, tmp_path / "t.csv").features == DEFAULT_SCHEMA.features


@pytest.mark.parametrize("top", ["", "# Task: x\n# Columns: time,a,b\n"])
def test_a_folder_of_recordings(tmp_path, top):
    for name in ("sitting/1", "sitting/2", "walking/1"):
        save(
            tmp_path / f"data/{name}.csv",
            top + "".join(f"{step / 4},{step % 3},{step % 2}.5\n" for step in range(8)),
        )
    schema = suggested(tmp_path, tmp_path / "data")
    table = read_tracks(tmp_path / "data", schema, labelled=True)
    assert (len(table.ids), table.labels, table.values.shape, schema.period) == (
        3,
        ["sitting", "walking"],
        (24, 2),
        0.25,
    )


def test_odd_names_and_late_values_survive(tmp_path, flights, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 100)
    name, value = 'a "b"\\\nwindow = 1', "\x1b[31m é"
    flights.loc[119, "mode"] = value
    flights.rename(columns={"mode": name}).to_parquet(tmp_path / "t.parquet")
    assert suggested(tmp_path, tmp_path / "t.parquet").features[name] == Category(
        values=(value, "A", "S")
    )
    assert "\x1b" not in (tmp_path / "schema.toml").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\nx,3,4\ny,2,1\n", "no column looks like a time"),
        ("time,a\n0,1.5\n1,2.5\n", "no column tells tracks apart"),
        ("track_id,time,label\na,0,x\na,1,x\n", "looks like a feature"),
        ("track_id,time,a\n", "no rows of data"),
    ],
)
def test_what_cannot_be_guessed_is_said(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        suggest_schema([save(tmp_path / "t.csv", text)])


def drafted(folder, table, **options):
    table.to_csv(folder / "t.csv", index=False, **options)
    return suggested(folder, folder / "t.csv")


@pytest.mark.parametrize("rows", [slice(119, 119), slice(0, 100)])
def test_words_and_codes_for_no_value_are_declared(tmp_path, flights, monkeypatch, rows):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 110)
    table = flights.astype({"altitude": object})
    table.loc[rows, "altitude"] = "ground"
    table.loc[105:107, "altitude"] = ["inf", "\N{MINUS SIGN}25", "n/a"]
    table.loc[7, "track"] = 511
    features = drafted(tmp_path, table).features
    assert features["altitude"] == Number(missing=("ground",))
    assert features["track"] == Angle(missing=(511,))


def test_clocks_codes_and_places_are_no_features(tmp_path, flights):
    table = flights[["flight_id", "timestamp", "altitude"]].assign(
        lastcontact=flights.timestamp / 1000 - 0.3,
        squawk=1000.0,
        Position=[f"50.{row % 9}000,8.0000" for row in range(120)],
        source="MSG",
        onground=False,
    )
    assert drafted(tmp_path, table).features == {
        "altitude": Number(),
        "onground": Category(values=("false", "true")),
    }


def test_clocks_counters_and_codes_are_known_by_their_content(tmp_path, flights):
    seconds = flights.timestamp / 1000 % 86_400
    table = flights[["flight_id", "timestamp", "altitude"]].assign(
        a=seconds,
        b=45_365 + seconds / 86_400,
        c=flights.index,
        d=7000 + flights.index // 10,
        e=2305,
        gps_lon=flights.latitude,
        wkt="POINT(8 50)",
        lat_accel=flights.latitude,
    )
    assert list(drafted(tmp_path, table).features) == ["altitude", "lat_accel"]


@pytest.mark.parametrize("codes", [(999,), (65_535,), (361, 511)])
def test_codes_off_the_circle_leave_a_heading_an_angle(tmp_path, flights, codes):
    flights.loc[range(len(codes)), "track"] = codes
    assert drafted(tmp_path, flights).features["track"] == Angle(missing=codes)


@pytest.mark.parametrize("lag", [0, 4])
def test_basestation_messages_get_their_aircraft_and_their_period(tmp_path, lag):
    lines = []
    for second in range(0, 60, 5):
        for at, address in enumerate(["400E12", "3C6444", "A0B1C2"]):
            bodies = {3: f",{3000 + second},,,50.1,8.2,,,0,0,0,0", 4: f",,200,{second},,,64,,,,,0"}
            for kind, body in bodies.items():
                time = f"2024/03/14,09:30:{second:02}.{at}{kind * lag:02}"
                lines.append(f"MSG,{kind},1,1,{address},1,{time},{time},{body}\n")
    path = save(tmp_path / "t.csv", "".join(lines))
    schema = suggested(tmp_path, path)
    assert (read_tracks(path, schema).ids, schema.period) == (["3c6444", "400e12", "a0b1c2"], 5)
    assert list(schema.features) == ["altitude", "groundspeed", "track", "vertical_rate"]


@pytest.mark.parametrize("header", [True, False])
def test_the_id_is_no_constant_or_mostly_empty_column(tmp_path, header):
    row = np.arange(36)
    columns = {
        "time": 1_700_000_000 + row / 2,
        "sensor_id": "MSG",
        "callsign": [f"TEST{at}" if at < 3 else "" for at in row],
        "icao24": [f"aa000{at % 3}" for at in row],
        "altitude": 3000.5 + row,
    }
    schema = drafted(tmp_path, pd.DataFrame(columns), header=header)
    assert (schema.id, schema.label) == ("icao24" if header else "column_4", "label")


@pytest.mark.parametrize("name", ["track_id", "hex"])
def test_an_id_may_look_like_a_number_with_an_exponent(tmp_path, name):
    table = pd.DataFrame({name: "400e12", "time": range(9), "speed": 1.5})
    assert drafted(tmp_path, table).id == name


@pytest.mark.parametrize(
    ("forms", "time", "time_format"),
    [
        ({"time": "%d/%m/%Y %H:%M:%S"}, "time", "%d/%m/%Y"),
        ({"time": "%H:%M:%S", "day": "%m/%d/%Y"}, ("day", "time"), "%m/%d/%Y"),
        ({"time": "%H:%M:%S"}, "time", "%H:%M:%S"),
        ({"time": "%H%M%S"}, "time", None),
        ({"time": "%Y%m%d%H%M%S"}, "time", None),
        ({"time": "%y%m%d%H%M%S"}, "time", "%y%m%d%H%M%S"),
    ],
)
def test_times_are_drafted_with_their_true_period(tmp_path, flights, forms, time, time_format):
    moments = pd.to_datetime(flights.timestamp + 20_000, unit="ms")
    cells = {name: moments.dt.strftime(form) for name, form in forms.items()}
    schema = drafted(tmp_path, flights[["flight_id", "altitude"]].assign(**cells))
    assert (schema.time, schema.time_format, schema.period) == (time, time_format, 4)


def test_key_value_folders_are_columns_and_no_features(tmp_path, flights):
    table = flights[["flight_id", "timestamp", "altitude", "label"]]
    table.assign(batch=flights.index // 60).to_parquet(
        tmp_path / "d", partition_cols=["label", "batch"]
    )
    schema = suggested(tmp_path, tmp_path / "d")
    assert read_tracks(tmp_path / "d", schema, labelled=True).labels == ["glider", "survey"]
    assert list(schema.features) == ["altitude"]


@pytest.mark.parametrize(
    "odd", ["track_id,a\nx,3\nx,2\n", "time,a\n0,1.5\n0,2.5\n", "p,q\n3,4\n1,2\n"]
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_file_at_fault_is_named(tmp_path, odd, order):
    good = save(tmp_path / "good.csv", "track_id,time,a\nx,0,1.5\nx,1,2.5\n")
    with pytest.raises(DataError, match=r"odd\.csv"):
        suggest_schema([good, save(tmp_path / "odd.csv", odd)][::order])


def test_an_attitude_that_is_drafted_as_an_angle_is_absolute_and_a_heading_says_how(
    tmp_path, flights
):
    attitudes = ["roll_angle", "Pitch Angle", "bankAngle", "angle of attack"]
    flights[attitudes] = np.random.default_rng(0).uniform(-60, 60, (len(flights), len(attitudes)))
    features = drafted(tmp_path, flights).features
    assert [features[name] for name in attitudes] == [Angle(absolute=True)] * len(attitudes)
    assert features["track"] == Angle()
    lines = (tmp_path / "schema.toml").read_text().splitlines()
    assert [line.split()[0] for line in lines if "add absolute = true" in line] == ["track"]
