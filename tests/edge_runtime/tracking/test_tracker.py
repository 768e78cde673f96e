import subprocess
import sys
import tracemalloc

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_trainer.data.simulator import simulate
from edge_runtime import Model, Tracker
from edge_runtime.answers import ANSWERED, Status
from edge_runtime.errors import DataError
from edge_runtime.features import Number
from edge_runtime.offline import recognize_table
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking.batches import time_order, window_batches
from edge_runtime.tracking.tracker import Windower
from edge_runtime.updates import Updates
from tests.support.command import ROOT
from tests.support.toy import toy_bundle, toy_windows
from tests.support.tracking import (
    LIMITS,
    NAN,
    SCHEMA,
    messy_rows,
    per_row,
    plainly,
    push,
    schema_with,
    statuses,
)

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def push_columns(windower, *columns):
    return windower.push([("", Updates(*columns))])


def window_table(table):
    results = {}
    for rows, windowed in window_batches(table, Windower(SCHEMA, {}), time_order(table)):
        results.update(zip(rows.tolist(), per_row(windowed), strict=True))
    return [results[row] for row in range(len(table))]


def table_of(track, times, values):
    track = np.asarray(track, np.int64)
    ids = [str(number) for number in range(track.max(initial=0) + 1)]
    return TrackTable(
        track=track,
        ids=ids,
        times=np.asarray(times, float),
        values=np.asarray(values, np.float32).reshape(-1, 3),
        label=np.full(len(track), -1),
        labels=[],
        group=track,
        groups=ids,
    )


def table_of_rows(rows):
    return table_of(
        [" abc".index(row[0]) - 1 for row in rows],
        [row[1] for row in rows],
        [row[2:] for row in rows],
    )


def assert_same_window(got, expected):
    difference = np.subtract(got, expected)
    difference[:, 1] = (difference[:, 1] + 180) % 360 - 180
    assert np.abs(difference).max() < 1e-3


def assert_same_results(got, expected):
    assert statuses(got) == statuses(expected)
    for (_, window), (status, plain) in zip(got, expected, strict=True):
        if status in ANSWERED:
            assert_same_window(window, plain)


limits = st.sampled_from([{}, LIMITS, LIMITS])


@seeded
@given(messy_rows(), limits, st.sampled_from([1, 2, 3, 6]), st.sampled_from([2, 3]))
def test_agrees_with_the_rules_applied_row_by_row(rows, limits, window, max_tracks):
    schema = schema_with(window=window)
    got = push(Windower(schema, limits, max_tracks=max_tracks), rows)
    assert_same_results(got, plainly(rows, schema, limits, max_tracks))


@seeded
@given(
    messy_rows(),
    limits,
    st.sampled_from([1, 1, 2, 3, 8]),
    st.sampled_from([1, 3]),
    st.sampled_from([10, 16, 45]),
)
def test_splitting_and_interleaving_change_no_bit(rows, limits, size, window, max_gap):
    schema = schema_with(window=window, max_gap=max_gap)
    together, apart = Windower(schema, limits), Windower(schema, limits)
    whole = push(together, rows)
    parts = [push(apart, rows[at : at + size]) for at in range(0, len(rows), size)]
    assert [row for part in parts for row in part] == whole
    assert +apart.faults == +together.faults
    by_track = sorted(range(len(rows)), key=lambda row: rows[row][0])
    got = push(Windower(schema, limits), [rows[row] for row in by_track])
    assert got == [whole[row] for row in by_track]


@seeded
@given(messy_rows())
def test_tables_are_sorted_by_time_first(rows):
    order = sorted(
        range(len(rows)), key=lambda row: (rows[row][0], np.nan_to_num(rows[row][1], nan=1e9))
    )
    got = window_table(table_of_rows(rows))
    expected = plainly([rows[row] for row in order], SCHEMA, {})
    assert_same_results([got[row] for row in order], expected)


def test_rows_between_steps_share_the_newest_window():
    windowed = push_columns(
        Windower(SCHEMA, {}),
        ["a"] * 4,
        [0, 4, 26, 28],
        [[0, 0, 0], [4, 0, 1], [26, 0, 2], [28, 0, 2]],
    )
    assert windowed.window_of_row.tolist() == [-1, -1, 0, 0]
    assert windowed.windows.tolist() == [[[0, 0, 0], [10, 0, 1], [20, 0, 1]]]


def test_a_turn_through_north_is_short():
    [_, (_, window)] = push(Windower(SCHEMA, {}), [("a", 0, 1, 359, 0), ("a", 20, 1, 1, 0)])
    assert [step[1] for step in window] == [359, 0, 1]


@pytest.mark.parametrize("start", [0, -3.3, 1_798_883_437.1])
@pytest.mark.parametrize("period", [0.1, 0.25, 1 / 3, 0.004])
def test_rounded_times_do_not_shift_steps(start, period):
    count = 3000
    values = np.column_stack([np.arange(count) % 100, np.zeros(count), np.arange(count) % 3])
    windower = Windower(schema_with(period=period, max_gap=period), {})
    windowed = push_columns(windower, ["a"] * count, start + np.arange(count) * period, values)
    assert np.array_equal(windowed.windows[:, -1], values[2:])


def test_a_row_repeated_among_punctual_ones_is_stale():
    windower = Windower(SCHEMA, {})
    push(windower, [(name, time, 1, 1, 1) for name in "ab" for time in (0, 10)])
    assert statuses(push(windower, [(name, 20, 1, 1, 1) for name in "aba"])) == [
        "ok",
        "ok",
        "stale",
    ]


def test_a_value_at_its_bound_is_inside_and_a_logged_one_is_positive():
    features = {"a": Number(min=0.7, max=1.1), "b": Number(scale="log"), "c": Number()}
    rows = [
        ("a", 0, 0.7, 1e-9, 0),
        ("a", 1, 1.1, 1, -3e38),
        ("a", 2, 1, 0, 0),
        ("a", 1e300, 1, 1, 0),
    ]
    assert (
        statuses(push(Windower(schema_with(features=features, window=1), {}), rows))
        == ["ok"] * 2 + ["invalid"] * 2
    )


def test_a_long_allowed_gap_costs_only_one_window():
    [_, (_, window)] = push(
        Windower(schema_with(max_gap=1e13), {}), [("a", 0, 5, 0, 0), ("a", 1e12, 5, 0, 1)]
    )
    assert window == [[5, 0, 0], [5, 0, 0], [5, 0, 1]]


def test_an_expired_or_forgotten_track_makes_room_and_warms_up_again():
    windower = Windower(SCHEMA, {}, max_tracks=1)
    rows = [("a", 0, 1, 1, 1), ("a", 20, 1, 1, 1), ("b", 20, 1, 1, 1)]
    assert statuses(push(windower, rows)) == ["warming_up", "ok", "over_limit"]
    assert (windower.expire(3600), windower.expire(-1), len(windower)) == (0, 1, 0)
    assert statuses(push(windower, rows[1:])) == ["warming_up", "over_limit"]
    assert windower.end(["a", "a", "never seen"]) == 1
    assert statuses(push(windower, [("b", 0, NAN, 1, 1), ("b", 20, 1, 1, 1)])) == ["warming_up"] * 2


def test_sources_do_not_share_tracks():
    def part(source, time):
        return source, Updates(["a"], np.array([time], float), np.ones((1, 3), np.float32))

    windowed = Windower(SCHEMA, {}).push([part("x", 0), part("y", 20), part("x", 20)])
    assert statuses(per_row(windowed)) == ["warming_up", "warming_up", "ok"]


@pytest.mark.parametrize("rows_a_track", [1, 7, 30_000])
def test_a_table_of_many_batches_equals_one_push(rows_a_track):
    random = np.random.default_rng(0)
    track, times = np.arange(30_000) // rows_a_track, random.integers(1, 25, 30_000).cumsum()
    values = random.integers(0, 3, (30_000, 3))
    pushed = push_columns(Windower(SCHEMA, {}), track.astype(str).tolist(), times, values)
    assert window_table(table_of(track, times, values)) == per_row(pushed)


@pytest.mark.parametrize("memory", [False, True])
def test_a_tracker_answers_as_a_file_does_however_large_the_update(memory):
    table = read_tracks(simulate(300), DEFAULT_SCHEMA)  # more rows than one batch
    updates = Updates([table.ids[track] for track in table.track], table.times, table.values)
    with Model(toy_bundle(memory=memory)) as model:
        live = Tracker(model).update(updates._replace(ended=table.ids[:1]), ahead=1, reasons=3)
        expected = recognize_table(model, table, ahead=1, reasons=True)
    assert live.answered.sum() == len(table) - 300 * 5
    for name, column in expected.columns().items():
        np.testing.assert_array_equal(getattr(live, name), column)


@pytest.mark.parametrize(
    ("updates", "problem"),
    [
        (Updates(["a"], [0], [[1, 2]]), r"values \[1, 3\]"),
        (Updates(["a"], ["noon"], [[1, 2, 0]]), "are numbers"),
        (Updates([7], [0], [[1, 2, 0]]), "ids are strings"),
    ],
)
def test_updates_of_the_wrong_form_are_refused(updates, problem):
    with Model(toy_bundle(SCHEMA)) as model, pytest.raises(DataError, match=problem):
        Tracker(model).update(updates)


def test_a_swap_keeps_the_tracks_unless_their_windows_change():
    def status_after_swap(bundle):
        with Model(toy_bundle(SCHEMA)) as first, Model(bundle) as second:
            tracker = Tracker(first)
            tracker.update(Updates(["a"] * 2, [0, 10], [[1, 1, 1]] * 2))
            dropped = tracker.swap(second)
            return dropped, Status(tracker.update(Updates(["a"], [20], [[99, 1, 1]])).status[0])

    assert status_after_swap(toy_bundle(SCHEMA, seed=1)) == (0, Status.OK)
    assert status_after_swap(toy_bundle(SCHEMA, change_limits=LIMITS)) == (0, Status.UNFAMILIAR)
    assert status_after_swap(toy_bundle(schema_with(period=5))) == (1, Status.WARMING_UP)


def test_long_windows_and_long_gaps_take_bounded_memory():
    schema = msgspec.structs.replace(DEFAULT_SCHEMA, window=1024, period=1.0, max_gap=86400.0)
    values = toy_windows(1)[0, :1].repeat(2000, axis=0)
    gaps = Updates(["a"] * 2000, np.arange(2000) * 2000.0, values)
    crowd = Updates([str(number) for number in range(2000)], np.zeros(2000), values)
    with Model(toy_bundle(schema)) as model:
        tracker = Tracker(model, max_bytes=10**7)
        tracemalloc.start()
        answered, status = tracker.update(gaps).answered, tracker.update(crowd).status
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert answered[1:].all()
    assert 150 < (status == Status.WARMING_UP).sum() < 10**7 / (1024 * 12 * 4)
    assert peak < 150e6


OUT_OF_MEMORY = """
import resource
import msgspec
import numpy as np
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.updates import Updates
from edge_runtime.tracking.tracker import Windower

windower = Windower(msgspec.structs.replace(DEFAULT_SCHEMA, window=1024, period=1.0), {})

def last_status(start):
    ids = [str(start + number) for number in range(100)]
    return windower.push([("", Updates(ids, np.zeros(100), np.ones((100, 12))))]).status[-1]

for start in range(0, 2000, 100):
    last_status(start)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
unlimited = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (used + 10**8, unlimited[1]))
print([last_status(start) for start in range(2000, 4000, 100)][-1])
resource.setrlimit(resource.RLIMIT_AS, unlimited)
print(last_status(4000))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_failed_allocation_refuses_new_tracks_only_while_memory_is_short():
    printed = subprocess.check_output([sys.executable, "-c", OUT_OF_MEMORY], cwd=ROOT, text=True)
    assert list(map(int, printed.split())) == [Status.OVER_LIMIT, Status.WARMING_UP]
