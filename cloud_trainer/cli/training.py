"""`distill`, `suggest` and `tune`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cloud_trainer.cli.options import (
    LabelsOption,
    PresetOption,
    RecognizerOption,
    SchemaOption,
    SeedOption,
    SettingsOption,
    chosen_settings,
)
from edge_runtime.cli.options import BundleArgument, DataArgument
from edge_runtime.files import check_output, replacing

log = logging.getLogger(__name__)


def distill(
    out: Annotated[Path, Option("--out", help="The bundle to write, such as model.iderdl.")],
    data: Annotated[
        list[Path] | None,
        Argument(metavar="[DATA]...", help="Tracks, labelled or not. Default: simulated ones."),
    ] = None,
    labels: LabelsOption = None,
    schema: SchemaOption = None,
    preset: PresetOption = "standard",
    settings: SettingsOption = None,
    recognizer: RecognizerOption = None,
    seed: SeedOption = 0,
    key: Annotated[
        Path | None, Option("--key", help="Sign the bundle with this private key.")
    ] = None,
    no_generator: Annotated[
        bool, Option("--no-generator", help="Train no generator: jitter real windows instead.")
    ] = False,
) -> None:
    """Train a bundle. Run again after an interruption, it goes on from its last checkpoint."""
    check_output(out, [settings] if settings else [])
    chosen = chosen_settings(preset, settings, recognizer)

    from cloud_trainer import pipeline

    pipeline.distill(
        data or None,
        labels=labels or None,
        out=out,
        schema=schema,
        settings=chosen,
        seed=seed,
        key=key,
        generator=not no_generator,
    )


def suggest(
    bundle: BundleArgument,
    data: DataArgument,
    out: Annotated[Path, Option("--out", help="The label sheet to write, such as to-label.csv.")],
    count: Annotated[int, Option("--count", min=1, help="How many rows to suggest.")] = 20,
    labels: LabelsOption = None,
) -> None:
    """Name the unlabelled tracks most worth labelling next, in a label sheet to fill in."""
    from cloud_trainer import suggestions

    check_output(out, [*data, *(labels or [])])
    sheet = suggestions.suggest(bundle, data, labels=labels or None, count=count, out=out)
    log.info("wrote %s: fill in its %d labels, and give it to `distill --labels`", out, len(sheet))


def tune(
    data: DataArgument,
    out: Annotated[
        Path, Option("--out", help="The settings file to write, for `distill --settings`.")
    ] = Path("tuned.toml"),
    trials: Annotated[int, Option("--trials", min=1, envvar="IDERDL_TRIALS")] = 20,
    labels: LabelsOption = None,
    schema: SchemaOption = None,
    preset: PresetOption = "standard",
    settings: SettingsOption = None,
    recognizer: RecognizerOption = None,
    seed: SeedOption = 0,
) -> None:
    """Search for the recognizer's best settings, on validation tracks."""
    check_output(out, [*data, *(labels or []), *filter(None, [schema])], suffixes=[".toml"])
    chosen = chosen_settings(preset, settings, recognizer)

    from cloud_trainer.data.tracks import read_training
    from cloud_trainer.experiments.tune import as_toml, search

    examples = read_training(data, schema, chosen.max_windows, labels).examples
    best = search(examples, chosen, trials, seed)
    with replacing(out) as scratch:
        scratch.write_bytes(as_toml(best))
