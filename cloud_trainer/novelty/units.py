"""Tracks as they would be if someone mistook their units."""

from dataclasses import replace

import torch
from torch import Tensor

from cloud_trainer.data.sequences import Sequences
from edge_runtime.features import Feature, Number
from edge_runtime.quantities import FOOT, LENGTHS, SPEEDS, unit_of

# Units that are mistaken for one another, the likeliest first.
CONFUSED = ((LENGTHS, ("m", "ft", "km", "nm")), (SPEEDS, ("m/s", "kt", "km/h", "ft/min")))
COMMON_RATIOS = (1 / FOOT, 2.0, 10.0, 60.0, 1000.0)  # for a unit that is not known, either way
OTHER_SYSTEM = 0.25  # of tracks have every number in its likeliest other unit
MISTAKEN = 0.5  # of the numbers of the other tracks


def in_other_units(tracks: Sequences) -> Sequences:
    """Each track has one number or more in another unit. The schema must have a number."""
    features = list(tracks.schema.features.values())
    track = tracks.tracks()
    count = int(track[-1]) + 1
    is_number = torch.tensor([isinstance(feature, Number) for feature in features])
    is_other_system = torch.rand(count) < OTHER_SYSTEM
    chances = torch.rand(count, len(features)).where(is_number, torch.inf)
    is_mistaken = (chances < MISTAKEN) | (chances == chances.amin(1, keepdim=True))
    is_mistaken[is_other_system] = is_number

    def draw(factors: Tensor) -> Tensor:
        return factors[torch.randint(len(factors), (count,)).where(~is_other_system, 0)]

    factors = torch.stack([draw(_factors(feature)) for feature in features], 1)
    return replace(tracks, windows=tracks.windows * factors.where(is_mistaken, 1)[track, None])


def _factors(feature: Feature) -> Tensor:
    """What a value is multiplied by in each other unit, the likeliest first."""
    unit = unit_of(feature)
    for sizes, usual in CONFUSED:
        if unit in usual:
            return torch.tensor([sizes[unit] / sizes[other] for other in usual if other != unit])
    ratios = torch.tensor(COMMON_RATIOS)
    return torch.cat([ratios, 1 / ratios])
