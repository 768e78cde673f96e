"""A server from start to stop: as the process's one job, or on a thread beside other work."""

import asyncio
import gc
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from logging import ERROR, WARNING
from typing import Any

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from edge_runtime.errors import ServerError
from edge_runtime.model import Model
from edge_runtime.server.clients import Clients
from edge_runtime.server.feeds import Feeds
from edge_runtime.server.model_manager import SERVICES, BundleFile, ModelManager
from edge_runtime.server.open_inference_service import InferenceService
from edge_runtime.server.recognition_service import RecognitionService
from edge_runtime.server.runner import Runner
from edge_runtime.server.settings import Settings
from edge_runtime.server.telemetry import Metrics, log_event
from edge_runtime.server.transport import bind
from edge_runtime.wire.address import DEFAULT_METRICS_ADDRESS, Address
from edge_runtime.wire.generated import POOL

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

# The longest that each stage of a stop may take. Together they stay within the unit's 10 s.
_ANSWER_SECONDS = 7
_SEND_SECONDS = 1
_CLOSE_SECONDS = 0.5


class Server:
    """Get one from `open`. Any thread may then call `reload` and `stop`."""

    @staticmethod
    async def open(model: Model | BundleFile, settings: Settings) -> "Server":
        """It takes its port before its model, whose first load is slow, so early clients wait."""
        transport, address = bind(settings)
        try:
            return Server(model, settings, transport, address)
        except Exception:
            await transport.start()  # only a server that has started gives its port back
            await transport.stop(None)
            raise

    def __init__(
        self,
        model: Model | BundleFile,
        settings: Settings,
        transport: grpc.aio.Server,
        address: Address,
    ) -> None:
        self.address = str(address)
        self._grpc = transport
        self.metrics = Metrics()
        self.metrics_address: str | None = None
        self.stopped_cleanly = False  # all that was accepted was answered
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._stop_metrics: Callable[[], None] = lambda: None

        self.models = ModelManager(model, self.metrics)
        self.clients = Clients(self.models.current.model, settings, self.metrics)
        self._runner = Runner(self.models, self.metrics)
        self._recognition = RecognitionService(
            self.models, self._runner, self.clients, settings, self.metrics
        )
        inference = InferenceService(self.models, self._runner, self.clients)
        batcher = self._recognition.batcher
        self.feeds = Feeds(settings.feeds, self.clients.feeds, batcher, self.models, self.metrics)
        self._map = None
        if settings.web:
            from edge_runtime.server.web import LiveMap  # only here: aiohttp is slow to import

            parts = (self.models, self._runner, self.clients, self.feeds)
            self._map = LiveMap(Address.parse(settings.web), settings.tiles, *parts)

        self._grpc.add_generic_rpc_handlers([self._recognition.handler(), inference.handler()])
        health_pb2_grpc.add_HealthServicer_to_server(self.models.health, self._grpc)
        _enable_reflection(self._grpc)

    @property
    def web_address(self) -> str | None:
        return str(self._map.address) if self._map else None

    def reload(self) -> None:
        """Load the bundle file again, changed or not."""
        self._loop.call_soon_threadsafe(self.models.reload.set)

    def stop(self) -> None:
        """Answer what has been accepted, and end `run`."""
        self._loop.call_soon_threadsafe(self.models.stopping.set)

    async def run(self, on_ready: Callable[["Server"], None]) -> None:
        tasks: list[asyncio.Task[Any]] = [
            asyncio.create_task(self._recognition.batcher.run()),
            asyncio.create_task(self.models.follow(self._settings.upkeep_seconds)),
            asyncio.create_task(self._upkeep()),
            asyncio.create_task(self.models.stopping.wait()),
        ]
        try:
            await self._start()
            tasks.append(asyncio.create_task(self.feeds.run()))
            if self.clients.event_file:
                tasks.append(asyncio.create_task(self.clients.event_file.run()))
            on_ready(self)
            # Should a task fail, the server stops and says why, and can be restarted.
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            await self._drain()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._runner.close()
            self.models.close()
        updates = round(self.metrics.registry.get_sample_value("iderdl_updates_total") or 0)
        log_event("stopped", "stopped after {updates:,} updates", updates=updates)
        if self.models.device_lost is not None:
            raise self.models.device_lost

    async def _start(self) -> None:
        await self.models.publish_health()
        await self._grpc.start()
        self._expose_metrics()
        if self._map:
            await self._map.start()
        of_map = ", and its map on http://{web}" if self._map else ""
        log_event(
            "ready",
            "serving {model} on {address} with {backend}" + of_map,
            web=self.web_address,
            address=self.address,
            metrics=self.metrics_address,
            model=self.models.current.identity,
            backend=self.models.current.model.backend_name,
            tls=self._settings.tls is not None,
        )

    async def _upkeep(self) -> None:
        while True:
            await asyncio.sleep(self._settings.upkeep_seconds)
            self._recognition.batcher.follow_swap()
            self.clients.upkeep()

    async def _drain(self) -> None:
        self.models.stopping.set()
        await self.models.publish_health()
        batcher = self._recognition.batcher
        streams = self._recognition.streams
        for stream in streams:
            stream.stop()
        await _wait_while(lambda: batcher.unanswered or self._runner.calls, _ANSWER_SECONDS)
        self.clients.end_episodes()
        await asyncio.sleep(0)  # for the listeners to be told
        file = self.clients.event_file
        await _wait_while(lambda: streams or (file and file.is_behind), _SEND_SECONDS)
        updates = sum(stream.unsent_rows for stream in streams)
        calls = self._runner.calls
        self.stopped_cleanly = not (updates or calls)
        if not self.stopped_cleanly:
            message = "stopping with {updates:,} accepted updates and {calls:,} calls unanswered"
            log_event("unanswered", message, ERROR, updates=updates, calls=calls)
        stops = [self._grpc.stop(_CLOSE_SECONDS), asyncio.to_thread(self._stop_metrics)]
        await asyncio.gather(*stops, *([self._map.stop()] if self._map else []))

    def _expose_metrics(self) -> None:
        if self._settings.metrics is None:
            return
        try:
            address, self._stop_metrics = self.metrics.expose(Address.parse(self._settings.metrics))
            self.metrics_address = str(address)
        except ServerError as error:
            if self._settings.metrics != DEFAULT_METRICS_ADDRESS:
                raise
            log_event("no_metrics", "{error}; choose another with --metrics", WARNING, error=error)


def serve(
    model: Model | BundleFile,
    settings: Settings,
    on_ready: Callable[[Server], None] = lambda _: None,
) -> None:
    """Serve on the main thread until SIGTERM or SIGINT. SIGHUP loads a bundle file again.

    A ready-made model stays the caller's to close. A stop that leaves accepted work unanswered is
    a `ServerError`.
    """

    async def main() -> None:
        server = await Server.open(model, settings)
        if sys.platform != "win32":
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGTERM, server.stop)
            loop.add_signal_handler(signal.SIGINT, server.stop)
            loop.add_signal_handler(signal.SIGHUP, server.reload)
        gc.freeze()  # or a full collection would pause every stream to walk the imported modules
        await server.run(on_ready)
        if not server.stopped_cleanly:
            raise ServerError("the server stopped before it had answered all that it accepted")

    run(main())


@contextmanager
def serving(model: Model | BundleFile, settings: Settings) -> Iterator[Server]:
    """Serve on a thread for the length of a `with` block.

    Raises:
        ServerError: It cannot start.
        DeviceLostError: At the block's end, if that stopped the server early.
    """
    ready: Future[Server] = Future()

    async def main() -> None:
        server = await Server.open(model, settings)
        await server.run(ready.set_result)

    with ThreadPoolExecutor(1, "server") as thread:
        ended = thread.submit(run, main())
        either: list[Future[Any]] = [ready, ended]
        wait(either, return_when="FIRST_COMPLETED")
        if not ready.done():
            ended.result()
        server = ready.result()
        try:
            yield server
        finally:
            if not server.models.stopping.is_set():
                server.stop()
            ended.result()


async def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.005)


def _enable_reflection(server: grpc.aio.Server) -> None:
    standard: list[FileDescriptor] = [health_pb2.DESCRIPTOR, reflection_pb2.DESCRIPTOR]
    for file in standard:
        POOL.AddSerializedFile(file.serialized_pb)
    names = [service.full_name for file in standard for service in file.services_by_name.values()]
    reflection.enable_server_reflection([*SERVICES, *names], server, POOL)
