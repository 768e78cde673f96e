"""What the page is given. `map.js` reads these."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from edge_runtime.answers import Answers, Status
from edge_runtime.arrays import Array, Floats
from edge_runtime.bundle import Bundle

MAX_TRACKS = 20_000


def point_type(labels: int) -> np.dtype[np.void]:
    """One answer of a track, and where it was given."""
    return np.dtype(
        [
            ("time", "f8"),
            ("position", "f4", 2),
            ("probabilities", "f2", labels),
            ("label", "i2"),
            ("unfamiliar", "?"),
        ]
    )


def points_of(times: Floats, positions: Floats, answers: Answers) -> Array:
    points = np.empty(len(times), point_type(answers.probabilities.shape[1]))
    points["time"] = times
    points["position"] = positions
    points["probabilities"] = answers.probabilities
    points["label"] = answers.probabilities.argmax(axis=1)
    points["unfamiliar"] = answers.status == Status.UNFAMILIAR
    return points


class Episode(Struct, gc=False):
    label: int
    start: float
    end: float
    confidence: float
    unfamiliar: float


class Detail(Struct):
    """Of the chosen track."""

    episodes: list[Episode]
    times: list[float]
    percentages: list[list[int]]  # [labels][times]
    unfamiliar: list[int]
    reasons: list[str]  # strongest first
    path: list[float] | None = None  # where it is longer than the track's own


class Shown(Struct, gc=False):
    """A track in the list and on the map."""

    key: str  # by which to ask for its detail
    id: str
    source: str
    episode: Episode  # the open one, or in a file the longest
    path: list[float]
    detail: Detail | None = None


class FeedState(Struct):
    name: str
    state: str
    silence: float  # seconds since its last report


class Overview(Struct, kw_only=True):
    bundle: str
    simulated: bool
    labels: Sequence[str]
    tracks: list[Shown]
    feeds: Sequence[FeedState] = ()
    others: int = 0  # tracks that have no answer, or no room on the map

    @staticmethod
    def of(bundle: Bundle, tracks: list[Shown], others: int) -> "Overview":
        manifest = bundle.manifest
        return Overview(
            bundle=bundle.identity,
            simulated=manifest.simulated,
            labels=manifest.labels,
            tracks=tracks,
            others=others,
        )


def episodes_in(records: Array) -> list[Episode]:
    """From an array of `EPISODE`."""
    columns = [records[name] for name in ("label", "start", "end")]
    columns += [records[name].round(3) for name in ("confidence", "unfamiliar")]
    return list(map(Episode, *(column.tolist() for column in columns)))


def paths_of(points: Array) -> Array:
    """[..., points] to [..., 3 * points]: latitude, longitude, and label or -1 if unfamiliar."""
    labels = np.where(points["unfamiliar"], -1, points["label"])[..., None]
    columns = np.concatenate([points["position"].astype(float).round(4), labels], axis=-1)
    return columns.reshape(*points.shape[:-1], 3 * points.shape[-1])


def detail_of(points: Array, episodes: Array, reasons: list[str]) -> Detail:
    return Detail(
        episodes=episodes_in(episodes),
        times=points["time"].round(3).tolist(),
        percentages=np.rint(100 * points["probabilities"].T.astype(float)).astype(int).tolist(),
        unfamiliar=points["unfamiliar"].astype(int).tolist(),
        reasons=reasons,
    )
