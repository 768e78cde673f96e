"""From labelled windows to a generator that does not copy them."""

import logging
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from cloud_trainer.data.dataset import Examples
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import in_chunks, sample_within, windows_within
from cloud_trainer.generator.codec import Codec, train_codec
from cloud_trainer.generator.latents import Latents
from cloud_trainer.generator.memorisation import Memorisation, Neighbours
from cloud_trainer.generator.student import (
    Generator,
    distill_paths,
    distill_student,
    trace_teachers,
)
from cloud_trainer.generator.teachers import check_size, stack, train_teachers
from cloud_trainer.generator.unet import UNet
from cloud_trainer.settings import Settings, with_overrides

CHECKED_WINDOWS = 4000
VALIDATED_WINDOWS = 4000
MAX_TRAINING_VALUES = 2**27  # 512 MiB of latents
WIDENINGS = (1.0, 1.04, 1.08)  # they part windows that only crowd the middle, and hide no copy
MAX_EPOCHS = 450
PIECE_WINDOWS = 3  # windows' lengths
HELD_OUT_EVERY = 12  # pieces

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedGenerator:
    teachers: UNet
    codec: Codec
    generator: Generator
    memorisation: Memorisation
    retrained: bool  # from early teachers, because the first student copied

    def sample_teachers(self, labels: Tensor) -> Tensor:
        """`Generator.sample` by the teachers, to measure what distillation costs."""
        per_label = int(labels.bincount().max())
        noise = torch.randn(per_label, self.teachers.labels, *self.teachers.shape)
        starts = torch.zeros(*noise.shape[:2], self.teachers.start_width)
        ends = trace_teachers(self.teachers, noise, starts, 1)[:, :, 0]  # shaped like the noise
        earlier_of_label = F.one_hot(labels).cumsum(0).gather(1, labels[:, None])[:, 0] - 1
        codec = self.codec
        return in_chunks(codec.decode, codec.device, ends[earlier_of_label, labels], labels)


def train_generator(run: Run, examples: Examples, settings: Settings) -> TrainedGenerator:
    """Train the codec, the teachers and the student. Every rank gets the same result."""
    labels = len(examples.names)
    check_size(examples.schema, labels, settings.teachers)
    training, held_out = hold_out_pieces(examples)
    settings = _shortened(settings, len(training))
    sample = sample_within(examples, MAX_TRAINING_VALUES)
    codec = train_codec(run, sample, training, held_out, settings.teachers)
    latents, validated = latents_to_learn(run, codec, training, held_out)
    best, early = train_teachers(run, latents, validated, labels, settings.teachers)

    def distill(stage: str, teachers: UNet, settings: Settings) -> TrainedGenerator:
        student = distill_student(run, stage, teachers, latents, settings.student)
        generator = Generator(student, codec, settings.student.sampling_steps)
        distill_paths(run, f"{stage} steps", generator, teachers, latents, settings.student)
        run.reseed(f"{stage} levels")
        generator.correct(examples)
        for factor in WIDENINGS:
            generator.widen(factor)
            run.reseed(f"{stage} memorisation")
            memorisation = run.ranks.gather(measure_copying(generator, training))[0]
            if not memorisation.copies:
                break
        return TrainedGenerator(
            teachers, codec, generator, memorisation, retrained=teachers is not best
        )

    trained = distill("student", best, settings)
    if not trained.memorisation.copies:
        return trained
    log.info("the student copies training windows, so it is retrained from earlier teachers")
    blind = {"data_weight": 0.0, "output_weight": 1 - settings.student.feature_weight}
    settings = with_overrides(settings, {"student": blind})
    return distill("second student", stack(best, [early] * labels), settings)


def latents_to_learn(
    run: Run, codec: Codec, training: Examples, held_out: Examples
) -> tuple[Latents, Latents]:
    run.reseed("latents")
    latents, validated = Latents(codec, training), Latents(codec, held_out)
    latents.recombine(codec)
    return latents, validated


def hold_out_pieces(examples: Examples) -> tuple[Examples, Examples]:
    """Windows to train on, and some that say when to stop, from short pieces of all the tracks.

    Whole groups would leave a generator ignorant of their aircraft. Held-out windows share no step
    with the others, unless that would leave none.
    """
    examples = sample_within(examples, MAX_TRAINING_VALUES)
    window = examples.schema.window
    positions = examples.positions
    keys = torch.stack([examples.labels, examples.groups, positions // (PIECE_WINDOWS * window)], 1)
    pieces, piece = keys.unique(dim=0, return_inverse=True)
    labels = pieces[:, 0].contiguous()
    place_in_label = torch.arange(len(pieces)) - torch.searchsorted(labels, labels)
    is_held_out = (place_in_label % HELD_OUT_EVERY == 1)[piece]
    learnt = positions[~is_held_out].sort().values
    first, stop = (torch.searchsorted(learnt, positions + reach) for reach in (1 - window, window))
    is_apart = first == stop
    held_out = examples[is_apart if is_apart.any() else is_held_out]
    return examples[~is_held_out], sample_within(held_out.subsample(VALIDATED_WINDOWS))


def measure_copying(generator: Generator, training: Examples) -> Memorisation:
    """Compare generated windows' distance from the training windows with theirs from one another.

    Held-out windows would not do as the real side. Other aircraft lie far away, and beside them
    even an honest generator would seem to copy.
    """
    count = min(CHECKED_WINDOWS, windows_within(training))
    real = training[torch.randperm(len(training))[:count]]
    generated = generator.sample(real.labels.repeat(count // len(real)))
    neighbours = Neighbours(training)
    real_distances = neighbours.distances(real.windows, real.positions)
    return Memorisation.of(neighbours.distances(generated), real_distances)


def _shortened(settings: Settings, windows: int) -> Settings:
    """Train teachers less on scarce data, where they memorise before validation can stop them."""
    teachers = settings.teachers
    share = min(1.0, MAX_EPOCHS * windows / (teachers.batch * teachers.shared_steps))
    fewer = {
        "shared_steps": math.ceil(share * teachers.shared_steps),
        "own_steps": math.ceil(share * teachers.own_steps),
    }
    return with_overrides(settings, {"teachers": fewer})
