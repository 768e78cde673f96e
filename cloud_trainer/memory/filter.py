"""Learning how long to hold an answer and how soon to let go, from out-of-fold evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from msgspec.structs import replace
from scipy.optimize import minimize
from torch import Tensor

from cloud_trainer.data.dataset import balanced_weights, effective_count
from cloud_trainer.data.sequences import PIECE_WINDOWS, Sequences, pieces_within
from cloud_trainer.memory.averages import new_states, steps_of
from cloud_trainer.recognizer.calibration import Scaling, brier_score
from edge_runtime.arrays import Floats
from edge_runtime.bundle.manifest import Averaging, Filter
from edge_runtime.tracking.memory import Belief, Steps, blank_states

MARGIN = 0.6  # so another label takes over once it is 1.8 times as likely
UNSEEN_CHANGES = 0.3  # from each label, shared among the others, so that any change stays possible
JOINED_SHARE = 0.2  # of the loss, for tracks that were joined to make their label change
UNREST_COST = 0.05  # of a whole change of the probabilities within a window's length
PRIOR_COST = 0.01  # of a parameter's squared distance from its start, in logs, for one episode
FITTED_WINDOWS = 24_000
MAX_PIECE = 512  # windows; the time of a fit grows with its longest track
ITERATIONS = 15

# Gathered (2), direct (2), trust, fading and hazard. Rates are for a window's length.
START = np.log([0.3, 0.3, 0.15, 0.3, 0.4, 0.05, 0.02])
BOUNDS = np.log([(1e-3, 5)] * 5 + [(2e-3, 2), (2e-3, 2)])


@dataclass(frozen=True)
class Trail:
    """The evidence along some tracks, from models that never saw them."""

    evidence: Floats  # [n, 2, labels]
    steps: Steps
    labels: Tensor  # [n]; -1 for none
    groups: Tensor
    episodes: Tensor
    is_joined: Tensor  # [n]; the track was made up
    transitions: Tensor  # as the other tracks have them

    def logits(self, settings: Filter, averaging: Averaging) -> Floats:
        settings = replace(settings, transitions=_rows_of(self.transitions))
        blank = blank_states(averaging, 0, len(self.transitions))
        states = new_states(blank["belief"], self.steps)
        return Belief(settings).logits(states, self.steps, self.evidence)

    def probabilities(self, settings: Filter, averaging: Averaging) -> Tensor:
        """As serving would give them."""
        states = new_states(blank_states(averaging, 0, 0)["answer"], self.steps)
        logits = self.logits(settings, averaging)
        return torch.from_numpy(Belief(settings).hold(states, self.steps, logits))


def transitions_in(sequences: Sequences) -> Tensor:
    """[from, to]: where a label goes when it changes. A label's own share is next to nothing."""
    count = len(sequences.names)
    others = (1 - torch.eye(count, dtype=torch.float64)).clamp(min=1e-6)
    changes = sequences.changes_of_label() + others * UNSEEN_CHANGES / (count - 1)
    return changes / changes.sum(1, keepdim=True)


def whole_trail(
    sequences: Sequences, evidence: Tensor, transitions: Tensor, averaging: Averaging
) -> Trail:
    steps = steps_of(sequences.elapsed, sequences.schema, averaging)
    is_joined = torch.zeros(len(sequences), dtype=torch.bool)
    parts = (sequences.labels, sequences.groups, sequences.episodes(), is_joined)
    return Trail(evidence.double().numpy(), steps, *parts, transitions)


def short_trail(
    parts: Sequence[tuple[Sequences, Tensor]],
    transitions: Tensor,
    averaging: Averaging,
    share: float,
) -> Trail:
    """Pieces to fit on, of real tracks and then of joined ones, each given with its evidence.

    `share` is these tracks' part of all that are fitted on.
    """
    schema = parts[0][0].schema
    length = min(PIECE_WINDOWS * schema.window, MAX_PIECE)
    limit = int(share * FITTED_WINDOWS / len(parts))
    columns = []
    for is_joined, (sequences, evidence) in enumerate(parts):
        labels, groups = sequences.labels, sequences.groups
        kept, opens = pieces_within(sequences.elapsed, labels, groups, length, limit)
        elapsed = sequences.elapsed.where(~opens, torch.inf)
        joined = torch.full_like(kept, is_joined)
        own = (evidence, elapsed, labels, groups, sequences.episodes(), joined)
        columns.append([column[kept] for column in own])
    evidence, elapsed, *others = map(torch.cat, zip(*columns, strict=True))
    steps = steps_of(elapsed, schema, averaging)
    return Trail(evidence.double().numpy(), steps, *others, transitions=transitions)  # type: ignore[misc]


def fit_filter(trails: Sequence[Trail], window: int, averaging: Averaging) -> Filter:
    """The weights and rates under which the labels fit best, and the answer is at rest."""
    labels = torch.cat([trail.labels for trail in trails])
    groups = torch.cat([trail.groups for trail in trails])
    is_joined = torch.cat([trail.is_joined for trail in trails])
    weights = torch.zeros(len(labels), dtype=torch.float64)
    real = (labels >= 0) & ~is_joined
    for rows, share in ((real, 1 - JOINED_SHARE), ((labels >= 0) & is_joined, JOINED_SHARE)):
        weights[rows] = share * balanced_weights(labels[rows], groups[rows]).double()
    episodes = torch.cat([trail.episodes * len(trails) + at for at, trail in enumerate(trails)])
    prior_cost = PRIOR_COST / effective_count(episodes[real], weights[real])
    elapsed = torch.from_numpy(np.concatenate([trail.steps.elapsed[:, 0] for trail in trails]))
    unrest_weights = (UNREST_COST * window / 2 * weights / elapsed)[1:]
    transitions = trails[0].transitions

    def loss(logs: Floats) -> float:
        settings = _filter(logs, window, transitions)
        logits = np.concatenate([trail.logits(settings, averaging) for trail in trails])
        probabilities = torch.from_numpy(logits).softmax(1)
        misfit = brier_score(probabilities, labels.clamp(min=0), weights)
        unrest = probabilities.diff(dim=0).abs().sum(1) @ unrest_weights
        return float(misfit + unrest) + prior_cost * float(np.square(logs - START).sum())

    options = {"maxiter": ITERATIONS, "eps": 1e-5}
    best = minimize(loss, START, method="L-BFGS-B", bounds=BOUNDS, options=options)
    return _filter(best.x, window, transitions)


def completed(settings: Filter, scaling: Scaling, transitions: Tensor) -> Filter:
    """The filter with these transitions, and logits that come out calibrated."""
    window_weight, memory_weight = (weight / scaling.temperature for weight in settings.direct)
    return replace(
        settings,
        direct=(window_weight, memory_weight),
        trust=settings.trust / scaling.temperature,
        bias=tuple(scaling.bias.tolist()),
        transitions=_rows_of(transitions),
    )


def _filter(logs: Floats, window: int, transitions: Tensor) -> Filter:
    values = np.exp(logs).tolist()
    return Filter(
        gathered=(values[0] / window, values[1] / window),
        direct=(values[2], values[3]),
        trust=values[4],
        fading=values[5] / window,
        hazard=values[6] / window,
        transitions=_rows_of(transitions),
        bias=(0.0,) * len(transitions),
        margin=MARGIN,
    )


def _rows_of(matrix: Tensor) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))
