"""The Open Inference Protocol, for existing clients. A model's version is its bundle's identity."""

import math
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from edge_runtime.arrays import Array
from edge_runtime.backends.base import join
from edge_runtime.bundle.manifest import CONTINUATION, GENERATOR, LOOK_AHEAD, ModelSpec
from edge_runtime.errors import DataError
from edge_runtime.server.clients import Clients, ClientState, Context, Refusal
from edge_runtime.server.model_manager import LoadedModel, ModelManager
from edge_runtime.server.runner import UNROLLED_COST, Runner, slices_of, window_cost
from edge_runtime.wire.codec import FLOAT32, INT32, check_rows, pack, parse, unpack
from edge_runtime.wire.generated import open_inference as pb

_SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_DTYPES: dict[str, np.dtype[Any]] = {"FP32": FLOAT32, "INT32": INT32}
_DATATYPES = {dtype.name: datatype for datatype, dtype in _DTYPES.items()}


class InferenceService:
    def __init__(self, models: ModelManager, runner: Runner, clients: Clients) -> None:
        self._models = models
        self._runner = runner
        self._clients = clients

    def handler(self) -> grpc.GenericRpcHandler:
        probes: dict[str, Callable[[Any], Message]] = {
            "ServerLive": lambda _: pb.ServerLiveResponse(live=True),
            "ServerReady": lambda _: pb.ServerReadyResponse(ready=self._models.serving),
            "ModelReady": self._model_ready,
            "ServerMetadata": self._server_metadata,
            "ModelMetadata": self._model_metadata,
        }
        handlers = {name: self._probe(name, method) for name, method in probes.items()}
        handlers["ModelInfer"] = grpc.unary_unary_rpc_method_handler(self._model_infer)
        return grpc.method_handlers_generic_handler(_SERVICE.full_name, handlers)

    def _probe(
        self, name: str, method: Callable[[Any], Message]
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        kind = GetMessageClass(_SERVICE.methods_by_name[name].input_type)

        async def call(content: bytes, context: Context) -> bytes:
            async with self._clients.admit(context, probe=True):
                return method(parse(kind, content)).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(call)

    def _model_ready(self, request: pb.ModelReadyRequest) -> Message:
        known = _has(self._models.current, request.name, request.version)
        return pb.ModelReadyResponse(ready=known and self._models.serving)

    def _server_metadata(self, _: pb.ServerMetadataRequest) -> Message:
        return pb.ServerMetadataResponse(name="iderdl", version=version("iderdl"))

    def _model_metadata(self, request: pb.ModelMetadataRequest) -> Message:
        loaded = self._models.current
        spec = _spec(loaded, request.name, request.version)
        response = pb.ModelMetadataResponse(
            name=request.name, versions=[loaded.identity], platform="onnx_onnxv1"
        )
        for listed, tensors in ((response.inputs, spec.inputs), (response.outputs, spec.outputs)):
            for name, tensor in tensors.items():
                listed.add(name=name, datatype=_DATATYPES[tensor.dtype], shape=(-1, *tensor.shape))
        return response

    async def _model_infer(self, content: bytes, context: Context) -> bytes:
        async with self._clients.admit(context) as client:
            with self._models.using() as loaded, client.holding(3 * len(content)):
                request = parse(pb.ModelInferRequest, content)
                model = request.model_name
                spec = _spec(loaded, model, request.model_version)
                wanted = dict.fromkeys(output.name for output in request.outputs) or spec.outputs
                if not wanted.keys() <= spec.outputs.keys():
                    raise DataError(f"the outputs of the {model} are {' and '.join(spec.outputs)}")
                outputs = await self._run(loaded, client, model, _inputs(request))

            response = pb.ModelInferResponse(
                model_name=model, model_version=loaded.identity, id=request.id
            )
            for name in wanted:
                if not np.isfinite(outputs[name]).all():
                    raise DataError(f"the inputs are too large for the {model}")
                datatype = _DATATYPES[outputs[name].dtype.name]
                response.outputs.add(name=name, datatype=datatype, shape=outputs[name].shape)
                response.raw_output_contents.append(pack(outputs[name], _DTYPES[datatype]))
            return response.SerializeToString()

    async def _run(
        self, loaded: LoadedModel, client: ClientState, model: str, inputs: dict[str, Array]
    ) -> dict[str, Array]:
        def run(rows: slice) -> dict[str, Array]:
            part = {name: array[rows] for name, array in inputs.items()}
            outputs = loaded.model.run(model, part)  # which checks the names, types and shapes
            if "windows" in part:
                _check_allowed(part["windows"], rows.start, loaded)
            return outputs

        count = max(map(len, inputs.values()), default=0)
        tensors = loaded.manifest.models[model].outputs.values()
        row_bytes = FLOAT32.itemsize * sum(math.prod(tensor.shape) for tensor in tensors)
        generates = model in (GENERATOR, CONTINUATION)
        runs = UNROLLED_COST if generates or model == LOOK_AHEAD else 1
        cost = runs * window_cost(loaded.manifest)
        with client.holding(count * row_bytes):
            if not generates:
                return join(await self._runner.run_in_slices(loaded, run, count, cost))
            chunks = (partial(run, part) for part in slices_of(count, cost))
            return join([await self._runner.run_background(loaded, chunk) for chunk in chunks])


def _has(loaded: LoadedModel, name: str, version: str) -> bool:
    return name in loaded.manifest.models and version in ("", loaded.identity)


def _spec(loaded: LoadedModel, name: str, version: str) -> ModelSpec:
    if not _has(loaded, name, version):
        models = ", ".join(loaded.manifest.models)
        message = f"the models are {models}, at version {loaded.identity}"
        raise Refusal(grpc.StatusCode.NOT_FOUND, message)
    return loaded.manifest.models[name]


def _inputs(request: pb.ModelInferRequest) -> dict[str, Array]:
    raw = request.raw_input_contents
    if raw and len(raw) != len(request.inputs):
        raise DataError("raw_input_contents needs one entry for each input")
    inputs = {}
    for position, tensor in enumerate(request.inputs):
        name = tensor.name
        shape = list(tensor.shape)
        dtype = _DTYPES.get(tensor.datatype)
        is_batch = 1 <= len(shape) <= 3 and shape[0] >= 0
        if dtype is None or not is_batch or not all(0 < size < 2**20 for size in shape[1:]):
            raise DataError(
                f"`{name}` cannot be {tensor.datatype} {shape}: see the model's metadata"
            )
        check_rows(shape[0])
        typed = tensor.contents.fp32_contents if dtype == FLOAT32 else tensor.contents.int_contents
        inputs[name] = unpack(name, raw[position] if raw else pack(typed[:], dtype), dtype, *shape)
        if not np.isfinite(inputs[name]).all():
            raise DataError(f"`{name}` has a value that is not finite")
    return inputs


def _check_allowed(windows: Array, first: int, loaded: LoadedModel) -> None:
    disallowed = loaded.model.disallowed(windows)
    if disallowed.any():
        window, step, feature = np.argwhere(disallowed)[0]
        setting = f"{list(loaded.schema.features)[feature]} = {windows[window, step, feature]:g}"
        place = f"window {first + window}, step {step}"
        raise DataError(f"{place}: the schema does not allow {setting}")
