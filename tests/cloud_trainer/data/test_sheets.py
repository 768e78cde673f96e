import logging
from datetime import datetime

import msgspec
import numpy as np
import openpyxl
import pandas as pd
import pytest

from cloud_trainer.data.sheets import read_labelled
from cloud_trainer.data.tracks import read_training
from cloud_trainer.fitting.run import digest
from edge_runtime.errors import DataError
from tests.support.training import small_schema, small_tracks

SCHEMA = small_schema(2, ["height"])
NINE_O_CLOCK = 1_710_406_800  # 2024-03-14T09:00:00Z


def tracks(start=0, **columns):
    """Tracks a and b, with a row each minute for five minutes."""
    times = np.tile(start + 60 * np.arange(5), 2)
    return pd.DataFrame({"id": np.repeat(["a", "b"], 5), "time": times, "height": 1, **columns})


@pytest.fixture
def labels_of(tmp_path):
    """Each row's label as one letter, under sheets that are given as text."""

    def read(*texts, data=None, schema=SCHEMA):
        sheets = [tmp_path / f"sheet{number}.csv" for number in range(len(texts))]
        for sheet, text in zip(sheets, texts, strict=True):
            sheet.write_text(text)
        table = read_labelled(tracks() if data is None else data, schema, sheets)
        return "".join([*table.labels, "."][label][0] for label in table.label)

    return read


def test_a_workbook_with_a_title_numbers_for_ids_and_real_dates(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Missions"],
        [],
        ["ID", "Label", "start"],
        [400123, "x"],
        ["3C6444", "y", datetime(2024, 3, 14, 9, 2)],
    ):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    data = tracks(NINE_O_CLOCK).replace({"a": "400123", "b": "3c6444"})
    table = read_labelled(data, SCHEMA, tmp_path / "labels.xlsx")
    assert table.label.tolist() == [0] * 5 + [-1, -1, 1, 1, 1]

    book.active.append(["3C6444", "y", datetime(2024, 3, 14, 9, 3)])
    book.active.append(["3C6444", "y", "soon"])
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(DataError, match=r"labels\.xlsx, row 7"):
        read_labelled(data, SCHEMA, tmp_path / "labels.xlsx")


@pytest.mark.parametrize("seed", range(5))
def test_labels_in_a_sheet_give_the_same_training_data_as_labels_in_the_table(seed):
    rng = np.random.default_rng(seed)
    frame = small_tracks(per_label=4, rows=30, seed=seed)
    stretch = (rng.random(len(frame)) < 0.1).cumsum()
    frame["label"] = rng.choice(["up", "down", "level", None], stretch.max() + 1)[stretch]
    sheet = frame.groupby(["id", stretch]).agg(
        label=("label", "first"), start=("time", "min"), end=("time", "max")
    )
    sheet = sheet.reset_index("id").sample(frac=1, random_state=seed)

    in_table = read_training(frame, small_schema(), 1000)
    for data in (frame.drop(columns="label"), frame.assign(label=frame["label"].str.upper())):
        in_sheet = read_training(data, small_schema(), 1000, sheet)
        assert in_sheet.change_limits == in_table.change_limits
        assert digest(in_sheet.examples, in_sheet.sequences) == digest(
            in_table.examples, in_table.sequences
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\na,x\nb,", "xxxxx....."),
        ("track_id,intention,confidence\nb,y,0.9", ".....yyyyy"),
        ("ID;Label;Start;End\na;x;60,0;180,5\nb;y;;60", ".xxx.yy..."),
        ("id,label,start\na,x,0\na,y,120", "xxyyy....."),
        ("id,label,start,end\na,x,,120\na,y,120,", "xxyyy....."),
    ],
)
def test_a_sheet_labels_whole_tracks_or_stretches(labels_of, text, expected):
    assert labels_of(text) == expected


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ("2024-03-14T09:01:00Z,2024-03-14T09:02:00Z", ".xx.."),
        ("2024-03-14 10:01 CET,2024-03-14 10:02 CET", ".xx.."),
        ("01/03/2024 09:00,14/03/2024 09:02", "xxx.."),
        ("2024-03-14,2024-03-14", "xxxxx"),
        (f"{(NINE_O_CLOCK + 60) * 1000},", ".xxxx"),
    ],
)
def test_times_are_date_times_or_numbers_in_the_schemas_unit(labels_of, span, expected):
    data = tracks(NINE_O_CLOCK)
    data["time"] *= 1000
    schema = msgspec.structs.replace(SCHEMA, time_unit="ms")
    assert labels_of(f"id,label,start,end\na,x,{span}", data=data, schema=schema)[:5] == expected


def test_a_sheet_overrides_the_table_and_the_sheets_before_it(labels_of, caplog):
    sheets = ["id,label\na,x\nb,", "id,label,start\na,y,180"]
    assert labels_of(*sheets, data=tracks(label="own")) == "xxxyyooooo"
    assert not caplog.records


def test_a_label_that_is_overridden_everywhere_is_gone():
    sheet = pd.DataFrame({"id": ["a", "b"], "label": ["Climb ", "climb"]})
    assert read_labelled(tracks(label="typo"), SCHEMA, sheet, known=["CLIMB"]).labels == ["CLIMB"]


def test_rows_that_match_nothing_or_overlap_are_reported_by_line(labels_of, caplog):
    rows = ["a,x,0,120", "a,y,60,180", "a,z,180,240", "c,x,,", "b,x,900,999", "b,x,0,60", "b,x,0,0"]
    with caplog.at_level(logging.WARNING):
        assert labels_of("\n".join(["id,label,start,end", *rows])) == "xyyzzxx..."
    lacks, outside, overlap = caplog.messages
    assert "1 row(s) name a track" in lacks
    assert "line 5: 'c'" in lacks
    assert "1 row(s) lie outside" in outside
    assert "line 6: 'b'" in outside
    assert "1 row(s) overlap" in overlap
    assert "line 3: 'a'" in overlap


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("name,label\na,x", "no column named 'id'"),
        ("id,kind\na,x", "no column named 'label'"),
        ("id,label\nA,x", "labels nothing.*name a track that the data lacks"),
        ("id,label\na,", "no row has a label"),
        ("id,label", "no row has a label"),
        ("id,label,start,end\na,x,120,60", "line 2: it ends before it starts"),
        ("id,label,end\na,x,2024-03-14 09:00", "line 2: a time is over ten years from"),
        ("id,label,from,to\na,x,0,60", "Rename 'from'"),
        ("id,label,start,stop\na,x,0,60", "Rename 'stop'"),
        ("id,label,start\na,x,soon", "'soon' is not a number"),
        ("id,label,start\na,x,01/02/2024 09:00", "not a clear date-time"),
    ],
)
def test_a_sheet_that_cannot_be_used_says_why(labels_of, text, problem):
    with pytest.raises(DataError, match=problem):
        labels_of(text)


def save_by_folder(root, **folders):
    for name, folder in folders.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        tracks().query("id == @name").to_csv(root / folder / f"{name}.csv", index=False)
    return root


def test_beside_a_sheet_only_folders_that_are_named_for_labels_give_any(labels_of, tmp_path):
    by_receiver = save_by_folder(tmp_path / "receivers", a="north", b="south")
    assert labels_of("id,label\na,x", data=by_receiver) == "xxxxx....."
    by_label = save_by_folder(tmp_path / "labels", a="x", b="y")
    assert labels_of("id,label,start\na,y,180", data=by_label) == "xxxyyyyyyy"


def test_files_without_labels_are_read_beside_files_with_them(labels_of, tmp_path, caplog):
    assert labels_of(data=save_by_folder(tmp_path / "all", a="X", b="unlabelled")) == "XXXXX....."
    paths = [tmp_path / f"{name}.csv" for name in "ab"]
    tracks()[:5].to_csv(paths[0])
    tracks(label="y")[5:].to_csv(paths[1])
    assert labels_of(data=paths) == ".....yyyyy"
    assert "a.csv" in caplog.messages[-1]
    tracks()[5:].to_csv(paths[1])
    with pytest.raises(DataError, match="no column named 'label'"):
        labels_of(data=paths)
