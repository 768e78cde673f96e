"""One whole run with every model, and its bundle held to the stages that made it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from cloud_trainer import evaluate, pipeline
from cloud_trainer.data.tracks import read_test, resample
from cloud_trainer.memory.averages import averages_along
from cloud_trainer.recognizer.calibration import sets_of
from edge_runtime import Model, read_bundle
from edge_runtime.errors import DataError
from edge_runtime.features import Features
from edge_runtime.offline import recognize_table
from edge_runtime.tracking.moves import Moves
from tests.support.far_device import training_far_away
from tests.support.rtx import build_with_rtx
from tests.support.training import (
    TINY,
    noisy_tracks,
    record_calls,
    remembered,
    small_schema,
)

SCHEMA = replace(small_schema(4, ["height", "course"]), max_gap=10.0)
STAGES = ("train_generator", "train_on_all", "calibrate", "train_memory", "train_look_ahead")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The bundle and report, and each stage's arguments and result. No devices were mixed."""
    torch.set_num_threads(1)
    out = tmp_path_factory.mktemp("run") / "model.iderdl"
    with pytest.MonkeyPatch.context() as patch, training_far_away():
        calls = {name: record_calls(patch, pipeline, name) for name in STAGES}
        pipeline.distill(noisy_tracks([12, 12, 12], 30, 0), out=out, schema=SCHEMA, settings=TINY)
    return SimpleNamespace(
        bundle=read_bundle(out),
        report=(out.with_suffix(".run") / "report.html").read_text(encoding="utf-8"),
        arguments={name: own[0][0] for name, own in calls.items()},
        results={name: own[0][1] for name, own in calls.items()},
    )


@pytest.fixture(scope="module")
def fresh(run):
    """A table with sparse rows, gaps and changes of label; its windows; and the row of each."""
    frame = noisy_tracks([4, 4, 4], 80, seed=1)
    frame["id"] %= 4
    frame["time"] = np.random.default_rng(0).choice([1] * 20 + [3, 30, 500], len(frame)).cumsum()
    manifest = run.bundle.manifest
    table = read_test(frame, SCHEMA, manifest.labels)
    tracks = resample(table, SCHEMA, manifest.change_limits)
    sequences = tracks.test_sequences()
    rows = tracks.steps["row"][sequences.positions.numpy()]
    return SimpleNamespace(frame=frame, table=table, sequences=sequences, rows=rows)


def assert_nearly_all_close(got, expected):
    """A rare window lies on the threshold of a graph's edge."""
    assert np.isclose(got, expected, atol=1e-3).mean() > 0.99


def test_tracks_get_what_the_torch_models_and_the_filter_give(run, fresh):
    with Model(run.bundle) as model:
        answers = recognize_table(model, fresh.table, ahead=3)[fresh.rows]
    memory = run.results["train_memory"]
    expected = remembered(memory, fresh.sequences)
    assert_nearly_all_close(answers.probabilities, expected)
    assert_nearly_all_close(answers.plausible, sets_of(expected, memory.settings.plausible))
    ahead, _ = run.results["train_look_ahead"].predict(fresh.sequences.windows, expected)
    assert_nearly_all_close(answers.ahead, ahead)


def test_whole_windows_get_what_the_calibrated_recognizer_gives(run, fresh):
    windows = fresh.sequences.windows
    with Model(run.bundle) as model:
        answers = model.recognize(windows)
    logits = run.results["train_on_all"].predict(windows)
    expected = run.results["calibrate"].scaling.probabilities(logits)
    assert_nearly_all_close(answers.probabilities, expected)
    assert (expected - logits.exp()).abs().mean() > 2e-3  # so that leaving the scaling out shows


@pytest.mark.parametrize("name", ["recognizer", "memory", "look_ahead", "transitions"])
def test_a_graph_gives_the_same_bits_in_any_batch(run, fresh, name):
    manifest = run.bundle.manifest
    averages = averages_along(fresh.sequences, manifest.memory.averaging)
    columns = {"windows": fresh.sequences.windows.numpy(), "averages": averages.numpy()}
    with Model(run.bundle, "onnxruntime") as model:

        def outputs(rows):
            return model.run(
                name, {key: columns[key][rows] for key in manifest.models[name].inputs}
            )

        whole = outputs(np.s_[:])
        for size in (1, 2, 3, 7, 16, 33, 257):
            for rows in (np.s_[:size], np.s_[100 : 100 + size]):
                for output, values in outputs(rows).items():
                    np.testing.assert_array_equal(values, whole[output][rows], f"{output} {rows}")


def test_nvidias_builder_takes_every_graph(run):
    assert set(build_with_rtx(run.bundle)) == set(run.bundle.models) > {"generator", "continuation"}


def test_a_whole_track_goes_on_from_its_window_smoothly_whatever_the_batching(run):
    with Model(run.bundle) as model:
        [first] = model.generate(9, seed=3)
        [whole] = model.generate(9, seed=3, steps=50)
        parts = [part.windows for part in model.generate(9, seed=3, steps=41, chunk=2)]
        assert not model.disallowed(whole.windows).any()
    window = first.windows.shape[1]
    np.testing.assert_array_equal(whole.windows[:, :window], first.windows)
    np.testing.assert_array_equal(np.concatenate(parts), whole.windows[:, :41])
    schema = run.bundle.manifest.schema
    later, earlier = (np.vstack(part) for part in (whole.windows[:, 1:], whole.windows[:, :-1]))
    moves = np.abs(Moves(schema).changes(later, earlier)).reshape(9, 49, -1)
    moves = moves[..., ~Features(schema.features.values()).is_category]
    assert (moves[:, window - 1 :].mean((0, 1)) < 3 * moves[:, : window - 1].mean((0, 1))).all()


def test_inputs_that_would_overflow_a_generator_are_refused_and_fail_no_backend(run):
    inputs = run.bundle.references["continuation"].inputs
    with Model(run.bundle) as model:
        assert np.isfinite(
            model.run("continuation", inputs | {"start": 1e30 * abs(inputs["start"])})["steps"]
        ).all()
        for name, value in (("noise", 3e38), ("noise", np.nan), ("start", np.nan)):
            with pytest.raises(DataError, match=name):
                model.run("continuation", inputs | {name: np.full_like(inputs[name], value)})
        with pytest.raises(DataError, match="100,000 steps"):
            model.generate(1, steps=10**9)


def test_the_report_and_evaluate_score_the_answers_with_memory(run, fresh):
    validated = run.bundle.manifest.quality["memory"]["scores"]["balanced_accuracy"]
    assert f"<b>{validated:.2%}</b>balanced accuracy" in run.report
    alone = run.bundle.manifest.quality["recognizer"]["scores"]["balanced_accuracy"]
    assert f"by the window alone</th><td>{alone:.2%}" in run.report
    answered = remembered(run.results["train_memory"], fresh.sequences).argmax(1)
    right = float((answered == fresh.sequences.labels).double().mean())
    scores = evaluate(run.bundle, fresh.frame)
    assert scores.accuracy == pytest.approx(right, abs=0.005)
    assert scores.true_changes == pytest.approx(100 * 8 / (scores.windows - 4))
