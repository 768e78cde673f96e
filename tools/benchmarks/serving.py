"""Track streams through `edge-runtime serve`, beside Triton and bare ONNX Runtime, on one core."""

import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx.utils

from edge_runtime.answers import plausible
from edge_runtime.arrays import Floats
from edge_runtime.bundle import DEMO, Bundle, read_bundle
from edge_runtime.bundle.manifest import RECOGNIZER
from edge_runtime.client.bench import Link, Traffic, throughput
from tools.benchmarks import release, triton
from tools.benchmarks.cores import CLIENT_CORES, pinned
from tools.benchmarks.processes import serving
from tools.benchmarks.rows import Row
from tools.benchmarks.timing import BareRuntime, rate_of, taking_turns
from tools.benchmarks.triton import TritonModel, triton_serving
from tools.benchmarks.triton_links import sequence_link, windows_link
from tools.benchmarks.workload import (
    MESSAGE_ROWS,
    SINGLE_UPDATE_RATE,
    TRACKS,
    first_windows,
    percentiles,
    require_answers,
    track_link,
)

LARGE_MESSAGE_ROWS = 2048
SEQUENCE_IN_FLIGHT = 1024  # requests: enough to fill the sequence batcher's batches

SEQUENCE = "Triton (Python backend), sequence batcher, same ONNX"
WINDOWS_PLAIN = "Triton (Python backend), client-built windows, plain export"
WINDOWS_TUNED = "Triton (Python backend), client-built windows, same ONNX"
WINDOWS_RELEASED = f"Triton (Python backend), client-built windows, the graph of {release.RELEASE}"
WINDOWS = (WINDOWS_PLAIN, WINDOWS_RELEASED, WINDOWS_TUNED)
BARE = "bare ONNX Runtime, best batch size"


def measure() -> list[Row]:
    triton.install()
    release.install()
    released = read_bundle(release.PACKAGES / "edge_runtime" / "demo.iderdl").models[RECOGNIZER]
    with TemporaryDirectory() as folder, ExitStack() as stack:
        subprocess.run([sys.executable, "-m", "tools.benchmarks.plain_export", folder], check=True)
        bundle = read_bundle(Path(folder, "model.iderdl"))
        tuned, plain = bundle.models[RECOGNIZER], Path(folder, "plain.onnx").read_bytes()
        traffic = Traffic(bundle.manifest, TRACKS)
        windows = first_windows(traffic)
        bare = BareRuntime(tuned, windows)
        bare_released = BareRuntime(released, windows)
        models = {
            "released": TritonModel(released, bare_released.batch),
            "sequence": TritonModel(tuned, bare.batch, TRACKS),
            "tuned": TritonModel(tuned, bare.batch),
            "plain": TritonModel(plain, BareRuntime(plain, windows).batch),
        }

        stack.enter_context(pinned(CLIENT_CORES))
        ours = stack.enter_context(serving(Path(folder, "model.iderdl"))).address
        theirs = stack.enter_context(triton_serving(models, bundle.manifest)).address
        links: dict[str, Link] = {
            "single": stack.enter_context(track_link(ours, traffic, 1)),
            "usual": stack.enter_context(track_link(ours, traffic, MESSAGE_ROWS)),
            "large": stack.enter_context(track_link(ours, traffic, LARGE_MESSAGE_ROWS)),
            SEQUENCE: stack.enter_context(closing(sequence_link(theirs, "sequence", traffic))),
            WINDOWS_PLAIN: stack.enter_context(
                closing(windows_link(theirs, "plain", windows[:MESSAGE_ROWS]))
            ),
            WINDOWS_TUNED: stack.enter_context(
                closing(windows_link(theirs, "tuned", windows[:MESSAGE_ROWS]))
            ),
        }
        for link in links.values():
            require_answers(link, bare.probabilities(windows))
        links[WINDOWS_RELEASED] = stack.enter_context(
            closing(windows_link(theirs, "released", windows[:MESSAGE_ROWS]))
        )
        require_answers(links[WINDOWS_RELEASED], bare_released.probabilities(windows))
        # The demo has memory, which no baseline has, and so gives other answers than they do.
        demo = stack.enter_context(serving(DEMO)).address
        demo_traffic = Traffic(read_bundle(DEMO).manifest, TRACKS)
        for name, rows in (("single with memory", 1), ("usual with memory", MESSAGE_ROWS)):
            links[name] = stack.enter_context(track_link(demo, demo_traffic, rows))
        rates = _throughput_rows(links, bare)
        return [*rates, *_latency_rows(links), _extras_row(bundle, windows, bare, rates[0].ours)]


def _throughput_rows(links: dict[str, Link], bare: BareRuntime) -> list[Row]:
    contenders = {
        name: partial(throughput, links[name], 1)
        for name in ("usual", "usual with memory", "large", *WINDOWS)
    }
    rates = taking_turns(
        {
            **contenders,
            SEQUENCE: partial(throughput, links[SEQUENCE], 2, SEQUENCE_IN_FLIGHT),
            BARE: bare.rate,
        }
    )
    work = f"updates of {TRACKS:,} tracks, {{:,}} a message"
    remembering = f"{work.format(MESSAGE_ROWS)}, with memory"
    return [
        *(
            Row(work.format(MESSAGE_ROWS), "/s", rates["usual"], baseline, rates[baseline])
            for baseline in (SEQUENCE, *WINDOWS, BARE)
        ),
        Row(work.format(LARGE_MESSAGE_ROWS), "/s", rates["large"], BARE, rates[BARE]),
        *(
            Row(remembering, "/s", rates["usual with memory"], baseline, rates[baseline])
            for baseline in (SEQUENCE, WINDOWS_RELEASED)
        ),
    ]


def _latency_rows(links: dict[str, Link]) -> list[Row]:
    ours = {"single": "", "single with memory": ", with memory"}
    delays = taking_turns({name: partial(percentiles, links[name]) for name in (*ours, SEQUENCE)})
    rows = []
    for name, remark in ours.items():
        for at, percentile in enumerate(("p50", "p99")):
            work = f"one update a message, {SINGLE_UPDATE_RATE} a second{remark}: {percentile}"
            rows.append(Row(work, "ms", delays[name][at], SEQUENCE, delays[SEQUENCE][at], True))
    return rows


def _extras_row(bundle: Bundle, windows: Floats, bare: BareRuntime, serving_rate: float) -> Row:
    """Neither extra can be turned off, so each is timed apart: novelty by pruning the graph."""
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(bundle.models[RECOGNIZER]))
    pruned = onnx.utils.Extractor(graph).extract_model(["windows"], ["probabilities"])
    without_novelty = BareRuntime(pruned.SerializeToString(), windows)
    sets = partial(
        plausible, bare.probabilities(windows[:MESSAGE_ROWS]), bundle.manifest.plausible.threshold
    )
    contenders = {
        "with": partial(bare.rate, 0.2),
        "without": partial(without_novelty.rate, 0.2),
        "sets": partial(rate_of, sets, MESSAGE_ROWS, 0.02),
    }
    rates = taking_turns(contenders, rounds=9)
    seconds_an_update = 1 / rates["with"] - 1 / rates["without"] + 1 / rates["sets"]
    return Row(
        "the unfamiliar check and plausible sets: share of serving time",
        "%",
        100 * seconds_an_update * serving_rate,
    )
