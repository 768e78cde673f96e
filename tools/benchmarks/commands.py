"""Whole commands on a million rows, from starting Python to the last byte written."""

import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv

from edge_runtime.bundle import DEMO, Manifest, read_bundle
from edge_runtime.bundle.manifest import RECOGNIZER
from edge_runtime.client.bench import Traffic
from edge_runtime.features import Category
from tools.benchmarks.cores import ALL_CORES, CLIENT_CORES, MEASURED_CORE, pinned
from tools.benchmarks.processes import EDGE_RUNTIME, serving
from tools.benchmarks.rows import Row
from tools.benchmarks.timing import BareRuntime, taking_turns
from tools.benchmarks.workload import first_windows

ROWS = 1_000_000
TRACKS = 1000  # so that all but 0.5% of the rows complete a new window
BARE = "bare ONNX Runtime on one core"


def measure() -> list[Row]:
    bundle = read_bundle(DEMO)
    traffic = Traffic(bundle.manifest, TRACKS)
    bare = BareRuntime(bundle.models[RECOGNIZER], first_windows(traffic))
    with TemporaryDirectory() as folder, serving(DEMO) as server:
        tracks, recognized, replayed = (
            Path(folder, f"{name}.csv") for name in ("tracks", "recognized", "replayed")
        )
        write_tracks(tracks, bundle.manifest, traffic, ROWS)
        recognize = ("recognize", DEMO, tracks, "--backend", "onnxruntime", "--out", recognized)
        replay = ("replay", tracks, "--server", server.address, "--speed", 0, "--out", replayed)
        commands = {
            "`recognize`, a million CSV rows, one core": _timed(recognize, MEASURED_CORE),
            f"`recognize`, a million CSV rows, {len(ALL_CORES)} cores": _timed(
                recognize, ALL_CORES
            ),
            "`replay --speed 0`, a million CSV rows": _timed(replay, CLIENT_CORES),
        }
        rates = taking_turns({**commands, BARE: bare.rate}, rounds=3)
        if recognized.read_bytes() != replayed.read_bytes():
            raise RuntimeError("`recognize` and `replay` wrote different tables")
    return [Row(work, "/s", rates[work], BARE, rates[BARE]) for work in commands]


def write_tracks(path: Path, manifest: Manifest, traffic: Traffic, rows: int) -> None:
    """A table in time order, as a recorder writes it."""
    schema, updates = manifest.schema, traffic.updates(0, rows)
    columns = {schema.id: updates.ids, schema.time: updates.times}
    for (name, feature), values in zip(
        schema.features.items(), np.transpose(updates.values), strict=True
    ):
        cells = pa.array(values.round(3), from_pandas=True)  # NaN becomes an empty cell
        is_category = isinstance(feature, Category)
        columns[name] = pa.array(feature.values).take(cells.cast("int64")) if is_category else cells
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def _timed(arguments: tuple[object, ...], cores: Collection[int]) -> Callable[[], float]:
    def rows_a_second() -> float:
        began = time.perf_counter()
        with pinned(cores):
            done = subprocess.run(
                [*EDGE_RUNTIME, *map(str, arguments)], capture_output=True, text=True, check=False
            )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return ROWS / (time.perf_counter() - began)

    return rows_a_second
