"""One teacher for each label. All start from a network trained on every label, then specialise."""

import math
from dataclasses import replace

import torch

from cloud_trainer.data.features import Columns
from cloud_trainer.fitting.distributed import Ranks
from cloud_trainer.fitting.loop import ROUNDS, History, Weights, fit, snapshot
from cloud_trainer.fitting.run import Run
from cloud_trainer.generator.latents import Latents, denoising_loss
from cloud_trainer.generator.unet import UNet
from cloud_trainer.settings import TeacherSettings
from edge_runtime.errors import TrainingError
from edge_runtime.schema import Schema

WEIGHT_DECAY = 0.1
OWN_RATE = 0.1  # of the shared start's learning rate
EARLY = 0.25  # of the way to the shared start's best round
MAX_STACK_WEIGHTS = 2**24  # trained at once; the optimiser and checkpoints hold a dozen copies
MAX_WEIGHTS = 2**28  # of all teachers: 1 GiB


def check_size(schema: Schema, labels: int, settings: TeacherSettings) -> None:
    """Raise `TrainingError` if the teachers would have more than `MAX_WEIGHTS`."""
    columns = Columns(schema)
    shape = (schema.window, 2 * columns.count + len(columns.categories))
    weights = labels * UNet.size_of(shape, labels, settings.width)
    if weights > MAX_WEIGHTS:
        raise TrainingError(
            f"teachers for {labels} labels and a window of {schema.window} would have {weights:,} "
            f"weights, over the limit of {MAX_WEIGHTS:,}: lower `teachers.width` or `window`, "
            "or give --no-generator"
        )


def train_teachers(
    run: Run, training: Latents, held_out: Latents, labels: int, settings: TeacherSettings
) -> tuple[UNet, Weights]:
    """The teachers at their best validation loss, and early shared weights, in case they copy."""
    run.reseed("shared start")
    _, steps, channels = training.x_0.shape
    start_width = training.starts.shape[1]
    shared = UNet(1, (steps, channels), labels, start_width, settings.width).to(run.device)
    batch = math.ceil(settings.batch / labels)

    def train(run: Run, stage: str, network: UNet, own: list[int]) -> History:
        is_shared = network is shared
        draw = training.batches(own, math.ceil(batch / run.ranks.size))
        return fit(
            run,
            stage,
            network,
            lambda: denoising_loss(network, draw()).mean(),
            steps=settings.shared_steps if is_shared else settings.own_steps,
            learning_rate=(1.0 if is_shared else OWN_RATE) * settings.learning_rate,
            weight_decay=WEIGHT_DECAY,
            validate=held_out.validator(network, own),
            snapshots=math.ceil(EARLY * ROUNDS) if is_shared else 0,
        )

    history = train(run, "shared start", shared, list(range(labels)))
    early = history.snapshots[int(EARLY * history.best_rounds())]
    del history

    ranks = run.ranks
    alone = replace(run, ranks=Ranks(run.device))
    name = "teachers" if ranks.size == 1 else f"teachers of rank {ranks.rank} in {ranks.size}"
    share = ranks.share(labels)
    at_once = max(1, MAX_STACK_WEIGHTS // shared.size)
    trained = []
    for start in range(0, len(share), at_once):
        own = share[start : start + at_once]
        stage = f"{name} from label {own[0]}" if start else name
        run.reseed(stage)
        teachers = stack(shared, [snapshot(shared)] * len(own))
        train(alone, stage, teachers, own)
        trained.append(snapshot(teachers))
    return stack(shared, [part for parts in ranks.gather(trained) for part in parts]), early


def stack(like: UNet, parts: list[Weights]) -> UNet:
    """One network, of the sizes and on the device of `like`, with the members of all the parts."""
    members = sum(len(part["position"]) for part in parts)
    network = like.like(members, like.width)
    for name, weight in network.state_dict().items():
        torch.cat([part[name] for part in parts], out=weight)
    return network.to(like.position.device)
