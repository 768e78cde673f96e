import numpy as np
import pytest
import torch
from torch.nn import functional as F

from cloud_trainer.data.tracks import read_training
from cloud_trainer.novelty.checks import Sample
from cloud_trainer.recognizer.calibration import Validated
from cloud_trainer.report.advice import gain_from_doubling, misread_stretches
from tests.support.training import small_schema, small_tracks


def test_the_costliest_tracks_come_first_and_only_sure_mistakes_are_suspect():
    training = read_training(small_tracks(rows=13), small_schema(), 10_000)
    tracks, origins = training.sequences, training.origins_of_sequences
    ids = np.array(origins.ids)[origins.track]
    probabilities = F.one_hot(tracks.labels).float()
    probabilities[ids == "t3"] = torch.tensor([0.02, 0.03, 0.95])
    probabilities[(ids == "t4") & (origins.times >= 8)] = torch.tensor([0.6, 0.4, 0.0])

    misread = misread_stretches(Validated(tracks, probabilities, probabilities > 0), origins)
    described = [(own.id, own.label, own.other, own.wrong) for own in misread.worst]
    assert described == [("t3", 0, 2, 1.0), ("t4", 1, 0, 0.5)]
    assert misread.worst[0].cost == pytest.approx(1 / 60)
    assert [(own.id, own.start, own.end) for own in misread.suspects] == [("t3", 3, 12)]


@pytest.mark.parametrize(("kinds", "helps"), [(2, False), (60, True)])
def test_more_labels_help_only_while_new_groups_show_something_new(kinds, helps):
    groups = torch.arange(180).repeat_interleave(10)
    kind = groups % kinds
    features = torch.randn(kinds, 6)[kind] + 0.01 * torch.randn(len(groups), 6)
    ones = torch.ones(len(groups))
    folds = 1 + torch.randperm(180)[groups] % 3
    gain = gain_from_doubling(Sample(features, kind % 2, groups, folds, groups, ones, ones > 0), 0)
    assert gain.low > 0 if helps else gain.high < 0.02
