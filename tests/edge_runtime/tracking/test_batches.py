import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.answers import Answers
from edge_runtime.arrays import spans
from edge_runtime.tables.table import TrackTable
from edge_runtime.tracking import batches


def table_of(track, times):
    ids = list(map(str, range(track.max() + 1)))
    return TrackTable(track, ids, times, np.arange(len(track))[:, None], track, [], track, ids)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    disorder=st.sampled_from([0, 3, 1000]),
    room=st.sampled_from([2, 100]),
    batch=st.integers(1, 8),
)
def test_tracks_go_in_time_order_and_answers_come_back_in_the_tables(seed, disorder, room, batch):
    random = np.random.default_rng(seed)
    times = (np.arange(300) + disorder * random.normal(size=300)).round() // 2
    times[random.random(300) < 0.01 * (seed % 2)] = np.nan
    table = table_of(random.integers(-1, 5, 300), times)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PIECE_ROWS", "MAX_BATCH_ROWS", "_ROWS_AT_ONCE"):
            patch.setattr(batches, name, 8)
        order = batches.near_order(table, room)
        numbered = Answers(order, order[:, None], order[:, None])
        answered = (numbered[span] for span in spans(0, 300, batch))
        parts = list(batches.in_parts(table, order, answered))
    by_track = order[table.track[order].argsort(kind="stable")]
    np.testing.assert_array_equal(by_track, batches.time_order(table))
    assert (room == 2) == np.array_equal(order, by_track)
    np.testing.assert_array_equal(np.concatenate([part.values for part, _ in parts]), table.values)
    for part, answers in parts:
        np.testing.assert_array_equal(answers.probabilities, part.values)
