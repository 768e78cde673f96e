from dataclasses import replace

import torch

from cloud_trainer.cross_validation import train_in_fold, validate_committee
from cloud_trainer.data.folds import make_folds
from cloud_trainer.fitting.run import Run
from cloud_trainer.pseudo_labels import sources
from cloud_trainer.pseudo_labels.committee import combine
from tests.support.training import TINY, examples_of, small_tracks


def test_out_of_fold_answers_come_back_in_the_windows_order():
    examples = examples_of(small_tracks(per_label=30))
    committee = validate_committee(Run(), make_folds(examples, 3, 0), TINY)
    assert (combine(committee.log_probs, committee.weights).argmax(1) == examples.labels).all()


def test_no_model_of_a_fold_learns_that_folds_labels():
    examples = examples_of(small_tracks())
    folds = make_folds(examples, 2, 0)
    own = folds[1].is_held_out
    altered = replace(examples, labels=(examples.labels + own) % 3)
    other_folds = [fold.of(altered) for fold in folds]
    before = validate_committee(Run(), folds, TINY)
    after = validate_committee(Run(), other_folds, TINY)
    for name, log_probs in before.log_probs.items():
        assert torch.equal(log_probs[own], after.log_probs[name][own]), name
        assert not torch.equal(log_probs[~own], after.log_probs[name][~own]), name
    assert torch.equal(before.synthetic[1].windows, after.synthetic[1].windows)
    first, second = (
        train_in_fold(Run(), fold, before.synthetic[1], TINY.recognizer).predict(examples.windows)
        for fold in (folds[1], other_folds[1])
    )
    assert torch.equal(first, second)


def test_checkpointed_labels_are_not_given_to_other_windows(tmp_path, monkeypatch):
    folds = make_folds(examples_of(small_tracks()), 2, 0)

    def targets(run):
        return validate_committee(run, folds, TINY).synthetic[0].targets

    before = targets(Run(checkpoints=tmp_path))
    monkeypatch.setattr(sources, "SHIFT", 2.0)
    for checkpoint in tmp_path.glob("member-recognizer*"):  # it learnt from the earlier windows
        checkpoint.unlink()
    after = targets(Run(checkpoints=tmp_path))
    assert not torch.equal(after, before)
    assert torch.equal(after, targets(Run()))
