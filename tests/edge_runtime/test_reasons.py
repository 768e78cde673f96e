import msgspec
import numpy as np
import pytest

from edge_runtime import reasons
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
    recognize, windows = linear(weights), np.array(windows, np.float32)
    manifest = msgspec.structs.replace(MANIFEST, typical=typical or [0] * len(weights))
    explainer = Reasons(manifest, lambda _, inputs: {"probabilities": recognize(inputs["windows"])})
    return explainer.strongest({"windows": windows}, recognize(windows), 3).tolist()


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
