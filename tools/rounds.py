"""What rounds of `suggest` are worth beside random picks, and what unlabelled tracks add.

usage: python -m tools.rounds FOLDER [OPTIONS]

FOLDER has train.csv.gz, test.csv.gz and schema.toml, and each track has one label. The training
labels are hidden but for a few groups', and shown as they are asked for. A draw is a line of JSON.
"""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from cloud_trainer import distill, evaluate, suggest
from cloud_trainer.cli.options import PresetOption, SettingsOption
from cloud_trainer.settings import Settings, load_settings
from edge_runtime import Bundle, load_schema
from edge_runtime.cli.running import run

app = typer.Typer(name="python -m tools.rounds", add_completion=False)


def one_draw(
    folder: Path, settings: Settings, seed: int, groups: int, rounds: int, count: int
) -> dict[str, object]:
    """Balanced accuracy on the test file in percent, by the number of tracks that were added."""
    schema = load_schema(folder / "schema.toml")
    group = schema.group or schema.id
    rows = pd.read_csv(folder / "train.csv.gz", dtype={schema.id: str, group: str})
    truth = rows.drop_duplicates(schema.id).set_index(schema.id, drop=False)
    pile = rows.drop(columns=schema.label)

    def train(tracks: pd.DataFrame, ids: list[str]) -> Bundle:
        sheet = truth.loc[ids, [schema.id, schema.label]]
        options = {"schema": schema, "settings": settings, "seed": seed, "generator": False}
        return distill(tracks, labels=sheet, **options)

    def accuracy(bundle: Bundle) -> float:
        return round(100 * evaluate(bundle, folder / "test.csv.gz").balanced_accuracy, 1)

    random = np.random.default_rng(seed)
    shuffled = truth.take(random.permutation(len(truth)))
    usable = rows[schema.id].value_counts()[shuffled.index] >= 3 * schema.window
    first = (
        shuffled[usable].drop_duplicates([schema.label, group]).groupby(schema.label).head(groups)
    )
    start = list(truth.index[truth[group].isin(first[group])])
    others = list(random.permutation(truth.index.difference(start)))

    alone = train(pile[pile[schema.id].isin(start)], start)
    bundle = train(pile, start)
    suggested = {0: accuracy(bundle)}
    at_random = {}
    known = start
    for number in range(1, rounds + 1):
        sheet = truth.loc[known, [schema.id, schema.label]]
        known = known + suggest(bundle, pile, labels=sheet, count=count)[schema.id].to_pylist()
        bundle = train(pile, known)
        suggested[number * count] = accuracy(bundle)
    for added in sorted({count, rounds // 2 * count, rounds * count, 2 * rounds * count}):
        at_random[added] = accuracy(train(pile, start + others[:added]))
    return {
        "draw": seed,
        "labelled alone": accuracy(alone),
        "suggest": suggested,
        "random": at_random,
    }


@app.command()
def main(
    folder: Path,
    draw: Annotated[list[int] | None, typer.Option(help="A seed. Default: 0 to 4.")] = None,
    groups: Annotated[int, typer.Option(min=2, help="Of each label, to start from.")] = 3,
    rounds: Annotated[int, typer.Option(min=2)] = 5,
    count: Annotated[int, typer.Option(min=1, help="Tracks labelled in a round.")] = 20,
    preset: PresetOption = "quick",
    settings: SettingsOption = None,
) -> None:
    """Print each draw's accuracies. Every bundle is trained with --no-generator."""
    chosen = load_settings(preset, settings)
    for seed in draw or range(5):
        typer.echo(json.dumps(one_draw(folder, chosen, seed, groups, rounds, count)))


if __name__ == "__main__":
    run(app)
