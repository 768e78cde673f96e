"""The ONNX Runtime backend."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

from edge_runtime.arrays import Array
from edge_runtime.backends.base import Arrays, Provider, cut, join, rows_in, usable_cores
from edge_runtime.bundle.manifest import ModelSpec
from edge_runtime.errors import BackendError

PIECE_ROWS = 1024  # enough to spread a run's fixed cost thin; few enough to stay in the cache
# Kernels round differently on a lone row and past the last whole vector. Whole multiples avoid
# both, so a window's answer has the same bits in any batch, at any position.
ROW_MULTIPLE = 4

_VECTOR_ROWS = 16  # matrix kernels are fastest on multiples of this
_FATAL_ONLY = 4  # failures arrive as exceptions, and need no second telling

# The package's own switch comes too late for a program that imported ONNX Runtime first.
onnxruntime.disable_telemetry_events()


def open_session(model: bytes, keeps_memory: bool = True) -> onnxruntime.InferenceSession:
    """A session that works on its caller's thread, and so has none of its own to spin."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = keeps_memory
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class OnnxRuntimeBackend:
    """Cuts a batch into pieces, and gives each to one core. They share nothing but the weights."""

    buckets = (1, PIECE_ROWS)

    def __init__(self, model: bytes, spec: ModelSpec) -> None:
        # Memory kept between runs saves a few percent, and takes megabytes for each model.
        answers_every_update = "novelty" in spec.outputs
        try:
            self._session = open_session(model, keeps_memory=answers_every_update)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise BackendError(f"ONNX Runtime cannot load it: {error}") from error
        self._outputs = list(spec.outputs)
        self._cores = usable_cores()
        self._pool = ThreadPoolExecutor(self._cores, "onnxruntime")

    def run(self, inputs: Arrays) -> dict[str, Array]:
        rows = rows_in(inputs)
        if rows <= PIECE_ROWS:
            return self._run_piece(inputs)
        even_share = rows / math.ceil(rows / PIECE_ROWS)
        pieces = cut(inputs, math.ceil(even_share / _VECTOR_ROWS) * _VECTOR_ROWS)
        apply = self._pool.map if self._cores > 1 else map
        return join(list(apply(self._run_piece, pieces)))

    def close(self) -> None:
        self._pool.shutdown()

    def _run_piece(self, inputs: Arrays) -> dict[str, Array]:
        rows = rows_in(inputs)
        if spare := -rows % ROW_MULTIPLE:
            inputs = {
                name: np.concatenate([array] + [array[:1]] * spare)
                for name, array in inputs.items()
            }
        try:
            outputs = self._session.run(self._outputs, inputs)
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error
        return {name: output[:rows] for name, output in zip(self._outputs, outputs, strict=True)}


ONNX_RUNTIME = Provider("onnxruntime", OnnxRuntimeBackend)


def find_provider() -> Provider:
    return ONNX_RUNTIME
