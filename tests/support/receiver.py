"""Receivers on loopback, for a server to take as its feeds."""

import socket
from contextlib import contextmanager
from functools import cache

from edge_runtime.model import Model
from tests.support.flights import SCHEMA
from tests.support.toy import toy_bundle


@cache
def flights_model():
    return Model(toy_bundle(SCHEMA, memory=True), "onnxruntime")


@contextmanager
def basestation():
    """A listening socket, and its feed's name. Each `accept` is the server's next connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener, f"sbs://127.0.0.1:{listener.getsockname()[1]}"
