"""The folder beside a bundle: what the run was, its checkpoints, and what it was trained on."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
import numpy as np
from filelock import FileLock, Timeout

import cloud_trainer
import edge_runtime
from cloud_trainer.data.overlap import Fingerprints
from cloud_trainer.fitting.run import Run, digest, start_run
from edge_runtime.bundle import Bundle, read_bundle
from edge_runtime.errors import OutputError
from edge_runtime.files import replacing

RECORD = "run.json"
TRACK_HASHES = "track-hashes.npy"
ROW_HASHES = "row-hashes.npz"
LIBRARIES = ("iderdl", "torch", "numpy", "scikit-learn", "lightgbm", "onnx", "onnxruntime")
# Read on import, so that an edit made while a process lives is not taken for the code that it runs.
SOURCE = digest(
    [
        hashlib.sha256(path.read_bytes()).hexdigest()
        for package in (cloud_trainer, edge_runtime)
        for path in sorted(Path(package.__path__[0]).rglob("*.py"))
    ]
)

log = logging.getLogger(__name__)


def run_folder(bundle: Path) -> Path:
    return bundle.with_name(f"{bundle.stem}.run")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@contextmanager
def open_run(bundle: Path | None, seed: int, inputs: dict[str, Any]) -> Iterator[Run]:
    """Start a run that has the bundle's folder to itself, and goes on from its own checkpoints.

    `inputs` are all that the result depends on, but for the seed and the code. Without a `bundle`,
    nothing is written.
    """
    with start_run(seed) as run, ExitStack() as held:
        if bundle is None:
            yield run
            return
        folder = run_folder(bundle)
        record = inputs | {"seed": seed, "source": SOURCE, "versions": library_versions()}
        checkpoints = folder / "checkpoints" / digest(record)
        refusal = None
        try:
            if run.ranks.is_main:  # for all the ranks, which may share the disk
                folder.mkdir(exist_ok=True)
                held.enter_context(FileLock(folder / "lock", timeout=0))
            checkpoints.mkdir(parents=True, exist_ok=True)
        except Timeout:
            refusal = f"another run is using {folder}: wait for it, or choose another --out"
        except OSError as error:
            refusal = f"cannot make the run folder {folder}: {error.strerror}"
        if refusals := list(filter(None, run.ranks.gather(refusal))):
            raise OutputError(refusals[0])

        if run.ranks.is_main:
            _announce(folder, checkpoints, record)
        yield replace(run, checkpoints=checkpoints)
        # Only after success, so that a mistyped command costs an interrupted run nothing.
        if run.ranks.is_main:
            for other in set(checkpoints.parent.glob("[0-9a-f]" * 12)) - {checkpoints}:
                shutil.rmtree(other, ignore_errors=True)


def save_fingerprints(folder: Path, fingerprints: Fingerprints) -> None:
    arrays = dict(vars(fingerprints))
    with replacing(folder / TRACK_HASHES) as scratch:
        np.save(scratch, arrays.pop("tracks"))
    with replacing(folder / ROW_HASHES) as scratch:
        np.savez(scratch, **arrays)


def open_bundle(bundle: Bundle | Path | str) -> tuple[Bundle, Fingerprints | None]:
    """The bundle, and what it was trained on if its run folder is beside it."""
    if isinstance(bundle, Bundle):
        return bundle, None
    return read_bundle(bundle), load_fingerprints(run_folder(Path(bundle)))


def load_fingerprints(folder: Path) -> Fingerprints | None:
    """Those of the training tracks, as far as the folder still tells."""
    if not (folder / TRACK_HASHES).exists():
        return None
    try:
        tracks = np.load(folder / TRACK_HASHES)
        if not (folder / ROW_HASHES).exists():
            return Fingerprints(tracks)
        with np.load(folder / ROW_HASHES) as arrays:
            return Fingerprints(tracks, **arrays)
    except (OSError, EOFError, ValueError, BadZipFile):
        log.warning("the hashes in %s are damaged, so trained-on tracks will go unnoticed", folder)
        return None


def _announce(folder: Path, checkpoints: Path, record: dict[str, Any]) -> None:
    """Say whether this run goes on from an earlier one, and record it."""
    encoded = msgspec.json.format(msgspec.json.encode(record)) + b"\n"
    if any(checkpoints.glob("*.pt")):
        log.info("going on from the checkpoints in %s", folder)
    elif keys := _differences(folder / RECORD, msgspec.json.decode(encoded)):
        changed = " and ".join(keys)
        log.info("starting afresh: the last run in %s differs in its %s", folder, changed)
    with replacing(folder / RECORD) as scratch:
        scratch.write_bytes(encoded)


def _differences(path: Path, record: dict[str, Any]) -> list[str]:
    try:
        earlier = msgspec.json.decode(path.read_bytes(), type=dict)
    except (OSError, msgspec.DecodeError):
        return []
    return [key for key in record if earlier.get(key) != record[key]]
