"""The half-width student: distilled from the teachers, then down to a few sampling steps."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.data.dataset import Examples
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import in_chunks, rows_within
from cloud_trainer.generator.codec import Codec
from cloud_trainer.generator.diffusion import QUARTER_TURN, times, trace_path
from cloud_trainer.generator.latents import Latents
from cloud_trainer.generator.unet import Linear, UNet
from cloud_trainer.settings import StudentSettings

TEACHER_SAMPLING_STEPS = 12  # on a traced path; each number that a student may take divides it
CORRECTED_WINDOWS = 40_000
MAX_PATH_VALUES = 2**25  # at one point of all the paths; long windows get fewer paths


class Generator(nn.Module):
    """Noise and labels in, raw windows out. This is the graph that ships."""

    def __init__(self, student: UNet, codec: Codec, sampling_steps: int) -> None:
        super().__init__()
        self.student = student
        self.codec = copy.deepcopy(codec)  # it gets a correction of its own
        self.sampling_steps = sampling_steps
        self.spread = nn.Buffer(torch.ones(codec.shape[1], device=codec.device))

    def correct(self, real: Examples) -> None:
        """Measure its windows' levels and roughness, and move them to each label's own."""
        codec = self.codec
        count = min(CORRECTED_WINDOWS, rows_within(MAX_PATH_VALUES, codec.shape))
        labels = torch.arange(count) % self.student.labels
        noise = torch.randn(count, *codec.shape)
        made = in_chunks(lambda *chunk: self.path(*chunk)[-1], codec.device, noise, labels)
        codec.correct(made, labels, real)

    def widen(self, factor: float) -> None:
        """Spread its windows' continuous latents further than the student does."""
        self.spread[: self.codec.columns.count] = factor

    def forward(self, noise: Tensor, label: Tensor) -> Tensor:
        return self.codec.decode(self.path(noise, label)[-1] * self.spread, label.long())

    def path(self, noise: Tensor, label: Tensor, start: Tensor | None = None) -> list[Tensor]:
        """The latents after each sampling step. `start` is as the codec describes it."""
        denoise = self.student.denoiser(label[None], None if start is None else start[None])
        points = [noise]
        for t in times(self.sampling_steps)[:-1]:
            v = denoise(points[-1][None], t)[0]
            points.append(points[-1] - QUARTER_TURN / self.sampling_steps * v)
        return points[1:]

    def sample(self, labels: Tensor) -> Tensor:
        """A new window for each label, on the CPU."""
        noise = torch.randn(len(labels), *self.codec.shape)
        return in_chunks(self, self.codec.device, noise, labels)


class Continuation(nn.Module):
    """A track's last steps, noise and labels in, its next steps out. This graph ships too."""

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, start: Tensor, noise: Tensor, label: Tensor) -> Tensor:
        codec = self.generator.codec
        described = codec.describe_start(start, label.long())
        latents = self.generator.path(noise, label, described)[-1]
        return codec.decode(latents, label.long(), start)[:, codec.overlap :]


def new_student(teachers: UNet) -> UNet:
    return teachers.like(1, teachers.width // 2)


def distill_student(
    run: Run, stage: str, teachers: UNet, latents: Latents, settings: StudentSettings
) -> UNet:
    """Eq. 13-16: denoise real windows, and match their teachers in output and in features."""
    run.reseed(stage)
    student = new_student(teachers)
    adapters = Linear(teachers.members, student.bottom_width, teachers.bottom_width)
    per_label = math.ceil(settings.batch / teachers.labels / run.ranks.size)
    draw = latents.batches(list(range(teachers.labels)), per_label)

    def loss() -> Tensor:
        noised = draw()
        with torch.no_grad():
            teacher_v, teacher_features = teachers(*noised[:-1])
        *inputs, true_v = noised.for_members(1)
        v, features = student(*inputs)
        by_teacher = features.reshape(teachers.members, -1, student.bottom_width)
        wanted_features = F.layer_norm(teacher_features, [teachers.bottom_width])
        adapted = adapters(by_teacher)
        return (
            settings.data_weight * F.mse_loss(v, true_v)
            + settings.output_weight * F.mse_loss(v, teacher_v.view_as(v))
            + settings.feature_weight * F.mse_loss(adapted, wanted_features)
        )

    trained = nn.ModuleList([student, adapters]).to(run.device)
    fit(run, stage, trained, loss, steps=settings.steps, learning_rate=settings.learning_rate)
    return student


def distill_paths(
    run: Run,
    stage: str,
    generator: Generator,
    teachers: UNet,
    latents: Latents,
    settings: StudentSettings,
) -> None:
    """Teach the student's few sampling steps to land on the teachers' deterministic paths."""
    run.reseed(f"{stage} {run.ranks.rank}")
    count = min(settings.paths, rows_within(MAX_PATH_VALUES, teachers.shape))
    per_label = math.ceil(count / teachers.labels / run.ranks.size)
    noise = torch.randn(per_label, teachers.labels, *teachers.shape)
    starts = latents.some_starts(latents.rows(list(range(teachers.labels)), per_label)().T)
    paths = trace_teachers(teachers, noise, starts, generator.sampling_steps)
    starts = starts.flatten(0, 1)
    paths = paths.flatten(0, 1).to(run.device)  # [count, sampling steps, *shape]
    noise = noise.flatten(0, 1).to(run.device)
    labels = torch.arange(teachers.labels).repeat(per_label).to(run.device)
    batch = math.ceil(settings.batch / run.ranks.size)

    def loss() -> Tensor:
        rows = torch.randint(len(noise), (batch,), device=run.device)
        path = generator.path(noise[rows], labels[rows], starts[rows])
        return F.mse_loss(torch.stack(path, 1), paths[rows])

    student = generator.student
    fit(run, stage, student, loss, steps=settings.path_steps, learning_rate=settings.learning_rate)


def trace_teachers(teachers: UNet, noise: Tensor, starts: Tensor, points: int) -> Tensor:
    """Even points of the paths from noise: [n, labels, *shape] to [n, labels, points, *shape]."""
    stride = TEACHER_SAMPLING_STEPS // points

    def trace(chunk: Tensor, own_starts: Tensor) -> Tensor:
        x = chunk.transpose(0, 1)  # [labels, n, *shape]
        labels = torch.arange(teachers.labels, device=x.device)[:, None].expand(-1, len(chunk))
        denoise = teachers.denoiser(labels, own_starts.transpose(0, 1))
        path = list(trace_path(denoise, x, TEACHER_SAMPLING_STEPS))
        return torch.stack(path[stride - 1 :: stride], 2).transpose(0, 1)

    return in_chunks(trace, teachers.position.device, noise, starts)
