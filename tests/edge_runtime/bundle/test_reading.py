import dataclasses
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime import Answers, Tracker, Updates
from edge_runtime.bundle import archive, bundle_path, read_bundle, write_bundle
from edge_runtime.bundle.archive import MANIFEST, read_members, unpack, write_members
from edge_runtime.bundle.manifest import ChangeLimit
from edge_runtime.errors import BundleError, IderdlError, OutputError
from edge_runtime.model import Model
from tests.support.toy import toy_bundle, toy_windows

TOY = toy_bundle(memory=True)


@pytest.fixture
def path(tmp_path):
    write_bundle(TOY, tmp_path / "toy.iderdl")
    return tmp_path / "toy.iderdl"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "toy.iderdl"
    write_bundle(TOY, path)
    return path


def with_manifest(path, **changes):
    members = read_members(path)
    write_members(
        members | {MANIFEST: json.dumps(json.loads(members[MANIFEST]) | changes).encode()}, path
    )


def test_a_bundle_comes_back_as_it_was_and_is_written_to_the_same_bytes(path, tmp_path):
    bundle = read_bundle(path)
    assert (bundle.identity, bundle.models, bundle.manifest.schema) == (
        TOY.identity,
        TOY.models,
        TOY.manifest.schema,
    )
    np.testing.assert_equal(
        dataclasses.asdict(bundle)["references"], dataclasses.asdict(TOY)["references"]
    )
    write_bundle(bundle, tmp_path / "again.iderdl")
    assert (tmp_path / "again.iderdl").read_bytes() == path.read_bytes()


def test_identity_follows_the_models_and_not_the_quality():
    rated = toy_bundle(quality={"accuracy": 1})
    assert rated.identity == toy_bundle().identity != toy_bundle(seed=1).identity


def test_a_bundle_of_format_1_loads_and_passes_its_reference_check():
    with Model(read_bundle(Path(__file__).with_name("format-1.iderdl")), "onnxruntime") as model:
        assert model.manifest.format_version == 1
        assert model.bundle.models.keys() == {"recognizer", "generator", "look_ahead"}
        assert model.recognize(next(model.generate(3)).windows, ahead=3, reasons=3).answered.all()


def test_the_demo_is_small_and_says_that_it_is_simulated(caplog, path):
    read_bundle(path)
    assert not caplog.messages
    read_bundle("demo")
    assert "trained on simulated tracks" in caplog.text
    assert bundle_path("demo").stat().st_size < 2_000_000


def test_a_newer_format_is_refused_whatever_else_it_holds(path):
    with_manifest(path, format_version=3, schema="another shape")
    with pytest.raises(BundleError, match=r"toy.iderdl: its format is 3.*upgrade"):
        read_bundle(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda schema: schema.update(later_key=1),
        lambda schema: schema.update(time_unit="fortnight"),
        lambda schema: schema["features"]["speed"].update(later_key=1),
        lambda schema: schema["features"]["speed"].update(kind="position"),
        lambda schema: schema["features"]["speed"].update(scale="root"),
    ],
)
def test_a_schema_from_a_later_version_asks_for_an_upgrade(path, change):
    schema = json.loads(read_members(path)[MANIFEST])["schema"]
    change(schema)
    with_manifest(path, schema=schema)
    with pytest.raises(BundleError, match=r"its schema .*: upgrade iderdl") as refusal:
        read_bundle(path)
    assert "damaged" not in str(refusal.value)


def test_change_limits_come_back(path):
    limits = {"speed": ChangeLimit(usual=1.5, spike=9, max=20, seconds=5)}
    write_bundle(toy_bundle(change_limits=limits), path)
    assert read_bundle(path).manifest.change_limits == limits


def test_unknown_keys_and_members_are_passed_over(path):
    with_manifest(path, later_addition=1)
    write_members(read_members(path) | {"notes.txt": b"hello"}, path)
    assert read_bundle(path).identity == TOY.identity


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": ["a", "b"]}, "does not fit the schema and labels"),
        ({"labels": ["a"] * 7}, "repeated"),
        ({"typical": [1]}, "typical"),
        (
            {"change_limits": {"warp": {"usual": 1, "spike": 2, "max": 2, "seconds": 5}}},
            "'warp', which is no feature",
        ),
        ({"schema": None}, "damaged"),
        ({"models": {}}, "no recognizer"),
        ({"members": {}}, "no hash of recognizer.onnx"),
        ({"plausible": None}, "plausible"),
    ],
)
def test_a_manifest_that_contradicts_the_models_is_refused(path, changes, message):
    with_manifest(path, **changes)
    with pytest.raises(BundleError, match=message):
        read_bundle(path)


def test_any_member_that_is_altered_or_missing_is_named(path):
    members = read_members(path)
    for name in members:
        for broken in (
            members | {name: b"\0" + members[name]},
            {n: m for n, m in members.items() if n != name},
        ):
            with pytest.raises(BundleError, match=name):
                unpack(broken)


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "No such file"), (".", "Is a directory"), (__file__, "not a")]
)
def test_what_is_no_bundle_is_refused(tmp_path, name, message):
    with pytest.raises(BundleError, match=message):
        read_bundle(tmp_path / name)


def test_a_repeated_member_is_refused(path):
    with zipfile.ZipFile(path, "a") as file, pytest.warns(UserWarning, match="Duplicate"):
        file.writestr(MANIFEST, b"{}")
    with pytest.raises(BundleError, match="twice"):
        read_bundle(path)


def test_past_the_unpacked_limit_a_bundle_is_neither_read_nor_written(path, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 10_000)
    for use in (read_bundle, lambda path: write_bundle(TOY, path)):
        with pytest.raises(BundleError, match="may unpack to"):
            use(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_member_larger_than_its_header_says_is_refused(tmp_path, method):
    path, size = tmp_path / "understated.iderdl", 3_000_017
    with zipfile.ZipFile(path, "w", method) as file:
        file.writestr(MANIFEST, bytes(size))
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", size), struct.pack("<I", 10)))
    with pytest.raises(BundleError, match="damaged"):
        read_bundle(path)


@pytest.mark.parametrize("place", ["initializer", "constant in a subgraph", "function"])
def test_weights_in_another_file_are_refused(path, place):
    tensor = onnx.TensorProto(
        name="outside", dims=[1], data_type=1, data_location=onnx.TensorProto.EXTERNAL
    )
    tensor.external_data.add(key="location", value="weights.bin")
    constant = onnx.helper.make_node("Constant", [], ["outside"], value=tensor)
    model = onnx.load_from_string(TOY.models["recognizer"])
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "function":
        model.functions.add().node.append(constant)
    else:
        model.graph.node.append(
            onnx.helper.make_node("If", [], [], then_branch=onnx.GraphProto(node=[constant]))
        )
    write_bundle(
        dataclasses.replace(TOY, models=TOY.models | {"recognizer": model.SerializeToString()}),
        path,
    )
    with pytest.raises(BundleError, match="the recognizer keeps weights in another file"):
        read_bundle(path)


def test_a_manifest_that_could_not_be_read_back_is_not_written(path):
    with pytest.raises(BundleError, match="typical"):
        write_bundle(toy_bundle(typical=(np.nan,) * 12), path)
    assert read_bundle(path).manifest.typical == TOY.manifest.typical


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(OutputError, match="absent"):
        write_bundle(TOY, tmp_path / "absent" / "toy.iderdl")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(data=st.data())
def test_a_damaged_file_is_refused_or_unharmed(sound, data):
    content = bytearray(sound.read_bytes())
    anywhere, in_the_directory = (
        st.integers(0, len(content) - 1),
        st.integers(len(content) - 1200, len(content) - 1),
    )
    for position, byte in data.draw(
        st.lists(st.tuples(anywhere | in_the_directory, st.integers(0, 255)), max_size=4)
    ):
        content[position] = byte
    damaged = sound.with_name("damaged.iderdl")
    damaged.write_bytes(content[: data.draw(st.none() | anywhere)])
    try:
        bundle = read_bundle(damaged)
    except BundleError:
        return
    assert (bundle.identity, bundle.manifest) == (TOY.identity, read_bundle(sound).manifest)


JSON = st.recursive(
    st.none()
    | st.integers(-2, 9)
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.just("int32"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


def slots(node):
    for key in (
        range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    ):
        yield node, key
        yield from slots(node[key])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(data=st.data(), value=JSON, remove=st.booleans())
def test_an_edited_manifest_is_refused_or_gives_sound_answers(sound, data, value, remove):
    members = read_members(sound)
    manifest = json.loads(members[MANIFEST])
    node, key = data.draw(st.sampled_from(list(slots(manifest))))
    node[key] = value
    if remove:
        del node[key]
    try:
        with Model(
            unpack(members | {MANIFEST: json.dumps(manifest).encode()}), "onnxruntime"
        ) as model:
            whole = model.recognize(toy_windows(2), ahead=1, reasons=3)
            updates = Updates(["a"] * 12, np.arange(12) * 5, toy_windows(2).reshape(12, -1))
            answers = Answers.concatenate(
                [whole, Tracker(model).update(updates, ahead=1, reasons=3)]
            )
    except IderdlError:
        return
    assert np.isfinite(answers.probabilities).all(axis=1).tolist() == answers.answered.tolist()
