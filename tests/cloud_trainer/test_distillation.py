"""Whole runs, which are slow: most of their time is torch's ONNX exporter."""

import multiprocessing
import signal
import socket

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits
from torch import distributed as dist

import edge_runtime
from cloud_trainer import distill, evaluate
from cloud_trainer.fitting.run_folder import open_run
from cloud_trainer.generator import memorisation
from cloud_trainer.settings import with_overrides
from edge_runtime import Model, load_schema, read_bundle
from edge_runtime.bundle.signing import generate_keys
from edge_runtime.errors import BundleError, OutputError, TrainingError
from edge_runtime.features import Category, Features
from tests.support import trainer_process
from tests.support.command import ROOT
from tests.support.rtx import build_with_rtx
from tests.support.training import TINY, small_schema, small_tracks

on_the_cpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="a run repeats exactly only on the CPU"
)


def in_processes(target, *argument_lists):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([trainer_process.__name__, "torch._dynamo"])
    processes = [
        context.Process(target=target, args=arguments, daemon=True) for arguments in argument_lists
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def results_of_ranks(size, job, folder):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    codes = in_processes(
        trainer_process.as_rank, *((rank, size, store.port, job, folder) for rank in range(size))
    )
    assert codes == [0] * size
    return [torch.load(folder / f"rank-{rank}.pt") for rank in range(size)]


def generated(model, count, **options):
    return np.concatenate([part.windows for part in model.generate(count, **options)])


@on_the_cpu
@pytest.mark.timeout(1200)
def test_a_run_killed_in_every_stage_or_damaged_ends_in_the_same_bundle(tmp_path, caplog):
    unbroken, broken = tmp_path / "unbroken.iderdl", tmp_path / "broken.iderdl"
    bundle = trainer_process.distill_small(unbroken)
    saved = tmp_path.glob("unbroken.run/checkpoints/*/*.pt")
    stages = sum("fold-2" not in checkpoint.name for checkpoint in saved)
    assert stages >= 15
    broken.write_bytes(b"an earlier bundle")
    for _ in range(stages):
        assert in_processes(trainer_process.distill_until_a_new_stage_saves, [broken]) == [
            -signal.SIGKILL
        ]
    assert broken.read_bytes() == b"an earlier bundle"
    trainer_process.distill_small(broken)
    assert broken.read_bytes() == unbroken.read_bytes()

    models = {"recognizer", "generator", "continuation", "memory", "look_ahead", "transitions"}
    assert set(bundle.models) == models
    assert not any(str(ROOT).encode() in model for model in bundle.models.values())
    assert set(bundle.manifest.change_limits) >= {"height", "size", "course"}
    fresh = small_tracks(rows=10, seed=1)
    fresh["id"] = "fresh " + fresh["id"]
    assert evaluate(unbroken, fresh).accuracy > 0.9
    assert "in the training data" not in caplog.text
    evaluate(unbroken, trainer_process.long_tracks().query("time != 5"))
    assert "60 of these tracks, such as 't0', were in the training data" in caplog.text

    checkpoints = sorted(tmp_path.glob("broken.run/checkpoints/*/*.pt"))
    for checkpoint in checkpoints[::2]:
        content = bytearray(checkpoint.read_bytes())
        content[len(content) // 2] ^= 0xFF
        checkpoint.write_bytes(content)
    trainer_process.distill_small(broken)
    assert caplog.text.count("is damaged") == len(checkpoints[::2])
    assert broken.read_bytes() == unbroken.read_bytes()


@pytest.mark.parametrize(("window", "labels"), [(1, 2), (5, 20), (13, 3), (48, 2)])
def test_windows_and_labels_of_any_size_with_a_constant_feature(window, labels):
    settings = with_overrides(TINY, {"recognizer": {"steps": max(80, 15 * labels)}})
    tracks = small_tracks(labels, 400 // labels, window)
    bundle = distill(tracks, schema=small_schema(window), settings=settings)
    fresh = small_tracks(labels, rows=window, seed=1)
    answered = edge_runtime.recognize(bundle, fresh)["intention"][window - 1 :: window]
    assert (answered == fresh["label"][window - 1 :: window]).mean() > 0.8
    with Model(bundle) as model:
        windows = generated(model, 100, seed=5)
        np.testing.assert_allclose(
            generated(model, 100, seed=5, chunk=7), windows, rtol=1e-4, atol=1e-3
        )
    assert windows.shape == (100, window, 5)
    assert (
        not Features(bundle.manifest.schema.features.values())
        .out_of_bounds(windows.reshape(-1, 5))
        .any()
    )
    assert (windows[..., 4] == 7).all()
    build_with_rtx(bundle)


def test_the_second_papers_schema_and_recognizer_and_a_generator_that_copies(tmp_path, monkeypatch):
    schema = load_schema(ROOT / "docs/examples/sixteen-features.toml")

    def tracks(seed):
        frame = small_tracks(rows=12, seed=seed)
        frame = frame.rename(columns={"id": schema.id, "label": schema.label})
        for name, feature in schema.features.items():
            frame[name] = feature.values[1] if isinstance(feature, Category) else frame["size"]
        return frame.replace("kind 00", "<script>$x^{</script>")

    # No student can be far enough.
    monkeypatch.setattr(memorisation, "MIN_DISTANCE_RATIO", float("inf"))
    out, key = tmp_path / "model.iderdl", tmp_path / "signing.key"
    public = generate_keys(key)
    settings = with_overrides(TINY, {"recognizer": {"architecture": "bigru-attention"}})
    distill(tracks(0), out=out, schema=schema, settings=settings, key=key)

    bundle = read_bundle(out, trusted_keys=[public])
    assert evaluate(bundle, tracks(1)).accuracy > 0.9
    assert bundle.manifest.quality["generator"]["retrained"]
    with (
        Model(bundle) as model,
        pytest.raises(BundleError, match=r"no generator model: .*too near"),
    ):
        model.generate(1)
    report = (tmp_path / "model.run/report.html").read_text()
    assert "<script" not in report
    assert "&lt;script&gt;$x^{" in report
    assert "The bundle has no generator" in report
    build_with_rtx(bundle)


def test_without_the_generator_the_bundle_and_the_report_say_so(tmp_path):
    out = tmp_path / "model.iderdl"
    bundle = distill(small_tracks(), out=out, schema=small_schema(), settings=TINY, generator=False)
    assert evaluate(bundle, small_tracks(seed=1)).accuracy > 0.9
    assert "--no-generator" in bundle.manifest.omitted["generator"]
    assert bundle.manifest.quality["generator"] is None
    assert bundle.manifest.quality["recognizer"]["trained_on"] == "real and jittered windows"
    assert bundle.manifest.memory is None
    assert "too short to have a past" in bundle.manifest.omitted["memory"]
    assert not list(tmp_path.glob("model.run/checkpoints/*/teachers*"))
    report = (tmp_path / "model.run/report.html").read_text()
    assert "The bundle has no generator model: it was left out" in report
    assert "The bundle has no memory model: most training tracks" in report


def test_more_labels_than_the_settings_leave_windows_for(tmp_path):
    changes = {"max_windows": 100, "committee": {"trees": 2, "windows": 100}}
    tracks = small_tracks(labels=200, per_label=3, rows=7)
    tracks["size"] = np.log(tracks["size"].clip(2, 1e30))
    out = tmp_path / "model.iderdl"
    bundle = distill(tracks, out=out, schema=small_schema(), settings=with_overrides(TINY, changes))
    assert len(bundle.manifest.quality["recognizer"]["scores"]["labels"]) == 200


def test_every_rank_is_refused_a_folder_that_another_run_has(tmp_path):
    with open_run(tmp_path / "model.iderdl", 0, {}):
        refusals = results_of_ranks(2, trainer_process.refusal, tmp_path)
    assert all("another run is using" in refusal for refusal in refusals)


def test_workers_and_a_label_sheet_give_the_bundle_of_one_thread_and_a_table(tmp_path, caplog):
    tracks = small_tracks(rows=10)

    def train(threads, data, sheet=None):
        torch.set_num_threads(threads)
        options = {"schema": small_schema(), "settings": TINY, "generator": False}
        with threadpool_limits(1, "blas"):  # as in a worker
            distill(data, labels=sheet, out=tmp_path / "model.iderdl", **options)
        assert torch.get_num_threads() == threads
        return (tmp_path / "model.iderdl").read_bytes()

    children = multiprocessing.active_children()
    alone = train(1, tracks)
    for checkpoint in tmp_path.rglob("*.pt"):
        checkpoint.write_bytes(b"damaged")
    sheet = tracks[["id", "label"]].drop_duplicates()
    assert train(2, tracks.drop(columns="label"), sheet) == alone
    assert "recognizer-fold-2.pt is damaged" in caplog.text
    assert set(multiprocessing.active_children()) <= set(children)


def test_two_ranks_make_one_bundle(tmp_path):
    identities = results_of_ranks(2, trainer_process.bundle_identity, tmp_path)
    assert identities == [read_bundle(tmp_path / "model.iderdl").identity] * 2


def test_more_ranks_than_labels_agree_on_teachers_and_student(tmp_path):
    first, *others = results_of_ranks(3, trainer_process.generator_weights, tmp_path)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
    assert len(first["teachers"]["position"]) == 2
    assert len(list(tmp_path.glob("teachers-of-rank-*.pt"))) == 2


def test_a_failed_run_keeps_the_old_bundle_and_a_changed_one_starts_afresh(tmp_path, caplog):
    caplog.set_level("INFO")
    out = tmp_path / "model.iderdl"
    out.write_bytes(b"an earlier bundle")
    diverging = with_overrides(TINY, {"teachers": {"learning_rate": 1e30}})
    for seed in (0, 0, 1):
        with pytest.raises(TrainingError, match="shared start diverged"):
            distill(small_tracks(seed=seed), out=out, schema=small_schema(), settings=diverging)
    assert out.read_bytes() == b"an earlier bundle"
    assert caplog.text.count("going on from the checkpoints") == 1
    assert "differs in its data\n" in caplog.text


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("missing/m.iderdl", "no folder"),
        (".", "folder"),
        ("t.csv", "an input"),
        ("m.run", "own folder"),
    ],
)
def test_an_unusable_output_is_refused_before_training(tmp_path, out, message):
    small_tracks().to_csv(tmp_path / "t.csv")
    with pytest.raises(OutputError, match=message):
        distill([tmp_path / "t.csv"], out=tmp_path / out, schema=small_schema())
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_the_bundle_does_not_replace_a_table_of_an_input_folder(tmp_path):
    small_tracks().to_csv(tmp_path / "t.csv")
    with pytest.raises(OutputError, match="input folder"):
        distill(tmp_path, out=tmp_path / "t.csv", schema=small_schema(), settings=TINY)
