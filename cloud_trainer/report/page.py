"""The report's page and its pictures: one file, with no script and nothing to fetch."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.tracks import Origins
from cloud_trainer.fitting.run import Run, title
from cloud_trainer.generator.train import TrainedGenerator
from cloud_trainer.recognizer.calibration import Validated
from cloud_trainer.report.advice import Stretch, misread_stretches
from cloud_trainer.report.pictures import POINTS_SHOWN, styled, t_sne
from cloud_trainer.report.quality import Quality
from edge_runtime.bundle import Bundle
from edge_runtime.features import Category, Number
from edge_runtime.files import replacing
from edge_runtime.tables.times import time_cells

BLUE = "#1f6fb4"
ORANGE = "#e07b1a"
GREY = "#4a5666"
WORST_FEATURES = 4
TRACKS_SHOWN = 20
FEATURES_SHOWN = 12


def write_report(
    path: Path,
    run: Run,
    bundle: Bundle,
    quality: Quality,
    trained: TrainedGenerator | None,
    answers: Validated,
    origins: Origins,
) -> None:
    """`origins` are the answers'."""
    misread = misread_stretches(answers, origins)
    unit = bundle.manifest.schema.time_unit
    with styled():
        figures = {"curves": _curves(run.curves)}
        if misread.worst:
            figures["worst"] = _worst(misread.worst, answers, origins)
        if trained:
            real = answers.examples[answers.examples.labels >= 0].subsample(POINTS_SHOWN)
            run.reseed("report")
            generated = trained.generator.sample(real.labels)
            figures |= {
                "tracks": _tracks(real, generated),
                "map": t_sne(real, {"generated": generated}),
            }
        urls = {name: _data_url(figure) for name, figure in figures.items()}
    loader = PackageLoader(__package__, ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["percent"] = "{:.2%}".format
    environment.filters["time"] = lambda seconds: time_cells(np.array([seconds]), unit)[0]
    page = environment.get_template("report.html").render(
        identity=bundle.identity,
        manifest=bundle.manifest,
        quality=quality,
        misread=misread,
        figures=urls,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _curves(curves: dict[str, dict[str, list[float]]]) -> Figure:
    figure, panels = _grid(len(curves))
    for panel, (stage, curve) in zip(panels, curves.items(), strict=True):
        for (name, losses), colour in zip(curve.items(), (BLUE, ORANGE), strict=True):
            panel.plot(range(1, len(losses) + 1), losses, color=colour, label=name)
        panel.set(title=title(stage), xlabel="round")
        panel.locator_params(axis="x", integer=True)
    panels[0].legend(frameon=False)
    return figure


def _worst(stretches: list[Stretch], answers: Validated, origins: Origins) -> Figure:
    """A row for each: the probabilities of its label and of the other, and then some features."""
    examples = answers.examples
    schema = examples.schema
    features = list(schema.features)[:WORST_FEATURES]
    first_window = schema.timing()[0] * np.arange(1 - schema.window, 0)
    figure = Figure((10, 1.7 * len(stretches)), layout="constrained")
    for row, own in zip(
        figure.subfigures(len(stretches), squeeze=False)[:, 0], stretches, strict=True
    ):
        rows = own.rows[:: len(own.rows) // POINTS_SHOWN + 1]
        seconds = origins.times[rows] - own.start
        steps = torch.cat([examples.windows[rows[0], :-1], examples.windows[rows, -1]])
        beliefs, *panels = row.subplots(1, 1 + len(features), sharex=True)
        for label, colour in ((own.label, BLUE), (own.other, ORANGE)):
            beliefs.plot(seconds, answers.probabilities[rows, label], ".", color=colour, ms=2)
        beliefs.set(title="probability", ylim=(-0.05, 1.05))
        beliefs.locator_params(axis="x", nbins=3)
        for panel, name, values in zip(panels, features, steps.T, strict=False):
            panel.plot(np.append(first_window, seconds), values, ".", color=GREY, ms=2)
            panel.set_title(name)
        names = examples.names
        heading = f"{own.id}: {names[own.label]} (blue), taken for {names[own.other]} (orange)"
        row.suptitle(f"{heading}; {own.wrong:.0%} wrong", x=0.01, ha="left", weight="bold")
    figure.supxlabel("seconds", size=9)
    return figure


def _tracks(real: Examples, generated: Tensor) -> Figure:
    rows = torch.linspace(0, len(real) - 1, min(len(real), TRACKS_SHOWN)).long()
    features = list(real.schema.features.items())[:FEATURES_SHOWN]
    left = np.arange(real.schema.window)
    right = left + real.schema.window + 1
    line: dict[str, Any] = {"alpha": 0.6, "linewidth": 0.9, "marker": ".", "markersize": 2}
    figure, panels = _grid(len(features))
    for index, (panel, (name, feature)) in enumerate(zip(panels, features, strict=True)):
        panel.plot(left, real.windows[rows, :, index].T, color=BLUE, **line)
        panel.plot(right, generated[rows, :, index].T, color=ORANGE, **line)
        panel.set_xticks([left.mean(), right.mean()], ["real", "generated"])
        panel.set_title(name)
        if isinstance(feature, Category):
            panel.set_yticks(range(len(feature.values)), feature.values)
        elif isinstance(feature, Number) and feature.scale == "log":
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter("{x:g}")
            panel.minorticks_off()
    return figure


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / 4)
    figure = Figure((10, 2.1 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, 4, index + 1) for index in range(count)]


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
