"""Windows in the order of their tracks, which memory learns from, and tracks made up from them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cloud_trainer.data.dataset import Examples, balanced_weights, thinning_order
from cloud_trainer.data.features import Columns, safe_std
from cloud_trainer.fitting.sampling import sampler

PIECE_WINDOWS = 64  # a track is cut into pieces of so many windows' length, where it must be cut
CROP_WINDOWS = (2, 40)  # a made-up stretch is at least the first, and on average the second more
SHIFT = 0.25  # of a number's spread
STRETCH = 0.15  # of the logarithm of its distance from the mean


@dataclass(frozen=True)
class Sequences(Examples):
    """Track after track, with the unlabelled windows too, whose label is -1.

    Taking rows keeps this true only if it takes whole tracks.
    """

    elapsed: Tensor  # [n]; steps since the window before, and infinite where a track begins

    def weights(self) -> Tensor:
        labelled = self.labels >= 0
        weights = torch.zeros(len(self))
        weights[labelled] = balanced_weights(self.labels[labelled], self.groups[labelled])
        return weights

    def tracks(self) -> Tensor:
        """[n]; each window's track, counted from 0."""
        return self.elapsed.isinf().cumsum(0) - 1

    def changes_of_label(self) -> Tensor:
        """[from, to]; how often each label directly follows another in a track."""
        labelled = self.labels >= 0
        labels = self.labels[labelled]
        changed = (labels.diff() != 0) & (self.tracks()[labelled].diff() == 0)
        count = len(self.names)
        pairs = labels[:-1][changed] * count + labels[1:][changed]
        return pairs.bincount(minlength=count**2).reshape(count, count)

    def episodes(self) -> Tensor:
        """[n]; a number for each stretch of one label in one track."""
        changed = self.labels.diff(prepend=self.labels[:1]) != 0
        return (changed | self.elapsed.isinf()).cumsum(0)

    def steady_length(self) -> int:
        """A number of windows within which a track seldom changes its label."""
        changes = int(self.changes_of_label().sum())
        return max(1, int((self.labels >= 0).sum()) // (3 * changes)) if changes else 2**31

    def pieces(self, length: int) -> Tensor:
        """[n]; a number for each piece of a track, of so many windows."""
        return _opens_piece(self.elapsed, length).cumsum(0) - 1


def mean_by(keys: Tensor, values: Tensor) -> Tensor:
    """For each of the `values`, [n, ...], the mean of all that share its key."""
    means = values.new_zeros(int(keys.max()) + 1, *values.shape[1:])
    spread = keys.reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return means.scatter_reduce(0, spread, values, "mean", include_self=False)[keys]


def _opens_piece(elapsed: Tensor, length: int) -> Tensor:
    place = torch.arange(len(elapsed))
    track_start = place.where(elapsed.isinf(), 0).cummax(0).values
    return (place - track_start) % length == 0


def pieces_within(
    elapsed: Tensor, labels: Tensor, groups: Tensor, length: int, limit: int
) -> tuple[Tensor, Tensor]:
    """Cut tracks into pieces of `length` windows, and choose pieces of `limit` windows in all.

    The largest groups of the commonest labels give way first.

    Returns:
        Which windows are kept, and which open a piece.
    """
    opens = _opens_piece(elapsed, length)
    piece = opens.cumsum(0) - 1
    keys = thinning_order(labels + 1, groups, piece).where(labels >= 0, torch.inf)
    order = keys.new_zeros(int(opens.sum())).scatter_reduce(
        0, piece, keys, "amin", include_self=False
    )
    ranked = order.argsort(stable=True)
    sizes = piece.bincount()[ranked]
    chosen = ranked[sizes.cumsum(0) - sizes < limit]
    return torch.isin(piece, chosen), opens


def made_up(real: Sequences, count: int, joined: float) -> Sequences:
    """About `count` windows of stretches from real tracks, of which a share follow one another.

    So memory sees tracks that are first heard at any moment, and labels that change.
    """
    weights = real.weights()
    tracks = real.tracks()
    sizes = tracks.bincount()
    stops = sizes.cumsum(0)
    middles = sampler(weights, count)()
    shortest, usual = CROP_WINDOWS
    lengths = (real.schema.window * (shortest + torch.empty(count).exponential_(1 / usual))).long()
    starts = middles - (torch.rand(count) * lengths).long()
    ends = (starts + lengths).minimum(stops[tracks[middles]])
    starts = starts.maximum((stops - sizes)[tracks[middles]])
    lengths = (ends - starts).clamp(max=count)
    firsts = lengths.cumsum(0) - lengths
    needed = firsts < count

    rows = (starts - firsts)[needed].repeat_interleave(lengths[needed])
    stretches = real[rows + torch.arange(len(rows))]
    follows = torch.rand(int(needed.sum())) < joined
    follows[0] = False
    stretches.elapsed[firsts[needed]] = torch.where(follows, 1.0, torch.inf)
    return stretches


def as_other_airframes(stretches: Sequences, strength: float) -> Sequences:
    """Shift and stretch each number, by an amount that differs from one stretch to the next."""
    columns = Columns(stretches.schema)
    windows = stretches.windows
    numbers, angles = columns.by_kind(columns.continuous(windows))
    opens = stretches.elapsed.isinf() | (stretches.groups.diff(prepend=stretches.groups[:1]) != 0)
    stretch_of_window = opens.cumsum(0) - 1
    amounts = strength * torch.randn(2, int(opens.sum()), 1, columns.numbers)
    shift, stretch = amounts[:, stretch_of_window]
    centre = numbers.mean((0, 1))
    moved = centre + (numbers - centre) * (STRETCH * stretch).exp()
    moved += SHIFT * safe_std(numbers[:, -1]) * shift
    categories = [windows[..., index] for index in columns.categories]
    return replace(stretches, windows=columns.join(columns.cat(moved, angles), categories))
