"""What the product is for: freshly trained bundles, scored as they ship, on other tracks."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from msgspec.structs import replace

from cloud_trainer import distill, evaluate, simulate
from cloud_trainer.data.folds import make_folds
from cloud_trainer.data.tracks import read_training
from cloud_trainer.experiments.baselines import baseline_answers
from cloud_trainer.metrics import balanced_accuracy, calibration_error, changes_per_100
from cloud_trainer.settings import PRESETS, with_overrides
from edge_runtime import Model, recognize
from edge_runtime.features import Number
from tests.support.training import (
    TINY,
    examples_of,
    flattened,
    flights,
    flights_schema,
    noisy_tracks,
    small_schema,
)

SCHEMA = small_schema(4, ["height", "course"])
THOROUGH = with_overrides(
    TINY,
    {
        "max_windows": 10_000,
        "committee": {"trees": 30, "windows": 3000},
        "recognizer": {"real_steps": 300, "steps": 300},
        "novelty": {"width": 32, "rows": 8000, "steps": 400, "batch": 256},
        "memory": {"rows": 3000, "trees": 20, "steps": 300, "learning_rate": 0.01},
    },
)


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def level_tracks(heights, labels, rows, seed):
    """A track for each height, which it holds along a course of its own."""
    rng = np.random.default_rng(seed)
    track, time = np.divmod(np.arange(len(heights) * rows), rows)
    return pd.DataFrame(
        {
            "id": track,
            "time": time,
            "height": heights[track] + rng.normal(0, 1, len(track)),
            "course": rng.uniform(0, 360, len(heights))[track],
            "label": labels[track],
        }
    )


def whole_windows(bundle, frame):
    """The figures of the recognizer, which sees each window alone."""
    examples = examples_of(frame, bundle.manifest.schema)
    with Model(bundle) as model:
        probabilities = torch.from_numpy(model.recognize(examples.windows).probabilities)
    answered = probabilities.argmax(1)
    return SimpleNamespace(
        accuracy=balanced_accuracy(answered, examples.labels),
        calibration_error=calibration_error(probabilities, examples.labels, examples.weights()),
        changes=changes_per_100(answered, examples.groups),
    )


@pytest.mark.timeout(900)
def test_the_quick_preset_learns_from_scarce_tracks():
    training = simulate(140, seed=0)
    fresh = simulate(1500, seed=1)
    bundle = distill(training, settings="quick")
    scores = evaluate(bundle, fresh)
    assert scores.balanced_accuracy > 0.9
    assert scores.set_coverage > PRESETS["quick"].coverage - 0.03
    assert scores.mean_set_size < 2
    assert scores.calibration_error < 0.04
    assert scores.unfamiliar < 0.02
    assert min(scores.look_ahead.all_windows.look_ahead) > 0.85
    distance = scores.look_ahead.features["distance"]
    assert distance.forecaster[2] < distance.nothing_changes[2] / 3

    examples, tested = (read_training(data, None, 50_000).examples for data in (training, fresh))
    for name, answers in baseline_answers(make_folds(examples, 3, 0), tested.windows, seed=0):
        assert scores.balanced_accuracy > balanced_accuracy(answers, tested.labels) - 0.01, name

    # Memory must not hide a broken recognizer, generator or committee.
    with Model(bundle) as model:
        by_window = torch.from_numpy(model.recognize(tested.windows).probabilities.argmax(1))
    assert balanced_accuracy(by_window, tested.labels) > 0.88
    quality = bundle.manifest.quality
    assert quality["recognizer"]["committee_balanced_accuracy"] > 0.88
    assert quality["generator"]["fidelity"]["auc"] < 0.9
    assert bundle.manifest.omitted == {}


def test_the_standard_preset_is_the_quick_one_with_more_training():
    standard = flattened(PRESETS["standard"])
    for key, quick in flattened(PRESETS["quick"]).items():
        assert standard[key] >= quick if isinstance(quick, int) else standard[key] == quick, key


def test_labels_dealt_at_random_by_group_validate_at_chance_and_lose_their_confidence():
    marks = {f"mark {index}": Number() for index in range(12)}  # by which to learn a track by heart

    def tracks(count, seed):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.resize(["a", "b", "c"], count))
        frame = level_tracks(rng.uniform(0, 9000, count), labels, rows=12, seed=seed)
        return frame.assign(**{name: rng.normal(size=count)[frame["id"]] for name in marks})

    training = tracks(90, seed=0)
    schema = replace(SCHEMA, features=SCHEMA.features | marks)
    bundle = distill(training, schema=schema, settings=THOROUGH, generator=False)
    quality = bundle.manifest.quality["recognizer"]
    members = [member["balanced_accuracy"] for member in quality["committee"].values()]
    answers = [quality["scores"], bundle.manifest.quality["memory"]["scores"]]
    validated = [*members, *(scores["balanced_accuracy"] for scores in answers)]
    assert max(*validated, quality["committee_balanced_accuracy"]) < 0.5
    assert whole_windows(bundle, training).accuracy > 0.8  # so a leak would show

    # The networks are sure of their guesses, and only their calibration takes that back.
    fresh = tracks(900, seed=1)
    assert whole_windows(bundle, fresh).calibration_error < 0.15
    along_tracks = evaluate(bundle, fresh)
    assert along_tracks.calibration_error < 0.15
    assert along_tracks.set_coverage > THOROUGH.coverage - 0.05


def test_a_label_20_times_rarer_keeps_its_coverage():
    def tracks(common, rare, seed):
        # The rare label is the hard one: it flies at any height, the common one's too.
        rng = np.random.default_rng(seed)
        heights = np.concatenate([rng.normal(5000, 100, common), rng.uniform(0, 10_000, rare)])
        return level_tracks(heights, np.repeat(["common", "rare"], [common, rare]), 4, seed)

    bundle = distill(tracks(8000, 400, seed=0), schema=SCHEMA, settings=THOROUGH, generator=False)
    for counts in [(2000, 0), (0, 2000)]:
        assert evaluate(bundle, tracks(*counts, seed=1)).set_coverage > THOROUGH.coverage - 0.03


def test_a_pile_and_a_sheet_give_a_bundle_that_knows_none_of_these(tmp_path, caplog):
    caplog.set_level("INFO")
    pile = flights({"low": 80, "high": 80, "odd": 80}, 30, seed=0)
    truth = pile.drop_duplicates("id")[["id", "label"]]
    sheet = truth[truth["label"] != "odd"].groupby("label").head(40)
    sheet.iloc[0] = ["0-0", "high"]
    pile.loc[pile["id"] == "0-0", "height"] -= pile["height"][0] - 3500
    options = {"schema": flights_schema(), "settings": THOROUGH, "generator": False}
    bundle = distill(pile.drop(columns="label"), labels=sheet, out=tmp_path / "m.iderdl", **options)

    fresh = flights({"low": 50, "high": 50, "odd": 50}, 30, seed=1)
    status = recognize(bundle, fresh)["status"]
    unfamiliar = (status == "unfamiliar")[status != "warming_up"].groupby(fresh["label"]).mean()
    assert unfamiliar["odd"] > 0.8
    assert unfamiliar.drop("odd").max() < 0.1
    share = bundle.manifest.quality["unlabelled"]["unlike_share"]
    assert share == pytest.approx(0.5, abs=0.1)
    assert f"{share:.0%} of the unlabelled tracks are unlike" in caplog.text
    page = (tmp_path / "m.run" / "report.html").read_text()
    assert "<th>0-0</th>" in page.partition('id="suspects"')[2]
    assert "0-0" not in repr(bundle.manifest)


@pytest.fixture(scope="module")
def noisy_bundle():
    """Trained on tracks that never change their label, with one label five times as common."""
    torch.set_num_threads(1)
    training = noisy_tracks([150, 30, 30], 40, seed=0)
    return distill(training, schema=SCHEMA, settings=THOROUGH, generator=False)


def test_memory_beats_the_window_alone_and_flickers_less(noisy_bundle):
    fresh = noisy_tracks([50, 50, 50], 80, seed=1)
    alone = whole_windows(noisy_bundle, fresh)
    with_memory = evaluate(noisy_bundle, fresh)
    assert with_memory.accuracy > alone.accuracy + 0.12
    assert with_memory.changes < alone.changes / 4


def test_memory_follows_two_tracks_joined_under_one_id(noisy_bundle):
    rows = 120
    apart = noisy_tracks([50, 50, 50], rows, seed=1)
    apart["course"] -= apart.groupby("id")["course"].transform("mean")  # no jump marks the join
    is_second = apart["id"] >= 75  # and so it has another label than the one that it follows
    joined = apart.assign(id=apart["id"] % 75, time=apart["time"] + rows * is_second)

    def accuracy_after_the_join(frame):
        right = recognize(noisy_bundle, frame)["intention"] == frame["label"]
        windows_after = apart["time"] // SCHEMA.window
        return right[is_second & (windows_after == 10)].mean()

    assert accuracy_after_the_join(joined) > accuracy_after_the_join(apart) - 0.05


def test_calibration_under_the_stated_prior_and_each_labels_coverage_hold(noisy_bundle):
    assert noisy_bundle.manifest.prior == pytest.approx([1 / 3] * 3)
    fresh = noisy_tracks([200, 200, 600], 40, seed=1)
    scores = evaluate(noisy_bundle, fresh)
    assert scores.calibration_error < 0.04
    assert scores.mean_set_size < 1.5
    for name, label in scores.labels.items():
        assert label.set_coverage > THOROUGH.coverage - 0.03, name
    assert whole_windows(noisy_bundle, noisy_tracks([300] * 3, 10, 2)).calibration_error < 0.04
