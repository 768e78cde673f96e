"""One training run: its device, seed, progress bars and checkpoints."""

import hashlib
import io
import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from cloud_trainer.fitting.distributed import Ranks, join_ranks
from edge_runtime.files import replacing

T = TypeVar("T")

CHECKSUM_BYTES = 32
# What people are shown of a stage, by its id. Rewording one changes no seed and no checkpoint.
TITLES = {
    "real-recognizer": "recognizer on real windows",
    "member-recognizer": "recognizer on drawn labels",
    "memory-member": "memory on true labels",
    "memory-trees": "trees with memory",
    "window-units": "units of a window",
    "track-units": "units of a track",
    "window-kinds": "unknown kinds of window",
    "track-kinds": "unknown kinds of track",
    "look-ahead-head": "look-ahead head",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A stage's id names its checkpoint and seeds it, so skipping a finished one is harmless."""

    seed: int = 0
    ranks: Ranks = field(default_factory=lambda: Ranks(torch.device("cpu")))
    checkpoints: Path | None = None
    progress: Progress = field(default_factory=lambda: Progress(disable=True))
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by stage
    fold: int | None = None

    @property
    def device(self) -> torch.device:
        return self.ranks.device

    def single_process(self) -> "Run":
        return replace(self, ranks=self.ranks.single_process())

    def in_fold(self, number: int) -> "Run":
        """The run of one fold, whose stages have seeds, checkpoints and curves of their own."""
        return replace(self, fold=number, curves={})

    def reseed(self, stage: str) -> None:
        torch.manual_seed(zlib.crc32(f"{self.seed} {self._id(stage)}".encode()))

    @contextmanager
    def bar(self, stage: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes the amount done so far."""
        place = f", fold {self.fold}" if self.fold else ""
        task = self.progress.add_task(title(stage) + place, total=total)
        try:
            yield lambda done: self.progress.update(task, completed=done)
        finally:
            self.progress.remove_task(task)

    def cached(self, stage: str, compute: Callable[[], T], *inputs: object) -> T:
        """The stage's result from an earlier try on the same `inputs`, or else computed and kept.

        The result is tensors in plain containers.
        """
        checkpoint = f"{stage}-{digest(*inputs)}"
        result: T | None = self.load(checkpoint)
        if result is None:
            self.reseed(stage)
            with self.bar(stage, 1):
                result = compute()
            self.save(checkpoint, result)
        return result

    def load(self, stage: str) -> Any:
        """What was last saved for the stage. None if nothing was, or if it is damaged."""
        path = self._path(stage)
        if not path or not path.exists():
            return None
        stored = path.read_bytes()
        content = stored[:-CHECKSUM_BYTES]
        if stored[-CHECKSUM_BYTES:] != _checksum(path, content):
            log.warning("the checkpoint %s is damaged, so its stage is trained again", path)
            return None
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    def save(self, stage: str, state: object) -> None:
        if path := self._path(stage):
            buffer = io.BytesIO()
            torch.save(state, buffer)
            content = buffer.getvalue()
            with replacing(path) as scratch:
                scratch.write_bytes(content + _checksum(path, content))

    def _id(self, stage: str) -> str:
        return f"{stage}-fold-{self.fold}" if self.fold else stage

    def _path(self, stage: str) -> Path | None:
        name = self._id(stage).replace(" ", "-")
        return self.checkpoints / f"{name}.pt" if self.checkpoints else None


@contextmanager
def start_run(seed: int, checkpoints: Path | None = None) -> Iterator[Run]:
    """Join the other ranks, if any. The caller's random state is as before when the run ends."""
    with join_ranks() as ranks:
        on_gpu = ranks.device.type == "cuda"
        console = Console(stderr=True)
        drawn = ranks.is_main and (console.is_terminal or console.is_jupyter)
        if ranks.is_main:
            device = torch.cuda.get_device_name(ranks.device) if on_gpu else "the CPU"
            company = f", with {ranks.size} ranks" if ranks.size > 1 else ""
            log.info("training on %s%s", device, company)
        with (
            torch.random.fork_rng([ranks.device] if on_gpu else []),
            Progress(console=console, transient=True, disable=not drawn) as progress,
        ):
            yield Run(seed, ranks, checkpoints, progress)


def title(stage: str) -> str:
    return TITLES.get(stage, stage)


def digest(*values: object) -> str:
    """A short hash of tensors and plain values, within any lists, dicts and dataclasses."""
    return hashlib.sha256(repr(_described(values)).encode()).hexdigest()[:12]


def _described(value: object) -> object:
    if isinstance(value, Tensor):
        return list(value.shape), hashlib.sha256(value.contiguous().numpy().data).hexdigest()
    if is_dataclass(value):
        return _described(vars(value))
    if isinstance(value, dict):
        return _described(list(value.items()))
    return list(map(_described, value)) if isinstance(value, list | tuple) else value


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name too, so that one stage's file cannot pass for another's."""
    return hashlib.sha256(path.name.encode() + content).digest()
