"""What a run of the model costs, and on which thread it goes."""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from grpc import StatusCode

from edge_runtime.arrays import spans
from edge_runtime.backends.base import usable_cores
from edge_runtime.bundle.manifest import SHORTLIST, TRANSITIONS, Manifest
from edge_runtime.errors import BackendError, DeviceLostError
from edge_runtime.reasons import SHORTLISTED
from edge_runtime.server.clients import Refusal
from edge_runtime.server.model_manager import LoadedModel, ModelManager
from edge_runtime.server.telemetry import Metrics

T = TypeVar("T")

RUNS_AT_ONCE = 2  # the next is ready when one finishes; the backend spreads each over the cores

# A cost of 1 is to recognize one window of the default schema.
SLICE_COST = 4096
_INLINE_COST = 256  # for so little, handing over to a thread costs more than it frees
UNROLLED_COST = 8  # of the look-ahead model, or a generator
_TRANSITIONS_COST = 0.3
_DEFAULT_WINDOW_VALUES = 72
_ATTEMPTS = 3  # a fault that outlasts these is a lasting one


def window_cost(manifest: Manifest, ahead: int = 0, reasons: int = 0, whole: bool = False) -> float:
    """Of a track's window, or of a `whole` one, for which there is no shortlist of reasons."""
    features = len(manifest.schema.features)
    runs = 1.0
    if ahead:
        runs += _TRANSITIONS_COST if TRANSITIONS in manifest.models else UNROLLED_COST
    if reasons:
        runs += SHORTLISTED if SHORTLIST in manifest.models and not whole else features
    return runs * max(1, manifest.schema.window * features / _DEFAULT_WINDOW_VALUES)


def slice_rows(row_cost: float) -> int:
    return max(1, int(SLICE_COST / row_cost))


def slices_of(rows: int, row_cost: float) -> Iterator[slice]:
    """Cut rows into slices. No rows make one empty slice."""
    return spans(0, max(rows, 1), slice_rows(row_cost))


def lane_of(size: float) -> int:
    """Work shares a lane with work within a factor of two of its size."""
    return int(size).bit_length()


def stopping_error() -> Refusal:
    return Refusal(StatusCode.UNAVAILABLE, "the server is stopping")


class Runner:
    """Runs the model: on the event loop, on a thread beside it, or on one that yields to both."""

    def __init__(self, models: ModelManager, metrics: Metrics) -> None:
        self.calls = 0  # accepted by `run_in_slices`, and not yet answered
        self._models = models
        self._metrics = metrics
        self._foreground = ThreadPoolExecutor(min(RUNS_AT_ONCE, usable_cores()), "recognize")
        self._background = ThreadPoolExecutor(1, "generate", initializer=_lower_priority)
        self._foreground_runs: set[Future[Any]] = set()
        self._lanes = defaultdict[int, asyncio.Semaphore](partial(asyncio.Semaphore, RUNS_AT_ONCE))

    async def run_foreground(self, loaded: LoadedModel, work: Callable[[], T], cost: float) -> T:
        # Beside another run, a GPU's lock would hold the event loop up.
        inline = cost <= _INLINE_COST and not self._foreground_runs
        return await self._retry(loaded, work, None if inline else self._foreground)

    async def run_background(self, loaded: LoadedModel, work: Callable[[], T]) -> T:
        """Run work in the processor time that recognition leaves."""
        if self._models.stopping.is_set():
            raise stopping_error()
        return await self._retry(loaded, work, self._background)

    async def run_in_slices(
        self, loaded: LoadedModel, work: Callable[[slice], T], rows: int, row_cost: float
    ) -> list[T]:
        """Run a whole call's rows, taking turns with other work. Cancelling drops the rest."""
        cost = min(rows * row_cost, SLICE_COST)
        async with self._lanes[lane_of(rows * row_cost)]:
            if self._models.stopping.is_set():
                raise stopping_error()
            self.calls += 1
            try:
                runs = (partial(work, part) for part in slices_of(rows, row_cost))
                return [await self.run_foreground(loaded, run, cost) for run in runs]
            finally:
                self.calls -= 1

    def close(self) -> None:
        for threads in (self._foreground, self._background):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _retry(
        self, loaded: LoadedModel, work: Callable[[], T], threads: ThreadPoolExecutor | None
    ) -> T:
        attempts = 0
        while True:
            loaded.users.add(work)
            try:
                return work() if threads is None else await self._submit(loaded, work, threads)
            except BackendError as error:
                self._metrics.backend_faults.inc()
                attempts += 1
                if attempts == _ATTEMPTS or isinstance(error, DeviceLostError):
                    await self._models.report_failure(loaded, error)
                    raise
            finally:
                loaded.users.discard(work)

    def _submit(
        self, loaded: LoadedModel, work: Callable[[], T], threads: ThreadPoolExecutor
    ) -> "asyncio.Future[T]":
        run = threads.submit(work)
        loaded.users.add(run)  # it goes on even if its caller is cancelled
        run.add_done_callback(loaded.users.discard)
        if threads is self._foreground:
            self._foreground_runs.add(run)
            run.add_done_callback(self._foreground_runs.discard)
        return asyncio.wrap_future(run)


def _lower_priority() -> None:
    """Unlike a nice thread, an idle one gives way the moment that another wakes."""
    if sys.platform == "linux":  # elsewhere a priority belongs to the whole process
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
