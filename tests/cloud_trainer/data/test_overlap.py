import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from cloud_trainer.data.overlap import Overlap, fingerprint, overlap
from edge_runtime.tables.reading import read_tracks
from tests.support.training import small_schema, small_tracks

NOTHING = Overlap([], [], [])


def shared(training, test, schema=None):
    tables = [read_tracks(f, schema or small_schema(), labelled=True) for f in (training, test)]
    return overlap(fingerprint(tables[0]), tables[1])


def others(**sizes):
    frame = small_tracks(seed=1, **sizes)
    return frame.assign(id="other " + frame["id"])


def test_shared_ids_and_groups_are_found():
    training = small_tracks().assign(aircraft="X")
    test = others().assign(aircraft="Y")
    schema = replace(small_schema(), group="aircraft")
    assert shared(training, test, schema) == NOTHING
    test.loc[test["id"] == "other t1", "aircraft"] = "X"
    test.loc[test["id"] == "other t2", "id"] = "t9"
    assert shared(training, test, schema) == Overlap(copies=[], ids=["t9"], groups=["X"])


def test_tracks_that_had_no_label_on_either_side_do_not_count():
    tracks = small_tracks()
    is_first = tracks["id"] < "t3"
    halves = (tracks.assign(label=tracks["label"].where(own)) for own in (is_first, ~is_first))
    assert shared(*halves) == NOTHING


EDITS = {
    "none": lambda track: track,
    "a row removed": lambda track: track.drop(track.index[17]),
    "every other row removed": lambda track: track[::2],
    "a short piece": lambda track: track[20:25],
    "moved in time": lambda track: track[1:].assign(time=track["time"] + 1e6),
    "a value corrected": lambda track: track.replace(track["height"].iloc[3], 0.0),
    "continued": lambda track: pd.concat([track, others(rows=200)[40:200]]),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_trained_on_track_is_found_under_another_id_after_an_edit(edit):
    training = small_tracks(rows=40)
    copy = edit(training[training["id"] == "t5"]).assign(id="copy")
    test = pd.concat([others(rows=40), copy])
    assert shared(training, test) == Overlap(copies=["copy"], ids=[], groups=[])


def test_tracks_of_a_few_common_values_are_no_copies():
    rng = np.random.default_rng(0)
    training, test = (
        frame.assign(height=rng.poisson(20, len(frame)))
        for frame in (small_tracks(rows=30), others(rows=30))
    )
    assert shared(training, test, small_schema(4, ["height", "mode"])) == NOTHING
