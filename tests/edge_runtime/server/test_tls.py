import shutil
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from grpc.experimental.session_cache import ssl_session_cache_lru

from edge_runtime.client import Client
from edge_runtime.client.connection import path_of
from edge_runtime.errors import ServerError
from edge_runtime.server.running import serving
from edge_runtime.server.settings import Settings
from edge_runtime.wire.authority import Authority
from edge_runtime.wire.tls import read_credentials
from tests.support.command import edge_runtime
from tests.support.serving import (
    ANY_PORT,
    metric,
    raw,
    server_process,
    statuses,
    step,
    toy_model,
    track_call,
    until,
    warm,
)

HOSTS = ["127.0.0.1", "localhost"]
SECOND = 1 / 86400  # in days
UNARY_CALLS = [
    path_of("Describe"),
    path_of("Recognize"),
    "/inference.GRPCInferenceService/ServerLive",
    "/grpc.health.v1.Health/Check",
]
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
KEYS = {
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
    "P-256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "P-384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "P-521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "secp256k1": lambda: ec.generate_private_key(ec.SECP256K1()),
    "brainpool": lambda: ec.generate_private_key(ec.BrainpoolP256R1()),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "Ed448": ed448.Ed448PrivateKey.generate,
}


@pytest.fixture
def authority(tmp_path):
    return Authority.open(tmp_path / "ours")


@contextmanager
def secured(folder, **settings):
    with serving(toy_model(), Settings(listen=ANY_PORT, tls=folder, **settings)) as server:
        yield server


def accepted(server, folder):
    with Client(server.address, tls=folder, patience=0) as client:
        try:
            return bool(client.describe())
        except ServerError:
            return False


def channel_to(server, credentials, sessions=None):
    options = [("grpc.use_local_subchannel_pool", 1)]
    if sessions is not None:
        options.append(("grpc.ssl_session_cache", sessions))
    return grpc.secure_channel(server.address, grpc.ssl_channel_credentials(*credentials), options)


def codes(channel):
    return {channel.unary_unary(path).future(b"").code() for path in UNARY_CALLS}


def foreign_folder(folder, own_type, authority_type, authority_seconds=86400):
    """Files from other tools, which serve both as a device's and as a client's."""
    own, signer = KEYS[own_type](), KEYS[authority_type]()
    now, pem = datetime.now(timezone.utc), serialization.Encoding.PEM

    def certificate(name, key, extension, seconds):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - timedelta(days=1))
        builder = builder.not_valid_after(now + timedelta(seconds=seconds))
        digest = None if authority_type.startswith("Ed") else hashes.SHA256()
        return builder.add_extension(extension, False).sign(signer, digest).public_bytes(pem)

    folder.mkdir(exist_ok=True)
    may_sign = x509.BasicConstraints(ca=True, path_length=None)
    (folder / "ca.crt").write_bytes(certificate("authority", signer, may_sign, authority_seconds))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    (folder / "tls.crt").write_bytes(certificate("own", own, names, 86400))
    key = own.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "tls.key").write_bytes(key)
    return folder


def wait_for_expiry(pem):
    expiry = x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp()
    until(lambda: time.time() > expiry + 1)


def test_an_expiry_ends_open_calls_and_refuses_new_ones_on_any_connection(authority):
    sessions, requests = ssl_session_cache_lru(4), SimpleQueue()
    with secured(authority.issue_device(HOSTS, 1)) as server:
        brief = read_credentials(authority.issue_client("brief", 5 * SECOND))
        with channel_to(server, brief, sessions) as channel:
            assert codes(channel) == {grpc.StatusCode.OK}
            open_calls = [
                track_call(channel, iter(requests.get, None)),
                channel.unary_stream("/grpc.health.v1.Health/Watch")(b""),
            ]
            requests.put(raw(step(0)))
            assert all(map(next, open_calls))
            assert next(channel.stream_stream(REFLECTION)(iter([b""])))
            wait_for_expiry(brief.certificate)
            open_calls.append(channel.stream_stream(REFLECTION)(iter([b""])))
            assert {call.details() for call in open_calls} == {
                "the client's certificate has expired"
            }
            assert codes(channel) == {grpc.StatusCode.UNAVAILABLE}
        requests.put(None)
        with channel_to(server, brief, sessions) as resumed:
            assert codes(resumed) == {grpc.StatusCode.UNAVAILABLE}


def test_a_stream_outlives_an_expiry_if_its_certificate_was_renewed(authority):
    with secured(authority.issue_device(HOSTS, 1)) as server:
        folder = authority.issue_client("console", 5 * SECOND)
        with Client(server.address, tls=folder) as client, client.stream() as stream:
            warm(stream)
            authority.issue_client("console", 1)
            until(lambda: metric(server, "streams") == 0)
            assert statuses(stream.exchange(step(5))) == ["ok"]


@pytest.mark.parametrize("fate", ["replaced", "expired"])
def test_a_resumed_session_does_not_outlive_its_authority(tmp_path, fate):
    sessions = ssl_session_cache_lru(4)
    toy_model()  # before the clock starts
    folder = foreign_folder(tmp_path, "P-256", "P-256", 5 if fate == "expired" else 86400)
    old = read_credentials(folder)
    with secured(folder) as server:
        with channel_to(server, old, sessions) as channel:
            assert codes(channel) == {grpc.StatusCode.OK}
        if fate == "expired":
            wait_for_expiry(old.authority)
        else:
            foreign_folder(folder, "P-256", "P-256")
        with channel_to(server, old, sessions) as resumed:
            assert codes(resumed) == {grpc.StatusCode.UNAVAILABLE}


@pytest.mark.parametrize(
    ("own", "signer"), [("RSA", "P-521"), ("P-384", "Ed25519"), ("P-256", "RSA")]
)
def test_a_rotation_to_a_key_type_that_grpc_takes(tmp_path, own, signer):
    with secured(foreign_folder(tmp_path, "P-256", "P-384")) as server:
        assert accepted(server, foreign_folder(tmp_path, own, signer))


@pytest.mark.parametrize(
    ("own", "signer"),
    [(own, "P-256") for own in ("P-521", "secp256k1", "brainpool", "Ed25519", "Ed448")]
    + [("P-256", signer) for signer in ("secp256k1", "brainpool", "Ed448")],
)
def test_any_other_key_type_is_refused_by_name(tmp_path, caplog, own, signer):
    caplog.set_level("INFO")
    client = foreign_folder(tmp_path / "client", "P-256", "P-256")
    device = shutil.copytree(client, tmp_path / "device")
    with secured(device) as server:
        foreign_folder(device, own, signer)
        assert accepted(server, client)
    events = {record.fields["event"] for record in caplog.records}
    assert events & {"tls_refused", "tls_rotated"} == {"tls_refused"}
    faulty = "tls.key" if signer == "P-256" else "ca.crt"
    with pytest.raises(ServerError, match=f"key type of .*{faulty}: use RSA"), secured(device):
        pass


def test_only_a_current_client_certificate_of_our_authority_is_accepted(authority, tmp_path):
    device = authority.issue_device(HOSTS, 1)
    foreign = Authority.open(tmp_path / "theirs").issue_client("console", 1)
    shutil.copy(device / "ca.crt", foreign)
    with secured(device) as server:
        assert accepted(server, authority.issue_client("console", 1))
        assert not accepted(server, foreign)
        assert not accepted(server, authority.issue_client("expired", -0.5))
        assert not accepted(server, authority.issue_device(["stolen"], 1))
        assert not accepted(server, None)
        anonymous = grpc.ssl_channel_credentials((device / "ca.crt").read_bytes())
        with (
            grpc.secure_channel(server.address, anonymous) as channel,
            pytest.raises(grpc.RpcError) as refusal,
        ):
            channel.unary_unary(path_of("Describe"))(b"")
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


def test_a_client_refuses_a_device_of_another_name(authority):
    with secured(authority.issue_device(["another"], 1)) as server:
        assert not accepted(server, authority.issue_client("console", 1))


def test_one_client_cannot_read_or_disturb_anothers_tracks(authority):
    with (
        secured(authority.issue_device(HOSTS, 1), max_tracks=2, max_streams=1) as server,
        Client(server.address, tls=authority.issue_client("one", 1)) as one,
        Client(server.address, tls=authority.issue_client("two", 1)) as two,
        one.stream("radar") as own,
        two.stream("radar") as other,
    ):
        warm(own)
        assert statuses(other.exchange(step(5, ["a", "b", "c"], ended=["a"]))) == [
            "warming_up"
        ] * 2 + ["over_limit"]
        assert statuses(own.exchange(step(5, ["a", "d"]))) == ["ok", "warming_up"]


def test_certificates_rotate_without_a_restart(authority, tmp_path):
    device, old_client = authority.issue_device(HOSTS, 1), authority.issue_client("console", 1)
    successor = Authority.open(tmp_path / "successor")
    new_device, new_client = successor.issue_device(HOSTS, 1), successor.issue_client("console", 1)
    with secured(device) as server:
        shutil.copy(
            new_device / "tls.key", device
        )  # half way: the key does not fit the certificate
        assert (accepted(server, old_client), accepted(server, new_client)) == (True, False)
        shutil.copytree(new_device, device, dirs_exist_ok=True)
        assert (accepted(server, old_client), accepted(server, new_client)) == (False, True)


def test_an_expired_certificate_is_not_rotated_in_and_its_client_is_told_why(authority):
    client = authority.issue_client("console", 1)
    with secured(authority.issue_device(HOSTS, 1)) as server:
        authority.issue_device(HOSTS, -0.5)
        assert accepted(server, client)
        authority.issue_client("console", -0.5)
        with (
            Client(server.address, tls=client, patience=0) as refused,
            pytest.raises(ServerError, match=r"tls\.crt expired on"),
        ):
            refused.describe()


def test_an_aged_connection_is_checked_again_and_a_renewed_client_keeps_its_tracks(authority):
    with (
        secured(authority.issue_device(HOSTS, 1), connection_seconds=0.5) as server,
        Client(server.address, tls=authority.issue_client("console", 1)) as client,
        client.stream() as stream,
    ):
        warm(stream)
        authority.issue_client("console", 2)
        until(lambda: metric(server, "streams") == 0)
        assert statuses(stream.exchange(step(5))) == ["ok"]


def test_generate_goes_on_when_its_connection_ages(authority):
    with (
        secured(authority.issue_device(HOSTS, 1), connection_seconds=0.5) as server,
        Client(server.address, tls=authority.issue_client("console", 1)) as client,
    ):
        chunks = client.generate(60_000, seed=2)
        first = next(chunks)
        until(lambda: metric(server, "streams") == 0)
        assert metric(server, "generated_windows_total") < 60_000
        chunks = [first, *chunks]
    [expected] = toy_model().generate(60_000, seed=2, chunk=60_000)
    assert np.array_equal(np.concatenate([chunk.windows for chunk in chunks]), expected.windows)
    assert np.array_equal(np.concatenate([chunk.labels for chunk in chunks]), expected.labels)


def test_a_folder_that_cannot_serve_is_named(tmp_path):
    with pytest.raises(ServerError, match=r"needs ca\.crt"), secured(tmp_path):
        pass


def test_the_command_makes_working_folders_with_private_keys(tmp_path):
    made = edge_runtime(
        "certificates", tmp_path, "--device", "localhost,127.0.0.1", "--client", "console"
    )
    device, client = tmp_path / "devices" / "localhost", tmp_path / "clients" / "console"
    assert made.stdout.split() == [str(device), str(client)]
    assert [key.stat().st_mode & 0o777 for key in tmp_path.rglob("*.key")] == [0o600] * 3
    with secured(device) as server:
        assert accepted(server, client)


@pytest.mark.parametrize("name", ["", "../outside", "two words", "é"])
def test_a_name_that_no_certificate_can_have_is_refused(authority, name):
    with pytest.raises(ServerError, match="no name for a certificate"):
        authority.issue_client(name, 1)


def test_an_authority_is_never_overwritten(authority):
    (authority.folder / "ca.key").unlink()
    with pytest.raises(ServerError, match="restore the other"):
        Authority.open(authority.folder)


def test_overlapping_handshakes_do_not_crash_the_server(authority):
    client = authority.issue_client("console", 1)
    context = ssl.create_default_context(cafile=client / "ca.crt")
    context.load_cert_chain(client / "tls.crt", client / "tls.key")
    context.set_alpn_protocols(["h2"])
    context.verify_flags = ssl.VERIFY_DEFAULT
    options = ["--listen", ANY_PORT, "--metrics", "off", "--tls", authority.issue_device(HOSTS, 1)]
    with server_process("demo", *options) as server, ThreadPoolExecutor(4) as pool:
        host, port = server.ready["address"].split(":")

        def shake_hands(_):
            plain = socket.create_connection((host, int(port)))
            context.wrap_socket(plain, server_hostname="localhost").close()

        list(pool.map(shake_hands, range(800)))
        assert server.poll() is None
