import json
import threading
from itertools import islice
from urllib.request import ProxyHandler, build_opener

import numpy as np

from edge_runtime.bundle import write_bundle
from edge_runtime.client import Client, Updates
from edge_runtime.server import event_log
from edge_runtime.server.model_manager import BundleFile
from edge_runtime.server.running import serving
from edge_runtime.server.settings import Settings
from edge_runtime.wire.authority import Authority
from tests.support.flights import SCHEMA, as_basestation, flight
from tests.support.receiver import basestation, flights_model
from tests.support.serving import ANY_PORT, Link, metric, served, until
from tests.support.toy import toy_bundle


def first_window(stream, ids, **more):
    """Each track's first four rows, of which the last is answered."""
    values = flight(4)[list(SCHEMA.features)].to_numpy().repeat(len(ids), 0)
    updates = Updates(list(ids) * 4, np.repeat([0, 5, 10, 15], len(ids)), values, **more)
    return stream.exchange(updates)


def described(events, count):
    return [(event.event, event.track_id) for event in islice(events, count)]


def test_tracks_and_events_say_what_was_answered_and_where():
    with served(flights_model()) as (_, client), client.events() as events:
        with client.stream("radar") as stream:
            results = first_window(stream, ["a"], positions=[[1, 2]] * 3 + [[3, 184]])
            [track] = client.tracks()
            stream.exchange(Updates([], [], [], ended=["a", "unknown"]))
        began, ended = islice(events, 2)
        assert client.tracks() == []
    assert (track.source, track.intention, track.start) == ("radar", results.intentions[-1], 15)
    assert (track.latitude, track.longitude) == (3, -176)
    assert abs(track.confidence - results.answers.probabilities[-1].max()) < 1e-4
    assert (began.event, ended.event) == ("episode_began", "track_ended")
    assert began.intention == ended.intention == track.intention


def test_a_client_sees_its_own_tracks_and_the_feeds_and_never_anothers(tmp_path):
    authority = Authority.open(tmp_path)
    tls = {
        "tls": authority.issue_device(["127.0.0.1"], 1),
        "client_tls": authority.issue_client("one", 1),
    }
    with (
        basestation() as (listener, feed),
        served(flights_model(), feeds=(feed,), web=ANY_PORT, **tls) as (server, one),
        Client(server.address, tls=authority.issue_client("other", 1)) as other,
        one.events() as events,
        listener.accept()[0] as receiver,
    ):
        for client, name in ((other, "theirs"), (one, "mine")):
            with client.stream("same") as stream:
                first_window(stream, [name])
        assert described(events, 1) == [("episode_began", "mine")]
        receiver.sendall(as_basestation(flight(4)))
        assert described(events, 1) == [("episode_began", "39e4a1")]
        assert [track.track_id for track in one.tracks()] == ["39e4a1", "mine"]
        assert [track.track_id for track in other.tracks()] == ["39e4a1", "theirs"]
        with build_opener(ProxyHandler({})).open(
            f"http://{server.web_address}/tracks.json"
        ) as page:
            assert [track["id"] for track in json.load(page)["tracks"]] == ["39e4a1"]


def test_a_listener_that_reads_nothing_holds_up_no_answer_and_is_told_what_it_missed(monkeypatch):
    monkeypatch.setattr(event_log, "KEPT_EVENTS", 50)
    with served(flights_model()) as (server, client), client.events() as events:
        with client.stream() as stream:
            for batch in range(30):
                ids = [f"{batch}-{number:0100}" for number in range(1000)]
                first_window(stream, ids, ended=ids)
        until(lambda: metric(server, "events_total") == 60_000)
        got = missed = 0
        while got + missed < 60_000:
            event = next(events)
            got += event.event != "missed"
            missed += event.missed
        assert (got + missed, event.track_id) == (60_000, ids[-1])
        assert missed == metric(server, "missed_events_total") > 0


def test_events_go_on_across_a_lost_connection_and_end_when_closed():
    with (
        served(flights_model()) as (server, direct),
        Link(server.address) as link,
        Client(link.address) as client,
        direct.stream() as stream,
    ):
        events = client.events()
        link.losing_replies = True
        first_window(stream, ["a"])
        direct.tracks()
        link.cut()
        first_window(stream, ["b"])
        assert described(events, 2) == [("episode_began", "a"), ("episode_began", "b")]
        threading.Timer(0.1, events.close).start()
        assert list(events) == []


def test_an_idle_track_ends_and_so_does_every_track_when_the_labels_change(tmp_path):
    with served(flights_model(), idle_seconds=0.05) as (_, client), client.events() as events:
        with client.stream() as stream:
            first_window(stream, ["a"])
        assert described(events, 2) == [("episode_began", "a"), ("track_ended", "a")]

    path = tmp_path / "model.iderdl"
    write_bundle(flights_model().bundle, path)
    with (
        serving(BundleFile(path), Settings(listen=ANY_PORT, upkeep_seconds=0.02)) as server,
        Client(server.address) as client,
        client.events() as events,
        client.stream() as stream,
    ):
        first_window(stream, ["a"])
        write_bundle(toy_bundle(SCHEMA, ("x", "y")), path)
        began, ended = islice(events, 2)
        assert (ended.event, ended.intention) == ("track_ended", began.intention)
        stream.exchange(Updates(["a"], [20], [[3200, 201, 64, 600]]))
        assert next(events).intention in ("x", "y")


def test_the_events_file_is_appended_to_after_a_cut_line_and_a_rotation(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"event": "cut')
    with served(flights_model(), events=path) as (_, client), client.stream() as stream:
        first_window(stream, ["a\n"])
        until(lambda: path.read_text().count("\n") == 2)
        path.rename(tmp_path / "old.jsonl")
    began = json.loads((tmp_path / "old.jsonl").read_text().splitlines()[1])
    assert (began["event"], began["track_id"], began["start"]) == ("episode_began", "a\n", 15_000)
    assert json.loads(path.read_text())["event"] == "track_ended"
