import numpy as np
import pytest
import torch
from msgspec.structs import replace

from cloud_trainer.data import tracks as tracks_module
from cloud_trainer.data.sequences import made_up
from cloud_trainer.data.tracks import resample
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tracking import tracker
from tests.support.training import irregular_tracks, sequences_of, small_schema, small_tracks

SCHEMA = replace(small_schema(), max_gap=15.0)
GROUPS = torch.arange(4)


@pytest.fixture(scope="module")
def table():
    return read_tracks(irregular_tracks(0, rows=2000)[0], SCHEMA, labelled=True)


def rows_of(tracks, sequences):
    return tracks.steps["row"][sequences.positions.numpy()]


def assert_pieces_of(whole, tracks, pieces):
    """A window follows the one that it followed, as long after, or else it begins a track."""
    every = whole.sequences(GROUPS, 10**9)
    place_of_row = {row: place for place, row in enumerate(rows_of(whole, every))}
    places = torch.tensor([place_of_row[row] for row in rows_of(tracks, pieces)])
    follows = places.diff(prepend=torch.tensor([-2])) == 1
    assert torch.equal(pieces.elapsed, every.elapsed[places].where(follows, torch.inf))
    assert torch.equal(pieces.windows, every.windows[places])
    assert torch.equal(pieces.labels, every.labels[places])
    assert pieces.elapsed.isfinite().double().mean() > 0.7


def test_elapsed_counts_steps_across_gaps_and_unlabelled_windows_stay():
    frame = small_tracks(labels=2, per_label=1, rows=10)
    frame["time"] = [0, 1, 2, 3, 4, 7, 50, 51, 52, 53] * 2
    frame.loc[4, "label"] = None
    sequences = sequences_of(frame, SCHEMA)
    assert sequences.elapsed.tolist() == [np.inf, 1, 3, 46] * 2
    assert sequences.labels.tolist() == [0, -1, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("limit", [300, 1500])
def test_thinning_keeps_pieces_of_every_track_within_the_limit(table, limit):
    tracks = resample(table, SCHEMA, {})
    pieces = tracks.sequences(GROUPS, limit)
    assert limit <= len(pieces) < 1.05 * limit
    assert len(pieces.groups.unique()) == 4
    assert_pieces_of(tracks, tracks, pieces)


@pytest.mark.parametrize("max_bytes", [100_000, 400_000])
def test_halving_keeps_pieces_too(table, monkeypatch, max_bytes):
    whole = resample(table, SCHEMA, {})
    monkeypatch.setattr(tracker, "MAX_BATCH_ROWS", 50)
    monkeypatch.setattr(tracks_module, "MAX_BYTES", max_bytes)
    halved = resample(table, SCHEMA, {})
    assert halved.steps.nbytes <= max_bytes < whole.steps.nbytes
    assert_pieces_of(whole, halved, halved.sequences(GROUPS, 10**9))


def test_test_tracks_are_whole_or_else_cut_without_regard_to_labels(monkeypatch):
    frame = small_tracks(labels=1, per_label=500, rows=23)
    frame["label"] = np.where(frame.index < 23 * 50, "rare", "common")
    tracks = resample(read_tracks(frame, SCHEMA, labelled=True), SCHEMA, {})
    assert tracks.test_sequences().tracks().bincount().tolist() == [20] * 500
    monkeypatch.setattr(tracks_module, "MAX_VALUES", 70_000)
    some = tracks.test_sequences()
    assert len(some) == pytest.approx(2000, rel=0.05)
    assert some.labels.bincount().min() / len(some) == pytest.approx(0.1, abs=0.03)


def test_made_up_tracks_change_their_label_only_where_they_are_joined():
    real = sequences_of(small_tracks(rows=30))
    before = real.elapsed.clone()
    assert not made_up(real, 2000, joined=0).changes_of_label().any()
    joined = made_up(real, 2000, joined=0.5)
    assert joined.changes_of_label().sum() > 10
    assert 2000 <= len(joined) < 2030
    assert torch.equal(real.elapsed, before)


def test_a_few_tracks_stay_whole_under_a_long_window():
    sequences = sequences_of(small_tracks(labels=2, per_label=3, rows=500), small_schema(48))
    assert sequences.tracks().bincount().tolist() == [453] * 6
