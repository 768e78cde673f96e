"""Tables of a `TrackEncoder`'s features, drawn from real tracks and from made-up ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from cloud_trainer.data.sequences import Sequences, as_other_airframes, made_up
from cloud_trainer.fitting.sampling import sampler
from cloud_trainer.memory.averages import averages_along
from cloud_trainer.memory.network import TrackEncoder

JOINED = 0.5  # of made-up stretches follow another
REAL_SHARE = 0.25  # of the rows, beside the made-up ones
MADE_UP_PER_ROW = 4  # windows made up for each that is drawn, since neighbours are much alike


class Rows(NamedTuple):
    features: Tensor  # [n, features]
    origins: Tensor  # [n]; the real window that each is, or was made from
    is_real: Tensor


def draw_rows(real: Sequences, encoder: TrackEncoder, count: int, strength: float) -> Rows:
    """From real tracks and made-up ones, whose airframes differ by so much."""
    count = min(count, encoder.most_rows)
    real_count = int(REAL_SHARE * count)
    invented = as_other_airframes(stretches_for(real, encoder, count, JOINED), strength)
    parts = [
        rows_of(real, real, encoder, real_count),
        rows_of(invented, real, encoder, count - real_count),
    ]
    return Rows._make(map(torch.cat, zip(*parts, strict=True)))


def stretches_for(real: Sequences, encoder: TrackEncoder, count: int, joined: float) -> Sequences:
    """Enough made-up tracks to draw `count` rows from."""
    return made_up(real, min(MADE_UP_PER_ROW * count, encoder.most_rows), joined)


def rows_of(tracks: Sequences, real: Sequences, encoder: TrackEncoder, count: int) -> Rows:
    """Drawn by their weights from `tracks`, which are the `real` ones or were made from them."""
    drawn = sampler(tracks.weights(), min(count, encoder.most_rows))()
    averages = averages_along(tracks, encoder.averaging)[drawn]
    origins = torch.searchsorted(real.positions, tracks.positions[drawn])
    is_real = torch.full(drawn.shape, tracks is real)
    return Rows(encoder.table(tracks.windows[drawn], averages), origins, is_real)
