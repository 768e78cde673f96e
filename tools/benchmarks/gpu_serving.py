"""Track streams through the server and its CUDA code, with a torch stand-in for the engine."""

import sys
from functools import partial

import torch

from edge_runtime.bundle import DEMO, read_bundle
from edge_runtime.client.bench import Traffic, throughput
from edge_runtime.model import Model
from edge_runtime.server.running import serve
from edge_runtime.server.settings import Settings
from edge_runtime.tracking.tracker import Tracker
from tools.benchmarks.cores import ALL_CORES
from tools.benchmarks.processes import running
from tools.benchmarks.rows import Row
from tools.benchmarks.timing import taking_turns
from tools.benchmarks.workload import (
    MESSAGE_ROWS,
    TRACKS,
    percentiles,
    require_answers,
    track_link,
)


def measure() -> list[Row]:
    if not torch.cuda.is_available():
        print("gpu_serving: not measured, since torch sees no GPU", file=sys.stderr)
        return []
    bundle = read_bundle(DEMO)
    traffic = Traffic(bundle.manifest, TRACKS)
    with Model(bundle, "onnxruntime") as model:
        tracker = Tracker(model)
        tracker.update(traffic.updates(0, traffic.warm_up))
        first = traffic.updates(traffic.warm_up, traffic.warm_up + 1024)
        expected = tracker.update(first).probabilities
    where = f"{torch.cuda.get_device_name()}, torch stand-in (not TensorRT)"
    rows = []
    with running(
        [sys.executable, "-m", "tools.benchmarks.gpu_serving", "127.0.0.1:{port}"], ALL_CORES
    ) as server:
        for size in (MESSAGE_ROWS, 1024, 4096):
            with track_link(server.address, traffic, size) as link:
                require_answers(link, expected)
                rate = taking_turns({size: partial(throughput, link, 1)}, rounds=3)[size]
            rows.append(
                Row(f"updates of {TRACKS:,} tracks, {size:,} a message; {where}", "/s", rate)
            )
        with track_link(server.address, traffic, 1) as link:
            rows.append(Row(f"one update a message: p50; {where}", "ms", percentiles(link)[0]))
    return rows


if __name__ == "__main__":
    from tests.support.stand_in import STAND_IN

    serve(Model(read_bundle(DEMO), STAND_IN), Settings(listen=sys.argv[1]))
