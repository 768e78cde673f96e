"""Starting servers on loopback, watching what they use, and stopping them."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tools.benchmarks.cores import MEASURED_CORE, pinned

EDGE_RUNTIME = [sys.executable, "-m", "edge_runtime"]
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Server:
    address: str
    pid: int

    def megabytes(self) -> float:
        return resident_megabytes(self.pid)

    def cpu_seconds(self) -> float:
        return (
            sum(
                int(path.read_text().split()[0])
                for path in Path(f"/proc/{self.pid}/task").glob("*/schedstat")
            )
            / 1e9
        )


def resident_megabytes(pid: int) -> float:
    """Shared libraries are included."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cost_of(
    arguments: Sequence[object], environment: Mapping[str, str] | None = None
) -> tuple[float, float]:
    """The seconds that `python -m` takes, and the most megabytes seen in all its processes."""
    command = [sys.executable, "-m", *map(str, arguments)]
    began, peak = time.perf_counter(), 0.0
    with tempfile.TemporaryFile("w+") as log:
        options = {"stdout": log, "stderr": log, "env": {**os.environ, **(environment or {})}}
        with subprocess.Popen(command, **options) as run:
            while run.poll() is None:
                with suppress(OSError):  # a process has just ended
                    peak = max(peak, sum(map(resident_megabytes, _family(run.pid))))
                time.sleep(0.02)
        if run.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read()}")
    return time.perf_counter() - began, peak


def _family(pid: int) -> list[int]:
    """With the children of its main thread."""
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


@contextmanager
def running(
    command: Sequence[str],
    cores: Collection[int] = MEASURED_CORE,
    environment: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """Run a command whose arguments mention `{port}`. The block starts when that port opens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        with pinned(cores):
            arguments = [argument.replace("{port}", str(port)) for argument in command]
            process = subprocess.Popen(
                arguments, stdout=log, stderr=log, env={**os.environ, **(environment or {})}
            )
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not _is_open(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{' '.join(arguments)} did not start:\n{log.read()}")
                time.sleep(0.005)
            yield Server(f"127.0.0.1:{port}", process.pid)
        finally:
            process.terminate()
            process.wait()


@contextmanager
def serving(
    bundle: str | Path,
    cores: Collection[int] = MEASURED_CORE,
    environment: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """`edge-runtime serve` on the CPU, with its default settings."""
    addresses = ["--listen", "127.0.0.1:{port}", "--metrics", "127.0.0.1:0"]
    with running(
        [*EDGE_RUNTIME, "serve", str(bundle), "--backend", "onnxruntime", *addresses],
        cores,
        environment,
    ) as server:
        yield server


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
