"""A server's tracks remember as a `Tracker`'s do."""

import threading
from contextlib import ExitStack, nullcontext

import grpc
import numpy as np
import pytest

from edge_runtime import Model, Tracker
from edge_runtime.backends.base import rows_in
from edge_runtime.bundle import write_bundle
from edge_runtime.client import Client
from edge_runtime.errors import BackendError, ServerError
from edge_runtime.features import Angle
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.server import runner
from edge_runtime.server.model_manager import BundleFile
from edge_runtime.server.settings import Settings
from edge_runtime.wire.authority import Authority
from tests.support.serving import (
    STEPS,
    gated,
    hooked,
    metric,
    raw,
    results_of,
    served,
    state_of,
    step,
    toy_model,
    toy_with,
    track_call,
    until,
)
from tests.support.toy import toy_bundle, toy_memory, toy_windows

EXTRAS = {"ahead": 3, "reasons": 3}
CROWD = [str(number) for number in range(3000)]  # too many for the event loop, or to share a batch
OTHERS = [f"other {name}" for name in CROWD]


def assert_same(results, expected):
    np.testing.assert_equal(results.answers.columns(), expected.columns())


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("ended", [False, True])
def test_a_batch_that_overtakes_another_waits_to_enter_the_beliefs(monkeypatch, fails, ended):
    monkeypatch.setattr(runner, "usable_cores", lambda: 2)
    messages = [
        step(0, CROWD),
        step(1, CROWD[:2999], ended=CROWD if ended else ()),
        step(2, OTHERS if ended else CROWD),
        step(3, OTHERS if ended else CROWD),
    ]
    may_go_on = threading.Event()
    runs = []

    def hold_the_second(inputs):
        runs.append(rows_in(inputs))
        if rows_in(inputs) == 2999:
            assert may_go_on.wait(120)
            if fails:
                raise BackendError("a bad batch")

    model = Model(toy_with(window=1, memory=True), hooked(hold_the_second))
    with served(model) as (_, client), client.stream() as stream:
        stream.exchange(messages[0])
        stream.send(messages[1])
        stream.send(messages[2])
        until(lambda: runs.count(3000) == 2)
        may_go_on.set()
        with pytest.raises(ServerError, match="a bad batch") if fails else nullcontext():
            stream.receive()
        results = [stream.receive(), stream.exchange(messages[3])]

    tracker = Tracker(model)
    tracker.update(messages[0])
    with pytest.raises(BackendError) if fails else nullcontext():
        tracker.update(messages[1])
    for each, updates in zip(results, messages[2:], strict=True):
        assert_same(each, tracker.update(updates))


def test_clients_that_share_a_batch_keep_their_own_memories(tmp_path):
    authority = Authority.open(tmp_path)
    folders = [authority.issue_client(str(number), 1) for number in range(4)]
    tls = {"tls": authority.issue_device(["127.0.0.1"], 1), "client_tls": folders.pop()}
    model = Model(toy_with(window=1, memory=True), "onnxruntime")
    plans = [[step(100 * own + at, "abc"[: own + 1]) for at in range(9)] for own in range(3)]
    with gated(memory=True, **tls) as (server, busy, gate), ExitStack() as stack:
        for _ in range(runner.RUNS_AT_ONCE):
            stack.enter_context(busy.stream()).send(step(0, CROWD))
        until(lambda: metric(server, "updates_total") == 6000)
        clients = [stack.enter_context(Client(server.address, tls=each)) for each in folders]
        streams = [stack.enter_context(client.stream("radar")) for client in clients]
        for stream, plan in zip(streams, plans, strict=True):
            for updates in plan:
                stream.send(updates)
        until(lambda: sum(each.unsent_rows for each in server._recognition.streams) == 6054)
        gate.open()
        for stream, plan in zip(streams, plans, strict=True):
            tracker = Tracker(model)
            for updates in plan:
                assert_same(stream.receive(), tracker.update(updates))
    assert 54 in gate.runs


def test_a_reload_keeps_the_memory_and_another_bundle_only_the_windows(tmp_path):
    path = tmp_path / "model.iderdl"
    first, second = toy_model(True).bundle, toy_bundle(memory=toy_memory(margin=0))
    write_bundle(first, path)
    with served(BundleFile(path, "onnxruntime")) as (server, client), client.stream() as stream:
        tracker = Tracker(toy_model(True))
        for number in range(30):
            if number in (10, 20):
                write_bundle(first if number == 10 else second, path)
                until(lambda: metric(server, "swaps_total", outcome="done") == number / 10)  # noqa: B023
            if number == 20:
                tracker = Tracker(Model(second, "onnxruntime"))
                for earlier in range(number - STEPS + 1, number):
                    tracker.update(step(earlier))
            assert_same(stream.exchange(step(number)), tracker.update(step(number)))


def replies(server, messages):
    with grpc.insecure_channel(server.address) as channel:
        return [
            (each.problem, each.status, each.probabilities, each.ahead, each.reasons)
            for each in results_of(track_call(channel, messages))
        ]


def numbered(steps, **fields):
    return [raw(each, sequence=number, **fields) for number, each in enumerate(steps, 1)]


@pytest.mark.parametrize("tracks", [2, 450], ids=["whole", "in slices"])
@pytest.mark.parametrize("begun_again", [False, True])
def test_a_restarted_source_gets_its_memory_built_again(tracks, begun_again):
    steps = [step(number, CROWD[:tracks]) for number in range(12)]
    ending = [step(8, [], ended=CROWD[:tracks]), *steps[11:] * begun_again]
    earlier, later = (numbered(each, request=EXTRAS) for each in (steps[:8] + ending, steps))
    with served(toy_model(True)) as (server, _):
        expected = replies(server, later)
    with served(toy_model(True)) as (server, _):
        replies(server, earlier)
        assert replies(server, later) == expected
        assert metric(server, "resent_messages_total") == 8


@pytest.mark.parametrize("fault", [{"values": b"123"}, {"request": {"ahead": 9, "reasons": 2**30}}])
def test_even_where_its_first_new_message_is_refused(fault, caplog):
    later = numbered(map(step, range(12)))
    later[8] = raw(step(8), sequence=9, **fault)
    with served(toy_model(True)) as (server, _):
        expected = replies(server, later)
    with served(toy_model(True)) as (server, _):
        replies(server, numbered([*map(step, range(8)), step(8, [], ended=["a"])]))
        assert replies(server, later) == expected
        assert [bool(problem) for problem, *_ in expected[7:10]] == [False, True, False]
        assert metric(server, "refusals_total", cause="bad_message") == 1
        until(lambda: state_of(server).held_bytes == 0)
    assert "failed" not in caplog.text


def test_a_resend_enters_the_memory_once():
    messages = numbered(map(step, range(20)))
    with served(toy_model(True)) as (server, _):
        expected = replies(server, messages)
    with served(toy_model(True)) as (server, _):
        replies(server, messages[:14])
        assert replies(server, messages[8:]) == expected[8:]


def test_whole_windows_have_no_memory():
    windows = toy_windows(5)
    with served(toy_model(True)) as (_, client):
        assert_same(client.recognize(windows, **EXTRAS), toy_model().recognize(windows, **EXTRAS))


def test_by_default_no_track_expires_while_its_memory_could_matter():
    lasting = toy_bundle(memory=toy_memory(spans=(6, 192)))
    limits = [Settings().idle_limit(each.manifest) for each in (toy_model().bundle, lasting)]
    assert limits == [300, 192 * 5 + 30]


def test_the_default_schema_has_room_for_all_its_tracks():
    with served(toy_model(True)) as (_, client):
        assert client.describe().limits.tracks == 250_000


def test_absolute_on_an_angle_does_not_reach_the_wire():
    features = DEFAULT_SCHEMA.features | {"heading": Angle(absolute=True)}
    descriptions = []
    for bundle in (toy_with(), toy_with(features=features)):
        with served(Model(bundle, "onnxruntime")) as (_, client):
            descriptions.append(client.describe())
    plain, absolute = descriptions
    assert (absolute.layout, absolute.manifest.schema) == (plain.layout, plain.manifest.schema)
