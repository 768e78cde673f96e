"""The strongest peer: boosted trees on a track's moving averages, with their answers smoothed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.dataset import Directions, balanced_weights, thin
from cloud_trainer.data.folds import Fold
from cloud_trainer.data.sequences import Sequences
from cloud_trainer.data.summaries import changes_and_gaps, summarise
from cloud_trainer.metrics import balanced_accuracy
from cloud_trainer.pseudo_labels.members import probabilities_of
from edge_runtime.arrays import Floats
from edge_runtime.compiled import compiled
from edge_runtime.features import Angle

# In windows' lengths. The first smoothing is as good as none.
SPANS = (1, 4, 16, 64)
SMOOTHINGS = (0.001, 0.25, 1, 4, 16, 64)
MAX_ROWS = 16_000


def trees_with_memory(
    folds: Sequence[Fold], training: Sequences, test: Sequences, seed: int
) -> Tensor:
    """The labels given to the `test` windows. `training` has the tracks of the folds' groups."""
    directions = folds[0].examples.directions
    features = _features(training, directions)
    labelled = training.labels >= 0

    def probabilities(learnt: Tensor, asked: Tensor) -> Tensor:
        rows = learnt.nonzero()[:, 0]
        rows = rows[thin(training.labels[rows], training.groups[rows], MAX_ROWS)]
        labels = training.labels[rows]
        weights = balanced_weights(labels, training.groups[rows]) * len(rows)
        trees = boosted_trees(
            seed, num_leaves=8, colsample_bytree=0.25, reg_lambda=1, extra_trees=True
        ).set_params(min_child_samples=min(40, 1 + len(rows) // 100))
        trees.fit(features[rows].numpy(), labels.numpy(), sample_weight=weights.numpy())
        return probabilities_of(trees, asked, len(training.names))

    validated = torch.zeros(len(training), len(training.names))
    for fold in folds:
        split = fold.of(training)
        learnt = labelled & ~split.is_held_out
        if split.is_held_out.any() and learnt.sum() > 1:
            validated[split.is_held_out] = probabilities(learnt, features[split.is_held_out])

    def merit(smoothing: float) -> float:
        answered = _smoothed_answers(validated, training, smoothing)
        return balanced_accuracy(answered[labelled], training.labels[labelled])

    best = max(SMOOTHINGS, key=merit)
    return _smoothed_answers(probabilities(labelled, _features(test, directions)), test, best)


def moving_means(values: Floats, tracks: Sequences, span: float) -> Floats:
    """[n, columns]: each track's mean so far, in which a value fades by 1/e in `span` windows."""
    kept = np.exp(-tracks.elapsed.double().numpy() / (span * tracks.schema.window))
    sums = _fading_sums(np.hstack([np.ones((len(values), 1)), values]), kept)
    return sums[:, 1:] / sums[:, :1]


@compiled
def _fading_sums(values: Floats, kept: Floats) -> Floats:
    for row in range(1, len(values)):
        for column in range(values.shape[1]):
            values[row, column] += kept[row] * values[row - 1, column]
    return values


def _smoothed_answers(probabilities: Tensor, tracks: Sequences, smoothing: float) -> Tensor:
    return torch.from_numpy(moving_means(probabilities.numpy(), tracks, smoothing).argmax(1))


def _features(tracks: Sequences, allowed: Directions) -> Tensor:
    """[n, features], which show of the angles only what is `allowed`."""
    schema = tracks.schema
    windows = tracks.windows.numpy()
    angles = [name for name, kind in schema.features.items() if isinstance(kind, Angle)]
    is_free = np.isin(list(schema.features), list(set(angles) - set(allowed.absolute)))
    is_mirrored = np.isin(list(schema.features), list(set(angles) - set(allowed.handed)))
    changes, gaps = changes_and_gaps(schema, windows)
    gap_of = dict(zip(combinations(angles, 2), gaps, strict=True))
    separations = [gap_of[pair] for pair in allowed.separations]
    series = [windows[..., ~is_free], changes[..., ~is_mirrored], np.abs(changes), *separations]
    series = [part for part in series if part.size] or [windows]
    newest = np.hstack([part[:, -1] for part in series]).astype(float)
    turns = changes[:, -1:, is_mirrored].sum(1)
    pointing = np.radians(windows[:, -1, is_free])
    directions = np.hstack([pointing, 2 * pointing])  # doubled, there and back are the same line

    parts = [summarise(*series), newest, np.abs(changes.sum(1))]
    for span in SPANS:
        mean, square, turn, sine, cosine = (
            moving_means(values, tracks, span)
            for values in (newest, newest**2, turns, np.sin(directions), np.cos(directions))
        )
        spread = np.sqrt((square - mean**2).clip(min=0))
        parts += [mean, spread, np.abs(turn), np.hypot(sine, cosine)]
    return torch.from_numpy(np.hstack(parts, dtype=np.float32))
