import signal
import subprocess
import sys

import pandas as pd
import pytest

from edge_runtime.bundle import write_bundle
from tests.support.command import ROOT, edge_runtime
from tests.support.serving import until
from tests.support.tables import CLEAN, SCHEMA, save
from tests.support.toy import toy_bundle


@pytest.fixture
def bundle(tmp_path):
    write_bundle(toy_bundle(SCHEMA, ("=a", "b")), tmp_path / "toy.iderdl")
    return tmp_path / "toy.iderdl"


def test_generate_then_recognize_then_plot(tmp_path, bundle):
    windows, results, picture = (
        tmp_path / "windows.csv",
        tmp_path / "results.csv",
        tmp_path / "track.png",
    )
    assert edge_runtime("generate", bundle, "--count", 4, "--out", windows).returncode == 0
    with windows.open("a") as file:
        file.write("late,0,1,1,standby,b\n")

    log = edge_runtime(
        "recognize", bundle, windows, "--out", results, "--ahead", 1, "--reasons"
    ).stderr
    assert "9 rows of 5 tracks: 4 ok, 4 warming_up, 1 invalid" in log
    assert "1 row(s) not used: 'radar' is none of off, on" in log
    table = pd.read_csv(results)
    assert list(table.status) == ["warming_up", "ok"] * 4 + ["invalid"]
    assert set(table.intention.dropna()) <= {"'=a", "b"}
    assert {"p_=a", "intention_ahead_1", "reason_1"} <= set(table)

    assert edge_runtime("plot", results, "--track", "G0-000001", "--out", picture).returncode == 0
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_input_is_never_overwritten(tmp_path, bundle):
    tracks = save(tmp_path / "data/tracks.csv", CLEAN)
    refused = edge_runtime("recognize", bundle, tracks.parent, "--out", tracks)
    assert (refused.returncode, tracks.read_text()) == (1, CLEAN)
    assert "is also an input" in refused.stderr


def test_a_bad_cell_ends_in_one_line_and_keeps_the_old_results(tmp_path, bundle):
    tracks, results = (
        save(tmp_path / "t.csv", CLEAN.replace("120", "low")),
        save(tmp_path / "r.csv", "old"),
    )
    refused = edge_runtime("recognize", bundle, tracks, "--out", results)
    assert (refused.returncode, results.read_text()) == (1, "old")
    assert refused.stderr.endswith(
        f"\nerror: {tracks}, line 6, column 'altitude': 'low' is not a number\n"
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_command_that_is_told_to_stop_leaves_no_partial_file(tmp_path, number):
    arguments = ["generate", "demo", "--count", "1000000000", "--out", tmp_path / "windows.csv"]
    # A background job ignores Ctrl-C.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    program += "from edge_runtime.__main__ import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, *arguments], cwd=ROOT) as process:
        until(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert list(tmp_path.iterdir()) == []
