"""Processes that train stages side by side, each on one thread.

The networks are too small to keep two threads busy, and threads that wait for one another stall
beside any other busy process. Folds and stages need not wait for one another at all.
"""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import TypeVar

import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from edge_runtime.errors import TrainingError

T = TypeVar("T")

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
WATCH_SECONDS = 0.2

_records: SimpleQueue[logging.LogRecord] = SimpleQueue()  # of a worker's log


@contextmanager
def start_workers(count: int) -> Iterator[Executor]:
    """Meanwhile, this process keeps to one thread too. No worker outlives it."""
    threads = torch.get_num_threads()
    pool = ProcessPoolExecutor(count, initializer=_begin, initargs=(os.getpid(),), env=ONE_THREAD)
    try:
        torch.set_num_threads(1)
        yield pool
        pool.shutdown()  # a worker that is killed leaves its locks behind, and Python warns
    except BrokenProcessPool as error:
        raise TrainingError(
            "a training process died, most likely for lack of memory: run it again to go on, "
            "with a lower OMP_NUM_THREADS for fewer processes"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
        torch.set_num_threads(threads)


def with_its_log(work: Callable[[], T]) -> tuple[T, list[logging.LogRecord]]:
    """For a worker: the result, and what was logged meanwhile."""
    return work(), [_records.get() for _ in range(_records.qsize())]


def _begin(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    log = logging.getLogger("cloud_trainer")
    log.setLevel(logging.INFO)
    log.addHandler(QueueHandler(_records))
    log.propagate = False
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """Even one that was killed outright."""
    while os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    os._exit(1)
