from concurrent.futures import ThreadPoolExecutor
from itertools import count
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
from tritonclient import grpc as triton

from edge_runtime.answers import Status, plausible
from edge_runtime.client import Updates
from edge_runtime.errors import ServerError
from edge_runtime.server import transport
from edge_runtime.wire.generated import recognition as pb
from tests.support.serving import (
    STEPS,
    VALUES,
    Link,
    gated,
    metric,
    raw,
    results_of,
    served,
    statuses,
    step,
    toy_model,
    track_call,
    until,
    warm,
    with_and_without_memory,
)


def test_an_answer_is_the_models_own_with_all_that_was_asked_for():
    model = toy_model()
    with served() as (_, client), client.stream(ahead=2, reasons=3) as stream:
        results = stream.exchange(
            Updates(["a"] * 7, np.arange(7) * 5, [*VALUES[:6], VALUES[6] + [1e6, *[0] * 11]])
        )
    expected = model.recognize(VALUES[None, :6], ahead=2, reasons=3)
    assert statuses(results) == ["warming_up"] * 5 + ["ok", "unfamiliar"]
    assert results.model == model.bundle.identity
    assert results.intentions[4:6] == [None, model.manifest.labels[expected.probabilities.argmax()]]
    for name in ("probabilities", "ahead", "reasons"):
        assert np.array_equal(getattr(results.answers, name)[5:6], getattr(expected, name))
    assert np.array_equal(
        results.plausible,
        plausible(results.answers.probabilities, model.manifest.plausible.threshold),
    )


def test_bad_updates_get_their_own_status_and_leave_the_window_intact():
    negative_speed = VALUES[5] * [1, -1, *[1] * 10] - np.eye(12)[1]
    ids, times = ["a", "a", "a", "", "x" * 129, "b", "c", "a"], [25, 20, np.nan, 25, 25, 25, 25, 25]
    with served(max_tracks=2) as (_, client), client.stream() as stream:
        warm(stream)
        results = stream.exchange(Updates(ids, times, [negative_speed, *[VALUES[5]] * 7]))
    assert statuses(results) == [
        "invalid",
        "stale",
        "invalid",
        "invalid",
        "invalid",
        "warming_up",
        "over_limit",
        "ok",
    ]
    assert np.array_equal(
        results.answers.probabilities[-1:], toy_model().recognize(VALUES[None, :6]).probabilities
    )


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"values": b"123"}, "`values` has 3 bytes"),
        ({"source": "s" * 129}, "128 characters"),
        ({"request": pb.Request(ahead=4)}, "1 to 3 steps"),
        ({"request": pb.Request(layout="another")}, "other features"),
        ({"track_ids": ["a"] * 8193}, "8,192 rows"),
    ],
)
def test_a_bad_message_does_not_end_the_stream(fields, problem):
    with served() as (server, _), grpc.insecure_channel(server.address) as channel:
        refused, answered = results_of(track_call(channel, [raw(step(0), **fields), raw(step(0))]))
    assert problem in refused.problem
    assert set(refused.status) == {Status.INVALID}
    assert list(answered.status) == [Status.WARMING_UP]


def test_after_a_half_close_every_update_is_answered_and_the_stream_ends():
    ids = [f"t{number}" for number in range(300)]
    messages = [raw(step(number, ids), sequence=number + 1) for number in range(200)]
    with served() as (server, _), grpc.insecure_channel(server.address) as channel:
        call = track_call(channel, messages)
        assert [(each.sequence, len(each.status)) for each in results_of(call)] == [
            (n + 1, 300) for n in range(200)
        ]
        assert call.code() == grpc.StatusCode.OK


def test_callers_cancelled_in_mid_batch_do_not_affect_the_others():
    updates = step(0, [str(number) for number in range(700)])
    with gated() as (server, client, gate), client.stream() as survivor:
        with grpc.insecure_channel(server.address) as channel:
            calls = [track_call(channel, [raw(updates, source=str(n))]) for n in range(4)]
            survivor.send(updates)
            until(lambda: gate.runs and metric(server, "streams") == 5)
            assert all(call.cancel() for call in calls)
        until(lambda: metric(server, "streams") == 1)
        gate.open()
        assert statuses(survivor.receive()) == ["ok"] * 700


@with_and_without_memory
def test_streams_that_ask_for_different_things_share_the_server(memory):
    def run(client, ahead):
        with client.stream(ahead=ahead) as stream:
            return list(stream.pipeline(step(number) for number in range(60)))[STEPS:]

    with served(toy_model(memory)) as (_, client), ThreadPoolExecutor(4) as pool:
        plain, *others = pool.map(run, [client] * 4, range(4))
    for ahead, results in enumerate(others, 1):
        assert {each.answers.ahead.shape for each in results} == {(1, ahead, 7)}
        assert [each.answers.probabilities.tolist() for each in results] == [
            each.answers.probabilities.tolist() for each in plain
        ]


def test_a_slow_reader_is_held_back_and_stalls_nobody_else():
    ids = [f"t{number}" for number in range(4000)]
    endless = (raw(step(number, ids), source="slow") for number in count())
    with (
        served() as (server, client),
        grpc.insecure_channel(server.address) as channel,
        client.stream() as stream,
    ):
        slow = track_call(channel, endless)
        taken = []

        def held_back():
            assert statuses(stream.exchange(step(len(taken)))) in (["warming_up"], ["ok"])
            taken.append(metric(server, "updates_total") - len(taken))
            return len(taken) > 50 and taken[-50] == taken[-1] > 4000

        until(held_back)
        assert taken[-1] < 3_000_000
        until(lambda: next(slow).results and metric(server, "updates_total") > taken[-1] + 8000)
        slow.cancel()


def test_idle_tracks_expire_and_warm_up_again():
    with served(idle_seconds=0.05) as (server, client), client.stream() as stream:
        assert statuses(stream.exchange(Updates(["a", "a"], [0, 25], VALUES[:2]))) == [
            "warming_up",
            "ok",
        ]
        until(lambda: metric(server, "evictions_total", cause="idle") == 1)
        assert metric(server, "live_tracks") == 0
        assert statuses(stream.exchange(step(6))) == ["warming_up"]


def test_an_ended_track_makes_room_at_once():
    messages = [step(0, ["a"], ended=["a"]), step(0, ["b"]), step(1, ["a"])] + [
        step(n, ["b"]) for n in range(1, 9)
    ]
    with served(max_tracks=1) as (_, client), client.stream() as stream:
        results = list(stream.pipeline(messages))
    assert [statuses(each) for each in results[:3]] == [
        ["warming_up"],
        ["warming_up"],
        ["over_limit"],
    ]


def test_calls_past_a_limit_are_refused_with_its_name():
    with (
        served(max_streams=1, max_generated=10) as (server, client),
        grpc.insecure_channel(server.address) as channel,
    ):
        with pytest.raises(ServerError, match="max-generated"):
            next(client.generate(11))
        for oversized in (raw(step(0), values=bytes(5 * 2**20)), raw(step(0)) * 33):
            until(lambda: metric(server, "streams") == 0)
            with pytest.raises(grpc.RpcError, match=r"larger than max|may hold 32"):
                list(track_call(channel, [oversized]))

        until(lambda: metric(server, "streams") == 0)
        idle = SimpleQueue()
        only = track_call(channel, iter(idle.get, None))
        until(lambda: metric(server, "streams") == 1)
        with client.stream() as second, pytest.raises(ServerError, match="max-streams"):
            second.exchange(step(0))
        with triton.InferenceServerClient(server.address) as probe:
            assert probe.is_server_live()
            assert probe.is_server_ready()
            assert probe.is_model_ready("recognizer")
        idle.put(None)
        assert list(only) == []


def test_a_silent_peer_is_dropped_at_the_keepalive_timeout(monkeypatch):
    for option, value in transport._OPTIONS.items():
        if option.endswith("_ms"):
            monkeypatch.setitem(transport._OPTIONS, option, value // 20)
    idle = SimpleQueue()
    with served() as (server, _), Link(server.address) as link:
        with grpc.insecure_channel(link.address) as channel:
            call = track_call(channel, iter(idle.get, None))
            idle.put(raw(step(0)))
            next(call)
            link.losing_replies = True
            until(lambda: metric(server, "streams") == 0, seconds=45)  # gRPC's own is 60
        idle.put(None)


def test_times_in_milliseconds_get_one_hint_that_names_no_track(caplog):
    ids = [f"secret {number}" for number in range(20)]
    with served() as (server, client), client.stream() as stream:
        for number in range(5):
            stream.exchange(step(number, ids))
        assert "in seconds" not in caplog.text
        stream.exchange(step(1000, ids))  # a gap counts once the next row confirms it
        for number in range(2, 9):
            gaps = metric(server, "track_faults_total", kind="gap")
            stream.exchange(step(1000 * number, ids))
            until(lambda: metric(server, "track_faults_total", kind="gap") > gaps)  # noqa: B023
    [hint] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "times in seconds" in hint
    assert "secret" not in caplog.text
