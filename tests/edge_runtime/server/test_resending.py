import time

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.answers import Status
from edge_runtime.model import Model
from edge_runtime.server import clients
from edge_runtime.wire import MAX_ROWS
from edge_runtime.wire.generated import recognition as pb
from tests.support.serving import (
    gated,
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
    with_and_without_memory,
)

IDS = [str(number) for number in range(MAX_ROWS)]


def answers(server, messages):
    """What one new stream gets for these messages."""
    with grpc.insecure_channel(server.address) as channel:
        results = results_of(track_call(channel, messages))
        return [(list(each.status), each.probabilities) for each in results]


def numbered(steps, first=1, **fields):
    return [raw(each, sequence=number, **fields) for number, each in enumerate(steps, first)]


def test_a_sequence_used_again_for_other_updates_is_answered_afresh():
    first, other = raw(step(0), sequence=1), raw(step(0, ["a", "b"]), sequence=1)
    with served() as (server, _):
        replies = [status for status, _ in answers(server, [first, first, other])]
    assert replies == [[Status.WARMING_UP], [Status.WARMING_UP], [Status.STALE, Status.WARMING_UP]]


@pytest.mark.parametrize("lengths", [(8, 20), (20, 8), (3, 3), (31, 40), (50, 60)])
@pytest.mark.parametrize("streams", [1, 2])
@with_and_without_memory
def test_a_source_that_restarts_is_answered_as_if_it_were_new(lengths, streams, memory):
    def run(length):
        steps = [step(number, ["a", "b"]) for number in range(length)]
        return numbered([*steps, step(length, [], ended=["a", "b"])])

    earlier, later = map(run, lengths)
    with served(toy_model(memory)) as (server, _):
        expected = answers(server, later)
    with served(toy_model(memory)) as (server, _):
        for part in np.array_split(np.array(earlier, object), streams):
            answers(server, part)
        assert answers(server, later) == expected
        assert metric(server, "live_tracks") == 0


def test_no_kept_reply_outlives_its_track_while_the_writer_goes_on():
    early = numbered(map(step, range(6)))
    with served(idle_seconds=1) as (server, _):
        expected = answers(server, early)
        for number in range(7, 30):
            if not metric(server, "evictions_total", cause="idle"):
                answers(server, numbered([step(number, ["b"])], number))
                time.sleep(0.1)
        until(lambda: metric(server, "evictions_total", cause="idle"))
        assert answers(server, early) == expected
        assert metric(server, "resent_messages_total") == 0


def test_a_resend_that_ends_its_tracks_does_not_bring_them_back():
    messages = numbered([*map(step, range(7)), step(7, ended=["a"]), step(8)])
    with served() as (server, _):
        first = answers(server, messages[:8])
        *again, (last, _) = answers(server, messages[5:])
    assert (again, last) == (first[5:], [Status.WARMING_UP])


@pytest.mark.parametrize("first", [1, 1000])
def test_a_second_writer_evicts_nothing_of_the_first(first):
    own = numbered(map(step, range(10)))
    other = [
        raw(step(number, ["b"]), sequence=first + number, received=first + number - 1)
        for number in range(50)
    ]
    with served() as (server, _):
        expected = answers(server, own)
        answers(server, other)
        assert answers(server, own) == expected
        assert metric(server, "resent_messages_total") == 10


def test_a_message_resent_while_it_is_being_answered_counts_once():
    [message] = numbered([step(0, IDS)], request={"reasons": 1})
    with gated() as (server, _, gate), grpc.insecure_channel(server.address) as channel:
        cancelled = track_call(channel, [message])
        until(lambda: gate.runs)
        cancelled.cancel()
        until(lambda: metric(server, "streams") == 0)
        resent = track_call(channel, [message])
        until(lambda: state_of(server).held_bytes)
        gate.open()
        [results] = results_of(resent)
        assert set(results.status) == {Status.OK}
        assert metric(server, "updates_total") == MAX_ROWS


def test_kept_replies_count_as_their_real_bytes(monkeypatch):
    monkeypatch.setattr(clients, "MAX_KEPT_BYTES", 2**22)
    labels = [f"label {number}" for number in range(200)]
    messages = [
        raw(step(0, IDS[:100]), source=str(number), sequence=1, request={"ahead": 3})
        for number in range(40)
    ]
    with served(Model(toy_with(labels, window=1), "onnxruntime")) as (server, _):
        first = answers(server, messages)
        again = answers(server, messages[::-1])[::-1]
    kept = sum(old == new for old, new in zip(first, again, strict=True))
    reply_bytes = 100 * 200 * 17
    assert kept == 2**22 // (reply_bytes + len(messages[0]) + 4000)
    assert first[-kept:] == again[-kept:]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 2, *[st.integers(1, 6)] * 2, st.integers(1, 9000)))
)
def test_the_count_of_kept_bytes_is_bounded_and_returns_to_zero(events):
    replies = clients.Replies()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clients, "MAX_KEPT_BYTES", 30_000)
        for stream, source, sequence, received, reply_bytes in events:
            message = pb.Updates(source=str(source), sequence=sequence, received=received - 1)
            content = message.SerializeToString()
            writer = replies.writer_of(stream, message, content)
            if content not in writer.kept:
                replies.rewind(writer, sequence)
                replies.reserve(writer, message, content)
                replies.keep(writer, content, bytes(reply_bytes))
            assert 0 <= replies.size <= 30_000
    replies.expire(-1)
    assert replies.size == 0
