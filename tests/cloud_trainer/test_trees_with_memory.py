import numpy as np
import pandas as pd

from cloud_trainer.data.folds import make_folds
from cloud_trainer.experiments.compare import TREES_WITH_MEMORY, peer_answers, score_row
from cloud_trainer.experiments.trees_with_memory import moving_means
from tests.support.training import examples_of, noisy_tracks, sequences_of, small_schema

SCHEMA = small_schema(4, ["height", "course"])


def test_moving_means_agree_with_pandas_and_stay_within_a_track():
    tracks = sequences_of(noisy_tracks([2, 2], 20, seed=0), SCHEMA)
    values = tracks.windows[:, -1].numpy()
    by_track = pd.DataFrame(values).groupby(tracks.tracks().numpy())
    expected = by_track.ewm(alpha=1 - np.exp(-1 / 8)).mean()
    np.testing.assert_allclose(moving_means(values, tracks, 2), expected, rtol=1e-6)


def test_the_peer_with_memory_beats_the_one_without_on_noisy_tracks():
    frame = noisy_tracks([10, 10, 10], 60, seed=0)
    frame.loc[::7, "label"] = None
    folds = make_folds(examples_of(frame, SCHEMA), 2, 0)
    test = sequences_of(noisy_tracks([10, 10, 10], 60, seed=1), SCHEMA)
    answers = peer_answers(folds, sequences_of(frame, SCHEMA), test, seed=0)
    with_memory, without = (score_row(*next(answers), [test]) for _ in range(2))
    assert with_memory.name == TREES_WITH_MEMORY
    assert with_memory.balanced_accuracy > max(0.9, without.balanced_accuracy + 0.15)
    assert with_memory.changes < without.changes / 5
