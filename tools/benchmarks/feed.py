"""A BaseStation source at a busy network's rate, through cut connections, with the map open."""

import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timezone
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from cloud_trainer import distill, load_settings, simulate
from cloud_trainer.settings import with_overrides
from edge_runtime.client import Client, Events
from edge_runtime.features import Angle, Number
from edge_runtime.schema import DEFAULT_SCHEMA
from tools.benchmarks.cores import CLIENT_CORES, pinned
from tools.benchmarks.processes import EDGE_RUNTIME, Server, running
from tools.benchmarks.rows import Row

AIRCRAFT = 5000
LINES_A_SECOND = 20_000
SECONDS = 100
CUT_EVERY = 10  # seconds
_TICK_LINES = 200
_FEATURES = {
    "altitude": Number(unit="m"),
    "speed": Number(unit="km/h", quantity="groundspeed"),
    "heading": Angle(quantity="track"),
    "vertical_rate": Number(unit="m/s"),
}
# The models have their usual sizes. How well they were trained makes no difference here.
_BRIEFLY = {
    "committee": {"trees": 10, "windows": 1000},
    "recognizer": {"generated": 2000, "real_steps": 50, "steps": 200},
    "memory": {"rows": 1000, "trees": 10, "steps": 200},
    "look_ahead": {"steps": 20},
}


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "model.iderdl")
        settings = with_overrides(load_settings("quick"), _BRIEFLY)
        schema = replace(DEFAULT_SCHEMA, features=_FEATURES)
        distill(simulate(300), out=bundle, schema=schema, settings=settings, generator=False)
        with pinned(CLIENT_CORES), socket.create_server(("127.0.0.1", 0)) as listener:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                web = f"127.0.0.1:{probe.getsockname()[1]}"
            options = {
                "--listen": "127.0.0.1:{port}",
                "--metrics": "off",
                "--feed": f"sbs://127.0.0.1:{listener.getsockname()[1]}",
                "--events": f"{folder}/events.jsonl",
                "--web": web,
            }
            words = [word for pair in options.items() for word in pair]
            with running([*EDGE_RUNTIME, "serve", str(bundle), *words]) as server:
                return _under_load(server, listener, web)


def _under_load(server: Server, listener: socket.socket, web: str) -> list[Row]:
    done = threading.Event()
    with Client(server.address) as client, ThreadPoolExecutor() as threads:
        with client.events() as events:
            delays = threads.submit(_delays, events)
            threads.submit(_watch, web, done)
            busy = server.cpu_seconds()
            try:
                megabytes = [server.megabytes() for _ in _send(listener)]
            finally:
                done.set()
            busy = server.cpu_seconds() - busy
            tracks = client.tracks()
            behind = time.time() - max(track.time for track in tracks)
        assert len(tracks) == AIRCRAFT
    work = f"a feed of {AIRCRAFT:,} aircraft, {LINES_A_SECOND:,} lines a second"
    return [
        Row(f"{work}: share of a core", "%", 100 * busy / SECONDS),
        Row("the same: from a line to its event, median", "ms", 1e3 * np.median(delays.result())),
        Row("the same: from a line to its event, at most", "ms", 1e3 * max(delays.result())),
        Row(f"the same: behind the source after {SECONDS} s", "ms", 1e3 * behind),
        Row("the same: resident memory halfway", "MB", megabytes[len(megabytes) // 2 - 1]),
        Row("the same: resident memory at the end", "MB", megabytes[-1]),
    ]


def _send(listener: socket.socket) -> Iterator[None]:
    """Lines in real time, each stamped with when it was due. Yields at each cut."""
    began = time.time()
    per_connection = CUT_EVERY * LINES_A_SECOND
    for first in range(0, SECONDS * LINES_A_SECOND, per_connection):
        with listener.accept()[0] as connection:
            for start in range(first, first + per_connection, _TICK_LINES):
                due = began + start / LINES_A_SECOND
                time.sleep(max(0, due - time.time()))
                connection.sendall(_lines(start, due, due - began))
            connection.sendall(b"MSG,3,1,1,00")
        yield


def _lines(start: int, due: float, elapsed: float) -> bytes:
    stamp = f"{datetime.fromtimestamp(due, timezone.utc):%Y/%m/%d,%H:%M:%S.%f}"[:-3]
    lines = []
    for number in range(start // 2, (start + _TICK_LINES) // 2):
        aircraft = number % AIRCRAFT
        head = f",1,1,{aircraft:06X},1,{stamp},{stamp},,"
        place = f"{40 + aircraft % 70 / 7:.5f},{aircraft / 500 + elapsed / 400:.5f}"
        lines.append(f"MSG,3{head}{5000 + 5 * aircraft},,,{place},,,0,,0,0\r\n")
        lines.append(
            f"MSG,4{head},{400 + aircraft % 300},{(aircraft + elapsed) % 360:.0f},,,0,,,,,0\r\n"
        )
    return "".join(lines).encode()


def _delays(events: Events) -> list[float]:
    return [time.time() - event.time for event in events if event.event == "episode_began"]


def _watch(web: str, done: threading.Event) -> None:
    """As an open page does."""
    while not done.wait(2):
        with closing(HTTPConnection(web)) as connection:
            connection.request("GET", "/tracks.json")
            connection.getresponse().read()
