"""Turns, abandoned work and bounded memory. A gate holds the model, so no test needs a clock."""

import time
from contextlib import ExitStack
from itertools import count

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.answers import Answers, Status
from edge_runtime.client import Updates
from edge_runtime.client.connection import path_of
from edge_runtime.errors import ServerError
from edge_runtime.model import Model
from edge_runtime.server import batcher, clients, runner, running
from edge_runtime.tracking.tracker import Tracker
from edge_runtime.wire import MAX_ROWS
from edge_runtime.wire.generated import open_inference
from edge_runtime.wire.generated import recognition as pb
from tests.support.serving import (
    VALUES,
    gated,
    metric,
    raw,
    results_of,
    served,
    state_of,
    statuses,
    step,
    toy_model,
    toy_with,
    track_call,
    until,
    with_and_without_memory,
)
from tests.support.toy import toy_bundle, toy_windows

EXTRAS = {"ahead": 3, "reasons": 3}
RUNS_A_ROW = 14  # with the extras: the recognizer, the look-ahead, and one for each feature
FULL = step(0, [str(number) for number in range(MAX_ROWS)])
WINDOWS = VALUES[:MAX_ROWS, None]


def send_and_await_reading(server, stream, updates):
    before = state_of(server).held_bytes
    stream.send(updates)
    until(lambda: state_of(server).held_bytes > before)


def test_a_lone_update_goes_before_a_quarter_of_one_of_four_full_messages():
    with gated() as (server, client, gate), ExitStack() as stack:
        bulk = [stack.enter_context(client.stream(**EXTRAS)) for _ in range(4)]
        live = stack.enter_context(client.stream())
        for stream in bulk:
            send_and_await_reading(server, stream, FULL)
        send_and_await_reading(server, live, step(0))
        assert metric(server, "updates_total") == MAX_ROWS  # the rest is read, and not accepted
        gate.open()
        assert statuses(live.receive()) == ["ok"]
        results = [stream.receive() for stream in bulk]
    assert sum(gate.runs[: gate.runs.index(1)]) < MAX_ROWS * RUNS_A_ROW / 4
    expected = Model(toy_with(window=1), "onnxruntime").recognize(WINDOWS, **EXTRAS)
    for each in results:
        np.testing.assert_equal(each.answers.columns(), expected.columns())


def test_a_middling_message_does_not_wait_for_a_full_one_either():
    with (
        gated() as (server, client, gate),
        client.stream(**EXTRAS) as bulk,
        client.stream(reasons=1) as other,
    ):
        send_and_await_reading(server, bulk, FULL)
        send_and_await_reading(server, other, step(0, FULL.ids[:400]))
        gate.open()
        other.receive()
        bulk.receive()
    last_slice = 400 - runner.slice_rows(13)
    assert sum(gate.runs[: gate.runs.index(last_slice)]) < MAX_ROWS * RUNS_A_ROW / 4


def recognize_call(channel, **options):
    message = pb.Windows(values=WINDOWS.tobytes(), request=EXTRAS)
    return channel.unary_unary(path_of("Recognize")).future(message.SerializeToString(), **options)


def infer_call(channel, **options):
    message = open_inference.ModelInferRequest(
        model_name="look_ahead",
        inputs=[{"name": "windows", "datatype": "FP32", "shape": WINDOWS.shape}],
        raw_input_contents=[WINDOWS.tobytes()],
    )
    call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    return call.future(message.SerializeToString(), **options)


def stream_call(channel, **options):
    messages = [raw(FULL, source=f"{time.monotonic_ns()}", request=EXTRAS)] * 2
    return track_call(channel, messages, **options)


@pytest.mark.parametrize(("start", "runs_a_row"), [(recognize_call, RUNS_A_ROW), (infer_call, 1)])
def test_whole_windows_take_turns_too(start, runs_a_row):
    with (
        gated() as (server, client, gate),
        client.stream() as live,
        grpc.insecure_channel(server.address) as channel,
    ):
        calls = [start(channel) for _ in range(4)]
        until(lambda: metric(server, "streams") == 5)
        live.send(step(0))
        until(lambda: metric(server, "updates_total") == 1)
        gate.open()
        assert statuses(live.receive()) == ["ok"]
        assert len({call.result() for call in calls}) == 1
    assert sum(gate.runs[: gate.runs.index(1)]) < MAX_ROWS * runs_a_row / 4


@pytest.mark.parametrize("start", [recognize_call, infer_call, stream_call])
@pytest.mark.parametrize("timeout", [None, 0.5], ids=["cancelled", "timed out"])
def test_abandoned_work_is_dropped(start, timeout):
    with gated() as (server, client, gate), grpc.insecure_channel(server.address) as channel:
        calls = [start(channel, timeout=timeout) for _ in range(20)]
        if timeout is None:
            until(lambda: metric(server, "streams") == 20 and gate.runs)
            assert all(call.cancel() for call in calls)
        until(lambda: all(call.done() for call in calls) and metric(server, "streams") == 0)
        assert state_of(server).held_bytes == 0
        gate.open()
        with client.stream(**EXTRAS) as later:
            assert later.exchange(FULL).answers.answered.all()
        # A message that has begun to enter its tracks is finished, for a resend.
        finished = MAX_ROWS if start is stream_call else 2 * runner.slice_rows(21)
        assert sum(gate.runs) <= (MAX_ROWS + finished) * RUNS_A_ROW


def test_a_stop_finishes_the_calls_that_have_begun_and_turns_the_others_away(monkeypatch):
    monkeypatch.setattr(running, "_ANSWER_SECONDS", 120)
    with gated() as (server, _, gate), grpc.insecure_channel(server.address) as channel:
        calls = [recognize_call(channel) for _ in range(5)]
        until(lambda: metric(server, "streams") == 5)
        server.stop()
        until(lambda: not metric(server, "serving"))
        gate.open()
        assert sorted(call.code().name for call in calls) == ["OK"] * 2 + ["UNAVAILABLE"] * 3
    assert server.stopped_cleanly


def test_a_later_stream_of_a_source_cannot_overtake_an_earlier_one():
    with gated() as (server, client, gate):
        with client.stream("radar", **EXTRAS) as earlier:
            send_and_await_reading(server, earlier, FULL)
            until(lambda: gate.runs)
        until(lambda: metric(server, "streams") == 0)
        with client.stream("radar") as later:
            send_and_await_reading(server, later, FULL._replace(ids=FULL.ids[::-1]))
            gate.open()
            assert set(later.receive().answers.status) == {Status.STALE}


def test_streams_with_other_options_do_not_break_a_batch_up():
    with gated() as (server, client, gate), ExitStack() as stack:
        for _ in range(runner.RUNS_AT_ONCE):
            busy = stack.enter_context(client.stream())
            send_and_await_reading(server, busy, step(0, FULL.ids[:1000]))
        streams = [stack.enter_context(client.stream(ahead=number % 2)) for number in range(6)]
        for stream in streams:
            send_and_await_reading(server, stream, step(0))
        gate.open()
        assert [statuses(stream.receive()) for stream in streams] == [["ok"]] * 6
    assert sorted(gate.runs) == [3, 3, 3, 1000, 1000]


@with_and_without_memory
@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(st.integers(0, 2**32), st.sampled_from([3, 40, 300]))
def test_slices_and_turns_change_no_answer(memory, seed, slice_cost):
    model = toy_model(memory)
    random = np.random.default_rng(seed)

    def messages():
        clock = count()
        for rows in random.choice([0, 1, 5, 20, 70], 8):
            ids = random.choice(list("abc"), rows).tolist()
            ended = random.choice(list("abcxyz"), random.integers(2)).tolist()
            values = VALUES[random.integers(len(VALUES), size=rows)]
            yield Updates(ids, [2 * next(clock) for _ in ids], values, ended)

    plans = [(options, list(messages())) for options in ({}, {}, {"ahead": 1}, EXTRAS)]
    with pytest.MonkeyPatch.context() as patch, served(model) as (_, client), ExitStack() as stack:
        patch.setattr(runner, "SLICE_COST", slice_cost)
        streams = [stack.enter_context(client.stream(**options)) for options, _ in plans]
        for stream, (_, plan) in zip(streams, plans, strict=True):
            for updates in plan:
                stream.send(updates)
        for stream, (options, plan) in zip(streams, plans, strict=True):
            tracker = Tracker(model)
            expected = Answers.concatenate([tracker.update(each, **options) for each in plan])
            answers = Answers.concatenate([stream.receive().answers for _ in plan])
            np.testing.assert_equal(answers.columns(), expected.columns())


def test_long_windows_make_small_slices_and_few_tracks():
    with gated(window=1024, max_track_bytes=2**22) as (_, client, gate):
        gate.open()
        room = client.describe().limits.tracks
        assert 0 < room * 1024 * 12 * 4 <= 2**22
        with client.stream() as stream:
            status = stream.exchange(FULL).answers.status
            assert np.count_nonzero(status == Status.OVER_LIMIT) == MAX_ROWS - room
            long = Updates(["0"] * 1200, np.arange(1, 1201) * 5, VALUES[:1200])
            assert stream.exchange(long).answers.answered[-100:].all()
    assert max(gate.runs) * 1024 * 12 <= runner.SLICE_COST * 72


def test_the_default_schema_has_room_for_all_its_tracks():
    with served() as (_, client):
        assert client.describe().limits.tracks == 250_000


def test_past_what_a_client_may_hold_bulk_is_refused_and_a_live_stream_is_not(monkeypatch):
    monkeypatch.setattr(clients, "MAX_HELD_BYTES", 2**23)
    with gated() as (server, client, gate), grpc.insecure_channel(server.address) as channel:
        calls = [stream_call(channel) for _ in range(20)]
        until(lambda: sum(call.done() for call in calls) >= 10)
        assert state_of(server).held_bytes < 2**23 + 2**22
        refused = next(call for call in calls if call.done())
        assert refused.code() == grpc.StatusCode.UNAVAILABLE
        assert "calls may hold 8,388,608 bytes" in refused.details()
        with client.stream() as live:
            send_and_await_reading(server, live, step(0))
            gate.open()
            assert statuses(live.receive()) == ["ok"]


def test_grpc_buffers_little_for_a_stream_that_is_not_read():
    message = raw(step(0, FULL.ids[:1000]))
    sent = count()
    with gated() as (server, _, gate), grpc.insecure_channel(server.address) as channel:
        call = track_call(channel, (raw(step(number, FULL.ids[:1000])) for number in sent))
        until(lambda: gate.runs)
        time.sleep(0.5)  # a slow machine only sends less
        read = 13 * len(message)
        assert next(sent) * len(message) < read + 2**19
        call.cancel()


def test_every_reply_fits_the_client_whatever_the_labels():
    model = Model(toy_bundle(labels=[f"label {number}" for number in range(500)]), "onnxruntime")
    with served(model) as (server, client), client.stream(ahead=3) as stream:
        assert client.recognize(toy_windows(MAX_ROWS), ahead=3).answers.answered.all()
        with pytest.raises(ServerError, match="send fewer rows"):
            stream.exchange(FULL)
        assert metric(server, "live_tracks") == 0
        assert set(statuses(stream.exchange(step(0, FULL.ids[:7000])))) == {"warming_up"}


def test_a_fault_in_a_streams_reader_is_no_success(monkeypatch):
    monkeypatch.setattr(batcher.Batcher, "submit", None)
    with (
        served() as (server, _),
        grpc.insecure_channel(server.address) as channel,
        pytest.raises(grpc.RpcError) as failure,
    ):
        list(results_of(track_call(channel, [raw(step(0))])))
    assert failure.value.code() == grpc.StatusCode.UNKNOWN
