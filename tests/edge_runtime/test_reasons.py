import numpy as np
import pytest

from edge_runtime import Model, Tracker, Updates, read_bundle, reasons
from edge_runtime.reasons import Reasons
from tests.support.toy import toy_bundle

MANIFEST = toy_bundle().manifest


def linear(weights):
    """A recognizer whose log-odds of label 0 is a weighted sum of the last step."""

    def recognize(windows):
        odds = np.exp(windows[:, -1] @ np.array(weights, np.float64))
        return np.stack([odds / (1 + odds), 1 / (1 + odds)], axis=1).astype(np.float32)

    return recognize


def explain(weights, windows, typical=None):
    recognize, inputs = linear(weights), {"windows": np.array(windows, np.float32)}

    def run(_, given):
        return {"probabilities": recognize(given["windows"])}

    outputs = run("recognizer", inputs)
    explainer = Reasons(MANIFEST.schema, typical or [0] * len(weights), None, run)
    return explainer.strongest(inputs, outputs, outputs["probabilities"].argmax(1), 3).tolist()


@pytest.mark.parametrize(
    "scale", [0.1, 10], ids=["unsure", "rounded to 1 with or without any feature"]
)
def test_features_are_ranked_by_their_support(scale):
    assert explain(scale * np.array([1, 3, 0.5, 2]), [[[1, 1, 1, 1]]]) == [[1, 3, 0]]


def test_each_window_is_explained_for_its_own_answer():
    assert explain([1, 2, -1], [[[1, 1, 1]], [[1, 1, 9]]]) == [[1, 0, -1], [2, -1, -1]]


def test_a_typical_value_is_no_reason():
    assert explain([5, 1], [[[2, 2]]], typical=[2, 0]) == [[1, -1, -1]]


def test_working_in_parts_changes_nothing(monkeypatch):
    windows = np.random.default_rng(0).standard_normal((50, 2, 4))
    whole = explain([1, -2, 3, 1], windows)
    monkeypatch.setattr(reasons, "_VALUES_AT_ONCE", 7 * 32)
    assert explain([1, -2, 3, 1], windows) == whole


def demo_inputs(model):
    """Of the last steps of generated tracks."""
    tracks = next(model.generate(210, steps=12)).windows
    ids = np.arange(len(tracks)).repeat(12).astype(str).tolist()
    times = np.tile(np.arange(12) * model.manifest.schema.period, len(tracks))
    return Tracker(model).push([("", Updates(ids, times, np.vstack(tracks)))]).inputs


def test_a_shortlist_names_only_true_reasons_in_their_order_and_seldom_misses_the_strongest():
    with Model(read_bundle("demo"), "onnxruntime") as model:
        manifest, inputs = model.manifest, demo_inputs(model)
        outputs = model.infer(inputs)
        labels = outputs["evidence"].sum(1).argmax(1)
        named = model.reasons_for(inputs, labels)
        exhaustive = Reasons(manifest.schema, manifest.typical, manifest.memory, model.run)
        support = exhaustive.support(inputs, outputs, labels, np.tile(range(12), (len(labels), 1)))
    assert "shortlist" in manifest.models
    weights = np.where(named >= 0, np.take_along_axis(support, named, axis=1), 0)
    assert (weights[named >= 0] > 0).all()
    assert (np.diff(weights) <= 0).all()
    assert np.mean(named[:, 0] == support.argmax(1)) > 0.9
