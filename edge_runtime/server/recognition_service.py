"""The `iderdl.v1.Recognition` service."""

from functools import partial

import grpc
import msgspec

from edge_runtime.answers import Answers
from edge_runtime.arrays import spans
from edge_runtime.server.batcher import Batcher
from edge_runtime.server.clients import Clients, Context
from edge_runtime.server.model_manager import LoadedModel, ModelManager
from edge_runtime.server.runner import Runner, window_cost
from edge_runtime.server.settings import Settings
from edge_runtime.server.stream import TrackStream
from edge_runtime.server.telemetry import Metrics
from edge_runtime.server.watching import Watching
from edge_runtime.wire import MAX_ID_LENGTH, MAX_MESSAGE_BYTES, MAX_ROWS, MAX_UNANSWERED
from edge_runtime.wire.codec import FLOAT32, INT32, TooLargeError, pack, parse
from edge_runtime.wire.generated import recognition as pb

_GENERATED_WINDOWS = 448  # in a message, at the default schema's size


class RecognitionService:
    def __init__(
        self,
        models: ModelManager,
        runner: Runner,
        clients: Clients,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self.batcher = Batcher(models, runner, clients, metrics)
        self.streams: set[TrackStream] = set()
        self._models = models
        self._runner = runner
        self._clients = clients
        self._settings = settings
        self._metrics = metrics
        self._watching = Watching(models, clients, metrics)

    def handler(self) -> grpc.GenericRpcHandler:
        """Messages pass as bytes, so that a malformed one gets a clear status."""
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Track": grpc.stream_stream_rpc_method_handler(self._track),
            "Recognize": grpc.unary_unary_rpc_method_handler(self._recognize),
            "Generate": grpc.unary_stream_rpc_method_handler(self._generate),
            "Describe": grpc.unary_unary_rpc_method_handler(self._describe),
            "ListTracks": grpc.unary_stream_rpc_method_handler(self._watching.list_tracks),
            "Events": grpc.unary_stream_rpc_method_handler(self._watching.events),
        }
        service = pb.DESCRIPTOR.services_by_name["Recognition"]
        return grpc.method_handlers_generic_handler(service.full_name, methods)

    async def _track(self, _: object, context: Context) -> None:
        async with self._clients.admit(context) as client:
            stream = TrackStream(context, client, self.batcher, self._models)
            self.streams.add(stream)
            if self._models.stopping.is_set():
                stream.stop()
            try:
                await stream.answer()
            finally:
                self.streams.remove(stream)

    async def _recognize(self, content: bytes, context: Context) -> bytes:
        async with self._clients.admit(context) as client:
            with self._models.using() as loaded:
                message = parse(pb.Windows, content)
                windows = loaded.codec.decode_windows(message)
                ahead = message.request.ahead
                reasons = message.request.reasons

                def recognize(rows: slice) -> Answers:
                    return loaded.model.recognize(windows[rows], ahead=ahead, reasons=reasons)

                count = len(windows)
                cost = window_cost(loaded.manifest, ahead, reasons, whole=True)
                reply_bytes = loaded.codec.reply_bytes(count, ahead, reasons)
                with client.holding(3 * len(content) + reply_bytes):  # raw, parsed and as an array
                    parts = await self._runner.run_in_slices(loaded, recognize, count, cost)
                [results] = loaded.codec.encode_results(Answers.concatenate(parts), [count])
                return results.SerializeToString()

    async def _generate(self, content: bytes, context: Context) -> None:
        async with self._clients.admit(context):
            with self._models.using() as loaded:
                request = parse(pb.GenerateRequest, content)
                if request.count > (limit := self._settings.max_generated):
                    raise TooLargeError(
                        f"one call may generate {limit:,} windows (--max-generated)"
                    )
                loaded.model.generate(0, intention=request.intention or None)  # checks the request
                size = max(1, int(_GENERATED_WINDOWS / window_cost(loaded.manifest)))
                for part in spans(request.start, request.count, size):
                    work = partial(_generated, loaded, request, part.start, part.stop)
                    message = await self._runner.run_background(loaded, work)
                    self._metrics.generated.inc(part.stop - part.start)
                    await context.write(message)

    async def _describe(self, _: bytes, context: Context) -> bytes:
        self.batcher.follow_swap()
        async with self._clients.admit(context, probe=True) as client:
            max_tracks = client.tracker.max_tracks
        loaded = self._models.current
        # An older client would refuse a schema with the keys that only training reads.
        manifest = msgspec.structs.replace(loaded.manifest, schema=loaded.schema.as_measured())
        return pb.Description(
            model=loaded.identity,
            backend=loaded.model.backend_name,
            labels=loaded.manifest.labels,
            features=list(loaded.schema.features),
            window=loaded.schema.window,
            layout=loaded.codec.layout,
            manifest_json=msgspec.json.encode(manifest).decode(),
            limits=pb.Limits(
                message_bytes=MAX_MESSAGE_BYTES,
                rows=MAX_ROWS,
                id_length=MAX_ID_LENGTH,
                unanswered=MAX_UNANSWERED,
                tracks=max_tracks,
                streams=self._settings.max_streams,
                generated=self._settings.max_generated,
            ),
        ).SerializeToString()


def _generated(loaded: LoadedModel, request: pb.GenerateRequest, start: int, stop: int) -> bytes:
    intention = request.intention or None
    [generated] = loaded.model.generate(
        stop, intention=intention, seed=request.seed, chunk=stop, start=start
    )
    return pb.GeneratedWindows(
        model=loaded.identity,
        start=start,
        labels=pack(generated.labels, INT32),
        values=pack(generated.windows, FLOAT32),
    ).SerializeToString()
