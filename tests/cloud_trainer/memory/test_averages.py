import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cloud_trainer.data.change_limits import learn_change_limits
from cloud_trainer.data.tracks import resample
from cloud_trainer.memory.averages import averages_along, choose_averaging
from edge_runtime import Model, Tracker
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tracking import tracker
from edge_runtime.tracking.batches import time_order, window_batches
from tests.support.toy import toy_bundle, toy_memory
from tests.support.training import irregular_tracks, small_schema


def served_averages(table, bundle):
    """By each step's first row, the averages that went with its last window."""
    by_step = {}
    with Model(bundle) as model:
        for rows, batch in window_batches(table, Tracker(model), time_order(table)):
            for row, index in zip(rows, batch.window_of_row, strict=True):
                if index >= 0:
                    step = (table.track[row], *batch.places[["origin", "step"]][index].item())
                    by_step[step] = (by_step.get(step, [row])[0], batch.averages[index])
    return dict(by_step.values())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    window=st.integers(1, 8),
    period=st.sampled_from([0.3, 1.0, 2.0]),
    batch=st.sampled_from([7, 100, 4096]),
)
def test_training_sees_the_averages_that_a_tracker_makes(seed, window, period, batch):
    schema = replace(small_schema(window), period=period, max_gap=15.0)
    frame, clean = irregular_tracks(seed)
    table = read_tracks(frame, schema, labelled=True)
    limits = learn_change_limits(read_tracks(clean, schema), schema)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracker, "MAX_BATCH_ROWS", batch)
        tracks = resample(table, schema, limits)
    sequences = tracks.test_sequences()
    averaging = choose_averaging(tracks.test_examples())
    memory = replace(toy_memory(schema), averaging=averaging)
    bundle = toy_bundle(schema, memory=memory, change_limits=limits)

    expected = served_averages(table, bundle)
    rows = tracks.steps["row"][sequences.positions.numpy()]
    assert sorted(rows) == sorted(expected)
    served = [expected[row] for row in rows]
    np.testing.assert_allclose(averages_along(sequences, averaging), served, rtol=1e-4, atol=1e-4)
