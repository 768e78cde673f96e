import json
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from edge_runtime.bundle import write_bundle
from edge_runtime.errors import DataError, ServerError
from edge_runtime.server import receivers
from tests.support import flights
from tests.support.command import ROOT, edge_runtime
from tests.support.flights import as_basestation, flight
from tests.support.receiver import basestation, flights_model
from tests.support.serving import ANY_PORT, health, metric, next_event, served, until


def episodes_of_a_file(folder, name, content):
    write_bundle(flights_model().bundle, folder / "toy.iderdl")
    (folder / name).write_bytes(content)
    edge_runtime("recognize", folder / "toy.iderdl", folder / name, "--episodes", folder / "e.csv")
    return pd.read_csv(folder / "e.csv")


def assert_agree(events_file, episodes):
    events = pd.DataFrame(map(json.loads, events_file.read_text().splitlines()))
    events = events.sort_values("track_id", kind="stable")
    began, ended = (events[events["event"] == name] for name in ("episode_began", "track_ended"))
    columns = ["track_id", "start", "intention"]
    assert began[columns].to_numpy().tolist() == episodes[columns].to_numpy().tolist()
    last = episodes.drop_duplicates("track_id", keep="last")
    ended = ended.drop_duplicates("track_id", keep="last")
    assert ended["time"].tolist() == last["end"].tolist()
    assert ended["confidence"].tolist() == pytest.approx(last["confidence"].tolist(), abs=1e-3)


@pytest.fixture
def traffic():
    rows = pd.concat([flight(400), flight(400, "aa0002", longitude=10)])
    rows = rows[(rows["icao24"] != "aa0002") | ~rows.index.isin(range(50, 130))]
    is_diving = rows.index // 70 % 2 == 1  # which changes the toy's answer
    rows["altitude"] = rows["altitude"].where(~is_diving, -rows["altitude"])
    return rows.sort_values("time", kind="stable")


def test_events_through_cut_connections_and_noise_agree_with_the_files_episodes(tmp_path, traffic):
    log = as_basestation(traffic)
    episodes = episodes_of_a_file(tmp_path, "log.txt", log)
    assert len(episodes) > 3
    lines = log.splitlines(keepends=True)
    events = tmp_path / "events.jsonl"
    with (
        basestation() as (listener, feed),
        served(flights_model(), feeds=(feed,), events=events) as (server, _),
    ):
        for start in range(0, len(lines), 301):
            with listener.accept()[0] as connection:
                noise = b"\xff\x00" * 100_000 + b"\n"
                connection.sendall(noise + b"".join(lines[start : start + 301]) + lines[0][:70])
        until(lambda: metric(server, "updates_total") == len(lines))
        assert metric(server, "feed_reports_total", feed=feed) == len(lines)
        assert metric(server, "feed_bad_lines_total", feed=feed) == 5
        until(lambda: metric(server, "feed_failures_total", feed=feed) == 5)
    assert_agree(events, episodes)


def test_two_receivers_in_other_zones_make_one_track_and_show_in_health():
    now = int(time.time())
    rows = flight(5, start=now - 20)
    with (
        basestation() as (first, one),
        basestation() as (second, other),
        served(flights_model(), feeds=(one, other)) as (server, client),
        first.accept()[0] as near,
    ):
        with second.accept()[0] as far:
            until(lambda: health(server, "feeds") == "SERVING")
            for number in range(5):
                row = rows[number : number + 1]
                (near, far)[number % 2].sendall(as_basestation(row, zone=(0, 10.5)[number % 2]))
                until(lambda count=2 * number + 2: metric(server, "updates_total") == count)
            until(client.tracks)
            [track] = client.tracks()
            assert (track.source, track.track_id, track.start, track.time) == (
                "feed",
                "39e4a1",
                now - 5,
                now,
            )
            assert track.latitude == rows["latitude"][4]
            second.close()
        until(lambda: health(server, "feeds") == "NOT_SERVING")
        assert [metric(server, "feed_up", feed=feed) for feed in (one, other)] == [1, 0]
        assert health(server) == "SERVING"


@pytest.fixture
def web_folder(tmp_path):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("over_http", [False, True])
def test_an_aircraft_json_is_followed_until_it_freezes(
    tmp_path, web_folder, over_http, monkeypatch, caplog
):
    monkeypatch.setattr(receivers, "POLL_SECONDS", 0.01)
    path = tmp_path / "aircraft.json"
    name = f"http://{web_folder}/aircraft.json" if over_http else str(path)
    feed = name.replace("://", "://user:secret@") + "?key=secret" if over_http else name
    with served(flights_model(), feeds=(feed,)) as (server, client):
        until(lambda: metric(server, "feed_failures_total", feed=name))
        for number in range(4):
            path.write_text('{"now": 1, "airc')
            path.write_bytes(flights.as_aircraft(flight()[number : number + 1]))
            until(lambda count=number + 1: metric(server, "updates_total") == count)
        until(client.tracks)
        assert client.tracks()[0].start == flights.START + 15
        monkeypatch.setattr(receivers, "FROZEN_SECONDS", 0)
        until(lambda: health(server, "feeds") == "NOT_SERVING")
    assert "no longer being written" in caplog.text
    assert "secret" not in caplog.text


def test_a_redirect_is_not_followed(tmp_path, web_folder, caplog):
    (tmp_path / "moved").mkdir()
    with served(flights_model(), feeds=(f"http://{web_folder}/moved",)):
        until(lambda: "HTTP status 301" in caplog.text)


def positions_alone(rows):
    rows = rows.assign(flight=rows["icao24"], timestamp=1000 * rows["time"])
    return rows[["flight", "timestamp", "latitude", "longitude", "altitude"]].to_csv().encode()


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.csv", positions_alone), ("a.jsonl", flights.as_jet1090), ("a.txt", as_basestation)],
)
def test_a_table_on_standard_input_survives_a_bad_line(tmp_path, traffic, name, write):
    episodes = episodes_of_a_file(tmp_path, name, write(traffic))
    lines = write(traffic).splitlines(keepends=True)
    lines.insert(100, b"not,a,row\n")
    events = tmp_path / "events.jsonl"
    options = ["--listen", ANY_PORT, "--metrics", "off", "--feed", "-", "--events", events]
    command = [sys.executable, "-m", "edge_runtime", "serve", tmp_path / "toy.iderdl", *options]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        try:
            process.stdin.write(b"".join(lines[:301])[:-9])
            process.stdin.flush()
            next_event(process, "feed_up")
            process.stdin.write(lines[300][-9:] + b"".join(lines[301:]))
            process.stdin.close()
            next_event(process, "feed_ended")
            process.terminate()
            assert process.wait() == 0
        finally:
            process.kill()
    assert_agree(events, episodes)


def test_what_is_no_feed_or_cannot_fill_the_schema_is_refused_at_the_start():
    with pytest.raises(ServerError, match="a feed is"), served(feeds=("ftp://127.0.0.1/a",)):
        pass
    with basestation() as (_, feed), pytest.raises(DataError, match="'rcs'"), served(feeds=(feed,)):
        pass
