import numpy as np
import pytest
import torch
from sklearn.metrics import (
    balanced_accuracy_score,
    confusion_matrix,
    precision_recall_fscore_support,
)
from torch.nn import functional as F

from cloud_trainer.generator.fidelity import measure_fidelity, round_like
from cloud_trainer.metrics import balanced_accuracy, changes_per_100, score
from tests.support.training import examples_of, small_tracks


def scores_of(probabilities, examples):
    plausible = probabilities > 0.1
    return score(probabilities, plausible, examples.labels, examples.groups, examples.names)


def test_scores_agree_with_scikit_learn():
    examples = examples_of(small_tracks(per_label=60))[torch.arange(20, 180)]
    probabilities = (2 * F.one_hot(examples.labels) + 1.5 * torch.randn(160, 3)).softmax(1)
    truth, answered = examples.labels.numpy(), probabilities.argmax(1).numpy()
    scores = scores_of(probabilities, examples)
    assert scores.confusion == confusion_matrix(truth, answered).tolist()
    assert scores.balanced_accuracy == pytest.approx(balanced_accuracy_score(truth, answered))
    assert balanced_accuracy(probabilities.argmax(1), examples.labels) == pytest.approx(
        scores.balanced_accuracy
    )
    ours = [
        [label.precision.value, label.recall.value, label.f1.value]
        for label in scores.labels.values()
    ]
    np.testing.assert_allclose(
        np.transpose(ours), precision_recall_fscore_support(truth, answered)[:3]
    )
    low, high = scores.accuracy_interval
    assert high - low == pytest.approx(
        3.92 * np.sqrt(scores.accuracy * (1 - scores.accuracy) / 160), rel=0.2
    )


def test_more_windows_of_the_same_tracks_do_not_narrow_the_interval():
    examples = examples_of(small_tracks())
    probabilities = torch.randn(len(examples), 3).softmax(1)
    rows = torch.arange(len(examples)).repeat(30)
    once = scores_of(probabilities, examples)
    repeated = scores_of(probabilities[rows], examples[rows])
    assert repeated.accuracy_interval == pytest.approx(once.accuracy_interval)


@pytest.mark.parametrize("wrong", [0, 7, 100])
@pytest.mark.parametrize(("groups", "width"), [(1, 0.97), (2, 0.8), (10, 0.3)])
def test_few_groups_give_wide_intervals_however_well_they_agree(groups, width, wrong):
    rows = torch.arange(100 * groups)
    labels = rows % 2
    answers = F.one_hot(labels ^ (rows % 100 < wrong))
    scores = score(answers.float(), answers.bool(), labels, rows // 100, ["a", "b"])
    assert scores.accuracy == pytest.approx(1 - wrong / 100)
    intervals = [scores.accuracy_interval, scores.balanced_accuracy_interval]
    for label in scores.labels.values():
        intervals += [(part.low, part.high) for part in (label.precision, label.recall, label.f1)]
    assert min(high - low for low, high in intervals) > width


def test_a_label_from_one_group_has_a_wide_interval_among_many_groups():
    groups = torch.arange(500).repeat(10)
    labels = (groups == 0).long()
    answers = F.one_hot(labels)
    by_label = score(answers.float(), answers.bool(), labels, groups, ["common", "rare"]).labels
    assert by_label["common"].recall.low > 0.99
    assert by_label["rare"].recall.low < 0.05


def test_fidelity_tells_a_wrong_source_from_the_true_one():
    training, real, fresh = (
        examples_of(small_tracks(per_label=150, seed=seed)) for seed in range(3)
    )
    true = measure_fidelity(fresh.windows, real, training)
    wrong = measure_fidelity(fresh.windows * torch.tensor([1.5, 1, 1, 1, 1]), real, training)
    assert true.auc == pytest.approx(0.5, abs=0.08)
    assert true.distance_ratio == pytest.approx(1, abs=0.1)
    assert wrong.auc > 0.95
    assert wrong.mmd > 5 * abs(true.mmd)


def test_generated_values_are_rounded_to_the_decimals_or_digits_of_the_real_ones():
    real = np.array([[[10.1, 0.00123, 0.123456789], [2500.7, 456.0, 9.87654321]]], np.float32)
    rounded = round_like(np.array([[[3.14159, 3141.59, 3.14159274]]], np.float32), real)
    assert rounded.ravel().tolist() == pytest.approx([3.1, 3140, 3.14159274], rel=1e-7)


def test_calibration_and_sets_are_scored_under_the_prior_and_each_label_has_its_coverage():
    labels = (torch.arange(100) < 10).long()
    even = torch.tensor([[0.501, 0.499]]).expand(100, 2)
    columns = (even, even > 0.5, labels, torch.arange(100), ["common", "rare"])
    as_they_occur, equally = score(*columns), score(*columns, prior=(0.5, 0.5))
    assert as_they_occur.calibration_error == pytest.approx(0.399)
    assert as_they_occur.set_coverage == pytest.approx(0.9)
    assert equally.calibration_error == pytest.approx(0.001, abs=1e-6)
    assert equally.set_coverage == pytest.approx(0.5)
    assert [label.set_coverage for label in equally.labels.values()] == [1, 0]


def test_changes_are_counted_only_within_a_track():
    answered = torch.tensor([0, 0, 1, 2, 2, 2])
    assert changes_per_100(answered, torch.tensor([0, 0, 0, 1, 1, 1])) == 25
    assert changes_per_100(answered, torch.arange(6)) == 0
