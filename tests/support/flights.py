"""One made-up flight, written as receivers, archives and loggers would write it."""

import gzip
import json

import numpy as np
import pandas as pd

from edge_runtime.features import Angle, Number
from edge_runtime.schema import Schema

START = 1_710_460_500  # five minutes before a midnight
SCHEMA = Schema(
    id="flight",
    group="airframe",
    time="timestamp",
    time_unit="ms",
    label="label",
    window=4,
    period=5.0,
    features={
        "altitude": Number(unit="ft"),
        "groundspeed": Number(unit="kt", min=0),
        "track": Angle(),
        "vertical_rate": Number(unit="ft/min"),
    },
)
FOOT, KNOT = 0.3048, 1852 / 3600


def flight(rows=200, address="39e4a1", longitude=179.9, start=START):
    """A climbing turn at 60 degrees north, with a row every 5 s. It crosses the date line."""
    seconds = 5 * np.arange(rows)
    track = (60 + 0.2 * seconds) % 360
    speed = 200 + 0.05 * seconds
    step = 5 * speed * KNOT * np.exp(1j * np.radians(track - 0.5)) / 111_195
    latitude = 60 + step.real.cumsum()
    east = longitude + (step.imag / np.cos(np.radians(latitude))).cumsum()
    return pd.DataFrame(
        {
            "icao24": address,
            "time": start + seconds,
            "latitude": latitude.round(6),
            "longitude": ((east + 180) % 360 - 180).round(6),
            "altitude": 3000 + 10 * seconds,
            "groundspeed": speed.round(2),
            "track": track.round(1),
            "vertical_rate": 600,
        }
    )


def _moments(rows, hours=0):
    return pd.to_datetime(rows["time"] + 3600 * hours, unit="s", utc=True)


def as_basestation(rows, zone=0, logger=False):
    """A position and a velocity for each row."""
    lines = []
    stamps = _moments(rows, zone).dt.strftime("%Y/%m/%d,%H:%M:%S.%f").str[:-3]
    for row, stamp, utc in zip(rows.itertuples(), stamps, _moments(rows), strict=True):
        head = (
            f"{utc.isoformat()}," * logger + f"MSG,{{}},1,1,{row.icao24.upper()},1,{stamp},{stamp}"
        )
        lines.append(f"{head.format(3)},,{row.altitude},,,{row.latitude},{row.longitude},,,0,,0,0")
        lines.append(
            f"{head.format(4)},,,{row.groundspeed},{row.track},,,{row.vertical_rate},,,,,0"
        )
    return "".join(f"{line}\r\n" for line in lines).encode()


def as_trace(rows):
    names = ["latitude", "longitude", "altitude", "groundspeed", "track"]
    points = [
        [row["time"] - START, *map(row.get, names), 0, row["vertical_rate"], None, "adsb_icao"]
        for row in rows.to_dict("records")
    ]
    return gzip.compress(
        json.dumps({"icao": "39e4a1", "timestamp": START, "trace": points}).encode()
    )


def as_aircraft(rows, age=0.5):
    names = {"icao24": "hex", "latitude": "lat", "longitude": "lon", "altitude": "alt_baro"}
    names |= {"groundspeed": "gs", "vertical_rate": "baro_rate"}
    aircraft = rows.rename(columns=names).assign(seen=age, seen_pos=age).to_dict("records")
    return json.dumps({"now": int(rows["time"].max()) + age, "aircraft": aircraft}).encode()


def opensky_table(rows):
    return pd.DataFrame(
        {
            "time": rows["time"],
            "icao24": rows["icao24"],
            "lat": rows["latitude"],
            "lon": rows["longitude"],
            "velocity": rows["groundspeed"] * KNOT,
            "heading": rows["track"],
            "vertrate": rows["vertical_rate"] * FOOT / 60,
            "onground": False,
            "baroaltitude": rows["altitude"] * FOOT,
            "lastposupdate": rows["time"] - 0.5,
            "lastcontact": rows["time"] - 0.1,
        }
    )


def as_flightradar24(rows):
    table = pd.DataFrame({"Timestamp": rows["time"], "UTC": _moments(rows), "Callsign": "39e4a1"})
    table["Position"] = rows["latitude"].astype(str) + "," + rows["longitude"].astype(str)
    table[["Altitude", "Speed", "Direction"]] = rows[["altitude", "groundspeed", "track"]]
    return table.to_csv(index=False).encode()


def as_jet1090(rows):
    table = rows.rename(columns={"time": "timestamp"}).assign(df="17")
    halves = (["groundspeed", "track", "vertical_rate"], ["altitude", "latitude", "longitude"])
    records = zip(*(table.drop(columns=half).to_dict("records") for half in halves), strict=True)
    return "".join(json.dumps(record) + "\n" for pair in records for record in pair).encode()


def traffic_table(rows):
    return rows.drop(columns="time").assign(timestamp=_moments(rows), callsign="AB123")


def as_igc(rows):
    def angle(degrees, width, signs):
        whole, thousandths = divmod(round(abs(degrees) * 60_000), 60_000)
        return f"{whole:0{width}}{thousandths:05}{signs[degrees < 0]}"

    moments = _moments(rows)
    lines = ["AXXX001", f"HFDTEDATE:{moments.iloc[0]:%d%m%y},01", "HFPLTPILOTINCHARGE:\xe9"]
    for row, moment in zip(rows.itertuples(), moments, strict=True):
        place = angle(row.latitude, 2, "NS") + angle(row.longitude, 3, "EW")
        lines.append(f"B{moment:%H%M%S}{place}A{round(row.altitude * FOOT):05}00000")
    return "\r\n".join(lines).encode("latin-1")


def as_gpx(rows):
    points = "".join(
        f'<trkpt lat="{row.latitude}" lon="{row.longitude}"><ele>{row.altitude * FOOT}</ele>'
        f"<time>{moment.tz_convert('Asia/Tokyo').isoformat()}</time></trkpt>\n"
        for row, moment in zip(rows.itertuples(), _moments(rows), strict=True)
    )
    opening = '<?xml version="1.0"?>\n<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">'
    return f"{opening}<trk><trkseg>{points}</trkseg></trk></gpx>".encode()


WRITERS = {
    "log.txt": as_basestation,
    "logged.csv.gz": lambda rows: gzip.compress(as_basestation(rows, zone=10.5, logger=True)),
    "trace_full.json": as_trace,
    "states.csv": lambda rows: opensky_table(rows).to_csv(index=False).encode(),
    "states.parquet": lambda rows: opensky_table(rows).to_parquet(),
    "export.csv": as_flightradar24,
    "jet1090.jsonl": as_jet1090,
    "traffic.parquet": lambda rows: traffic_table(rows).to_parquet(),
    "traffic.json": lambda rows: (
        traffic_table(rows).to_json(orient="records", date_format="iso").encode()
    ),
    "flight.igc": as_igc,
    "flight.gpx": as_gpx,
}
