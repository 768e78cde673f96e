"""The style of the trainer's pictures, and the t-SNE that the report and `compare` share."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.generator.memorisation import Neighbours

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # users' names stay text
    "svg.fonttype": "none",
    "svg.hashsalt": "iderdl",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
POINTS_SHOWN = 400
LEGEND_COLUMNS = 6


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has fonts of its own
        yield


def t_sne(real: Examples, generated: dict[str, Tensor]) -> Figure:
    """One map, with a panel for each source. Each has made a window for each real one's label."""
    points = Neighbours(real).place(torch.cat([real.windows, *generated.values()])).numpy()
    tsne = TSNE(perplexity=min(30, len(real)), max_iter=400, init="random", random_state=0)
    names = ["real", *generated]
    sides = zip(names, np.split(tsne.fit_transform(points), len(names)), strict=True)
    count = len(real.names)
    labels = real.labels.numpy()
    colours = matplotlib.colormaps["tab10" if count <= 10 else "tab20"]
    figure = Figure(
        (5 * len(names), 4.2 + 0.2 * math.ceil(count / LEGEND_COLUMNS)), layout="constrained"
    )
    panels = figure.subplots(1, len(names), sharex=True, sharey=True)
    for panel, (side, places) in zip(panels, sides, strict=True):
        dots = [
            panel.scatter(*places[labels == label].T, s=9, color=colours(label % colours.N))
            for label in range(count)
        ]
        panel.set(title=side, xticks=[], yticks=[])
    figure.legend(dots, real.names, loc="outside lower center", frameon=False, ncols=LEGEND_COLUMNS)
    return figure
