import msgspec
import numpy as np
import pandas as pd
import pytest

from cloud_trainer import simulate, suggest
from cloud_trainer.data.overlap import fingerprint
from cloud_trainer.data.sheets import read_labelled
from cloud_trainer.fitting.run_folder import save_fingerprints
from edge_runtime import read_bundle, recognize
from edge_runtime.bundle import Bundle, write_bundle
from edge_runtime.errors import DataError, OutputError
from edge_runtime.schema import DEFAULT_SCHEMA as SCHEMA


def demo(true_changes=0.0):
    """The demo, as if its training tracks had changed their label so often in 100 steps."""
    bundle = read_bundle("demo")
    quality = {"memory": {"true_changes": true_changes}}
    manifest = msgspec.structs.replace(bundle.manifest, quality=quality)
    return Bundle(manifest, bundle.models, bundle.references)


@pytest.fixture(scope="module")
def tracks():
    return simulate(200, seed=1).to_pandas()


@pytest.fixture
def pile(tracks):
    return tracks.drop(columns=SCHEMA.label)


def test_it_names_the_tracks_in_most_doubt(pile):
    sheet = suggest(demo(), pile, count=10).to_pandas()
    assert list(sheet) == [SCHEMA.id, SCHEMA.label, "start", "end", "reason"]
    assert sheet[SCHEMA.id].nunique() == 10
    assert sheet[SCHEMA.label].isna().all()
    means = recognize(demo(), pile).filter(regex="^p_").groupby(pile[SCHEMA.id]).mean()
    doubtful = sheet[SCHEMA.id][sheet["reason"].str.startswith("in doubt between")]
    assert len(doubtful) >= 8
    assert means.max(axis=1).rank(pct=True)[doubtful].max() < 0.3


def test_copies_of_a_doubtful_track_are_suggested_once(pile):
    first = suggest(demo(), pile, count=5)[SCHEMA.id][-1].as_py()
    own = pile[pile[SCHEMA.id] == first]
    copies = [own.assign(**{SCHEMA.id: f"{first} copy {number}"}) for number in range(20)]
    ids = suggest(demo(), pd.concat([pile, *copies]), count=10)[SCHEMA.id].to_pylist()
    assert sum(name.startswith(first) for name in ids) == 1


def test_each_unknown_kind_is_suggested_beside_the_doubtful(pile):
    number = pile[SCHEMA.id].factorize()[0]
    pile.loc[number < 40, "speed"] *= 9
    pile.loc[(number >= 40) & (number < 60), "altitude"] *= 30
    sheet = suggest(demo(), pile, count=12).to_pandas()
    unlike = sheet[SCHEMA.id][sheet["reason"].str.startswith("unlike")]
    numbers = number[pile[SCHEMA.id].isin(unlike)]
    assert set(np.digitize(numbers, [40, 60])) == {0, 1}
    assert 3 <= len(unlike) <= 5


@pytest.mark.parametrize("epoch", [0, 1_700_000_000.25])
@pytest.mark.parametrize("true_changes", [0.0, 50.0])
def test_filled_in_it_labels_just_what_it_names_and_is_not_suggested_again(
    tmp_path, epoch, true_changes
):
    pile = simulate(12, seed=2).to_pandas().drop(columns=SCHEMA.label)
    pile[SCHEMA.id] = np.arange(len(pile)) // (len(pile) // 2 + 1)
    pile[SCHEMA.time] = epoch + np.arange(len(pile)) * demo().manifest.schema.period
    out = tmp_path / "to-label.csv"
    suggest(demo(true_changes), pile, count=1, out=out)
    filled = pd.read_csv(out).assign(**{SCHEMA.label: "attack"})
    labelled = read_labelled(pile, SCHEMA, filled).label >= 0
    whole = (pile[SCHEMA.id] == filled[SCHEMA.id][0]).sum()
    assert labelled.sum() == pytest.approx(
        24 if true_changes else whole, abs=5 * bool(true_changes)
    )

    rest = suggest(demo(true_changes), pile, labels=filled, count=99).to_pandas()
    others = read_labelled(pile, SCHEMA, rest.assign(**{SCHEMA.label: "feint"})).label >= 0
    np.testing.assert_array_equal(others, ~labelled)


def test_tracks_that_had_labels_in_training_are_passed_over(tmp_path, tracks, pile):
    write_bundle(demo(), tmp_path / "model.iderdl")
    first = suggest(tmp_path / "model.iderdl", pile)[SCHEMA.id].to_pylist()
    sheet = tracks[tracks[SCHEMA.id].isin(first)].drop_duplicates(SCHEMA.id)
    table = read_labelled(pile, SCHEMA, sheet[[SCHEMA.id, SCHEMA.label]])
    (tmp_path / "model.run").mkdir()
    save_fingerprints(tmp_path / "model.run", fingerprint(table))
    second = suggest(tmp_path / "model.iderdl", pile)[SCHEMA.id].to_pylist()
    assert len(second) == 20
    assert not set(first) & set(second)


@pytest.mark.parametrize("content", ["track_id,intention\nA,attack\n", "notes\nof mine\n"])
def test_it_replaces_a_blank_sheet_and_nothing_else(tmp_path, pile, content):
    out = tmp_path / "to-label.csv"
    for count in (2, 3):
        suggest(demo(), pile, count=count, out=out)
    assert len(pd.read_csv(out)) == 3
    out.write_text(content)
    with pytest.raises(OutputError, match="would be lost"):
        suggest(demo(), pile, out=out)
    assert out.read_text() == content


def test_with_nothing_to_label_it_says_so(tracks, pile):
    for data in (tracks, pile.groupby(SCHEMA.id).head(2)):
        with pytest.raises(DataError, match="nothing to suggest"):
            suggest(demo(), data)
