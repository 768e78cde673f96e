from dataclasses import replace

import pytest
import torch

from cloud_trainer.data.folds import make_folds
from cloud_trainer.metrics import calibration_error
from cloud_trainer.novelty.distance import fit_distance
from cloud_trainer.recognizer.calibration import calibrate, fit_plausible_sets, fit_scaling, sets_of
from tests.support.training import examples_of, small_tracks


def honest_answers(count):
    logits = 3 * torch.randn(count, 5)
    return logits, logits.softmax(1).multinomial(1)[:, 0]


def test_the_scaling_undoes_overconfidence_and_a_lean_to_one_label():
    logits, labels = honest_answers(20_000)
    lean = torch.tensor([2.0, 0, 0, 0, 0])
    distorted = 2.5 * (logits + lean)
    scaling = fit_scaling(distorted, labels, torch.arange(len(labels)))
    assert scaling.temperature == pytest.approx(2.5, rel=0.05)
    assert (scaling.bias + lean).std() < 0.1
    evenly = torch.full(labels.shape, 1 / len(labels))
    assert calibration_error(distorted.softmax(1), labels, evenly) > 0.1
    assert calibration_error(scaling.probabilities(distorted), labels, evenly) < 0.015


def test_the_scaling_takes_no_notice_of_how_common_the_labels_are():
    logits, labels = honest_answers(40_000)
    kept = (labels > 0) | (torch.rand(len(labels)) < 0.1)
    scaling = fit_scaling(logits[kept], labels[kept], torch.arange(int(kept.sum())))
    assert scaling.bias.abs().max() < 0.2  # under the labels' own shares, it would be near 2


@pytest.mark.parametrize("coverage", [0.9, 0.99])
def test_plausible_sets_cover_each_label_of_fresh_windows_at_the_stated_rate(coverage):
    logits, labels = honest_answers(80_000)
    logits[:, 0] -= 1  # so that it needs a threshold of its own
    known, fresh = logits.softmax(1).chunk(2)
    known_labels, fresh_labels = labels.chunk(2)
    sets = fit_plausible_sets(known, known_labels, torch.arange(len(known)), coverage)
    missed = ~sets_of(fresh, sets).gather(1, fresh_labels[:, None])[:, 0]
    rates = fresh_labels.bincount(missed.double()) / fresh_labels.bincount()
    assert rates.tolist() == pytest.approx([1 - coverage] * 5, rel=0.4)


def test_a_fold_is_calibrated_without_its_own_labels():
    examples = examples_of(small_tracks(per_label=60))
    folds = make_folds(examples, 3, 0)
    logits = torch.randn(len(examples), 3) + 2 * torch.eye(3)[examples.labels]
    own = folds[0].is_held_out
    altered = replace(examples, labels=(examples.labels + own) % 3)
    before = calibrate(logits, folds, 0.9).validated
    after = calibrate(logits, [fold.of(altered) for fold in folds], 0.9).validated
    assert torch.equal(before.probabilities[own], after.probabilities[own])
    assert torch.equal(before.plausible[own], after.plausible[own])
    assert not torch.equal(before.probabilities[~own], after.probabilities[~own])


def test_wrong_units_and_unseen_behaviour_are_unfamiliar_and_fresh_windows_are_not():
    training = examples_of(small_tracks(per_label=200))
    fresh = examples_of(small_tracks(per_label=200, seed=1))
    novelty = fit_distance(training, make_folds(training, 5, 0))

    def unfamiliar(windows):
        return float((novelty(novelty.encoder(windows)) > 1).float().mean())

    in_feet, sinking = fresh.windows.clone(), fresh.windows.clone()
    in_feet[..., 0] *= 3.28
    sinking[..., 0] = sinking[..., 0].flip(1)
    assert unfamiliar(fresh.windows) < 0.02
    assert unfamiliar(in_feet[fresh.labels > 0]) > 0.95
    assert unfamiliar(sinking[fresh.labels > 0]) > 0.95
