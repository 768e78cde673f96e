"""NVIDIA's Triton as a peer, from the nvidia-pytriton wheel, which has only the Python backend."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from edge_runtime.bundle import Manifest
from tools.benchmarks.processes import Server, running

VENV = Path(__file__).parents[2] / ".venv-triton"

_PYTHON = "3.11"  # the wheel's backend has no build for a recent one
_PACKAGES = VENV / "lib" / f"python{_PYTHON}" / "site-packages"
_TRITON = _PACKAGES / "pytriton" / "tritonserver"
_SEQUENCE_BATCH = 256


@dataclass(frozen=True)
class TritonModel:
    onnx: bytes
    piece: int  # the batch size at which this graph runs fastest
    tracks: int = 0  # for the sequence batcher; with none, a request holds whole windows


def install() -> None:
    """Triton gets a virtual environment of its own, with the product's version of ONNX Runtime.

    `TRITON_PYTHON` names its interpreter, if that is not on the path.
    """
    pip = [str(VENV / "bin" / "pip"), "install", "--quiet"]
    if not _PACKAGES.exists():
        python = os.environ.get("TRITON_PYTHON", f"python{_PYTHON}")
        subprocess.run([python, "-m", "venv", "--clear", VENV], check=True)
    subprocess.run([*pip, "--no-deps", "nvidia-pytriton==0.7.0"], check=True)
    subprocess.run(
        [*pip, "--no-warn-conflicts", "numpy<2", f"onnxruntime=={version('onnxruntime')}"],
        check=True,
    )
    shutil.copy(
        _TRITON / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub",
        _TRITON / "backends" / "python",
    )


@contextmanager
def triton_serving(models: Mapping[str, TritonModel], manifest: Manifest) -> Iterator[Server]:
    with TemporaryDirectory() as repository:
        for name, model in models.items():
            folder = Path(repository, name)
            (folder / "1").mkdir(parents=True)
            shutil.copy(Path(__file__).with_name("triton_models.py"), folder / "1" / "model.py")
            (folder / "model.onnx").write_bytes(model.onnx)
            (folder / "config.pbtxt").write_text(_config(model, manifest))
        command = [
            str(_TRITON / "bin" / "tritonserver"),
            f"--model-repository={repository}",
            f"--backend-directory={_TRITON / 'backends'}",
            "--backend-config=python,shm-default-byte-size=16777216",
            "--grpc-address=127.0.0.1",
            "--grpc-port={port}",
            "--allow-http=false",
            "--allow-metrics=false",
            "--exit-timeout-secs=0",  # or it waits for every live track to time out
        ]
        asked = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'), end='')"
        of_python = subprocess.check_output([VENV / "bin" / "python", "-c", asked], text=True)
        libraries = [of_python, str(_PACKAGES / "nvidia_pytriton.libs")]
        environment = {
            "PATH": f"{VENV / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        }
        with running(command, environment=environment) as server:
            yield server


def _config(model: TritonModel, manifest: Manifest) -> str:
    features = len(manifest.schema.features)
    dims = [features] if model.tracks else [manifest.schema.window, features]
    labels = len(manifest.labels)
    sequences = f"""
        oldest {{ max_candidate_sequences: {model.tracks} }}
        max_sequence_idle_microseconds: 600000000
    """
    return f"""
        backend: "python"
        max_batch_size: {_SEQUENCE_BATCH}
        input {{ name: "input" data_type: TYPE_FP32 dims: {dims} }}
        output {{ name: "probabilities" data_type: TYPE_FP32 dims: [{labels}] }}
        instance_group {{ kind: KIND_CPU }}
        model_transaction_policy {{ decoupled: true }}  # or it crashes on a batch of requests
        parameters {{ key: "piece" value {{ string_value: "{model.piece}" }} }}
        {f"sequence_batching {{ {sequences} }}" if model.tracks else ""}
    """
