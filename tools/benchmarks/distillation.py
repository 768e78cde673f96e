"""A whole quick `distill` of the demo's tracks on every core, beside iderdl 0.1.0's."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tools.benchmarks import release
from tools.benchmarks.cores import ALL_CORES
from tools.benchmarks.rows import Row


def measure() -> list[Row]:
    release.install()
    with TemporaryDirectory() as folder:
        out = Path(folder, "model.iderdl")
        work = f"`distill --preset quick` of the demo's tracks, {len(ALL_CORES)} cores"
        command = ["cloud_trainer", "distill", "--preset", "quick", "--out", out]
        return [release.side_by_side(work, command, rounds=1)]
