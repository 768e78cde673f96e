"""Every ordinary way of saving a table gives the same rows, or an error that says where to look."""

import gzip
import json
import re
import tarfile

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edge_runtime.errors import DataError
from edge_runtime.features import Angle, Category, Number
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.tables import sources
from edge_runtime.tables.paths import find_files
from edge_runtime.tables.reading import open_file, read_tracks
from tests.support.tables import CLEAN, ROWS, SCHEMA, read_text, rows_of, save

HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(",".join(change(line.split(","))) + "\n" for line in text.splitlines())


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "blanks": each_line(lambda cells: [cell or "NA" for cell in cells]).replace(",", "   "),
    "decimal commas": GERMAN,
    "quoted decimal commas": each_line(
        lambda cells: [f'"{cell.replace(".", ",")}"' for cell in cells]
    ),
    "semicolons and quotes": re.sub("[^;\n]+", r'"\g<0>"', GERMAN),
    "tabs and quotes": re.sub("[a-z_]{2,}", r'"\g<0>"', CLEAN)
    .replace(",", "\t")
    .replace("\n", "\r\n", 2),
    "thousands commas": CLEAN.replace("14305", '"14,305"').replace("4357.5", '"4,357.5"'),
    "thousands points": GERMAN.replace("14305", "14.305").replace("4357", "4.357"),
    "thousands spaces": GERMAN.replace("14305", "14\N{NARROW NO-BREAK SPACE}305"),
    "exponents": CLEAN.replace("14305", "1.4305E+04"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("feint\n", "feint\r\n"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("feint\n", "feint\n\n  \n") + ",,,,,\n",
    "title": "Tracks, March; by time\n\n" + CLEAN,
    "title over decimal commas": "Export 1, 2\n" + GERMAN,
    "long preamble": "".join(f"setting {index}: on\n" for index in range(40)) + CLEAN,
    "comments": "# time, altitude\n# 1,2,3\n" + CLEAN.replace("7,0,0", "# landed\n7,0,0"),
    "header in a comment": "# Columns: " + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "header again": CLEAN.replace("7,0,0", HEADER + "\n7,0,0"),
    "totals": CLEAN + "Total,15,18912.5,,,\n",
    "reversed columns": each_line(reversed),
    "extra columns": each_line(lambda cells: ["x", *cells, '"a, b"']),
    "trailing separators": each_line(lambda cells: [*cells, ""]),
    "trailing separators in data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "names as words": HEADER.replace("_", " ").title() + "\n" + BODY,
    "spaces": each_line(lambda cells: [f" {cell} " for cell in cells]),
    "spaces before quotes": each_line(lambda cells: [f' "{cell}"' for cell in cells]),
    "blanks and quotes": re.sub(
        "[a-z_]{2,}", r'"\g<0>"', each_line(lambda cells: [c or "NA" for c in cells])
    ).replace(",", " "),
    "letter case": CLEAN.replace("40,off,attack", "40,OFF,Attack").replace("on,feint", "On,feint"),
    "1 and 0": CLEAN.replace(",on,", ",1,").replace(",off,", ",0.0,"),
    "true and false": CLEAN.replace(",on,", ",TRUE,").replace(",off,", ",false,"),
    "missing marks": CLEAN.replace("5,,", "5,#N/A,").replace("off,\n", "off,NA\n"),
    "unnamed last columns": HEADER + ",,\n" + BODY.replace("\n", ",k:0,m:1\n"),
    "a space before a quoted comma": each_line(lambda cells: [*cells, ' "Boeing, 737"']),
    "notes of two lines": each_line(lambda cells: [*cells, '"a, b\n\nc ""d"""']),
    "a name of two lines": CLEAN.replace("track_id", '"track\nid"'),
    "lone quotes in comments": '# a,"b\n' + CLEAN.replace("\n7,", '\n# c, "d\n7,'),
    "a lone quote in the title": '"Tracks\n' + CLEAN,
    "a title of two lines over blanks": '"a\nb"\n'
    + CLEAN.replace(",,", ",NA,").replace(",\n", ",NA\n").replace(",", " "),
    "inches": each_line(lambda cells: ['5" screen', *cells]),
    "settings over semicolons": "mode, on\n" * 40 + GERMAN,
    "bars in a cell": each_line(lambda cells: [*cells, "1|2|3|4|5|6|7|8|9"]),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_a_resaved_file_gives_the_same_rows(tmp_path, text):
    assert rows_of(read_text(tmp_path, text)) == ROWS


FAULTS = [
    (CLEAN.replace("14305", "high"), "line 3, column 'altitude': 'high' is not a number"),
    (
        "Title\n\n\n" + CLEAN.replace("120", "#DIV/0!"),
        "line 9, column 'altitude': '#DIV/0!' is not a number",
    ),
    (CLEAN.replace("on,feint", 'on,"a\nb"').replace("120", "1_0"), "line 8, column 'altitude'"),
    (GERMAN.replace("120", "12,3,4"), "line 6, column 'altitude'"),
    (
        re.sub(r"\.\d+", "", CLEAN).replace("120", '"1,200"'),
        "line 6, column 'altitude': '1,200' could have",
    ),
    (CLEAN.replace("1.25", "1,25"), "line 3: more cells"),
    (CLEAN.replace("14305,", ""), "line 3: fewer cells"),
    (CLEAN[:-10], "line 7: fewer cells"),
    (CLEAN.replace("1.25,on,feint", '1.25,on,"feint'), "line 3: a quote that is never closed"),
    (
        CLEAN.replace("14305", '"14305'),
        "line 3: fewer cells than the table's 6 columns. Is it cut short, or a",
    ),
    (
        CLEAN.replace("heading", "bearing"),
        "no column named 'heading'. Its columns are 'track_id', 'time'",
    ),
    (each_line(lambda cells: [*cells, cells[2]]), "columns 3 and 7 are both named 'altitude'"),
    (BODY, "No row of column names was found"),
    (HEADER, "no rows of data"),
    ("", "is empty"),
    ("\n\n", "is empty"),
    (CLEAN.replace("feint", "féint").encode("latin-1"), "not UTF-8"),
    (CLEAN.encode("utf-16"), "not UTF-8"),
    (CLEAN.encode() + "# Zürich\n".encode("latin-1"), "not UTF-8"),
    (CLEAN.replace("120", "ground"), "gives this feature `missing = ['ground']`"),
    (HEADER + ",\n" + BODY.replace("\n", ",\n").replace("1.25", "1,25"), "line 3: more cells"),
    (CLEAN + "," * 40_000, "a line has over 32,768 cells"),
    (b"PK\x03\x04\xff\xfe", "a zip archive or a workbook"),
    (gzip.compress(CLEAN.encode(), mtime=0), "gzip, zstd or Parquet without"),
    (b"ARROW1\0\0\xff\xff", "a Feather"),
    (tarfile.TarInfo("a.csv").tobuf(), "a tar archive"),
    (tarfile.TarInfo("a.csv").tobuf(tarfile.GNU_FORMAT), "is a tar archive"),
    (b"SQLite format 3\0", "an SQLite database"),
    ('[{"track_id": "a"}]', "a JSON array"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_an_error_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=r"tracks\.csv.*" + re.escape(message)):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a,0,1,5,2,on,feint", ": more cells"),
        ("a,0,1", ": fewer cells"),
        ("a,0,x,2,on,feint", ", column 'altitude'"),
    ],
)
def test_a_fault_beyond_the_parsers_sample_is_found(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 10_000)
    with pytest.raises(DataError, match="line 24002" + message):
        read_text(tmp_path, HEADER + "\n" + BODY * 4000 + line)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    endings=st.lists(
        st.sampled_from(["\n", "\r\n", ",\n", ",,\n", "\n\n", "\n# x\n", "\n \n", ',"\n\n"\r']),
        min_size=30,
        max_size=30,
    )
)
def test_uneven_lines_keep_their_order_across_blocks(tmp_path_factory, endings):
    text = HEADER + "\n" + "".join(map(str.__add__, BODY.splitlines() * 5, endings))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "BLOCK_BYTES", 100)
        assert rows_of(read_text(tmp_path_factory.mktemp("uneven"), text)) == ROWS * 5


def test_a_quote_left_open_in_a_large_file_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1000)
    with pytest.raises(DataError, match="line 602 opens a quote"):
        read_text(tmp_path, HEADER + "\n" + BODY * 100 + '"' + BODY * 100)


def test_skipped_lines_are_counted_by_reason(tmp_path):
    table = read_text(tmp_path, "Title\n# a\n" + CLEAN + "# b\n,,,,,\n,,,,,\n" + HEADER)
    assert table.skipped == {
        "a title or comment above the table": 2,
        "a comment": 1,
        "an empty row": 2,
        "the header again": 1,
    }


@pytest.mark.parametrize("track", ["#1", "a#b", "400e12", "1e+05", "Total", "a b"])
def test_ids_that_look_like_something_else_stay_ids(tmp_path, track):
    assert [row[0] for row in rows_of(read_text(tmp_path, CLEAN.replace("39e4", track)))[4:]] == [
        track,
        track,
    ]


def test_an_unknown_category_and_an_overflow_are_kept_for_the_windows_to_refuse(tmp_path):
    table = read_text(tmp_path, HEADER + "\n,,1e39,1,standby,feint\n")
    assert rows_of(table) == [(None, None, [float("inf"), 1, -1], "feint")]


def test_labels_take_the_bundles_spelling(tmp_path):
    path = save(tmp_path / "loud.csv", CLEAN.replace("feint", "FEINT"))
    assert read_tracks(path, SCHEMA, labelled=True).labels == ["FEINT", "attack"]
    assert read_tracks(path, SCHEMA, labelled=True, labels=["Feint", "retreat"]).labels == [
        "Feint",
        "attack",
    ]


def test_recognition_needs_no_label_and_no_group(tmp_path):
    path = save(tmp_path / "tracks.csv", each_line(lambda cells: cells[:-1]))
    assert rows_of(read_tracks(path, replace(SCHEMA, group="aircraft"))) == [
        (*row[:3], None) for row in ROWS
    ]


@pytest.mark.parametrize(
    ("cells", "groups"),
    [
        (["", "A", "A", "A", "", ""], ["A", "A", "A", "A", "39e4", "39e4"]),
        (["C", "B", "B", "A", "C", "NA"], ["A"] * 6),
        (["C", "B", "A", "A", "C", "C"], ["B", "B", "A", "A", "B", "B"]),
    ],
)
def test_no_track_and_no_group_is_cut_in_two(tmp_path, caplog, cells, groups):
    aircraft = iter(["aircraft", *cells])
    text = each_line(lambda cells: [*cells, next(aircraft)])
    table = read_text(tmp_path, text, replace(SCHEMA, group="aircraft"))
    assert [table.groups[index] for index in table.group] == groups
    assert ("count as one group" in caplog.text) == ("B" in cells)


def test_an_exact_name_wins_over_another_case(tmp_path):
    schema = replace(SCHEMA, time="t", features={"T": Number()})
    assert rows_of(read_text(tmp_path, "T,t,TRACK_ID,intention\n20,1,a,b\n", schema)) == [
        ("a", 1, [20], "b")
    ]


def test_other_columns_than_the_default_ones_point_to_the_schema_command(tmp_path):
    with pytest.raises(DataError, match="cloud-trainer schema"):
        read_text(tmp_path, CLEAN, DEFAULT_SCHEMA)


@pytest.fixture
def frame(tmp_path):
    return pd.read_csv(save(tmp_path / "clean.csv", CLEAN), dtype={"track_id": str})


@pytest.mark.parametrize(
    "name", ["a.csv.gz", "a.TSV.GZ", "a.parquet", "a.jsonl", "a.jsonl.gz", "a.json", "a.txt"]
)
def test_every_format_gives_the_same_rows(tmp_path, frame, name):
    if "parquet" in name:
        frame.to_parquet(tmp_path / name)
    elif "json" in name:
        frame.to_json(tmp_path / name, orient="records", lines=True)
    else:
        frame.to_csv(tmp_path / name, sep="\t" if "TSV" in name else ",")
    assert rows_of(read_tracks([tmp_path / name], SCHEMA, labelled=True)) == ROWS


FRAMES = {
    "as read": lambda frame: frame,
    "Arrow": pa.table,
    "objects": lambda frame: frame.astype(object),
    "mixed objects": lambda frame: frame.assign(track_id=["007", "007", 7, "7", "39e4", "39e4"]),
    "categorical": lambda frame: frame.astype({"radar": "category", "intention": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "booleans": lambda frame: frame.assign(radar=frame.radar == "on"),
    "floats for a switch": lambda frame: frame.assign(radar=(frame.radar == "on") * 1.0),
    "indexed": lambda frame: frame.set_index(["track_id", "time"]),
    "durations": lambda frame: frame.assign(time=pd.to_timedelta(frame.time, "s")),
    "zoned": lambda frame: frame.assign(
        time=pd.to_datetime(frame.time, unit="s", utc=True).dt.tz_convert("CET")
    ),
    "odd extra column": lambda frame: frame.assign(notes=[[1], {}, None, "a", 2, object()]),
}


@pytest.mark.parametrize("change", FRAMES.values(), ids=FRAMES)
def test_a_data_frame_gives_the_same_rows(frame, change):
    assert rows_of(read_tracks(change(frame), SCHEMA, labelled=True)) == ROWS


def test_errors_in_typed_sources_name_the_place(tmp_path, frame):
    with pytest.raises(
        DataError, match="the DataFrame, row 2, column 'heading': 'north' is not a number"
    ):
        read_tracks(frame.assign(heading=[1, "north", 2, 3, 4, 5]), SCHEMA)
    with pytest.raises(DataError, match="column 'heading': holds list"):
        read_tracks(pa.table(frame.assign(heading=[[1]] * 6)), SCHEMA)
    with pytest.raises(DataError, match="must be paths, a DataFrame or an Arrow table"):
        read_tracks([{"time": 1}], SCHEMA)
    row = {"track_id": 7, "time": 0, "altitude": 1, "heading": 2, "radar": True, "intention": "a"}
    with pytest.raises(DataError, match=r"a\.jsonl, line 3, column 'heading': 'north'"):
        read_text(
            tmp_path,
            f"{json.dumps(row)}\n\n{json.dumps(row | {'heading': 'north'})}\n",
            name="a.jsonl",
        )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:-20]),
        ("plain.csv.gz", CLEAN),
        ("text.parquet", CLEAN),
        ("cut.jsonl", '{"time": 1}\n{"time"'),
        ("book.xlsx", b"PK\x03\x04\xff\xfe"),
    ],
    ids=lambda value: value if "." in str(value)[:10] else "",
)
def test_a_damaged_file_is_refused_in_one_line(tmp_path, name, content):
    with pytest.raises(DataError, match=re.escape(name) + r"[^\n]*$"):
        read_text(tmp_path, content, name=name)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    numbers=st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    decimals=st.integers(0, 4),
    grouping=st.sampled_from(["", ","]),
    german=st.booleans(),
)
def test_numbers_are_read_in_either_convention(
    tmp_path_factory, numbers, decimals, grouping, german
):
    values = [number / 10**decimals for number in numbers]
    cells = [f"{value:{grouping}.{decimals}f}" for value in values]
    text = "track_id;time;altitude;heading;radar;intention\n" + "".join(
        f"a;{cell};1;2.5;on;b\n" for cell in cells
    )
    text = text.translate(str.maketrans(".,", ",.")) if german else text
    assert read_text(tmp_path_factory.mktemp("numbers"), text).times.tolist() == values


@pytest.mark.parametrize("word", ["NaN", "null", "NA", "None", "#N/A", "-", "Unknown", "?"])
def test_a_word_for_no_value_is_no_track(tmp_path, word):
    table = read_text(tmp_path, CLEAN.replace("39e4", word))
    assert (table.ids, table.track.tolist()) == (["007", "7"], [0, 0, 1, 1, -1, -1])


@pytest.mark.parametrize(
    "cell", ["4.00E+14", '"4,00E+14"', "4E+014", "0.00E+00", "#NAME?", "1.00E-05", "Err:502"]
)
def test_an_id_that_a_spreadsheet_rewrote_is_no_track(tmp_path, caplog, cell):
    table = read_text(tmp_path, CLEAN.replace("39e4", cell))
    assert table.track.tolist() == [0, 0, 1, 1, -1, -1]
    assert "a spreadsheet rewrote 1 id(s), such as " + repr(cell.strip('"')) in caplog.text


def test_a_features_missing_values_are_no_values(tmp_path):
    features = {
        "altitude": Number(missing=("ground", -1.0)),
        "heading": Angle(missing=(511.0,)),
        "radar": Category(values=("off", "on"), missing=("unknown", 9.0)),
    }
    text = f"{HEADER}\na,0, Ground,511.0,9,b\na,5,-1,51,UNKNOWN,b\na,9,511,-1,on,b\n"
    rows = rows_of(read_text(tmp_path, text, replace(SCHEMA, features=features)))
    assert [row[2] for row in rows] == [[None] * 3, [None, 51, None], [511, -1, 1]]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    rows=st.sets(st.integers(1, 30), min_size=2, max_size=2),
    column=st.integers(0, 6),
    block=st.sampled_from([100, 1 << 20]),
)
def test_lone_quotes_never_swallow_rows(tmp_path_factory, rows, column, block):
    lines = [line.split(",") for line in (HEADER + "\n" + BODY * 5).splitlines()]
    for number, cells in enumerate(lines):
        cells.insert(column, '"' if number in rows else "note")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "BLOCK_BYTES", block)
        with pytest.raises(DataError, match=rf"line {min(rows) + 1}\b.*quote"):
            read_text(tmp_path_factory.mktemp("quotes"), "\n".join(map(",".join, lines)))


@pytest.mark.parametrize("name", ["long.csv.gz", "long.jsonl.gz"])
def test_one_huge_line_is_refused_before_it_is_read(tmp_path, name):
    # The damage at the end is never reached.
    content = gzip.compress(b"x" * (1 << 20)) * 100 + b"damaged"
    with pytest.raises(DataError, match="a line is over 16 MiB long"):
        read_text(tmp_path, content, name=name)


def test_rows_with_a_space_before_a_quote_come_a_block_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1000)
    text = HEADER + ",type\n" + BODY.replace("\n", ', "Boeing, 737"\n') * 100
    source = open_file(find_files([save(tmp_path / "t.csv", text)])[0], SCHEMA.column_names())
    batches = [batch["type"].cells.to_pylist() for batch in source.batches({"type": 6})]
    assert max(map(len, batches)) < 30
    assert [cell for batch in batches for cell in batch] == ["Boeing, 737"] * 600


def test_json_lines_keep_their_spelling_and_may_be_lax(tmp_path):
    lines = [
        '{"track_id": 400e12, "time": 0, "altitude": NaN, "heading": 1}',
        '{"track_id": 1.50, "time": 1, "altitude": -Infinity, "radar": true,}',
        "  ",
        '{"track_id": "a nan, b", "time": 2, "altitude": nan, "more": [inf]}',
        '{"track_id": 123456789012345678901234, "time": "3", "intention": 7}',
    ]
    assert rows_of(read_text(tmp_path, "\n".join(lines), name="a.jsonl")) == [
        ("400e12", 0, [None, 1, None], None),
        ("1.50", 1, [float("-inf"), None, 1], None),
        ("a nan, b", 2, [None] * 3, None),
        ("123456789012345678901234", 3, [None] * 3, "7"),
    ]


@pytest.mark.parametrize("fault", ["// by hand", '{"track_id": "a", "ti', "7"])
@pytest.mark.parametrize("above", [0, 3])
def test_a_json_lines_error_names_its_line(tmp_path, fault, above):
    row = '{"track_id": "a"}\r\n\n'
    with pytest.raises(DataError, match=f"line {2 * above + 1}: not one JSON object"):
        read_text(tmp_path, f"{row * above}{fault}\n{row}", name="a.jsonl")


@pytest.mark.parametrize("name", ["é x", 'a "b"', "a\\b", "a\nb"])
def test_any_key_of_json_lines_can_be_a_feature(tmp_path, name):
    text = json.dumps({"track_id": 7, "time": 0, name: 2, "intention": True})
    table = read_text(tmp_path, text, replace(SCHEMA, features={name: Number()}), "a.jsonl")
    assert rows_of(table) == [("7", 0, [2], "true")]
