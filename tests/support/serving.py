"""Real servers on loopback, and what tests need around them."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from types import SimpleNamespace

import grpc
import msgspec
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from edge_runtime.answers import Status
from edge_runtime.backends.base import Provider, rows_in
from edge_runtime.backends.cpu import ONNX_RUNTIME
from edge_runtime.client import Client, Updates
from edge_runtime.client.connection import path_of
from edge_runtime.model import Model
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.server.running import serving
from edge_runtime.server.settings import Settings
from edge_runtime.wire.generated import recognition as pb
from tests.support.command import ROOT
from tests.support.toy import LABELS, toy_bundle, toy_windows

ANY_PORT = "127.0.0.1:0"
PERIOD, STEPS = 5.0, 6
VALUES = toy_windows(2000).reshape(-1, 12)


@cache
def toy_model(memory=False):
    return Model(toy_bundle(memory=memory), "onnxruntime")


with_and_without_memory = pytest.mark.parametrize("memory", [False, True], ids=["window", "memory"])


def toy_with(labels=LABELS, memory=False, **changes):
    """A bundle whose schema is the default one, with these changes."""
    return toy_bundle(msgspec.structs.replace(DEFAULT_SCHEMA, **changes), labels, memory=memory)


@contextmanager
def served(model=None, client_tls=None, **settings):
    """A server on a thread, and a client of it."""
    settings = Settings(listen=ANY_PORT, upkeep_seconds=0.02, **settings)
    with (
        serving(model or toy_model(), settings) as server,
        Client(server.address, tls=client_tls, patience=20) as client,
    ):
        yield server, client


class Gate:
    """Once shut, it notes the rows of each run, and holds those beside the event loop."""

    def __init__(self):
        self.runs = []
        self._opened = threading.Event()
        self.open()

    def shut(self):
        self.runs.clear()
        self._opened.clear()

    def open(self):
        self._opened.set()

    def __call__(self, inputs):
        self.runs.append(rows_in(inputs))
        if not threading.current_thread().name.startswith("server"):
            assert self._opened.wait(120)


@contextmanager
def gated(window=1, memory=False, **settings):
    """A server whose model waits at a gate. By default every update gets an answer."""
    gate = Gate()
    model = Model(toy_with(window=window, memory=memory), hooked(gate))
    with served(model, **settings) as (server, client):
        client.describe()
        gate.shut()
        try:
            yield server, client, gate
        finally:
            gate.open()


def state_of(server):
    """The one client of a server without TLS."""
    return server.clients.find(SimpleNamespace(invocation_metadata=tuple))


@contextmanager
def server_process(*arguments, program=("-m", "edge_runtime")):
    """`edge-runtime serve`, once it is ready. `process.ready` is that line of its log."""
    command = [sys.executable, *program, "serve", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.ready = next_event(process, "ready")
            yield process
        finally:
            process.kill()


def next_event(process, event):
    return next(entry for entry in map(json.loads, process.stderr) if entry.get("event") == event)


def step(number, ids=("a",), ended=()):
    """Each track's update for one step."""
    return Updates(
        list(ids), np.full(len(ids), number * PERIOD), VALUES[number % 1000 :][: len(ids)], ended
    )


def warm(stream, ids=("a",)):
    """Send all but the last step of a window."""
    for number in range(STEPS - 1):
        stream.exchange(step(number, ids))


def statuses(results):
    return [Status(code).name.lower() for code in results.answers.status]


def raw(updates, **fields):
    """A serialized message, as a client in another language would make it."""
    times = np.asarray(updates.times, "<f8").tobytes()
    values = np.asarray(updates.values, "<f4").tobytes()
    message = {"track_ids": updates.ids, "times": times, "values": values} | fields
    message["ended_track_ids"] = updates.ended
    return pb.TrackRequest(updates=[message]).SerializeToString()


def track_call(channel, messages, **options):
    track = channel.stream_stream(path_of("Track"), None, pb.TrackResponse.FromString)
    return track(iter(messages), **options)


def results_of(call):
    return (results for response in call for results in response.results)


def metric(server, name, **labels):
    return server.metrics.registry.get_sample_value(f"iderdl_{name}", labels) or 0


def health(server, service=""):
    with grpc.insecure_channel(server.address) as channel:
        response = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
    return response.ServingStatus.Name(response.status)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)


def hooked(before_run):
    """The CPU backend, calling `before_run(inputs)` each time, which may wait or fail."""

    def load(model, spec):
        backend = ONNX_RUNTIME.load(model, spec)
        run = backend.run
        backend.run = lambda inputs: (before_run(inputs), run(inputs))[1]
        return backend

    return Provider("hooked", load)


class Link:
    """A relay to a test's own server, which can lose its replies and cut connections."""

    def __init__(self, server_address):
        self._port = int(server_address.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.losing_replies = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)
        self.losing_replies = False

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [near, far]
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink, replies):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while content := source.recv(1 << 16):
                if not (replies and self.losing_replies):
                    sink.sendall(content)
