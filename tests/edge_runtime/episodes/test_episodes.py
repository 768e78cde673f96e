import json

import geopandas
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_trainer.data.sheets import read_labelled
from edge_runtime.answers import Answers, Status
from edge_runtime.bundle import write_bundle
from edge_runtime.episodes.following import Change, Episodes
from tests.support.command import edge_runtime
from tests.support.flights import SCHEMA, as_basestation, flight
from tests.support.toy import toy_bundle

MANIFEST = toy_bundle(SCHEMA, ("a", "b", "c")).manifest
DWELL, SILENCE = 20, 300


def answers_of(probabilities, status):
    return Answers(np.asarray(status, np.uint8), probabilities, probabilities > 0)


def one_row_at_a_time(times, probabilities, status):
    """One track's episodes, by the manual's rules."""
    episodes = []
    rival = []
    for row in np.flatnonzero(status <= Status.UNFAMILIAR):
        answer = probabilities[row].argmax()
        if not episodes or times[row] - times[episodes[-1][1][-1]] > SILENCE:
            episodes.append((answer, []))
        label, rows = episodes[-1]
        goes_on = rival and probabilities[rival[0]].argmax() == answer
        rival = [] if answer == label else [*rival, row] if goes_on else [row]
        rows.append(row)
        if rival and times[row] - times[rival[0]] >= DWELL:
            del rows[-len(rival) :]
            episodes.append((answer, rival))
            rival = []
    return [
        (
            label,
            times[rows[0]],
            times[rows[-1]],
            probabilities[rows, label].mean(),
            status[rows].mean(),
        )
        for label, rows in episodes
    ]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.sampled_from([1, 3, 17, 400]))
def test_episodes_follow_the_rules_however_the_answers_are_split(seed, size):
    rng = np.random.default_rng(seed)
    tracks = rng.integers(0, 3, 400)
    times = rng.choice([0, 1, 2, 5, 310], 400, p=[0.1, 0.3, 0.3, 0.29, 0.01]).cumsum().astype(float)
    labels = (rng.random(400) < 0.06).cumsum() + (rng.random(400) < 0.1)
    probabilities = rng.random((400, 3)) + np.eye(3)[labels % 3]
    status = rng.choice(3, 400, p=[0.7, 0.2, 0.1])
    answers = answers_of(probabilities, status)

    following = Episodes(MANIFEST)
    parts = (slice(start, start + size) for start in range(0, 400, size))
    changes = [following.advance(tracks[part], times[part], answers[part]) for part in parts]
    changes = np.concatenate([*changes, following.end(np.arange(5))])
    for track in range(3):
        own = changes[changes["track"] == track]
        began, over = own[::2], own[1::2]
        assert (began["change"] == Change.BEGAN).all()
        assert began[["label", "start"]].tolist() == over[["label", "start"]].tolist()
        expected = one_row_at_a_time(
            *(each[tracks == track] for each in (times, probabilities, status))
        )
        got = over[["label", "start", "end", "confidence", "unfamiliar"]].tolist()
        np.testing.assert_allclose(got, expected)
    assert not len(following.current())


def test_a_flicker_makes_no_episode_and_a_change_is_dated_from_its_first_answer():
    labels = [0, 0, 1, 0, 1, 1, 1, 0, 2, 2, 2, 2, 2, 2]
    answers = answers_of(np.eye(3)[labels], np.zeros(14))
    changes = Episodes(MANIFEST).advance(np.zeros(14, int), 5.0 * np.arange(14), answers)
    assert changes[["change", "label", "start", "end"]].tolist() == [
        (Change.BEGAN, 0, 0, 0),
        (Change.REPLACED, 0, 0, 35),
        (Change.BEGAN, 2, 40, 60),
    ]


@pytest.fixture
def files(tmp_path):
    write_bundle(toy_bundle(SCHEMA, memory=True), tmp_path / "toy.iderdl")
    rows = pd.concat([flight(), flight(address="aa0002", longitude=10), flight(2, "aa0003")])
    rows = rows[(rows["icao24"] != "aa0002") | ~rows.index.isin(range(50, 130))]
    (tmp_path / "log.txt").write_bytes(as_basestation(rows))
    return tmp_path / "toy.iderdl", tmp_path / "log.txt"


def test_an_episodes_file_is_a_label_sheet_for_the_rows_that_were_answered(tmp_path, files):
    outputs = ["--out", tmp_path / "results.csv", "--episodes", tmp_path / "episodes.csv"]
    assert edge_runtime("recognize", *files, *outputs).returncode == 0
    episodes = pd.read_csv(tmp_path / "episodes.csv")
    assert list(episodes) == ["track_id", "start", "end", "intention", "confidence", "unfamiliar"]
    assert episodes["start"][0] == "2024-03-14T23:55:15Z"
    labelled = read_labelled(files[1], SCHEMA, tmp_path / "episodes.csv").label >= 0
    results = pd.read_csv(tmp_path / "results.csv")
    np.testing.assert_array_equal(labelled, results["intention"].notna())


def test_the_geojson_opens_in_geopandas_and_is_cut_at_the_date_line(tmp_path, files):
    assert edge_runtime("recognize", *files, "--episodes", tmp_path / "e.geojson").returncode == 0
    episodes = geopandas.read_file(tmp_path / "e.geojson")
    assert set(episodes["track_id"]) == {"39e4a1", "aa0002"}
    assert episodes.is_valid.all()
    assert set(episodes.geom_type) == {"LineString", "MultiLineString"}
    assert max(line.length for line in episodes.explode().geometry) < 5
    assert episodes.total_bounds[1] == pytest.approx(60, abs=1)


def test_without_positions_or_answers_the_files_are_still_whole(tmp_path, files):
    rows = flight().assign(flight="A", timestamp=5000 * np.arange(200))
    rows[["flight", "timestamp", *SCHEMA.features]].to_csv(tmp_path / "plain.csv")
    edge_runtime(
        "recognize", files[0], tmp_path / "plain.csv", "--episodes", tmp_path / "e.geojson"
    )
    first = json.loads((tmp_path / "e.geojson").read_text())["features"][0]
    assert (first["geometry"], first["properties"]["start"]) == (None, 15_000)

    rows[:2].to_csv(tmp_path / "short.csv")
    outputs = ["--episodes", tmp_path / "none.csv", "--map", tmp_path / "map.html"]
    assert edge_runtime("recognize", files[0], tmp_path / "short.csv", *outputs).returncode == 0
    assert pd.read_csv(tmp_path / "none.csv").shape == (0, 6)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ([], "nothing would be written"),
        (["--out", "a.csv", "--episodes", "a.csv"], "of their own"),
        (["--map", "map.csv"], ".html"),
        (["--map", "map.html", "--tiles", "file:///{z}"], "no tile address"),
    ],
)
def test_outputs_that_make_no_sense_are_refused(files, options, problem):
    done = edge_runtime("recognize", *files, *options, COLUMNS="200")
    assert done.returncode
    assert problem in done.stderr
