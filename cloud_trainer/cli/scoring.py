"""`evaluate` and `compare`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from msgspec.structs import astuple
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cloud_trainer.cli.options import (
    LabelsOption,
    PresetOption,
    SchemaOption,
    SeedOption,
    SettingsOption,
    chosen_settings,
)
from edge_runtime.cli.options import BundleArgument, DataArgument, JsonOption
from edge_runtime.cli.running import printable

if TYPE_CHECKING:
    from cloud_trainer.experiments.against import Against
    from cloud_trainer.experiments.evaluate import Evaluation
    from cloud_trainer.look_ahead.scores import AheadScores

TRACKS_SHOWN = 20


def evaluate(
    bundle: BundleArgument,
    data: DataArgument,
    labels: LabelsOption = None,
    against: Annotated[
        str | None,
        typer.Option("--against", metavar="BUNDLE", help="Tell whether it beats this bundle."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a bundle on labelled tracks that it was not trained on."""
    from cloud_trainer.experiments import evaluate as evaluation

    scores = evaluation.evaluate(bundle, data, labels=labels, against=against)
    if as_json:
        _print_json(scores)
        return
    _print_scores(scores)
    if scores.look_ahead:
        _print_look_ahead(scores.look_ahead)
    if scores.against:
        _print_against(scores.against)


def compare(
    data: DataArgument,
    test: Annotated[
        list[Path] | None, typer.Option("--test", help="Test tracks. Default: five folds of DATA.")
    ] = None,
    labels: LabelsOption = None,
    schema: SchemaOption = None,
    preset: PresetOption = "standard",
    settings: SettingsOption = None,
    seed: SeedOption = 0,
    picture: Annotated[
        Path | None, typer.Option(help="Draw the generators' t-SNE here: .png, .svg or .pdf.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Rerun the paper's experiments, and the peers, on the same tracks."""
    from cloud_trainer.experiments.compare import compare_on
    from edge_runtime.files import check_output
    from edge_runtime.plotting import PICTURE_FORMATS

    if picture:
        check_output(picture, [*data, *(test or [])], PICTURE_FORMATS)
    chosen = chosen_settings(preset, settings)
    rows = compare_on(data, test or None, schema, chosen, seed, labels, picture)
    if as_json:
        _print_json(rows)
        return
    cells = [
        [name, *map(_percent, shares), f"{changes:.2f}"]
        for name, *shares, changes, _, _ in map(astuple, rows)
    ]
    _print_table(["", "accuracy", "balanced", "precision", "F1", "changes\nin 100"], cells)
    fidelities = [
        [row.name, f"{row.mmd:.4f}", "" if row.auc is None else f"{row.auc:.3f}"]
        for row in rows
        if row.mmd is not None
    ]
    _print_table(["beside the test windows", "squared MMD", "AUC of trees"], fidelities)


def _print_scores(scores: "Evaluation") -> None:
    interval = _percents(scores.accuracy_interval, " to ")
    balanced_interval = _percents(scores.balanced_accuracy_interval, " to ")
    overall = [
        ["accuracy", _percent(scores.accuracy), interval],
        ["balanced accuracy", _percent(scores.balanced_accuracy), balanced_interval],
        ["calibration error", f"{scores.calibration_error:.4f}"],
        ["plausible sets that hold the label", _percent(scores.set_coverage)],
        ["their mean size", f"{scores.mean_set_size:.3f}"],
        ["changes of answer, in 100", f"{scores.changes:.2f}"],
        ["changes of true label, in 100", f"{scores.true_changes:.2f}"],
        ["unfamiliar", _percent(scores.unfamiliar)],
    ]
    _print_table([f"{scores.windows:,} windows", "", "95% interval"], overall)
    if scores.prior:
        typer.echo("  Calibration and the sets weigh the labels by the bundle's prior.")
    by_label = []
    for name, label in scores.labels.items():
        figures = (label.precision.value, label.recall.value, label.f1.value, label.set_coverage)
        by_label.append([name, f"{label.windows:,}", *map(_percent, figures)])
    _print_table(["label", "windows", "precision", "recall", "F1", "set holds it"], by_label)


def _print_look_ahead(scores: "AheadScores") -> None:
    parts = {"all windows": scores.all_windows, "near a change": scores.near_a_change}
    intentions = [
        [name, _percents(part.look_ahead), _percents(part.stays_as_recognized)]
        for name, part in parts.items()
        if part
    ]
    _print_table(["1, 2, 3 steps ahead", "look-ahead", "stays as recognized"], intentions)
    errors = [
        [name, *map(_numbers, astuple(by_guess))] for name, by_guess in scores.features.items()
    ]
    _print_table(["mean error", "forecaster", "nothing changes", "straight line"], errors)


def _print_against(against: "Against") -> None:
    overall = against.balanced_accuracy
    verdict = "better than" if overall.low > 0 else "not clearly different from"
    verdict = "worse than" if overall.high < 0 else verdict
    typer.echo(f"On {against.rows:,} rows, it is {verdict} bundle {against.other}.")
    figures = [("balanced accuracy", overall)]
    figures += [(f"recall of {name}", recall) for name, recall in against.recall.items()]
    gains = []
    for name, figure in figures:
        before, now, low, high = astuple(figure)
        interval = f"{low:+.1%} to {high:+.1%}"
        gains.append([name, _percent(before), _percent(now), f"{now - before:+.1%}", interval])
    _print_table(["", "before", "now", "gain", "95% interval"], gains)
    shifts = {"right": against.confidence_when_right, "wrong": against.confidence_when_wrong}
    means = [[f"when {when}", *map(_percent, astuple(shift))] for when, shift in shifts.items()]
    _print_table(["mean confidence", "before", "now"], means)
    changed = against.changed_tracks
    shown = f"; the {TRACKS_SHOWN} longest follow" if len(changed) > TRACKS_SHOWN else ""
    typer.echo(f"{len(changed):,} track(s) have another commonest answer{shown}.")
    if changed:
        cells = [list(map(str, astuple(track))) for track in changed[:TRACKS_SHOWN]]
        _print_table(["track", "rows", "label", "before", "now"], cells)


def _percent(share: float) -> str:
    return f"{share:.2%}"


def _percents(shares: Iterable[float], separator: str = " ") -> str:
    return separator.join(f"{share:.1%}" for share in shares)


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.4g}" for value in values)


def _print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    figures = [Column(heading, justify="right") for heading in headings[1:]]
    table = Table(headings[0], *figures, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)
