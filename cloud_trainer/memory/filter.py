"""Learning how long to hold an answer and how soon to let go, from out-of-fold evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import structs
from scipy.optimize import minimize
from torch import Tensor

from cloud_trainer.data.dataset import balanced_weights, effective_count
from cloud_trainer.data.sequences import PIECE_WINDOWS, Sequences, pieces_within
from cloud_trainer.memory.averages import averages_along, places_of
from cloud_trainer.memory.network import Evidence
from cloud_trainer.recognizer.calibration import Scaling, brier_score
from edge_runtime.arrays import Array, Floats
from edge_runtime.bundle.manifest import Averaging, Filter
from edge_runtime.tracking.belief import Belief

MARGIN = 0.6  # so another label takes over once it is 1.8 times as likely
UNSEEN_CHANGES = 0.3  # from each label, shared among the others, so that any change stays possible
JOINED_SHARE = 0.25  # of the loss, for tracks that were joined to make their label change
UNREST_COST = 0.05  # of a whole change of the probabilities within a window's length
PRIOR_COST = 0.2  # of a parameter's squared distance from its start, in logs, for one episode
MAX_PIECE = 512  # windows, so that the pieces come from many tracks
ITERATIONS = 10
BOUNDS = (1e-3, 5.0)  # of every parameter

_COLUMNS = ("evidence", "elapsed", "labels", "groups", "episodes")


class Parameters(NamedTuple):
    """What is fitted of a `Filter`, and where it starts. Rates are for a window's length."""

    window_gathered: float = 0.4
    memory_gathered: float = 0.3
    window_direct: float = 0.2
    memory_direct: float = 0.3
    trust: float = 0.4
    fading: float = 0.03
    hazard: float = 0.015  # beyond the rate at which the true labels change

    def as_filter(self, window: int, transitions: Tensor) -> Filter:
        return Filter(
            gathered=(self.window_gathered / window, self.memory_gathered / window),
            direct=(self.window_direct, self.memory_direct),
            trust=self.trust,
            fading=self.fading / window,
            hazard=self.hazard / window,
            transitions=_rows_of(transitions),
            bias=(0.0,) * len(transitions),
            margin=MARGIN,
        )


@dataclass(frozen=True)
class Trail:
    """The evidence along some tracks, from models that never saw them."""

    window: int
    averaging: Averaging
    transitions: Tensor  # as the tracks that those models did see have them
    evidence: Tensor  # [n, 2, labels]
    elapsed: Tensor  # [n], like the rest
    labels: Tensor  # -1 for none
    groups: Tensor
    episodes: Tensor  # -1 in a made-up track

    @staticmethod
    def along(tracks: Sequences, model: Evidence, transitions: Tensor) -> "Trail":
        averaging = model.encoder.averaging
        evidence = model.predict(tracks.windows, averages_along(tracks, averaging)).double()
        columns = (evidence, tracks.elapsed, tracks.labels, tracks.groups, tracks.episodes())
        return Trail(tracks.schema.window, averaging, transitions, *columns)

    def pieces(self, limit: int) -> "Trail":
        """About so many of its windows, in tracks that are cut short."""
        length = min(PIECE_WINDOWS * self.window, MAX_PIECE)
        kept, opens = pieces_within(self.elapsed, self.labels, self.groups, length, limit)
        cut = replace(self, elapsed=self.elapsed.where(~opens, torch.inf))
        return replace(self, **{name: getattr(cut, name)[kept] for name in _COLUMNS})

    def with_made_up(self, other: "Trail") -> "Trail":
        other = replace(other, episodes=torch.full_like(other.episodes, -1))
        return replace(self, **{name: column_of([self, other], name) for name in _COLUMNS})

    @cached_property
    def places(self) -> Array:
        return places_of(self.elapsed)

    def logits(self, settings: Filter) -> Tensor:
        belief = self._belief(settings)
        states = belief.blank["belief"][None]
        return torch.from_numpy(belief.logits(states, self.places, self.evidence.numpy()))

    def probabilities(self, settings: Filter) -> Tensor:
        """As serving would give them."""
        belief = self._belief(settings)
        states = belief.blank["answer"][None]
        return torch.from_numpy(belief.hold(states, self.places, self.logits(settings).numpy()))

    def _belief(self, settings: Filter) -> Belief:
        own = structs.replace(settings, transitions=_rows_of(self.transitions))
        return Belief(own, self.window, self.averaging)


def column_of(trails: Sequence[Trail], name: str) -> Any:
    return torch.cat([getattr(trail, name) for trail in trails])


def transitions_in(sequences: Sequences) -> Tensor:
    """[from, to]: where a label goes when it changes. A label's own share is next to nothing."""
    count = len(sequences.names)
    others = (1 - torch.eye(count, dtype=torch.float64)).clamp(min=1e-6)
    changes = sequences.changes_of_label() + others * UNSEEN_CHANGES / (count - 1)
    return changes / changes.sum(1, keepdim=True)


def fit_filter(trails: Sequence[Trail]) -> Filter:
    """The weights and rates under which the labels fit best, and the answer is most at rest.

    The fewer the episodes, the nearer they stay to where they start.
    """
    window = trails[0].window
    elapsed, labels, groups, episodes = (column_of(trails, name) for name in _COLUMNS[1:])
    real = (labels >= 0) & (episodes >= 0)
    weights = torch.zeros(len(labels), dtype=torch.float64)
    for rows, share in ((real, 1 - JOINED_SHARE), ((labels >= 0) & ~real, JOINED_SHARE)):
        weights[rows] = share * balanced_weights(labels[rows], groups[rows]).double()
    rates = (weights * window / elapsed)[1:]  # they turn changes from row to row into a mean rate
    changed = (labels.diff() != 0) & real[1:] & real[:-1]
    usual = Parameters()
    start = np.log(usual._replace(hazard=usual.hazard + float(rates[changed].sum())))
    distinct = (episodes.diff(prepend=episodes[:1]) != 0).cumsum(0)
    prior_cost = PRIOR_COST / effective_count(distinct[real], weights[real])

    def filter_at(logs: Floats) -> Filter:
        return Parameters(*np.exp(logs).tolist()).as_filter(window, trails[0].transitions)

    def loss(logs: Floats) -> float:
        probabilities = torch.cat([trail.logits(filter_at(logs)) for trail in trails]).softmax(1)
        misfit = brier_score(probabilities, labels.clamp(min=0), weights)
        unrest = probabilities.diff(dim=0).abs().sum(1) @ rates / 2
        return float(misfit + UNREST_COST * unrest + prior_cost * np.square(logs - start).sum())

    options = {"maxiter": ITERATIONS, "eps": 1e-5}
    bounds = [np.log(BOUNDS)] * len(start)
    return filter_at(minimize(loss, start, method="L-BFGS-B", bounds=bounds, options=options).x)


def completed(settings: Filter, scaling: Scaling, transitions: Tensor) -> Filter:
    """The filter with these transitions, and logits that come out calibrated."""
    window_weight, memory_weight = (weight / scaling.temperature for weight in settings.direct)
    return structs.replace(
        settings,
        direct=(window_weight, memory_weight),
        trust=settings.trust / scaling.temperature,
        bias=tuple(scaling.bias.tolist()),
        transitions=_rows_of(transitions),
    )


def _rows_of(matrix: Tensor) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))
