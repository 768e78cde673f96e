import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from urllib.request import ProxyHandler, build_opener

import grpc
import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

from edge_runtime.bundle import write_bundle
from edge_runtime.cli import app
from edge_runtime.client import Client, Updates
from edge_runtime.errors import ServerError
from tests.support.command import ROOT, edge_runtime
from tests.support.serving import (
    ANY_PORT,
    VALUES,
    next_event,
    raw,
    results_of,
    server_process,
    statuses,
    step,
    track_call,
    until,
    warm,
)
from tests.support.toy import toy_bundle

BUNDLE = toy_bundle()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Set up from the environment alone, as under systemd."""
    write_bundle(BUNDLE, tmp_path / "model.iderdl")
    options = {
        "BUNDLE": tmp_path / "model.iderdl",
        "LISTEN": ANY_PORT,
        "METRICS": ANY_PORT,
        "MAX_TRACKS": 50_000,
    }
    for name, value in (options | {"BACKEND": "onnxruntime"}).items():
        monkeypatch.setenv(f"IDERDL_{name}", str(value))
    with server_process() as process:
        yield process


def scraped(server):
    with build_opener(ProxyHandler({})).open(f"http://{server.ready['metrics']}/metrics") as page:
        families = list(text_string_to_metric_families(page.read().decode()))
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_a_second_server_on_the_same_port_exits_and_names_the_port(server):
    port = server.ready["address"].rpartition(":")[2]
    second = edge_runtime("serve", "--listen", f"localhost:{port}")
    assert second.returncode == 1
    assert f"port {port} is in use" in second.stderr
    assert "Traceback" not in second.stderr


def test_sighup_swaps_and_metrics_tell_what_happened(server):
    with Client(server.ready["address"]) as client, client.stream() as stream:
        assert client.describe().limits.tracks == 50_000
        warm(stream)
        server.send_signal(signal.SIGHUP)
        assert next_event(server, "swapped")["model"] == BUNDLE.identity
        assert statuses(stream.exchange(step(5))) == ["ok"]
        client.describe()
    samples = scraped(server)
    expected = {
        ("iderdl_updates_total",): 6,
        ("iderdl_results_total", "ok"): 1,
        ("iderdl_results_total", "warming_up"): 5,
        ("iderdl_latency_seconds_count",): 6,
        ("iderdl_batch_windows_sum",): 1,
        ("iderdl_live_tracks",): 1,
        ("iderdl_evictions_total", "idle"): 0,
        ("iderdl_swaps_total", "done"): 1,
        ("iderdl_model_info", "onnxruntime", BUNDLE.identity): 1,
    }
    assert {key: samples.get(key) for key in expected} == expected


def endless(source, rows, **request):
    ids = [str(number) for number in range(rows)]
    return (raw(step(number, ids), source=source, request=request) for number in count())


@pytest.mark.parametrize(("rows", "extras"), [(400, {}), (8192, {"ahead": 3, "reasons": 3})])
def test_on_sigterm_every_accepted_update_is_answered(server, rows, extras):
    silence = SimpleQueue()
    answered = []

    def read(call):
        with suppress(grpc.RpcError):
            answered.extend(len(results.status) for results in results_of(call))

    with grpc.insecure_channel(server.ready["address"]) as channel, ThreadPoolExecutor(4) as pool:
        idle = [track_call(channel, iter(silence.get, None)) for _ in range(8)]
        busy = [track_call(channel, endless(source, rows, **extras)) for source in "abcd"]
        pool.map(read, busy)
        until(lambda: len(answered) > 30)
        server.terminate()
        assert server.wait() == 0
        assert {call.details() for call in (*busy, *idle)} == {"the server is stopping"}
        for _ in idle:
            silence.put(None)
    last = [json.loads(line) for line in server.stderr][-1]
    assert (last["event"], last["updates"]) == ("stopped", sum(answered))


def test_answers_that_cannot_be_sent_at_sigterm_are_logged_and_fail_the_exit(server):
    no_room = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(server.ready["address"], no_room) as channel:
        unread = track_call(channel, endless("unread", 8192))
        until(lambda: scraped(server)["iderdl_updates_total",])
        server.terminate()
        assert next_event(server, "unanswered")["updates"] >= 8192
        assert server.wait() == 1
        unread.cancel()


LOSING_THE_DEVICE = """
from edge_runtime.__main__ import main
from edge_runtime.errors import DeviceLostError
from edge_runtime.model import Model

def infer(model, inputs, working=Model.infer):
    if len(inputs["windows"]):
        raise DeviceLostError("an illegal memory access")
    return working(model, inputs)

Model.infer = infer
main()
"""


def test_a_lost_device_ends_the_process_as_a_failure():
    options = ["--listen", ANY_PORT, "--metrics", "off", "--backend", "onnxruntime"]
    with server_process("demo", *options, program=["-c", LOSING_THE_DEVICE]) as server:
        with Client(server.ready["address"]) as client, client.stream() as stream:
            stream.send(Updates(["a"] * 6, range(0, 30, 5), VALUES[[0] * 6]))
            with pytest.raises(ServerError, match="illegal memory access"):
                stream.receive()
        assert "illegal memory access" in next_event(server, "device_lost")["error"]
        assert server.wait() == 1


def test_serving_on_tensorrt_never_imports_onnx_runtime():
    with socket.create_server(("127.0.0.1", 0)) as taken:  # so that it ends, with a GPU too
        options = ["--backend", "tensorrt", "--listen", f"127.0.0.1:{taken.getsockname()[1]}"]
        ended = edge_runtime("serve", "demo", *options, PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", ended.stderr, re.MULTILINE))
    assert {"edge_runtime.server.running", "edge_runtime.server.batcher"} <= imported
    assert "onnxruntime" not in imported


@pytest.mark.parametrize("command", ["serve", "replay"])
def test_the_manual_has_the_real_options_and_defaults(command):
    page = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    section = page.partition(f"## `{command}`")[2].partition("\n## ")[0]
    documented = {
        name: re.sub("[`,]", "", default).strip()
        for names, default in re.findall(r"^\| (`--.*?) \|(.*?)\|", section, re.MULTILINE)
        for name in re.findall(r"--[a-z-]+", names)
    }
    parameters = typer.main.get_command(app).commands[command].params
    real = {each.opts[0]: each for each in parameters if each.opts[0].startswith("--")}
    assert documented.keys() == real.keys()
    for name, option in real.items():
        if option.default:
            assert documented[name] == str(option.default)
        if command == "serve":
            assert option.envvar == f"IDERDL_{name[2:]}".upper().replace("-", "_")
