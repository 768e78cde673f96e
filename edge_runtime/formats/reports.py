"""Rows from any format, with each quantity in its usual unit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from edge_runtime.arrays import Floats
from edge_runtime.errors import DataError
from edge_runtime.features import Feature, Quantity
from edge_runtime.quantities import per_usual_unit, quantity_of, unit_of

MOTION: tuple[Quantity, ...] = ("altitude", "groundspeed", "track", "vertical_rate")
POSITION: tuple[Quantity, ...] = ("latitude", "longitude")
STALE_SECONDS = 15  # an archive repeats a value for minutes after it was last heard


@dataclass(frozen=True)
class Reports:
    """An aircraft on the ground has no altitude, and a stale value is missing."""

    ids: pa.Array  # an ICAO address is in lower case
    times: Floats  # seconds since 1970
    quantities: Mapping[Quantity, Floats]  # NaN where missing. Those that it never has are absent
    skipped: Counter[str] = field(default_factory=Counter)  # lines with no data, by reason
    aircraft: pa.Array | None = None  # where the ids name flights
    given_times: pa.Array | None = None  # where they were the cells of one column

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, quantity: Quantity) -> Floats:
        return self.quantities.get(quantity, np.full(len(self), np.nan))

    @staticmethod
    def of_rows(
        ids: Sequence[str], rows: Sequence[Sequence[float | None]], names: Sequence[Quantity]
    ) -> "Reports":
        """Each row is a time, and then these quantities."""
        times, *columns = np.array(rows, np.float64).reshape(-1, 1 + len(names)).T
        return Reports(pa.array(ids, pa.string()), times, dict(zip(names, columns, strict=True)))

    def values_of(self, name: str, feature: Feature) -> Floats:
        """In the feature's own unit."""
        quantity = quantity_of(name, feature)
        assert quantity
        return self[quantity] * per_usual_unit(quantity, unit_of(feature))

    def positions(self) -> Floats:
        return np.column_stack([self[name] for name in POSITION])


def require_quantities(features: Mapping[str, Feature], giver: str) -> None:
    """Refuse the features that receivers' reports cannot fill."""
    if lacking := [name for name, kind in features.items() if not quantity_of(name, kind)]:
        raise DataError(
            f"{giver} gives {', '.join(MOTION)} and positions, but the schema also has "
            f"{', '.join(map(repr, lacking))}. Train under the one that `cloud-trainer schema` "
            'drafts for it, or give each feature a `quantity`, such as quantity = "groundspeed"'
        )
    for name, kind in features.items():
        if quantity := quantity_of(name, kind):
            per_usual_unit(quantity, unit_of(kind))
