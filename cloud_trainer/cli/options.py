"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cloud_trainer.settings import Architecture, Preset, Settings, load_settings, with_overrides

SchemaOption = Annotated[
    Path | None,
    Option(
        "--schema",
        help="What the columns mean; `cloud-trainer schema` drafts one. Default: the paper's.",
    ),
]
LabelsOption = Annotated[
    list[Path] | None,
    Option("--labels", metavar="SHEET", help="A label sheet. A later one overrides an earlier."),
]
PresetOption = Annotated[Preset, Option("--preset", help="How long to train.")]
SettingsOption = Annotated[
    Path | None,
    Option("--settings", envvar="IDERDL_SETTINGS", help="A TOML file that changes the preset."),
]
SeedOption = Annotated[int, Option("--seed", min=0, max=2**31 - 1)]
RecognizerOption = Annotated[
    Architecture | None,
    Option("--recognizer", help="The recognizer's architecture. Default: temporal-graph."),
]


def chosen_settings(
    preset: Preset, path: Path | None, architecture: Architecture | None = None
) -> Settings:
    changes = {"architecture": architecture} if architecture else {}
    return with_overrides(load_settings(preset, path), {"recognizer": changes})
