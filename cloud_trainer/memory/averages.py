"""The moving averages of training tracks, by the runtime's own code."""

import numpy as np
import torch
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.features import Columns, robust_scale, safe_std
from cloud_trainer.data.sequences import Sequences
from cloud_trainer.fitting.sampling import sample_within
from edge_runtime.arrays import Array
from edge_runtime.bundle.manifest import Averaging
from edge_runtime.schema import Schema
from edge_runtime.tracking.advance import PLACE
from edge_runtime.tracking.averages import Averages

SPANS = (1, 4, 32)  # in windows' lengths


def choose_averaging(examples: Examples) -> Averaging:
    """Scales that bring each signal near 1. They take no notice of the labels."""
    columns = Columns(examples.schema)
    windows = sample_within(examples).windows
    continuous = columns.continuous(windows)

    def by_feature(units: Tensor) -> tuple[float, ...]:
        with_categories = torch.cat([units, torch.ones(len(columns.categories))])
        return tuple(with_categories[columns.original_order].tolist())

    return Averaging(
        spans=tuple(float(span * examples.schema.window) for span in SPANS),
        centres=tuple(columns.typical(windows[:, -1]).tolist()),
        level_units=by_feature(safe_std(continuous[:, -1])),
        change_units=by_feature(2 * robust_scale(columns.changes(continuous))),
    )


def places_of(elapsed: Tensor) -> Array:
    """For windows track after track, as in `Sequences`. One state serves each track in turn."""
    places = np.zeros(len(elapsed), PLACE)
    places["elapsed"] = elapsed.numpy()
    places["advances"] = True
    return places


def averages_of(windows: Tensor, elapsed: Tensor, schema: Schema, averaging: Averaging) -> Tensor:
    """[n, 1 + spans, signals], as serving would give them to the memory model."""
    averages = Averages(schema, averaging)
    places = places_of(elapsed)
    return torch.from_numpy(
        averages.advance(averages.blank[None], places, windows.contiguous().numpy())
    )


def averages_along(sequences: Sequences, averaging: Averaging) -> Tensor:
    return averages_of(sequences.windows, sequences.elapsed, sequences.schema, averaging)
