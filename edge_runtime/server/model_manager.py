"""The model in use, its replacement, and whether it works."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from logging import ERROR, WARNING
from pathlib import Path

import numpy as np
from grpc_health.v1 import health, health_pb2

from edge_runtime.backends.base import BackendChoice, Provider
from edge_runtime.bundle import bundle_path, read_bundle
from edge_runtime.episodes.following import Episodes
from edge_runtime.errors import BackendError, DeviceLostError
from edge_runtime.model import Model
from edge_runtime.server.telemetry import Metrics, log_event
from edge_runtime.tracking.tracker import Tracker
from edge_runtime.updates import Updates
from edge_runtime.wire.codec import Codec
from edge_runtime.wire.generated import open_inference, recognition

SERVICES = [
    service.full_name
    for file in (recognition, open_inference)
    for service in file.DESCRIPTOR.services_by_name.values()
]
_RECOVERY_UPKEEPS = 10  # rounds of upkeep between two attempts to bring a failed backend back


class BundleFile:
    """A bundle file for a server to follow."""

    def __init__(
        self,
        source: str | Path,
        backend: BackendChoice | Provider = "auto",
        trusted_keys: Sequence[Path] = (),
    ) -> None:
        self.backend = backend
        self._source = source
        self._trusted_keys = trusted_keys
        self._last_tried: tuple[int, ...] | None = None

    def load(self) -> Model:
        """Verify the file, compile its models and check them against their references."""
        self._last_tried = self._stamp()  # first, so that a write meanwhile counts as a change
        bundle = read_bundle(self._source, trusted_keys=self._trusted_keys)
        return _warmed_up(Model(bundle, self.backend))

    def changed(self) -> bool:
        return self._stamp() not in (None, self._last_tried)

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = bundle_path(self._source).stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class LoadedModel:
    """A model, and what is derived from it once. It stays open while it has `users`."""

    def __init__(self, model: Model, instance: int) -> None:
        self.model = model
        self.identity = model.bundle.identity
        self.manifest = model.manifest
        self.schema = model.manifest.schema
        self.codec = Codec(model, instance)
        self.users: set[object] = set()


class ModelManager:
    """Swaps in a new bundle when there is one, and a new backend when the one in use has failed.

    One thread loads and closes models, since on a GPU a close would spoil another's load. A
    ready-made model is never replaced or closed.
    """

    def __init__(self, source: Model | BundleFile, metrics: Metrics) -> None:
        self._source = source
        self._metrics = metrics
        self.instance = 1 + secrets.randbits(63)
        self._loader = ThreadPoolExecutor(1, "load")
        self._loading = False
        self._faulty = False
        self._replaced: list[LoadedModel] = []
        model = _warmed_up(source) if isinstance(source, Model) else source.load()
        self.current = LoadedModel(model, self.instance)
        self.health = health.aio.HealthServicer()
        self.reload = asyncio.Event()
        self.stopping = asyncio.Event()
        self.device_lost: DeviceLostError | None = None

    @property
    def serving(self) -> bool:
        return not (self._faulty or self.stopping.is_set())

    @contextmanager
    def using(self) -> Iterator[LoadedModel]:
        """The model in use. A call holds one throughout, so that a swap never splits it."""
        loaded = self.current
        loaded.users.add(user := object())
        try:
            yield loaded
        finally:
            loaded.users.remove(user)

    async def publish_health(self) -> None:
        backend = self.current.model.backend_name
        self._metrics.model.info({"identity": self.current.identity, "backend": backend})
        self._metrics.serving.set(self.serving)
        statuses = health_pb2.HealthCheckResponse
        status = statuses.SERVING if self.serving else statuses.NOT_SERVING
        for service in ("", *SERVICES):
            await self.health.set(service, status)

    async def report_failure(self, loaded: LoadedModel, error: BackendError) -> None:
        """Stop serving until the backend recovers, or for good if the device is lost."""
        if isinstance(error, DeviceLostError):
            if self.device_lost is None:
                log_event("device_lost", "stopping: {error}", ERROR, error=error)
            self.device_lost = error
            self.stopping.set()
        elif loaded is self.current and not self._faulty:
            self._faulty = True
            message = "not serving until the backend recovers: {error}"
            log_event("backend_failed", message, ERROR, error=error)
        await self.publish_health()

    async def follow(self, upkeep_seconds: float) -> None:
        next_recovery = 0.0
        while True:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.reload.wait(), upkeep_seconds)
            if self.stopping.is_set():
                return
            asked = self.reload.is_set()
            self.reload.clear()
            self._close_unused()
            if isinstance(self._source, BundleFile) and (asked or self._source.changed()):
                await self._swap(self._source.load)
            elif self._faulty and time.monotonic() >= next_recovery:
                await self._swap(self._recovery())
                next_recovery = time.monotonic() + _RECOVERY_UPKEEPS * upkeep_seconds

    def close(self) -> None:
        """A load cannot be interrupted and may take minutes, so this does not wait for one."""
        if isinstance(self._source, BundleFile) and self.device_lost is None:
            self._replaced.append(self.current)
            self._close_unused()
        self._loader.shutdown(wait=not self._loading and self.device_lost is None)

    def _close_unused(self) -> None:
        for loaded in [loaded for loaded in self._replaced if not loaded.users]:
            self._replaced.remove(loaded)
            self._loader.submit(loaded.model.close)

    def _recovery(self) -> Callable[[], Model]:
        if isinstance(self._source, Model):
            return partial(_tried, self._source)
        return partial(Model, self.current.model.bundle, self._source.backend)

    async def _swap(self, load: Callable[[], Model]) -> None:
        """Load a model beside the one in use, and swap. If that fails, nothing changes."""
        old = self.current
        self._loading = True  # and it stays so if this is cancelled, since the thread goes on
        try:
            model = await asyncio.wrap_future(self._loader.submit(load))
        except Exception as error:  # whatever is wrong with the new one, the old one goes on
            self._loading = False
            self._metrics.swaps.labels("refused").inc()
            message = "keeping {model}: {error}"
            log_event("swap_refused", message, ERROR, model=old.identity, error=error)
            if isinstance(error, DeviceLostError):
                await self.report_failure(old, error)
            return
        self._loading = self._faulty = False
        if model is not old.model:
            self.current = LoadedModel(model, self.instance)
            self._replaced.append(old)
        self._metrics.swaps.labels("done").inc()
        await self.publish_health()
        announce = partial(log_event, model=self.current.identity, backend=model.backend_name)
        announce("swapped", "now serving {model} on {backend}", previous=old.identity)
        if dropped := [name for name in old.manifest.labels if name not in model.manifest.labels]:
            message = "{model} lacks the label(s) {labels}, so no track will get them any more"
            announce("labels_dropped", message, WARNING, labels=", ".join(dropped))
        if model.backend_name != old.model.backend_name:
            message = "the backend is now {backend}, in place of {previous}"
            announce("backend_changed", message, WARNING, previous=old.model.backend_name)


def _warmed_up(model: Model) -> Model:
    """The same model, with the compiled code of its answers loaded, lest a first call wait."""
    schema = model.manifest.schema
    answers = Tracker(model).update(Updates([], [], []))
    Episodes(model.manifest).advance(np.empty(0, int), np.empty(0), answers)
    model.recognize(np.empty((0, schema.window, len(schema.features))))
    return model


def _tried(model: Model) -> Model:
    """The same model, if all its parts run again."""
    for name, reference in model.bundle.references.items():
        model.run(name, reference.inputs)
    return model
