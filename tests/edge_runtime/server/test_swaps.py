import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, groupby, takewhile

import numpy as np
import pytest

from edge_runtime.backends.base import Provider
from edge_runtime.backends.cpu import ONNX_RUNTIME
from edge_runtime.bundle import write_bundle
from edge_runtime.bundle.archive import read_members, write_members
from edge_runtime.bundle.signing import generate_keys, sign_bundle
from edge_runtime.client import Updates
from edge_runtime.errors import BackendError, BundleError, DeviceLostError, ServerError
from edge_runtime.model import Model
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.server.model_manager import BundleFile
from tests.support.serving import (
    STEPS,
    VALUES,
    Gate,
    health,
    hooked,
    metric,
    served,
    statuses,
    step,
    toy_with,
    until,
    warm,
)
from tests.support.toy import toy_bundle, toy_windows

BUNDLES = [toy_bundle(seed=seed, generator=False, look_ahead=False) for seed in (1, 2)]


@pytest.fixture
def path(tmp_path):
    write_bundle(BUNDLES[0], tmp_path / "model.iderdl")
    return tmp_path / "model.iderdl"


def swap(server, change, outcome="done"):
    before = metric(server, "swaps_total", outcome=outcome)
    change()
    until(lambda: metric(server, "swaps_total", outcome=outcome) > before)


def truncate(path):
    path.with_name("part").write_bytes(path.read_bytes()[:-100])
    path.with_name("part").replace(path)


def test_twenty_swaps_under_load_lose_and_duplicate_nothing(path):
    ids, done, results = [f"t{number}" for number in range(20)], threading.Event(), []

    def load(client):
        with client.stream() as stream:
            for each in stream.pipeline(
                step(n, ids) for n in takewhile(lambda _: not done.is_set(), count())
            ):
                results.append(each)

    with served(BundleFile(path, "onnxruntime")) as (server, client), ThreadPoolExecutor(1) as pool:
        loading, serving = pool.submit(load, client), 0
        try:
            for number in range(20):
                until(lambda: results and results[-1].model == BUNDLES[serving % 2].identity)  # noqa: B023
                if number == 10:
                    swap(server, lambda: truncate(path), "refused")
                else:
                    serving += 1
                    swap(server, lambda: write_bundle(BUNDLES[serving % 2], path))  # noqa: B023
            until(lambda: results[-1].model == BUNDLES[1].identity)
        finally:
            done.set()
        loading.result()
        assert metric(server, "updates_total") == len(results) * len(ids)
        assert metric(server, "resent_messages_total") == 0

    assert len(list(groupby(each.model for each in results))) == 20
    models = {bundle.identity: Model(bundle, "onnxruntime") for bundle in BUNDLES}
    for number, each in list(enumerate(results))[STEPS - 1 :]:
        windows = np.stack(
            [step(n, ids).values for n in range(number - STEPS + 1, number + 1)], axis=1
        )
        assert np.array_equal(
            each.answers.probabilities, models[each.model].recognize(windows).probabilities
        )


def test_another_window_starts_tracks_afresh_and_other_features_are_never_misread(path):
    def with_schema(**changes):
        return lambda: write_bundle(toy_with(**changes), path)

    with served(BundleFile(path, "onnxruntime")) as (server, client), client.stream() as stream:
        warm(stream)
        swap(server, with_schema(window=2))
        assert [statuses(stream.exchange(step(number))) for number in (5, 6)] == [
            ["warming_up"],
            ["ok"],
        ]
        swap(
            server, with_schema(window=2, features=dict(reversed(DEFAULT_SCHEMA.features.items())))
        )
        with pytest.raises(ServerError, match="other features"):
            stream.exchange(step(7))
        client.describe()
        with client.stream() as renewed:
            assert statuses(renewed.exchange(Updates(["a"] * 2, [0, 5], VALUES[:2, ::-1]))) == [
                "warming_up",
                "ok",
            ]


def test_under_a_trusted_key_unsigned_and_altered_bundles_are_refused(path, tmp_path):
    public, new = generate_keys(tmp_path / "signing.key"), tmp_path / "new.iderdl"
    with (
        pytest.raises(BundleError, match="sign"),
        served(BundleFile(path, "onnxruntime", [public])),
    ):
        pass

    def put_in_place():
        shutil.copy(new, tmp_path / "copy").replace(path)

    sign_bundle(path, tmp_path / "signing.key")
    with served(BundleFile(path, "onnxruntime", [public])) as (server, client):
        write_bundle(BUNDLES[1], new)
        swap(server, put_in_place, "refused")
        sign_bundle(new, tmp_path / "signing.key")
        signed = read_members(new)
        write_members(
            signed | {"manifest.json": signed["manifest.json"].replace(b"attack", b"benign")}, new
        )
        swap(server, put_in_place, "refused")
        assert client.describe().model == BUNDLES[0].identity
        write_members(signed, new)
        swap(server, put_in_place)
        assert client.describe().model == BUNDLES[1].identity


@pytest.mark.parametrize("change", [{"window": 3}, {"window": 12}, {"period": 1.0}])
def test_whole_windows_are_never_read_at_another_window_or_period(path, change):
    with served(BundleFile(path, "onnxruntime")) as (server, client):
        client.recognize(toy_windows(4))
        swap(server, lambda: write_bundle(BUNDLES[1], path))
        assert client.recognize(toy_windows(4)).model == BUNDLES[1].identity
        swap(server, lambda: write_bundle(toy_with(**change), path))
        with pytest.raises(ServerError, match=r"refused the call: .* another window or period"):
            client.recognize(toy_windows(4))
        schema = client.describe().manifest.schema
        assert statuses(client.recognize(toy_windows(4, schema))) == ["ok"] * 4


def test_one_bundle_answers_all_of_a_message_that_a_swap_interrupts(path):
    gate = Gate()
    write_bundle(before := toy_with(window=1), path)
    updates = step(0, [str(number) for number in range(8000)])
    provider = hooked(lambda inputs: threading.current_thread().name[:4] == "load" or gate(inputs))
    with served(BundleFile(path, provider)) as (server, client), client.stream(ahead=1) as stream:
        gate.shut()
        stream.send(updates)
        until(lambda: gate.runs)
        swap(server, lambda: write_bundle(toy_with(window=2), path))
        gate.open()
        results = stream.receive()
        assert (results.model, set(statuses(results))) == (before.identity, {"ok"})
        assert statuses(stream.exchange(step(1, ["0"]))) == ["warming_up"]


def test_a_replaced_model_is_closed_after_its_last_call_and_never_during_a_load(path):
    events = []
    may_load = threading.Event()

    def load(model, spec):
        number = events.count("loading")
        events.append("loading")
        assert may_load.wait(60)
        backend = ONNX_RUNTIME.load(model, spec)
        backend.close = lambda: events.append(f"closed {number}")
        events.append("loaded")
        return backend

    may_load.set()
    gc.disable()
    try:
        with served(BundleFile(path, Provider("watched", load))) as (server, client):
            with pytest.raises(ServerError, match="no look_ahead"):
                client.recognize(toy_windows(3), ahead=1)
            with server.models.using():
                swap(server, server.reload)
                may_load.clear()
                server.reload()
                until(lambda: events.count("loading") == 3)
            client.recognize(toy_windows(3))
            may_load.set()
            until(lambda: "closed 1" in events)
    finally:
        gc.enable()
    assert events == ["loading", "loaded"] * 3 + ["closed 0", "closed 1", "closed 2"]


class Faults:
    left = 0
    kind = BackendError

    def __call__(self, _):
        if self.left:
            self.left -= 1
            raise self.kind("the device is lost")


def test_a_passing_fault_is_hidden_and_a_lasting_one_ends_serving_until_the_backend_recovers(path):
    faults = Faults()
    with served(BundleFile(path, hooked(faults))) as (server, client), client.stream() as stream:
        warm(stream)
        faults.left = 2
        assert (statuses(stream.exchange(step(5))), health(server)) == (["ok"], "SERVING")
        faults.left = 10**9
        with pytest.raises(ServerError, match="the device is lost"):
            stream.exchange(step(6))
        assert (health(server), metric(server, "serving")) == ("NOT_SERVING", 0)
        faults.left = 0
        until(lambda: health(server) == "SERVING")
        assert statuses(stream.exchange(step(7))) == ["ok"]


def test_a_ready_made_model_recovers_on_its_own_backend():
    faults = Faults()
    with served(Model(BUNDLES[0], hooked(faults))) as (server, client):
        faults.left = 10**9
        with client.stream() as stream, pytest.raises(ServerError, match="the device is lost"):
            stream.exchange(Updates(["a", "a"], [0, 25], VALUES[:2]))
        until(lambda: metric(server, "swaps_total", outcome="refused"))
        assert health(server) == "NOT_SERVING"
        faults.left = 0
        until(lambda: health(server) == "SERVING")
        assert client.describe().backend == "hooked"


def test_a_fallback_is_announced(path, caplog):
    file = BundleFile(path, hooked(lambda _: None))
    with served(file) as (server, client):
        file.backend = "onnxruntime"
        swap(server, server.reload)
        assert client.describe().backend == "onnxruntime"
    assert "in place of hooked" in caplog.text


def test_a_device_lost_during_recovery_stops_the_server(path):
    faults = Faults()

    def fail_and_recover():
        with served(BundleFile(path, hooked(faults))) as (server, client):
            faults.left = 10**9
            with client.stream() as stream, pytest.raises(ServerError):
                stream.exchange(Updates(["a", "a"], [0, 25], VALUES[:2]))
            faults.kind = DeviceLostError
            until(server.models.stopping.is_set)

    with pytest.raises(DeviceLostError):
        fail_and_recover()


def test_a_swap_that_drops_labels_is_warned_of(path, caplog):
    more, fewer = ((*BUNDLES[0].manifest.labels, "new"), ("attack", "feint", "new"))
    with served(BundleFile(path, "onnxruntime")) as (server, _):
        swap(server, lambda: write_bundle(toy_bundle(labels=more), path))
        swap(server, lambda: write_bundle(toy_bundle(labels=fewer), path))
        until(lambda: "lacks the label" in caplog.text)
    (warning,) = [record for record in caplog.records if "lacks the label" in record.message]
    assert warning.levelname == "WARNING"
    assert "electronic_interference, penetration" in warning.message
    assert "feint" not in warning.message
