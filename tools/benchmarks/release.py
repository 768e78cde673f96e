"""This checkout beside iderdl 0.1.0, each with its own demo bundle. Only this one's has memory."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from edge_runtime.bundle import DEMO, read_bundle
from edge_runtime.client.bench import Traffic, throughput
from tools.benchmarks.commands import ROWS, write_tracks
from tools.benchmarks.cores import ALL_CORES, CLIENT_CORES, pinned
from tools.benchmarks.processes import cost_of, serving
from tools.benchmarks.rows import Row
from tools.benchmarks.timing import taking_turns
from tools.benchmarks.workload import MESSAGE_ROWS, TRACKS, percentiles, track_link

COMMIT = "eda4ead"
RELEASE = "iderdl 0.1.0"
ROOT = Path(__file__).parents[2]
PACKAGES = ROOT / "build" / "benchmark" / "release"
# With the second, a module is not sought in the working folder, where this checkout may be.
ENVIRONMENTS = {"ours": {}, RELEASE: {"PYTHONPATH": str(PACKAGES), "PYTHONSAFEPATH": "1"}}
EXTRAS = {"": {}, ", `ahead=3`": {"ahead": 3}, ", `reasons=3`": {"reasons": 3}}


def install() -> None:
    """In a folder of its own. It shares every library but one with this checkout."""
    if sys.version_info < (3, 11):
        raise RuntimeError("keeping the release apart needs Python 3.11 or newer")
    if not PACKAGES.exists():
        wanted = [f"git+{ROOT.as_uri()}@{COMMIT}", "duckdb"]
        options = ["--quiet", "--no-deps", "--target", PACKAGES]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *wanted], check=True)


def measure() -> list[Row]:
    install()
    manifest = read_bundle(DEMO).manifest
    rows = _served(Traffic(manifest, TRACKS, uneven=True), Traffic(manifest, 100, uneven=True))
    with TemporaryDirectory() as folder:
        tracks = Path(folder, "tracks.csv")
        recognize = ["edge_runtime", "recognize", DEMO, tracks, "--out", Path(folder, "out.csv")]
        for count, rounds in ((ROWS, 3), (10 * ROWS, 1)):
            write_tracks(tracks, manifest, Traffic(manifest, count // 1000, uneven=True), count)
            work = f"`recognize`, {count:,} uneven CSV rows, {len(ALL_CORES)} cores"
            rows += side_by_side(work, recognize, rounds)
    return rows


def side_by_side(work: str, arguments: Sequence[object], rounds: int) -> list[Row]:
    """The time and the memory that `python -m` takes over these arguments."""
    contenders = {name: partial(cost_of, arguments, own) for name, own in ENVIRONMENTS.items()}
    costs = taking_turns(contenders, rounds)
    figures = zip(
        (work, "the same: peak memory"), ("s", "MB"), costs["ours"], costs[RELEASE], strict=True
    )
    return [Row(name, unit, ours, RELEASE, theirs, True) for name, unit, ours, theirs in figures]


def _served(bulk: Traffic, lone: Traffic) -> list[Row]:
    with pinned(CLIENT_CORES), ExitStack() as stack:
        contenders: dict[tuple[str, str | None], Callable[[], object]] = {}
        for name, environment in ENVIRONMENTS.items():
            address = stack.enter_context(serving(DEMO, environment=environment)).address
            for remark, extras in EXTRAS.items():
                link = stack.enter_context(track_link(address, bulk, MESSAGE_ROWS, **extras))
                contenders[name, remark] = partial(throughput, link, 1)
            link = stack.enter_context(track_link(address, lone, 1))
            contenders[name, None] = partial(percentiles, link)
        figures = taking_turns(contenders, rounds=3)
    work = f"uneven updates of {TRACKS:,} tracks, {MESSAGE_ROWS} a message"
    rows = [
        Row(work + remark, "/s", figures["ours", remark], RELEASE, figures[RELEASE, remark])
        for remark in EXTRAS
    ]
    delays = zip(("p50", "p99"), figures["ours", None], figures[RELEASE, None], strict=True)
    for percentile, ours, theirs in delays:
        work = f"one uneven update a message: {percentile}"
        rows.append(Row(work, "ms", ours, RELEASE, theirs, lower_is_better=True))
    return rows
