"""Stored bundles keep their identity and their answers. Never make these files again.

Each FORMAT.csv is from `edge-runtime recognize FORMAT.iderdl tracks.csv --ahead 2 --reasons`, run
by the first version that had the format.
"""

import dataclasses
import json
from pathlib import Path

import pandas as pd
import pytest
from msgspec.structs import replace

import edge_runtime
from edge_runtime.bundle import read_bundle, write_bundle
from edge_runtime.bundle.archive import MANIFEST, pack, unpack
from edge_runtime.bundle.manifest import ChangeLimit
from edge_runtime.errors import BundleError
from edge_runtime.tables.writing import write_table
from tests.support.toy import toy_bundle, toy_memory

HERE = Path(__file__).parent
TOY = toy_bundle(memory=True)


def with_manifest(bundle, **changes):
    return dataclasses.replace(bundle, manifest=replace(bundle.manifest, **changes))


@pytest.mark.parametrize(
    ("name", "identity"), [("format-1", "420b757a088d"), ("format-2", "9d546957eabd")]
)
def test_a_stored_bundle_answers_whole_tracks_as_it_first_did(tmp_path, name, identity):
    bundle = read_bundle(HERE / f"{name}.iderdl")
    assert bundle.identity == identity
    results = edge_runtime.recognize(
        bundle, HERE / "tracks.csv", ahead=2, reasons=True, backend="onnxruntime"
    )
    write_table(results, tmp_path / "results.csv")
    got, pinned = map(pd.read_csv, (tmp_path / "results.csv", HERE / f"{name}.csv"))
    pd.testing.assert_frame_equal(got, pinned, atol=2e-5)  # processors round differently


def test_the_identity_of_format_1_follows_the_models_alone():
    bundle = read_bundle(HERE / "format-1.iderdl")
    assert with_manifest(bundle, typical=(1.0,) * 12).identity == bundle.identity


def test_the_identity_of_format_2_follows_all_that_decides_the_answers():
    schema = TOY.manifest.schema
    first, second, *others = schema.features.items()
    changes = [
        {},
        {"typical": (1.0,) * 12},
        {"labels": TOY.manifest.labels[::-1]},
        {"memory": toy_memory(margin=0)},
        {"change_limits": {"speed": ChangeLimit(usual=1, spike=2, max=3, seconds=5)}},
        {"schema": replace(schema, max_gap=60)},
        {"schema": replace(schema, features=dict([second, first, *others]))},
    ]
    assert len({with_manifest(TOY, **each).identity for each in changes}) == len(changes)
    assert with_manifest(TOY, quality={"accuracy": 1}).identity == TOY.identity


def test_an_identity_survives_the_file_where_whole_numbers_become_floats(tmp_path):
    bundle = with_manifest(TOY, typical=(1,) * 12, memory=toy_memory(spans=(2, 8, 32), trust=1))
    write_bundle(bundle, tmp_path / "toy.iderdl")
    stored = read_bundle(tmp_path / "toy.iderdl")
    assert (stored.identity, stored.manifest.memory) == (bundle.identity, bundle.manifest.memory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"memory": None}, "the memory is incomplete"),
        ({"format_version": 1}, "format 1 has no memory"),
        ({"prior": [1]}, "one share of the prior"),
        ({"plausible.by_label": [0.1]}, "one threshold"),
        ({"memory.plausible.by_label": []}, "memory does not fit"),
        ({"memory.averaging.centres": [1]}, "memory does not fit"),
        ({"memory.averaging.centres": [0] * 12}, "cannot measure 'rcs' from a centre of 0"),
        ({"memory.averaging.centres": [3e38] * 12}, "cannot measure 'heading'"),
        ({"memory.averaging.level_units": [1e-60] * 12}, "level_units"),
        ({"memory.averaging.spans": []}, "spans"),
        ({"memory.averaging.spans": [5]}, "memory does not fit"),
        ({"memory.filter.bias": [0]}, "memory does not fit"),
        ({"memory.filter.transitions": [[1]] * 7}, "memory does not fit"),
        ({"memory.filter.transitions": [[0.5] * 7] * 7}, "add up to 1"),
        ({"memory.filter.transitions": [[1] + [0] * 6] * 7}, "transitions"),
        ({"memory.filter.transitions": [[1] + [1e-300] * 6] * 7}, "underflow"),
        ({"memory.filter.hazard": 1e-300}, "underflow"),
        ({"memory.filter.gathered": [1, 1e9]}, "gathered"),
        ({"memory.filter.gathered": [0, 0], "memory.filter.direct": [0, 0]}, "no weight"),
        ({"memory.filter.trust": 0, "memory.filter.direct": [0, 0]}, "no weight"),
        ({"models.look_ahead.outputs.transitions.shape": [3, 49]}, "look_ahead does not fit"),
    ],
)
def test_a_memory_that_contradicts_the_bundle_is_refused(changes, message):
    members = pack(TOY)
    manifest = json.loads(members[MANIFEST])
    for path, value in changes.items():
        *parents, key = path.split(".")
        node = manifest
        for parent in parents:
            node = node[parent]
        node[key] = value
    with pytest.raises(BundleError, match=message):
        unpack(members | {MANIFEST: json.dumps(manifest).encode()})
