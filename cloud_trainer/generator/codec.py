"""Raw windows to and from latents, the space of the diffusion, where each label is near normal.

A continuous feature's first position holds the score of its mean level, and the others the
residuals of its step changes. A feature with plateaus or with two grids has a second channel, of
marks at 1 or -1: first whether it lies on its coarse grid, and then whether each step holds it
still. Last come the categories' scores.
"""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.features import Columns, on_circle, robust_scale, safe_std, wrap
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import in_chunks, sample_within, sampler
from cloud_trainer.generator.categories import CategoryChain
from cloud_trainer.generator.changes import ChangeResiduals
from cloud_trainer.generator.corrections import RoughnessCorrection, ScoreCorrection, roughness
from cloud_trainer.generator.levels import (
    LevelScores,
    Ranges,
    circle_centres,
    relative_angles,
)
from cloud_trainer.generator.resolution import Resolution
from cloud_trainer.generator.whitening import Whitening
from cloud_trainer.settings import TeacherSettings

MAX_LATENT = 8.0
PLATEAUS = 0.15  # a feature has them if it holds still at this share of its steps
MAX_OVERLAP = 3  # steps that a window shares with the one that it goes on from
MAX_PULL = 0.5  # of how much a window's own changes vary
LEARNING_RATE = 1e-2

_CPU = torch.device("cpu")


class Codec(nn.Module):
    """[batch, steps, features] to and from [batch, steps, channels], given each window's label.

    Attributes:
        shape: Of one window's latents.
        overlap: How many of its first steps a window can be given, to go on from.
        start_width: Of what `describe_start` makes of those.
    """

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        windows = examples.windows
        labels = examples.labels
        label_count = len(examples.names)
        steps = examples.schema.window
        sample = sample_within(examples)
        columns = Columns(examples.schema)
        self.columns = columns
        self.one_hots = nn.Buffer(torch.eye(label_count))

        continuous = columns.continuous(sample.windows)
        relative = relative_angles(continuous, columns.numbers)
        self.relative = nn.Buffer(relative)
        self.absolute = nn.Buffer(relative.inverse().round())
        running_sum = torch.ones(steps, steps - 1).tril(-1)
        self.integrate = nn.Buffer(running_sum - running_sum.mean(0))  # changes to a centred course

        def all_levels() -> Tensor:
            return in_chunks(lambda *chunk: self.split(*chunk)[0], _CPU, windows, labels)

        # Levels of angles are taken around the centres, which are found from levels around 0.
        self.centres = nn.Buffer(torch.zeros(label_count, columns.angles))
        _, angles = columns.by_kind(all_levels())
        self.centres.copy_(circle_centres(angles, labels, label_count))
        levels = all_levels()
        self.scores = LevelScores(levels, labels, label_count)
        numbers, _ = columns.by_kind(levels)
        self.mean = nn.Buffer(numbers.mean(0))
        self.std = nn.Buffer(safe_std(numbers))

        _, changes = self.split(sample.windows, sample.labels)
        self.unit = nn.Buffer(robust_scale(changes))
        context_width = 2 * columns.count + columns.angles + label_count
        self.residuals = ChangeResiduals(changes, context_width) if changes.numel() else None
        self.whitening: Whitening | None = None
        self.score_correction: ScoreCorrection | None = None
        self.roughness_correction: RoughnessCorrection | None = None
        self.resolution = Resolution(sample.windows, examples.schema)
        is_marked = (columns.changes(continuous) == 0).float().mean((0, 1)) > PLATEAUS
        is_marked |= self.resolution.has_two[columns.order]
        self.marked = nn.Buffer(torch.eye(columns.count)[is_marked])  # [marks, continuous]
        self.marked_raw = nn.Buffer(torch.eye(windows.shape[2])[columns.order[is_marked]])
        self.chains = nn.ModuleList(
            CategoryChain(sample.windows[..., index], size, sample.labels, label_count)
            for index, size in columns.categories.items()
        )
        self.ranges = Ranges(columns, continuous, sample.labels, label_count)

        self.shape = (steps, columns.count + len(self.marked) + len(self.chains))
        self.feature_of_channel = torch.arange(self.shape[1])  # as the number of its first channel
        self.feature_of_channel[columns.count :][: len(self.marked)] = is_marked.nonzero()[:, 0]
        self.overlap = min(MAX_OVERLAP, steps // 2)
        self.start_width = self.describe_start(windows[:1], labels[:1]).shape[1]

    @property
    def device(self) -> torch.device:
        return self.relative.device

    def encode(self, windows: Tensor, labels: Tensor) -> Tensor:
        continuous = self.standardise(windows, labels)
        if self.whitening:
            continuous = self.whitening.encode(continuous)
        is_held = self.columns.changes(self.columns.continuous(windows)) == 0
        is_coarse = self.resolution.is_coarse(windows)[:, None]
        holds = is_held.float() @ self.marked.T
        marks = torch.cat([is_coarse.float() @ self.marked_raw.T, holds], 1)
        categories = [
            chain.encode(windows[..., index], labels)[..., None] for index, chain in self._chains()
        ]
        latents = self.columns.cat(continuous, 2 * marks - 1, *categories)
        return latents.clamp(-MAX_LATENT, MAX_LATENT)

    def decode(self, latents: Tensor, labels: Tensor, start: Tensor | None = None) -> Tensor:
        """With a `start` of `overlap` raw steps, the window is moved to go on from its last."""
        columns = self.columns
        first_category = columns.count + len(self.marked)
        continuous = latents[..., : columns.count]
        is_coarse = None
        moves: Tensor | float = 1.0
        if len(self.marked):
            marks = (latents[..., columns.count : first_category] > 0).to(latents.dtype)
            is_coarse = marks[:, 0] @ self.marked_raw > 0
            moves = 1 - marks[:, 1:] @ self.marked if self.residuals else 1.0
        if columns.count:
            continuous = self.ranges(self._continuous(continuous, moves, labels, start), labels)
        categories = []
        for channel, (index, chain) in enumerate(self._chains(), first_category):
            known = None if start is None else start[..., index]
            categories.append(chain.decode(latents[..., channel], labels, known))
        windows: Tensor = self.resolution(columns.join(continuous, categories), is_coarse)
        return windows

    def correct(self, latents: Tensor, labels: Tensor, real: Examples) -> None:
        """From now on, decode a generator that made these so as to be more like the `real`."""
        if not self.whitening:
            return
        count = len(self.one_hots)
        continuous = latents[..., : self.columns.count]
        made = in_chunks(self.whitening.decode, self.device, continuous)
        self.score_correction = ScoreCorrection(made[:, 0], labels, count).to(self.device)
        if self.residuals:
            real = sample_within(real)
            standard = in_chunks(self.standardise, self.device, real.windows, real.labels)
            sides = (roughness(made[:, 1:]), labels), (roughness(standard[:, 1:]), real.labels)
            self.roughness_correction = RoughnessCorrection(*sides, count).to(self.device)

    def standardise(self, windows: Tensor, labels: Tensor) -> Tensor:
        """The scores of the levels, and then the residuals: [batch, steps, continuous]."""
        levels, changes = self.split(windows, labels)
        scores = self.scores.encode(levels, labels)
        if self.residuals:
            changes = self.residuals.encode(changes, self.context(levels, scores, labels))
        return torch.cat([scores[:, None], changes], 1).clamp(-MAX_LATENT, MAX_LATENT)

    def describe_start(self, windows: Tensor, labels: Tensor) -> Tensor:
        """What a denoiser is told of each window's first steps: [batch, start_width].

        The first column is 1, so that a row of zeros can stand for no start.
        """
        columns = self.columns
        start = windows[:, : max(self.overlap, 1)]
        parts = [torch.ones_like(start[:, 0, :1])]
        if columns.count:
            continuous = columns.continuous(start) @ self.relative
            levels = self._around_centres(continuous[:, -1], labels)
            context = self.context(levels, self.scores.encode(levels, labels), labels)
            parts.append(context[:, : -len(self.one_hots)])
            if self.overlap > 1:
                changes = columns.changes(continuous) / self.unit
                parts.append((changes / (1 + changes.abs()).sqrt()).clamp(-5.0, 5.0).flatten(1))
        if columns.categories:
            parts.append(2 * columns.indicators(start[:, -1]) - 1)
        return columns.cat(*parts)

    def split(self, windows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Mean levels, [batch, continuous], and changes, [batch, steps - 1, continuous]."""
        continuous = self.columns.continuous(windows) @ self.relative
        changes = self.columns.changes(continuous)
        return self._around_centres(continuous[:, 0] - self.integrate[0] @ changes, labels), changes

    def context(self, levels: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """What a window's changes are predicted from, each column near unit variance."""
        numbers, angles = self.columns.by_kind(levels)
        standard = ((numbers - self.mean) / self.std).clamp(-5.0, 5.0)
        sines, cosines = on_circle(angles)
        one_hots = F.embedding(labels, self.one_hots)
        return self.columns.cat(scores, standard, 1.4 * sines, 1.4 * cosines, one_hots)

    def _around_centres(self, levels: Tensor, labels: Tensor) -> Tensor:
        numbers, angles = self.columns.by_kind(levels)
        if not self.columns.angles:
            return numbers
        centres = F.embedding(labels, self.centres)
        return self.columns.cat(numbers, centres + wrap(angles - centres))

    def _continuous(
        self, latents: Tensor, moves: Tensor | float, labels: Tensor, start: Tensor | None
    ) -> Tensor:
        """[batch, steps, continuous]. `moves` is 0 for each change that is held, and else 1."""
        standard = self.whitening.decode(latents) if self.whitening else latents
        scores = standard[:, 0]
        if self.score_correction and start is None:
            scores = self.score_correction(scores, labels)
        levels = self.scores.decode(scores, labels)
        means = (levels @ self.absolute)[:, None]
        if not self.residuals:
            return means
        context = self.context(levels, scores, labels)
        residuals = standard[:, 1:]
        if self.roughness_correction:
            residuals = self.roughness_correction(residuals, labels)
        changes = self.residuals.decode(residuals, context) @ self.absolute * moves
        continuous = means + self.integrate @ changes
        if start is None:
            return continuous

        # Joined at the start's last step, it is drawn gently back to where the denoiser put it.
        joint = slice(self.overlap - 1, self.overlap)
        last = self.columns.continuous(start[:, -1:])
        changes = self.ranges.usual(changes, labels)
        most = MAX_PULL * (changes - changes.mean(1, keepdim=True)).abs().mean(1, keepdim=True)
        pull = self.columns.difference(continuous[:, joint], last) / (self.shape[0] - self.overlap)
        course = self.integrate @ (changes + pull.minimum(most).maximum(-most) * moves)
        return last + (course - course[:, joint])

    def _chains(self) -> list[tuple[int, CategoryChain]]:
        """Each with the index of its feature."""
        chains = cast(Iterable[CategoryChain], self.chains)
        return list(zip(self.columns.categories, chains, strict=True))


def train_codec(
    run: Run, examples: Examples, training: Examples, held_out: Examples, settings: TeacherSettings
) -> Codec:
    """A frozen codec on the run's device. Its scales come from all the `examples`."""
    run.reseed("codec")
    codec = Codec(examples).to(run.device)
    if codec.residuals:
        _fit_residuals(run, codec, codec.residuals, training, held_out, settings)
    if codec.columns.count:
        sample = sample_within(examples)
        standard = in_chunks(codec.standardise, run.device, sample.windows, sample.labels)
        codec.whitening = Whitening(standard).to(run.device)
    return codec.requires_grad_(False)


def _fit_residuals(
    run: Run,
    codec: Codec,
    residuals: ChangeResiduals,
    training: Examples,
    held_out: Examples,
    settings: TeacherSettings,
) -> None:
    """By likelihood."""

    def components_of(windows: Tensor, labels: Tensor) -> Tensor:
        return residuals.components(codec.split(windows, labels)[1])

    def context_of(windows: Tensor, labels: Tensor) -> Tensor:
        levels, _ = codec.split(windows, labels)
        return codec.context(levels, codec.scores.encode(levels, labels), labels)

    def prepared(examples: Examples) -> list[Tensor]:
        return [
            in_chunks(part_of, run.device, examples.windows, examples.labels).to(run.device)
            for part_of in (components_of, context_of)
        ]

    components, context = prepared(training)
    draw = sampler(training.weights().to(run.device), settings.batch)
    held_components, held_context = prepared(held_out)
    held_weights = held_out.weights().to(run.device)

    def loss() -> Tensor:
        rows = draw()
        return residuals.loss(components[rows], context[rows]).mean() + residuals.penalty()

    fit(
        run,
        "codec",
        residuals,
        loss,
        steps=settings.codec_steps,
        learning_rate=LEARNING_RATE,
        validate=lambda: residuals.loss(held_components, held_context) @ held_weights,
    )
