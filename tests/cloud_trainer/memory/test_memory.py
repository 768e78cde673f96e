from contextlib import closing

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from cloud_trainer.export.graphs import to_onnx
from cloud_trainer.memory import train
from cloud_trainer.memory.averages import averages_along
from cloud_trainer.memory.filter import Trail, completed
from cloud_trainer.recognizer.calibration import Scaling
from cloud_trainer.recognizer.train import train_on_real
from cloud_trainer.report.quality import memory_quality
from cloud_trainer.settings import with_overrides
from edge_runtime.backends.cpu import OnnxRuntimeBackend
from edge_runtime.backends.tensorrt import build_plan
from edge_runtime.bundle.bundle import tensors_of
from edge_runtime.bundle.manifest import ModelSpec
from edge_runtime.features import Number
from edge_runtime.signals import MAX_PAIRED
from tests.support.rtx import rtx_library
from tests.support.training import (
    TINY,
    accuracy_on,
    memory_of,
    noisy_tracks,
    record_calls,
    remembered,
    sequences_of,
    small_schema,
    small_tracks,
)

NUMBERS = {f"size {index}": Number() for index in range(MAX_PAIRED + 1)}
SCHEMAS = {
    "one number, in a window of one step": small_schema(1, ["size"]),
    "only an angle": small_schema(4, ["course"]),
    "only a category": small_schema(4, ["mode"]),
    "too many numbers to pair, and a constant": replace(
        small_schema(), features=NUMBERS | {"fixed": Number()}
    ),
}


def plain_tracks(seed=0, **options):
    """Every feature that varies tells the two labels apart."""
    frame = small_tracks(**{"labels": 2, "rows": 12} | options, seed=seed)
    is_first = frame["label"] == "kind 00"
    frame["mode"] = np.where(is_first, "low", "high")
    frame["course"] = (frame["course"] + 9 * is_first * frame["time"]) % 360
    return frame.assign(**dict.fromkeys(NUMBERS, frame["size"]))


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_odd_schemas_are_learnt_and_exported(schema):
    memory = memory_of(plain_tracks(), schema)
    assert accuracy_on(plain_tracks(seed=1), memory, schema) > 0.95

    fresh = sequences_of(plain_tracks(seed=1), schema)
    averages = averages_along(fresh, memory.settings.averaging)
    inputs = {"windows": fresh.windows, "averages": averages}
    graph = to_onnx(memory.evidence, inputs, ["evidence"])
    arrays = {name: values.numpy() for name, values in inputs.items()}
    expected = memory.evidence.predict(*inputs.values()).numpy()
    outputs = tensors_of({"evidence": expected})
    spec = ModelSpec(inputs=tensors_of(arrays), outputs=outputs, tolerances={})
    with closing(OnnxRuntimeBackend(graph, spec)) as backend:
        whole = backend.run(arrays)["evidence"]
        few = backend.run({name: values[5:8] for name, values in arrays.items()})["evidence"]
    assert np.isclose(whole, expected, atol=1e-2).mean() > 0.99
    np.testing.assert_array_equal(few, whole[5:8])
    build_plan(rtx_library(), graph, spec)


def test_constant_features_alone_give_even_answers():
    schema = small_schema(4, ["fixed"])
    memory = memory_of(plain_tracks(), schema)
    probabilities = remembered(memory, sequences_of(plain_tracks(), schema))
    assert (probabilities - 0.5).abs().max() < 0.2


def test_two_groups_of_two_labels_are_enough():
    frame = plain_tracks(rows=30)
    frame["site"] = frame["id"].str[1:].astype(int) < 20
    memory = memory_of(frame, replace(small_schema(), group="site"))
    assert accuracy_on(plain_tracks(seed=1), memory) > 0.95


def test_tracks_that_are_mostly_unlabelled():
    frame = plain_tracks(rows=30)
    frame.loc[(frame["time"] % 10 != 9) | (frame.index >= 20 * 30), "label"] = None
    memory = memory_of(frame)
    assert memory_quality(memory.validated).scores.windows == frame["label"].count()
    assert accuracy_on(plain_tracks(seed=1), memory) > 0.95


def test_a_label_that_a_folds_sequences_lack(monkeypatch):
    def with_one_track_of_the_last_label(tracks):
        is_last = tracks.labels == 2
        return tracks[~is_last | (tracks.groups == tracks.groups[is_last][0])]

    networks = record_calls(monkeypatch, train, "train_memory_network")
    memory = memory_of(small_tracks(rows=12), thinned=with_one_track_of_the_last_label)
    assert sorted(len(tracks.labels.unique()) for (_, tracks, *_), _ in networks) == [2, 3, 3]
    assert memory.validated.probabilities.isfinite().all()
    assert accuracy_on(small_tracks(rows=12, seed=1), memory) > 0.9


def test_tracks_of_one_window_give_no_memory():
    assert memory_of(small_tracks(rows=4)) is None


def test_each_fold_is_answered_by_a_network_and_a_filter_that_never_had_its_tracks(monkeypatch):
    networks = record_calls(monkeypatch, train, "train_memory_network")
    filters = record_calls(monkeypatch, train, "fit_filter")
    answered = record_calls(monkeypatch, train, "out_of_fold")
    memory_of(small_tracks(rows=12), settings=with_overrides(TINY, {"folds": 3}))
    (splits, _), _ = answered[0]
    every = set(splits[0].examples.groups.tolist())
    expected = [every - set(split.held_out_groups().tolist()) for split in splits]
    assert [set(tracks.groups.tolist()) for (_, tracks, *_), _ in networks] == [every, *expected]
    fitted = [{g for trail in trails for g in trail.groups.tolist()} for (trails,), _ in filters]
    assert sorted(map(sorted, fitted)) == sorted(map(sorted, [*expected, every]))


def test_the_filters_calibration_takes_back_a_lean_to_one_label():
    def leaning(*arguments):
        recognizer = train_on_real(*arguments)
        recognizer.classify.bias[0] += 3
        return recognizer

    schema = small_schema(4, ["height"])
    memory = memory_of(noisy_tracks([100, 100], 7, seed=0), schema, recognizer_of=leaning)
    fresh = sequences_of(noisy_tracks([500, 500], 7, seed=1), schema)
    fitted = memory.settings.filter

    def lean(settings):
        return abs(remembered(memory, fresh, settings)[:, 0].mean() - 0.5)

    assert fitted.bias[0] < fitted.bias[1]
    assert lean(fitted) < 0.03

    transitions = torch.tensor(fitted.transitions)
    trail = Trail.along(fresh, memory.evidence, transitions)
    unbiased = replace(fitted, bias=(0.0, 0.0))
    scaling = Scaling(2.0, torch.tensor([0.5, -0.5]))
    scaled = trail.logits(completed(unbiased, scaling, transitions)).softmax(1)
    torch.testing.assert_close(scaled, scaling.probabilities(trail.logits(unbiased)))
