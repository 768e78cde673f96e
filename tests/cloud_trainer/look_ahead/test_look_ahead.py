import numpy as np
import pandas as pd
import torch

from cloud_trainer.data.features import wrap
from cloud_trainer.data.folds import make_folds
from cloud_trainer.data.tracks import read_training
from cloud_trainer.fitting.run import Run
from cloud_trainer.look_ahead.train import train_look_ahead, with_scores
from cloud_trainer.recognizer.calibration import Validated
from cloud_trainer.settings import LookAheadSettings
from tests.support.training import examples_of, small_schema, small_tracks


def trained_on(frame, unlabelled=None):
    """The look-ahead, scored as it goes on from answers that are all right; and those windows."""
    examples = examples_of(frame)
    fold = make_folds(examples, 2, 0)[0]
    right = torch.eye(len(examples.names))[examples.labels]
    settings = LookAheadSettings(width=8, steps=800, batch=64, learning_rate=0.02)
    answers = Validated(examples, right, right.bool())
    trained = with_scores(train_look_ahead(Run(), fold, settings, unlabelled), fold, answers)
    return trained, fold.held_out()


def test_the_forecast_beats_both_guesses():
    scores = trained_on(small_tracks(rows=12))[0].scores
    course = scores.features["course"]
    assert scores.features["size"].beats_both
    assert course.forecaster[2] < 0.5 < course.nothing_changes[0]
    assert scores.near_a_change is None


def test_a_change_that_can_be_foreseen_is_foreseen():
    frame = small_tracks(labels=1, per_label=120, rows=16)
    start = np.random.default_rng(0).uniform(1400, 2200, 120).repeat(16)
    frame["height"] = start - 100 * frame["time"].clip(upper=13)
    frame["label"] = np.where(frame["height"] < 1000, "landing", "descending")
    trained, held_out = trained_on(frame)
    assert min(trained.scores.near_a_change.look_ahead) > 0.7
    assert trained.scores.near_a_change.stays_as_recognized[2] < 0.2
    ahead, _ = trained.model.predict(held_out.windows, torch.rand(len(held_out), 2).softmax(1))
    torch.testing.assert_close(ahead.sum(-1), torch.ones(len(held_out), 3))


def test_where_labels_never_change_it_keeps_to_the_answer_that_it_is_given():
    trained, held_out = trained_on(small_tracks(rows=12))
    given = (held_out.labels + 1) % 3
    ahead, _ = trained.model.predict(held_out.windows, torch.eye(3)[given])
    assert (ahead.argmax(2) == given[:, None]).all()


def test_the_forecaster_learns_from_unlabelled_tracks_too():
    def turning(turns, seed):
        frame = small_tracks(rows=12, seed=seed)
        frame["course"] = (np.resize(turns, 60).repeat(12) * frame["time"]) % 360
        return frame.assign(id=frame["id"] + f" of {seed}")

    others = turning(np.linspace(-20, 20, 60), seed=1)
    frame = pd.concat([turning([1, 2], seed=0), others.assign(label=None)])
    fresh = examples_of(turning([-15, 15], seed=2))
    fresh = fresh[fresh.has_future()]

    def error(unlabelled):
        model = trained_on(frame, unlabelled)[0].model
        _, forecast = model.predict(fresh.windows, torch.eye(3)[fresh.labels])
        return wrap(forecast - fresh.later_steps)[..., 2].abs().mean()

    assert error(read_training(frame, small_schema(), 10_000).unlabelled) < error(None) / 2


def test_short_tracks_give_no_look_ahead():
    assert trained_on(small_tracks(rows=6))[0] is None
