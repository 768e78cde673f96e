import pytest
import torch

from cloud_trainer.fitting.run import Run
from cloud_trainer.generator import memorisation, teachers, train
from cloud_trainer.generator.fidelity import measure_fidelity
from cloud_trainer.generator.memorisation import Memorisation, Neighbours
from cloud_trainer.generator.train import hold_out_pieces, train_generator
from cloud_trainer.settings import with_overrides
from edge_runtime.errors import TrainingError
from tests.support.training import TINY, examples_of, halves, small_schema, small_tracks


@pytest.mark.parametrize("at_once", [teachers.MAX_STACK_WEIGHTS, 1], ids=["stacked", "one by one"])
def test_student_and_teachers_give_each_label_its_own_climb_and_category(at_once, monkeypatch):
    monkeypatch.setattr(teachers, "MAX_STACK_WEIGHTS", at_once)
    longer = {
        "teachers": {"codec_steps": 300, "shared_steps": 150, "learning_rate": 0.01},
        "student": {"steps": 100, "paths": 1000, "path_steps": 150},
    }
    trained = train_generator(
        Run(), examples_of(small_tracks(per_label=100)), with_overrides(TINY, longer)
    )
    labels = torch.arange(600) % 3
    for sample in (trained.generator.sample, trained.sample_teachers):
        windows = sample(labels)
        climbs, low = windows[..., 0].diff().mean(1), (windows[..., 3] == 1).float().mean(1)
        assert (climbs - 20 * labels).abs().median() < 2
        assert low[labels == 0].mean() > 0.7
        assert low[labels > 0].mean() < 0.3


@pytest.mark.parametrize("kept_values", [train.MAX_TRAINING_VALUES, 2000], ids=["all", "subsample"])
def test_two_hundred_labels_train_even_if_some_are_left_without_a_window(kept_values, monkeypatch):
    monkeypatch.setattr(train, "MAX_TRAINING_VALUES", kept_values)
    schema = small_schema(features=["height", "course", "mode"])
    training, held_out = halves(examples_of(small_tracks(labels=200, per_label=6), schema))
    held_out = held_out[held_out.labels > 20]
    generator = train_generator(Run(), training, TINY).generator
    assert generator.sample(torch.arange(200)).isfinite().all()
    fidelity = measure_fidelity(generator.sample(held_out.labels), held_out, training)
    assert fidelity.windows == len(held_out)


@pytest.mark.parametrize(("per_label", "rows"), [(3, 400), (60, 6), (2, 8)])
def test_the_generator_learns_of_every_label_and_is_stopped_by_steps_that_it_never_saw(
    per_label, rows
):
    examples = examples_of(small_tracks(per_label=per_label, rows=rows))
    training, held_out = hold_out_pieces(examples)
    assert len(held_out)
    assert len(training.labels.unique()) == 3
    assert (training.positions - held_out.positions[:, None]).abs().min() >= examples.schema.window
    if rows > 100:
        assert torch.equal(training.groups.unique(), examples.groups.unique())
        assert len(training) > 0.85 * len(examples)


def test_teachers_past_the_limit_are_refused_before_any_training():
    run = Run()
    examples = examples_of(small_tracks())
    wide = with_overrides(TINY, {"teachers": {"width": 4096}})
    with pytest.raises(TrainingError, match=r"over the limit .*teachers\.width"):
        train_generator(run, examples, wide)
    assert not run.curves


def test_distances_do_not_depend_on_how_the_search_is_cut(monkeypatch):
    training = examples_of(small_tracks(rows=9))
    neighbours = Neighbours(training)
    whole = neighbours.distances(training.windows, training.positions)
    monkeypatch.setattr(memorisation, "SEARCHED_VALUES_AT_ONCE", 1000)
    cut = neighbours.distances(training.windows, training.positions)
    torch.testing.assert_close(cut, whole, atol=1e-3, rtol=1e-3)


def test_copies_are_told_from_fresh_windows():
    training, fresh, other = (
        examples_of(small_tracks(per_label=100, seed=seed)) for seed in range(3)
    )
    neighbours = Neighbours(training)
    real = neighbours.distances(training.windows, training.positions)
    assert real.min() > 0
    some_copies = torch.cat([fresh.windows, other.windows, training.windows[:60]])
    assert not Memorisation.of(neighbours.distances(fresh.windows), real).copies
    assert Memorisation.of(neighbours.distances(some_copies), real).copies
    assert Memorisation.of(neighbours.distances(training.windows), real).distance_ratio < 0.1
