import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import edge_runtime
from cloud_trainer import evaluate, simulate
from cloud_trainer.cli import app
from cloud_trainer.metrics import paired_recalls
from edge_runtime.bundle import write_bundle
from tests.support.toy import toy_bundle


def test_evaluate_scores_the_answers_that_recognize_gives():
    rng = np.random.default_rng(0)
    frame = simulate(100, seed=5).to_pandas()
    frame["time"] = rng.choice([1.0, 5, 5, 5, 20], len(frame)).cumsum()
    frame.loc[rng.random(len(frame)) < 0.1, "intention"] = None
    frame = frame.sample(frac=1, random_state=0)
    results = edge_runtime.recognize("demo", frame)
    scored = results["intention"].notna() & frame["intention"].notna()

    scores = evaluate("demo", frame)
    assert scores.windows == scored.sum()
    assert scores.accuracy == pytest.approx(
        (results["intention"] == frame["intention"])[scored].mean()
    )
    assert scores.unfamiliar == pytest.approx((results["status"] == "unfamiliar")[scored].mean())
    assert scores.look_ahead.all_windows.stays_as_recognized[0] == pytest.approx(
        scores.accuracy, abs=0.06
    )


def test_one_track_gives_a_wide_interval():
    low, high = evaluate("demo", simulate(1)).accuracy_interval
    assert high - low > 0.9


def test_a_bundle_against_itself_has_no_gain_and_no_changed_track():
    against = evaluate("demo", simulate(40, seed=5), against="demo").against
    assert against.balanced_accuracy.low == against.balanced_accuracy.high == 0
    assert against.changed_tracks == []
    assert against.confidence_when_right.before == against.confidence_when_right.now


def test_against_a_bundle_with_other_labels_the_figures_are_those_of_their_results(tmp_path):
    frame = simulate(60, seed=5).to_pandas()
    toy = toy_bundle(labels=("RETREAT", "attack", "[bold]other"))
    write_bundle(toy, tmp_path / "toy.iderdl")
    said = frame.assign(
        now=edge_runtime.recognize("demo", frame)["intention"],
        before=edge_runtime.recognize(toy, frame)["intention"].str.lower(),
    ).dropna()
    right = said[["before", "now"]].eq(said["intention"], axis=0)
    recall = right.groupby(said["intention"]).mean()

    against = evaluate("demo", frame, against=toy).against
    for label, difference in against.recall.items():
        assert [difference.before, difference.now] == pytest.approx(list(recall.loc[label]))
    overall = against.balanced_accuracy
    assert 0 < overall.low < recall.mean().diff()["now"] < overall.high
    for track in against.changed_tracks:
        own = said[said["track_id"] == track.id]
        assert (track.rows, track.before != track.now) == (len(own), True)
        assert track.now in set(own["now"].mode())
        assert track.before in set(own["before"].mode())
    assert len(against.changed_tracks) > 40

    frame.drop(columns="intention").to_csv(tmp_path / "tracks.csv")
    frame.drop_duplicates("track_id")[["track_id", "intention"]].to_csv(tmp_path / "sheet.csv")
    arguments = [tmp_path / "tracks.csv", "--labels", tmp_path / "sheet.csv", "--against"]
    arguments = ["evaluate", "demo", *map(str, arguments), str(tmp_path / "toy.iderdl")]
    shown = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert f"it is better than bundle {toy.identity}" in shown
    assert "[bold]other" in shown


@pytest.mark.parametrize("groups", [3, 10, 40])
def test_two_equally_good_models_are_seldom_told_apart(groups):
    rng = np.random.default_rng(0)
    group = torch.arange(groups).repeat_interleave(20)
    labels = torch.zeros_like(group)

    def is_told_apart():
        skill = rng.beta(4, 1, (2, groups))[:, group]  # each is good at other groups
        hits = torch.from_numpy(rng.random(skill.shape) < skill)
        overall, _ = paired_recalls(*hits, labels, group)
        return not overall.low <= 0 <= overall.high

    assert np.mean([is_told_apart() for _ in range(60)]) < 0.15
