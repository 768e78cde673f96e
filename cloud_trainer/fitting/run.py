"""One training run: its device, seed, progress bars and checkpoints."""

import hashlib
import io
import logging
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from cloud_trainer.fitting.distributed import Ranks, join_ranks
from cloud_trainer.fitting.workers import start_workers, with_its_log
from edge_runtime.files import replacing

T = TypeVar("T")
P = ParamSpec("P")
Curves = dict[str, dict[str, list[float]]]  # by stage

CHECKSUM_BYTES = 32
# What people are shown of a stage, by its id. Rewording one changes no seed and no checkpoint.
TITLES = {
    "real-recognizer": "recognizer on real windows",
    "member-recognizer": "recognizer on drawn labels",
    "memory-member": "memory on true labels",
    "memory-trees": "trees with memory",
    "shortlist": "shortlist of reasons",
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
    curves: Curves = field(default_factory=dict)
    fold: int | None = None
    workers: Executor | None = None

    @property
    def device(self) -> torch.device:
        return self.ranks.device

    def single_process(self) -> "Run":
        return replace(self, ranks=self.ranks.single_process())

    def in_fold(self, number: int) -> "Run":
        """The run of one fold, whose stages have seeds, checkpoints and curves of their own."""
        return replace(self, fold=number, curves={})

    @contextmanager
    def side_by_side(self, most: int) -> Iterator["Run"]:
        """This run with a worker for each of torch's threads, where it is alone on a CPU."""
        count = min(most, torch.get_num_threads())
        if count < 2 or self.ranks.size > 1 or self.device.type != "cpu":
            yield self
            return
        with start_workers(count) as workers:
            yield replace(self, workers=workers)

    def start(
        self, stage: Callable[Concatenate["Run", P], T], *arguments: P.args, **options: P.kwargs
    ) -> Callable[[], T]:
        """Give a stage to a worker, or else run it now. Returns a function that waits for it."""
        if self.workers is None:
            result = stage(self, *arguments, **options)
            return lambda: result
        new_run = partial(Run, self.seed, checkpoints=self.checkpoints, fold=self.fold)

        def work() -> tuple[T, Curves]:
            run = new_run()
            return stage(run, *arguments, **options), run.curves

        future = self.workers.submit(with_its_log, work)
        task = self.progress.add_task(stage.__name__.strip("_").replace("_", " "), total=None)
        future.add_done_callback(lambda _: self.progress.remove_task(task))

        def wait() -> T:
            (result, curves), records = future.result()
            self.curves.update(curves)
            for record in records:
                if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
                    logger.handle(record)
            return result

        return wait

    def each(self, stage: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
        """`start` the stage for each row of arguments, and wait for them all."""
        started = [self.start(stage, *row) for row in zip(*columns, strict=False)]
        return [wait() for wait in started]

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
