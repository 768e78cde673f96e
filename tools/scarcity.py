"""What the generator adds to recognition where each label has only a few labelled groups.

usage: python -m tools.scarcity FOLDER... [OPTIONS]

Each FOLDER has train.csv.gz, test.csv.gz and schema.toml. A draw is a line of JSON.
"""

import json
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from cloud_trainer import distill, evaluate
from cloud_trainer.cli.options import PresetOption, SettingsOption
from cloud_trainer.settings import Settings, load_settings
from edge_runtime import load_schema
from edge_runtime.cli.running import run

app = typer.Typer(name="python -m tools.scarcity", add_completion=False)


def one_draw(folder: Path, settings: Settings, seed: int, groups: int) -> dict[str, object]:
    """Balanced accuracy on the test file in percent, from so many groups of each label alone."""
    schema = load_schema(folder / "schema.toml")
    group = schema.group or schema.id
    rows = pd.read_csv(folder / "train.csv.gz", dtype={schema.id: str, group: str})
    usable = rows[rows.groupby(schema.id)[schema.id].transform("size") >= schema.window]
    pairs = usable[[schema.label, group]].drop_duplicates().sample(frac=1, random_state=seed)
    chosen = rows[rows[group].isin(pairs.groupby(schema.label).head(groups)[group])]

    def accuracy(generator: bool) -> float:
        bundle = distill(chosen, schema=schema, settings=settings, seed=seed, generator=generator)
        return round(100 * evaluate(bundle, folder / "test.csv.gz").balanced_accuracy, 1)

    figures = {"default": accuracy(True), "no generator": accuracy(False)}
    return {"data": folder.name, "draw": seed} | figures


@app.command()
def main(
    folders: list[Path],
    draw: Annotated[list[int] | None, typer.Option(help="A seed. Default: 0 to 4.")] = None,
    groups: Annotated[int, typer.Option(min=2, help="Of each label.")] = 5,
    preset: PresetOption = "quick",
    settings: SettingsOption = None,
) -> None:
    """Print each draw's accuracy, with the generator and without."""
    chosen = load_settings(preset, settings)
    for seed in draw or range(5):
        for folder in folders:
            typer.echo(json.dumps(one_draw(folder, chosen, seed, groups)))


if __name__ == "__main__":
    run(app)
