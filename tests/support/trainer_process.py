"""What tests run in other processes: a `distill` that gets killed, and ranks without torchrun."""

import os
import signal

import pytest
import torch

from cloud_trainer import distill
from cloud_trainer.fitting import loop
from cloud_trainer.fitting.run import Run, start_run
from cloud_trainer.generator.train import train_generator
from edge_runtime.errors import OutputError
from tests.support.training import (
    TINY,
    examples_of,
    quick_filter,
    small_schema,
    small_tracks,
)


def long_tracks():
    return small_tracks(rows=10)


def distill_small(out):
    with quick_filter():
        return distill(long_tracks(), out=out, schema=small_schema(), settings=TINY, seed=3)


def distill_until_a_new_stage_saves(out):
    """Dies by SIGKILL just after a stage's first checkpoint: for a network, a twentieth in.

    The second fold's stages are spared, since they are the first one's again.
    """
    torch.set_num_threads(1)
    loop.CHECKPOINT_SECONDS = 0
    save = Run.save

    def save_and_die(run, stage, state):
        is_new = run.load(stage) is None
        save(run, stage, state)
        if is_new and run.fold != 2:
            os.kill(os.getpid(), signal.SIGKILL)

    Run.save = save_and_die
    distill_small(out)


def as_rank(rank, size, port, job, folder):
    """With torchrun's variables. The test hosts the store as its agent would, but on loopback."""
    torch.set_num_threads(1)
    os.environ.update(
        RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    os.environ.update(
        TORCHELASTIC_USE_AGENT_STORE="True", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES=""
    )
    torch.save(job(folder), folder / f"rank-{rank}.pt")


def bundle_identity(folder):
    out = folder / "model.iderdl"
    return distill(small_tracks(), out=out, schema=small_schema(), settings=TINY).identity


def refusal(folder):
    with pytest.raises(OutputError) as refused:
        bundle_identity(folder)
    return str(refused.value)


def generator_weights(folder):
    with start_run(0, folder) as run:
        trained = train_generator(run, examples_of(small_tracks(labels=2)), TINY)
    return {
        "teachers": trained.teachers.state_dict(),
        "student": trained.generator.student.state_dict(),
    }
