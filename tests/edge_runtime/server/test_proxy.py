"""Three servers behind the real HAProxy, under the configuration that ships."""

import base64
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pytest

from edge_runtime.bundle import write_bundle
from edge_runtime.client import Client
from edge_runtime.client.connection import path_of
from edge_runtime.errors import ServerError
from edge_runtime.tracking.tracker import Tracker
from edge_runtime.wire import CERTIFICATE_HEADER
from edge_runtime.wire.authority import Authority
from edge_runtime.wire.tls import read_credentials
from tests.support.command import ROOT
from tests.support.serving import (
    ANY_PORT,
    STEPS,
    served,
    server_process,
    statuses,
    step,
    toy_model,
    until,
    warm,
)

HAPROXY = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
IDS = ["a", "b"]

pytestmark = pytest.mark.skipif(not HAPROXY, reason="HAProxy is not installed")


@pytest.fixture
def authority(tmp_path):
    return Authority.open(tmp_path / "pki")


@contextmanager
def proxy(authority, folder, addresses):
    """Only the paths and the addresses differ from deploy/haproxy.cfg."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        text = (ROOT / "deploy/haproxy.cfg").read_text()
        text = text.replace("bind :50051", f"bind fd@{listener.fileno()}")
        text = text.replace(
            "/etc/iderdl/proxy/device", str(authority.issue_device(["127.0.0.1"], 1))
        )
        text = text.replace("/etc/iderdl/proxy/client", str(authority.issue_client("proxy", 1)))
        for number, address in enumerate(addresses, 1):
            text = text.replace(f"edge{number}:50051", address)
        text = re.sub(r".*edge\d:50051.*", "", text)
        (folder / "haproxy.cfg").write_text(re.sub(r"verifyhost \w+", "verifyhost localhost", text))
        command = [HAPROXY, "-db", "-f", folder / "haproxy.cfg"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()


def device_of(authority):
    return authority.issue_device(["localhost", "127.0.0.1"], 1)


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_answers_equal_one_servers_and_only_a_lost_servers_tracks_warm_up_again(
    tmp_path, authority, ending
):
    model = toy_model(memory=True)
    write_bundle(model.bundle, tmp_path / "model.iderdl")
    options = [tmp_path / "model.iderdl", "--listen", ANY_PORT, "--metrics", "off"]
    options += ["--tls", device_of(authority), "--proxy", "proxy"]
    console = authority.issue_client("console", 1)
    with ExitStack() as stack:
        servers = [stack.enter_context(server_process(*options)) for _ in range(3)]
        addresses = [server.ready["address"] for server in servers]
        address = stack.enter_context(proxy(authority, tmp_path, addresses))
        client = stack.enter_context(Client(address, tls=console))
        streams = [stack.enter_context(client.stream(f"récepteur {at}")) for at in range(18)]
        alone = Tracker(model)
        for number in range(2 * STEPS):
            expected = alone.update(step(number, IDS)).probabilities
            for stream in streams:
                answers = stream.exchange(step(number, IDS)).answers
                np.testing.assert_array_equal(answers.probabilities, expected)

        with Client(addresses[0], tls=authority.issue_client("proxy", 1)) as direct:
            assert direct.tracks() == []  # they are the console's, and not the proxy's
        later = [step(number, IDS) for number in range(2 * STEPS, 4 * STEPS)]
        getattr(servers[0], ending)()
        servers[0].wait()
        for stream in streams:
            for updates in later:
                stream.send(updates)
        last = [alone.update(updates) for updates in later][-1]
        for stream in streams:
            first, *_, final = [stream.receive() for _ in later]
            assert (statuses(first) == ["warming_up"] * 2) == bool(stream.restarts)
            assert final.answers.answered.all()
            is_same = np.array_equal(final.answers.probabilities, last.probabilities)
            assert is_same != bool(stream.restarts)
        assert 2 <= sum(stream.restarts for stream in streams) <= 11


def test_clients_stay_apart_behind_it(tmp_path, authority):
    with (
        served(tls=device_of(authority), proxies=("proxy",)) as (server, _),
        proxy(authority, tmp_path, [server.address]) as address,
        Client(address, tls=authority.issue_client("one", 1)) as one,
        Client(address, tls=authority.issue_client("other", 1)) as other,
        one.stream("radar") as own,
        other.stream("radar") as others,
    ):
        warm(own, IDS)
        assert own.exchange(step(STEPS - 1, IDS)).answers.answered.all()
        assert statuses(others.exchange(step(STEPS, IDS))) == ["warming_up"] * 2
        until(lambda: len(one.tracks()) == 2)
        assert other.tracks() == []


def test_a_server_that_was_not_told_of_the_proxy_refuses_it(tmp_path, authority):
    with (
        served(tls=device_of(authority)) as (server, _),
        proxy(authority, tmp_path, [server.address]) as address,
        Client(address, tls=authority.issue_client("one", 1)) as client,
        pytest.raises(ServerError, match="--proxy"),
    ):
        client.describe()


@pytest.mark.parametrize(
    ("caller", "days", "code"),
    [("proxy", 1, None), ("proxy", -1e-4, "UNAVAILABLE"), ("other", 1, "PERMISSION_DENIED")],
)
def test_only_the_proxy_may_speak_for_a_client_and_not_for_an_expired_one(
    authority, caller, days, code
):
    pem = (authority.issue_client("one", days) / "tls.crt").read_text()
    forwarded = base64.b64encode(base64.b64decode("".join(pem.splitlines()[1:-1]))).decode()
    credentials = grpc.ssl_channel_credentials(*read_credentials(authority.issue_client(caller, 1)))
    with (
        served(tls=device_of(authority), proxies=("proxy",)) as (server, _),
        grpc.secure_channel(server.address, credentials) as channel,
    ):
        describe = channel.unary_unary(path_of("Describe"))
        call = describe.future(b"", metadata=[(CERTIFICATE_HEADER, forwarded)])
        assert call.code().name == (code or "OK")
