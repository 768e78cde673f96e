import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cloud_trainer.data.folds import make_folds
from cloud_trainer.data.tracks import read_training
from cloud_trainer.fitting.run import Run
from cloud_trainer.memory.train import track_encoder
from cloud_trainer.novelty.train import scores_along, train_novelty
from cloud_trainer.novelty.units import in_other_units
from cloud_trainer.settings import NoveltySettings
from edge_runtime.features import Angle, Number
from tests.support.training import flights, flights_schema, sequences_of, small_tracks

SETTINGS = NoveltySettings(rows=8000, steps=400)


def trained_on(*frames, window=4):
    training = read_training(pd.concat(frames), flights_schema(window), 50_000)
    folds = make_folds(training.examples, 3, 0)
    novelty = train_novelty(Run(), folds, training.sequences, training.unlabelled, SETTINGS)
    encoder = track_encoder(training.examples)

    def unfamiliar(frame):
        tracks = sequences_of(frame.assign(label="any"), flights_schema(window))
        scores = scores_along(tracks, novelty.of_tracks or novelty.of_windows, encoder)
        return float((scores > 1).float().mean())

    return novelty, unfamiliar


@pytest.mark.parametrize("rows", [4, 16], ids=["one window", "with memory"])
def test_an_unlabelled_kind_between_the_labels_is_unfamiliar_and_known_kinds_are_not(rows):
    labelled = flights({"low": 300, "high": 300}, rows, seed=0)
    known, unknown = flights({"low": 450}, rows, seed=1), flights({"odd": 300}, rows, seed=2)
    fresh = flights({"odd": 100}, rows, seed=3)
    assert trained_on(labelled)[1](fresh) < 0.3

    novelty, unfamiliar = trained_on(labelled, known.assign(label=None), unknown.assign(label=None))
    assert (novelty.of_tracks is None) == (rows == 4)
    assert unfamiliar(fresh) > 0.8
    assert unfamiliar(known) < 0.1
    assert unfamiliar(flights({"low": 100, "high": 100}, rows, seed=4)) < 0.1
    assert novelty.unlike_share == pytest.approx(0.4, abs=0.1)
    assert float((novelty.familiar.labels >= 0).float().mean()) == pytest.approx(0.6, abs=0.1)


def test_unlabelled_tracks_of_one_known_kind_make_nothing_unfamiliar():
    pile = flights({"low": 300}, 30, seed=1)
    novelty, unfamiliar = trained_on(
        flights({"low": 20, "high": 20}, 30, 0), pile.assign(label=None)
    )
    assert novelty.unlike_share < 0.05
    assert unfamiliar(pile) < 0.05


def test_a_known_kind_does_not_stand_out_for_being_rare_among_the_labelled_tracks():
    labelled = flights({"low": 300, "high": 6}, 16, seed=0)
    pile = flights({"high": 300}, 16, seed=1)
    labelled.loc[labelled["label"] == "high", "height"] += 9000
    novelty, _ = trained_on(labelled, pile.assign(label=None, height=pile["height"] + 9000))
    assert len(novelty.of_tracks.discriminators) == 1  # that of units


def test_other_units_are_unfamiliar_even_within_the_training_range():
    _, unfamiliar = trained_on(flights({"low": 60, "high": 60}, 30, seed=0))
    fresh = flights({"high": 100}, 30, seed=1)
    assert unfamiliar(fresh) < 0.03
    assert unfamiliar(fresh.assign(climb=fresh["climb"] * 0.00508)) > 0.9


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from([None, "ft", "KT", "m/s", "furlongs"]), st.integers(0, 99))
def test_every_track_gets_another_unit_in_some_number_and_in_nothing_else(unit, seed):
    torch.manual_seed(seed)
    features = {"height": Number(unit=unit), "course": Angle(), "size": Number()}
    tracks = sequences_of(small_tracks(rows=6), replace(flights_schema(), features=features))
    ratios = (in_other_units(tracks).windows / tracks.windows).nan_to_num(1)
    by_track = ratios.reshape(60, -1, 3)
    np.testing.assert_allclose(by_track, by_track[:, :1].expand_as(by_track), rtol=1e-5)
    assert (ratios[..., 1] == 1).all()
    assert (ratios.log().abs().amax(2) > 0.5).all()
