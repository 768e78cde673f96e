from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest

from cloud_trainer.data import change_limits
from cloud_trainer.data.change_limits import learn_change_limits
from cloud_trainer.data.simulator import simulate
from edge_runtime.answers import Status, is_answered
from edge_runtime.features import Number
from edge_runtime.schema import DEFAULT_SCHEMA, Schema
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tracking.batches import time_order, window_batches
from edge_runtime.tracking.tracker import Windower

SIMULATED = msgspec.structs.replace(DEFAULT_SCHEMA, period=5.0)
ONE = Schema(id="id", time="time", label="label", window=6, period=1.0, features={"x": Number()})


def table_of(tracks, labels="a", seconds=1.0):
    """From [tracks, rows] values."""
    track, row = np.indices(tracks.shape).reshape(2, -1)
    label = np.broadcast_to(labels, len(tracks))[track]
    frame = pd.DataFrame({"id": track, "time": row * seconds, "x": tracks.ravel(), "label": label})
    return read_tracks(frame, ONE, labelled=True)


def doubted_share(table, schema, limits):
    batches = window_batches(table, Windower(schema, limits), time_order(table))
    status = np.concatenate([batch.status for _, batch in batches])
    return (status == Status.UNFAMILIAR).sum() / is_answered(status).sum()


def walks(seed, shape=(40, 200)):
    return np.random.default_rng(seed).normal(size=shape).cumsum(axis=1)


def test_other_tracks_pass_but_not_two_under_one_id():
    training, fresh = (
        read_tracks(simulate(700, seed), SIMULATED, labelled=True) for seed in (0, 1)
    )
    limits = learn_change_limits(training, SIMULATED)
    assert list(limits) == list(SIMULATED.features)[:8]
    assert doubted_share(fresh, SIMULATED, limits) < 0.01
    paired = replace(fresh, track=fresh.track // 2, times=fresh.times + 2 * (fresh.track % 2))
    together = fresh.times < 60  # every track is that long
    paired = replace(paired, times=np.where(together, paired.times, np.nan))
    assert doubted_share(paired, SIMULATED, limits) == 1


def test_wild_values_in_the_training_tracks_hardly_loosen_the_limit():
    clean = walks(0)
    wild = np.where(np.random.default_rng(1).random(clean.shape) < 0.004, 5000, clean)
    limit, loosened = (learn_change_limits(table_of(each), ONE)["x"].max for each in (clean, wild))
    assert 4 < limit < 8
    assert loosened == pytest.approx(limit, rel=0.15)


def test_a_rare_labels_manoeuvres_pass_even_in_a_sample(monkeypatch):
    monkeypatch.setattr(change_limits, "MAX_ROWS", 4000)
    tracks = walks(0, (400, 200))
    tracks[-6:] *= 30
    limits = learn_change_limits(table_of(tracks, ["calm"] * 394 + ["agile"] * 6), ONE)
    assert doubted_share(table_of(30 * walks(1)), ONE, limits) < 0.02


@pytest.mark.parametrize("kind", ["noise", "switching", "flicker"])
def test_features_that_are_no_smooth_motion_are_seldom_doubted(kind):
    def tracks(seed):
        random = np.random.default_rng(seed)
        noise = random.normal(size=(40, 300))
        if kind == "switching":
            return ((random.random(noise.shape) < 0.03) * noise * 100).cumsum(axis=1)
        return noise if kind == "noise" else 25.0 * (noise > 0)

    limits = learn_change_limits(table_of(tracks(0)), ONE)
    assert doubted_share(table_of(tracks(1)), ONE, limits) < 0.02


def test_limits_from_dense_rows_allow_for_sparser_ones():
    climbs = np.arange(400.0) * np.linspace(0.5, 1, 20)[:, None]
    limits = learn_change_limits(table_of(climbs, seconds=0.1), ONE)
    assert doubted_share(table_of(climbs[:, ::10]), ONE, limits) == 0


@pytest.mark.parametrize("tracks", [np.ones((50, 50)), walks(0, (3, 20)), walks(0, (200, 1))])
def test_too_few_changes_give_no_limit(tracks):
    assert learn_change_limits(table_of(tracks), ONE) == {}
