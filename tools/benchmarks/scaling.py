"""The commands that work on files, on every core, each at a usual size and at ten times that."""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from tests.support.flights import as_basestation, flight
from tools.benchmarks.processes import cost_of
from tools.benchmarks.rows import Row

_LOGGED_ROWS = 500  # of each aircraft, in two lines each

# The usual size, what it counts, and the command. Each may read what an earlier one wrote.
COMMANDS = {
    "simulate": (10_000, "tracks", "cloud_trainer simulate --tracks {n} --seed 1 --out {n}.csv"),
    "schema": (10_000, "tracks", "cloud_trainer schema {n}.csv"),
    "recognize": (10_000, "tracks", "edge_runtime recognize demo {n}.csv --out results-{n}.csv"),
    "plot": (10_000, "tracks", "edge_runtime plot results-{n}.csv --out {n}.png"),
    "recognize --episodes": (
        10_000,
        "tracks",
        "edge_runtime recognize demo {n}.csv --episodes {n}.geojson",
    ),
    "recognize --ahead 3 --reasons": (
        1000,
        "tracks",
        "edge_runtime recognize demo {n}.csv --ahead 3 --reasons --out explained.csv",
    ),
    "recognize --map": (1000, "tracks", "edge_runtime recognize demo {n}.csv --map {n}.html"),
    "evaluate": (10_000, "tracks", "cloud_trainer evaluate demo {n}.csv"),
    "evaluate --against": (1000, "tracks", "cloud_trainer evaluate demo {n}.csv --against demo"),
    "suggest": (10_000, "tracks", "cloud_trainer suggest demo {n}.parquet --out {n}.tsv"),
    "schema, of a BaseStation log": (100_000, "lines", "cloud_trainer schema {n}.sbs"),
    "generate": (50_000, "windows", "edge_runtime generate demo --count {n} --out made.csv"),
    "generate --steps 200": (
        500,
        "tracks",
        "edge_runtime generate demo --count {n} --steps 200 --out made.csv",
    ),
}


def measure() -> list[Row]:
    rows = [Row("`inspect`", "s", cost_of(["edge_runtime", "inspect", "demo"])[0])]
    with TemporaryDirectory() as folder, chdir(folder):
        cost_of(COMMANDS["simulate"][2].format(n=1000).split())
        for name, (usual, counted, command) in COMMANDS.items():
            small, large = (_cost(command.format(n=size)) for size in (usual, 10 * usual))
            work = f"`{name}`, {10 * usual:,} {counted}"
            rows.append(Row(work, "s", large[0], f"ten runs of {usual:,}", 10 * small[0], True))
            rows.append(Row(f"{work}: peak memory", "MB", large[1]))
    return rows


def _cost(command: str) -> tuple[float, float]:
    """A log or a table of unlabelled tracks that it names is written first."""
    for word in command.split():
        if word.endswith(".parquet"):
            labelled = pd.read_csv(Path(word).with_suffix(".csv"), engine="pyarrow")
            labelled.drop(columns="intention").to_parquet(word)
        elif word.endswith(".sbs"):
            _write_log(Path(word))
    return cost_of(command.split())


def _write_log(path: Path) -> None:
    """Of as many lines as its name says."""
    lines = as_basestation(flight(_LOGGED_ROWS, address="abcdef"))
    aircraft = range(int(path.stem) // (2 * _LOGGED_ROWS))
    path.write_bytes(b"".join(lines.replace(b"ABCDEF", b"%06X" % number) for number in aircraft))
