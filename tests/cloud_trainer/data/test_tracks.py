import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cloud_trainer.data import tracks as tracks_module
from cloud_trainer.data.change_limits import learn_change_limits
from cloud_trainer.data.tracks import read_test, read_training, resample
from edge_runtime.errors import DataError
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tracking import tracker
from edge_runtime.tracking.batches import time_order, window_batches
from tests.support.training import examples_of, irregular_tracks, small_schema, small_tracks


def served(table, schema, limits):
    """Each step's first row, and its last window."""
    by_step = {}
    for rows, batch in window_batches(table, tracker.Windower(schema, limits), time_order(table)):
        for row, index in zip(rows, batch.window_of_row, strict=True):
            if index >= 0:
                step = (table.track[row], *batch.places[["origin", "step"]][index].item())
                by_step[step] = (by_step.get(step, [row])[0], batch.windows[index])
    return dict(by_step.values())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), window=st.integers(1, 8), batch=st.sampled_from([1, 3, 4096]))
def test_the_windows_are_those_that_serving_makes(seed, window, batch):
    schema = replace(small_schema(window), max_gap=15.0)
    frame, clean = irregular_tracks(seed)
    table = read_tracks(frame, schema, labelled=True)
    limits = learn_change_limits(read_tracks(clean, schema), schema)
    expected = served(table, schema, limits)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracker, "MAX_BATCH_ROWS", batch)
        tracks = resample(table, schema, limits)
    ends = np.flatnonzero(tracks.steps["row"] >= 0)
    examples = tracks.gather(ends)
    assert tracks.steps["row"][ends].tolist() == list(expected)
    np.testing.assert_array_equal(examples.windows, list(expected.values()))
    np.testing.assert_array_equal(examples.labels, table.label[list(expected)])
    np.testing.assert_array_equal(examples.groups, table.group[list(expected)])


@pytest.mark.parametrize("max_bytes", [5000, 20_000])
def test_past_the_bound_some_windows_of_every_track_are_kept_whole(monkeypatch, max_bytes):
    schema = replace(small_schema(), max_gap=15.0)
    table = read_tracks(irregular_tracks(0, rows=500)[0], schema, labelled=True)
    monkeypatch.setattr(tracker, "MAX_BATCH_ROWS", 7)
    whole = resample(table, schema, {})
    monkeypatch.setattr(tracks_module, "MAX_BYTES", max_bytes)
    thinned = resample(table, schema, {})
    assert thinned.steps.nbytes <= max_bytes

    ends = thinned.labelled_ends()
    kept = thinned.gather(ends)
    expected = whole.gather(np.flatnonzero(np.isin(whole.steps["row"], thinned.steps["row"][ends])))
    assert len(kept.groups.unique()) == 4
    assert torch.equal(kept.windows, expected.windows)
    assert torch.equal(kept.later_labels, expected.later_labels)
    assert torch.equal(kept.later_steps[kept.has_future()], expected.later_steps[kept.has_future()])


@pytest.mark.parametrize(("window", "rows", "spacing"), [(1024, 5000, 1), (6, 100, 80_000)])
def test_long_windows_and_long_gaps_take_little_memory(window, rows, spacing):
    frame = small_tracks(labels=2, per_label=4, rows=rows)
    frame["time"] *= spacing
    schema = replace(small_schema(window), max_gap=86_400.0)
    tracemalloc.start()
    examples = read_training(frame, schema, 200_000).examples
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 150e6  # every window, or every step, would take over 600 MB
    assert len(examples) > 700


def test_a_window_takes_its_last_steps_label_and_unlabelled_rows_give_history():
    frame = small_tracks(labels=1, per_label=1, rows=7)
    frame["label"] = [None, None, None, "a", None, "b", "b"]
    examples = examples_of(frame)
    assert [examples.names[label] for label in examples.labels] == ["a", "b", "b"]
    assert examples.windows[0, :, 0].tolist() == pytest.approx(frame["height"][:4].tolist())
    assert examples.later_labels.tolist() == [[-1, 1, 1], [1, -1, -1], [-1, -1, -1]]
    assert examples.later_steps[0, :, 0].tolist() == pytest.approx(frame["height"][4:].tolist())


@pytest.mark.parametrize("window", [1, 2, 4])
@pytest.mark.parametrize("spacing", [2, 3, 5, 6, 40])
def test_rows_sparser_than_the_period_still_have_later_steps(window, spacing):
    times = spacing * np.arange(10.0)
    frame = pd.DataFrame({"id": "a", "time": times, "height": 10 * times, "label": "climb"})
    frame.loc[5:, "label"] = "cruise"
    examples = examples_of(frame, replace(small_schema(window, ["height"]), max_gap=50.0))
    continuing = examples[examples.has_future()]
    assert len(continuing) >= len(examples) - 2
    now = continuing.windows[:, -1, 0, None] / 10
    later = now + torch.arange(1, 4)
    torch.testing.assert_close(continuing.later_steps[..., 0], 10 * later)
    assert torch.equal(continuing.later_labels, (later >= times[5]).long())


def test_later_steps_and_overlaps_stay_within_a_track():
    examples = examples_of(small_tracks(labels=2, per_label=3, rows=8))
    assert examples.has_future().sum() == 6 * 2
    near = (examples.positions[:, None] - examples.positions).abs() < 4
    assert (examples.groups[:, None] == examples.groups)[near].all()


def test_tracks_shorter_than_the_window_are_named_as_the_cause():
    with pytest.raises(DataError, match=r"no track has a labelled window of 4 steps.*180"):
        examples_of(small_tracks(rows=3))


def test_test_labels_are_numbered_as_the_models_and_one_that_it_lacks_is_named():
    names = ("kind 02", "other", "kind 00", "kind 01")
    assert read_test(small_tracks(), small_schema(), names).label[:12:4].tolist() == [2, 3, 0]
    with pytest.raises(DataError, match="not trained on the label 'kind 02'"):
        read_test(small_tracks(), small_schema(), ("kind 00", "kind 01"))
