"""Whole runs of `distill` on every core, beside iderdl 0.1.0's, and beside a busy process."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.benchmarks import release
from tools.benchmarks.cores import ALL_CORES
from tools.benchmarks.processes import cost_of
from tools.benchmarks.rows import Row

DATA_VARIABLE = "IDERDL_BENCHMARK_DATA"  # a folder with train.csv.gz and schema.toml


def measure() -> list[Row]:
    release.install()
    name, data = "the demo's tracks", []
    if given := os.environ.get(DATA_VARIABLE):
        source = Path(given)
        name, data = source.name, [source / "train.csv.gz", "--schema", source / "schema.toml"]
    with TemporaryDirectory() as folder:

        def distill(preset: str, out: str) -> list[object]:
            options = ["--preset", preset, "--out", Path(folder, f"{out}.iderdl")]
            return ["cloud_trainer", "distill", *data, *options]

        rows = []
        for preset in ("quick", "standard"):
            work = f"`distill --preset {preset}` of {name}, {len(ALL_CORES)} cores"
            rows += release.side_by_side(work, distill(preset, preset), rounds=1)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                seconds, _ = cost_of(distill("quick", "beside"))
            finally:
                busy.terminate()
    work = f"`distill --preset quick` of {name}, beside a busy process"
    return [*rows, Row(work, "s", seconds, "the same alone", rows[0].ours, lower_is_better=True)]
