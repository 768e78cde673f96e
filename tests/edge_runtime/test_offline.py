import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from msgspec.structs import replace

import edge_runtime
from cloud_trainer.data.simulator import simulate
from edge_runtime import generating
from edge_runtime.generating import generate_tracks
from edge_runtime.model import Model
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tables.writing import write_table
from edge_runtime.tracking.batches import time_order, window_batches
from edge_runtime.tracking.tracker import Windower
from tests.support.tables import SCHEMA
from tests.support.toy import LABELS, toy_bundle

ANSWER = ["intention", "confidence", "p_attack", "p_feint"]


def test_each_row_gets_its_windows_answer_or_its_status():
    bundle = toy_bundle(SCHEMA, ("attack", "feint"))
    frame = pd.DataFrame(
        {
            "track_id": ["007", "007", "007", "007", None, "007"],
            "time": [5, 0, 5, 7, 0, 10],
            "altitude": [20, 10, 30, -1, 1, 1e6],
            "heading": 90,
            "radar": "on",
        },
        index=list("uvwxyz"),
    )
    results = edge_runtime.recognize(bundle, frame)
    assert list(results) == ["track_id", "time", "status", *ANSWER, "plausible"]
    assert list(results.index) == list("uvwxyz")
    assert list(results.time) == list(frame.time)
    assert list(results.status) == ["ok", "warming_up", "stale", "invalid", "invalid", "unfamiliar"]
    assert results.loc["v":"y", [*ANSWER, "plausible"]].isna().all(axis=None)
    with Model(bundle) as model:
        [expected] = model.recognize(np.array([[[10, 90, 1], [20, 90, 1]]])).probabilities
    assert list(results.loc["u", ANSWER[1:]]) == pytest.approx(
        [expected.max(), *expected], abs=1e-6
    )
    assert results.intention["u"] == ("attack", "feint")[expected.argmax()]


def test_the_order_of_rows_changes_no_result():
    tracks = simulate(700)  # several batches
    order = np.random.default_rng(0).permutation(len(tracks))
    with Model(toy_bundle()) as model:
        results = edge_runtime.recognize(model, tracks)
        assert edge_runtime.recognize(model, tracks.take(order)).equals(results.take(order))
    assert results["status"].to_pylist().count("ok") == len(tracks) - 700 * 5


def test_plausible_sets_look_ahead_and_reasons():
    labels = tuple(f"l{index}" for index in range(20))
    bundle = toy_bundle(labels=labels)
    results = edge_runtime.recognize(bundle, simulate(5).to_pandas(), ahead=2, reasons=True).query(
        "status == 'ok'"
    )
    verdicts = [
        [f"intention{when}", f"confidence{when}", *(f"p{when}_{label}" for label in labels)]
        for when in ("", "_ahead_1", "_ahead_2")
    ]
    reasons = ["reason_1", "reason_2", "reason_3"]
    assert list(results)[3:] == [*verdicts[0], "plausible", *verdicts[1], *verdicts[2], *reasons]
    for intention, confidence, *columns in verdicts:
        assert list(results[intention]) == [
            labels[index] for index in results[columns].to_numpy().argmax(axis=1)
        ]
        assert list(results[confidence]) == list(results[columns].max(axis=1))
    for _, row in results.iterrows():
        likely = [label for label in labels if label == row.intention or row[f"p_{label}"] >= 0.2]
        assert row.plausible == "|".join(likely)
    assert set(results.reason_1.dropna()) <= set(DEFAULT_SCHEMA.features)
    assert results.reason_1.notna().any()


@pytest.mark.parametrize(
    "schema",
    [
        DEFAULT_SCHEMA,
        replace(SCHEMA, window=1),
        replace(SCHEMA, window=9, time_format="%H%M%S"),
        replace(SCHEMA, window=9, period=2.5, time=("date", "time"), time_format="%d/%m/%Y"),
        replace(SCHEMA, window=48, period=0.1, time_unit="ms", group="aircraft"),
        replace(SCHEMA, window=13, period=7.0, time_unit="h", columns=("time", *SCHEMA.features)),
    ],
)
def test_generated_tracks_read_back_as_the_generated_windows(tmp_path, monkeypatch, schema):
    monkeypatch.setattr(generating, "GENERATED_ROWS", 100)
    with Model(toy_bundle(schema)) as model:
        write_table(generate_tracks(model, 21, seed=3), tmp_path / "windows.csv")
        [expected] = model.generate(21, seed=3)
    table = read_tracks(tmp_path / "windows.csv", model.manifest.schema, labelled=True)
    [(rows, made)] = window_batches(table, Windower(model.manifest.schema, {}), time_order(table))
    np.testing.assert_allclose(made.windows, expected.windows, rtol=1e-5)
    assert [table.labels[label] for label in table.label[rows[made.status == 0]]] == list(
        LABELS
    ) * 3


def test_a_named_intention_is_the_only_one():
    with Model(toy_bundle()) as model:
        table = pa.concat_tables(generate_tracks(model, 4, intention="retreat"))
    assert table["intention"].to_pylist() == ["retreat"] * 24
