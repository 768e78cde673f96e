"""Measure the product beside its peers, on loopback, and print a Markdown table.

It needs Linux and a quiet machine.
"""

import argparse
import json
import multiprocessing
import platform
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from tools.benchmarks.cores import ALL_CORES
from tools.benchmarks.rows import Row, rows_of, table

USUAL = [
    "serving",
    "release",
    "interference",
    "commands",
    "footprint",
    "feed",
    "reading",
    "generation",
    "training",
    "gpu_serving",
]
SECTIONS = [*USUAL, "distillation", "scaling", "soak"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"any of {', '.join(SECTIONS)}; by default all but the last three",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")

    rows: list[Row] = []
    try:
        for section in arguments.sections or USUAL:
            began = time.monotonic()
            # A fresh process, so that no section runs beside another's threads.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows += process.submit(rows_of, section).result()
            print(f"{section} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    finally:  # a section that fails does not cost the figures before it
        print(f"{_machine()}\n\n{table(rows)}")
        if arguments.json:
            figures = [asdict(row) | {"ratio": row.ratio} for row in rows]
            arguments.json.write_text(
                json.dumps({"machine": _machine(), "rows": figures}, indent=2) + "\n"
            )


def _machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "grpcio", "torch"))
    name = processor[1] if processor else platform.machine()
    return f"{name}, {len(ALL_CORES)} cores; Python {platform.python_version()}, {libraries}."


if __name__ == "__main__":
    main()
