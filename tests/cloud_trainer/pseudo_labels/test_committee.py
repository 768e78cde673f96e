import numpy as np
import pytest
import torch
from torch.nn import functional as F

from cloud_trainer.pseudo_labels.committee import PRIOR_WEIGHTS, combine, weigh_members
from cloud_trainer.pseudo_labels.members import new_members
from cloud_trainer.pseudo_labels.naive_bayes import WeightedNaiveBayes
from tests.support.training import TINY, examples_of, small_tracks


@pytest.mark.parametrize("labels", [2, 5])
@pytest.mark.parametrize("name", new_members(TINY.committee, 0))
def test_every_member_learns_and_gives_probabilities(name, labels):
    fresh = examples_of(small_tracks(labels, seed=1))
    member = new_members(TINY.committee, 0)[name].fit(examples_of(small_tracks(labels, 50)))
    probabilities = member.predict_proba(fresh.windows)
    assert probabilities.shape == (len(fresh), labels)
    torch.testing.assert_close(probabilities.sum(1), torch.ones(len(fresh)))
    assert (probabilities.argmax(1) == fresh.labels).float().mean() > 0.9


def test_naive_bayes_finds_a_band_and_distrusts_noise():
    x = np.random.default_rng(0).random((1300, 6))
    labels = ((x[:, 2] > 0.3) & (x[:, 2] < 0.6)).astype(int)
    model = WeightedNaiveBayes().fit(x[:300], labels[:300], np.ones(300), np.arange(300))
    assert (model.predict_proba(x[300:]).argmax(1) == labels[300:]).mean() > 0.95
    assert model.feature_weights[2] > 2 * np.delete(model.feature_weights, 2).max()


def test_the_member_that_is_right_gets_the_weight():
    examples = examples_of(small_tracks(per_label=200))
    logits = {name: 2 * torch.randn(len(examples), 3) for name in PRIOR_WEIGHTS}
    logits["boosted trees"] = 3 * F.one_hot(examples.labels) + torch.randn(len(examples), 3)
    log_probs = {name: values.log_softmax(1) for name, values in logits.items()}
    weights = weigh_members(log_probs, examples)
    assert (combine(log_probs, weights).argmax(1) == examples.labels).float().mean() > 0.9
    assert weights.pop("boosted trees") > 5 * max(weights.values())
