import json
import re
import shutil
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from cloud_trainer import distill, evaluate, simulate
from cloud_trainer.cli import app
from cloud_trainer.data.folds import make_folds
from cloud_trainer.experiments import compare
from cloud_trainer.experiments.baselines import baseline_answers
from cloud_trainer.experiments.compare import DEFAULT, TREES_WITH_MEMORY, WINDOW_ALONE
from cloud_trainer.experiments.tune import as_toml
from cloud_trainer.settings import PRESETS, load_settings, with_overrides
from edge_runtime.bundle import bundle_path, read_bundle
from edge_runtime.errors import DataError, OutputError, TrainingError
from tests.support.command import ROOT
from tests.support.training import (
    TINY,
    TINY_FILE,
    examples_of,
    flattened,
    small_schema,
    small_tracks,
)


def cloud_trainer(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def small(tmp_path):
    small_tracks().to_csv(tmp_path / "tracks.csv")
    (tmp_path / "schema.toml").write_bytes(msgspec.toml.encode(small_schema()))
    return [tmp_path / "tracks.csv", "--schema", tmp_path / "schema.toml", "--settings", TINY_FILE]


def test_the_demo_recognizes_fresh_simulated_tracks(tmp_path):
    cloud_trainer("simulate", "--out", tmp_path / "tracks.csv", "--tracks", 200, "--seed", 77)
    scores = json.loads(cloud_trainer("evaluate", "demo", tmp_path / "tracks.csv", "--json"))
    assert scores["accuracy"] > 0.9
    assert scores["set_coverage"] > read_bundle("demo").manifest.plausible.coverage - 0.02
    assert scores["unfamiliar"] < 0.02
    assert f"{scores['accuracy']:.2%}" in cloud_trainer("evaluate", "demo", tmp_path / "tracks.csv")


def test_compare_gives_each_experiment_a_row_and_its_default_is_what_distill_ships(
    tmp_path, caplog
):
    fresh = simulate(140, seed=1).to_pandas()
    fresh["track_id"] = "fresh " + fresh["track_id"]
    fresh.to_csv(tmp_path / "fresh.csv")
    cloud_trainer("simulate", "--out", tmp_path / "tracks.csv", "--tracks", 140)
    training = [tmp_path / "tracks.csv", "--settings", TINY_FILE]
    printed = cloud_trainer(
        "compare",
        *training,
        "--test",
        tmp_path / "fresh.csv",
        "--json",
        "--picture",
        tmp_path / "t-sne.svg",
    )
    rows = {row["name"]: row["balanced_accuracy"] for row in json.loads(printed)}
    assert {"without distillation", "BiGRU with attention", "extra trees, summaries"} < set(rows)
    assert {WINDOW_ALONE, TREES_WITH_MEMORY} < set(rows)
    assert {"SVM", "decision tree", "LSTM with attention", "TCN, BiGRU and attention"} < set(rows)
    generators = {row["name"]: row["mmd"] for row in json.loads(printed) if row["mmd"] is not None}
    assert [name.split("'")[0] for name in generators] == ["the student", "a VAE", "a GAN"]
    assert max(generators.values()) < 0.05
    assert "a GAN" in (tmp_path / "t-sne.svg").read_text()
    assert min(rows.values()) > 0.5
    assert min(rows[DEFAULT], rows["the committee itself"]) > 0.8
    assert "in the training data" not in caplog.text

    bundle = distill(tmp_path / "tracks.csv", settings=TINY)
    assert bundle.manifest.memory
    scores = evaluate(bundle, fresh)
    default, alone, *_ = json.loads(printed)
    assert scores.balanced_accuracy == pytest.approx(default["balanced_accuracy"], abs=1e-3)
    assert scores.changes == pytest.approx(default["changes"], abs=0.1)
    assert default["changes"] < alone["changes"]


def test_compare_by_folds_of_tracks_too_short_for_memory(small, monkeypatch):
    monkeypatch.setattr(compare, "OUTER_FOLDS", 2)
    printed = cloud_trainer("compare", *small)
    assert "changes" in printed
    assert re.search(r"real alone +(\d+\.\d\d% +){4}0\.00", printed)


def test_compare_reports_a_leak(small, tmp_path, caplog):
    leaked = (
        small_tracks(rows=4).query("id == 't7'")[:3].assign(id="new")
    )  # too short to go on with
    leaked.to_csv(tmp_path / "leaked.csv")
    with pytest.raises(DataError, match="no track has a labelled window"):
        cloud_trainer("compare", *small, "--test", tmp_path / "leaked.csv")
    assert "1 of these tracks, such as 'new', were in the training data" in caplog.text


def test_baselines_weigh_a_rare_label_as_much_as_a_common_one():
    frame = small_tracks(labels=2, per_label=400)
    frame[["height", "size", "course", "mode"]] = [1.0, 1.0, 1.0, "low"]
    number = frame["id"].str[1:].astype(int)
    # All 40 rare tracks fly high, and 120 of the 760 common ones.
    frame["label"] = np.where(number < 40, "rare", "common")
    frame.loc[number < 160, "height"] = 2.0
    examples = examples_of(frame)
    high = examples.windows[examples.labels == examples.names.index("rare")][:1]
    answers = [
        examples.names[answer]
        for _, answer in baseline_answers(make_folds(examples, 2, 0), high, 0)
    ]
    assert answers[:5] == ["rare"] * 5


def test_tune_finds_better_settings_than_poor_ones_and_distill_takes_them(small, tmp_path):
    poor = with_overrides(TINY, {"recognizer": {"learning_rate": 1e-7}})
    (tmp_path / "poor.toml").write_bytes(as_toml(poor))
    options = ["--settings", tmp_path / "poor.toml", "--trials", 3]
    cloud_trainer("tune", *small, *options, "--out", tmp_path / "tuned.toml")
    tuned = load_settings("standard", tmp_path / "tuned.toml")
    assert tuned.recognizer.learning_rate >= 1e-3
    assert tuned.teachers == TINY.teachers


def test_distill_can_leave_the_generator_out(small, tmp_path):
    cloud_trainer("distill", *small, "--no-generator", "--out", tmp_path / "model.iderdl")
    assert "generator" in read_bundle(tmp_path / "model.iderdl").manifest.omitted


@pytest.mark.parametrize("preset", PRESETS)
def test_the_manual_gives_every_setting_its_real_value(preset):
    page = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    table = page.partition("| key | standard | quick |")[2].partition("\n\n")[0]
    documented = {}
    for row in table.replace("`", "").splitlines()[2:]:
        _, keys, standard, quick, *_ = (cell.strip() for cell in row.split("|"))
        section, dot, names = keys.rpartition(".")
        values = quick if preset == "quick" and quick else standard
        for name, value in zip(names.split(", "), values.split(", "), strict=True):
            documented[section + dot + name] = value.replace(",", "")
    real = flattened(PRESETS[preset])
    assert documented == {key: str(value).replace("None", "unset") for key, value in real.items()}


def test_a_settings_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "settings.toml").write_text(
        "\ufeff[student]\r\nsampling_steps = 4\r\n", encoding="utf-8"
    )
    settings = load_settings("quick", tmp_path / "settings.toml")
    assert settings.student == msgspec.structs.replace(PRESETS["quick"].student, sampling_steps=4)
    assert settings.teachers == PRESETS["quick"].teachers


@pytest.mark.parametrize("fold_steps", [None, 1500])
def test_a_written_settings_file_loads_as_it_was(tmp_path, fold_steps):
    settings = with_overrides(TINY, {"coverage": 0.995, "recognizer": {"fold_steps": fold_steps}})
    (tmp_path / "settings.toml").write_bytes(as_toml(settings))
    assert load_settings("standard", tmp_path / "settings.toml") == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[recognizer]\nstepz = 3", "stepz"),
        ("folds = 1", "folds"),
        ("[student]\ndata_weight = 0.5", "sum to 1"),
        ("[recognizer]\nheads = 5", "multiple of heads"),
        ("teachers = 3", "teachers"),
        ("folds = ", "settings.toml"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(TrainingError, match=message):
        load_settings("standard", tmp_path / "settings.toml")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"settings": "fast"}, "standard or quick"),
        ({"seed": -1}, "seed"),
        ({"seed": 2**32}, "seed"),
    ],
)
def test_a_wrong_preset_or_seed_is_named_before_the_data_is_read(tmp_path, wrong, message):
    with pytest.raises(TrainingError, match=message):
        distill(tmp_path / "absent.csv", **wrong)


def test_the_bundle_does_not_replace_its_settings_file(tmp_path, small):
    settings = shutil.copy(TINY_FILE, tmp_path / "settings.toml")
    with pytest.raises(OutputError, match="also an input"):
        cloud_trainer("distill", *small, "--settings", settings, "--out", settings)
    assert settings.read_bytes() == TINY_FILE.read_bytes()


def without_torch(*arguments):
    script = (
        "import sys; sys.modules['torch'] = None; from cloud_trainer.__main__ import main; main()"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_without_torch_training_says_what_to_install_and_the_other_commands_work(tmp_path):
    refused = without_torch("distill", "--out", tmp_path / "model.iderdl")
    assert re.search(r"distill needs torch.*iderdl\[cloud\]", refused.stderr)

    without_torch("simulate", "--out", tmp_path / "tracks.csv", "--tracks", 20)
    assert "[features]" in without_torch("schema", tmp_path / "tracks.csv").stdout
    shutil.copy(bundle_path("demo"), tmp_path / "demo.iderdl")
    without_torch("keygen", tmp_path / "signing.key")
    without_torch("sign", tmp_path / "demo.iderdl", "--key", tmp_path / "signing.key")
    assert read_bundle(tmp_path / "demo.iderdl", trusted_keys=[tmp_path / "signing.pub"])
