"""Score the recognizer's stages and the memory by group folds, on any folders of training data.

usage: python -m tools.experiment FOLDER... [OPTIONS]

These are the stages of `distill` under the same seeds, so the figures by jitter are those of
its report. The other sources get a generator for each fold. A stage is reused if its inputs, its
settings and the code that it imports are unchanged.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from itertools import repeat
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Annotated, TypeVar

import pandas as pd
import torch
import typer
from joblib.externals.loky import ProcessPoolExecutor
from torch import Tensor

from cloud_trainer.cli.options import PresetOption, SeedOption, SettingsOption
from cloud_trainer.cross_validation import out_of_fold_logits, train_in_fold, weigh_out_of_fold
from cloud_trainer.data.dataset import Directions
from cloud_trainer.data.folds import Fold, make_folds
from cloud_trainer.data.sequences import Sequences
from cloud_trainer.data.tracks import read_training
from cloud_trainer.directions import prove_directions
from cloud_trainer.fitting.run import Run, digest
from cloud_trainer.fitting.run_folder import library_versions
from cloud_trainer.generator.train import TrainedGenerator, train_generator
from cloud_trainer.memory.committee import train_memory_network
from cloud_trainer.memory.train import train_memory
from cloud_trainer.metrics import balanced_accuracy
from cloud_trainer.pseudo_labels.committee import RECOGNIZER, train_member
from cloud_trainer.pseudo_labels.members import Committee, LogProbs, member_log_probs, new_members
from cloud_trainer.pseudo_labels.sources import (
    Drawn,
    Generated,
    Jittered,
    WindowSource,
    synthetic_windows,
)
from cloud_trainer.recognizer.calibration import calibrate
from cloud_trainer.recognizer.network import Recognizer
from cloud_trainer.recognizer.train import TrainingSet
from cloud_trainer.report.quality import memory_quality
from cloud_trainer.settings import Settings, load_settings
from edge_runtime.cli.running import run as run_command

T = TypeVar("T")

ROOT = Path(__file__).parents[1]
WITH_MEMORY = "with memory"
CHANGES = "its changes in 100"


class Source(str, Enum):
    STUDENT = "student"
    TEACHERS = "teachers"
    JITTER = "jitter"


def files_behind(function: Callable) -> list[Path]:
    """The function's module, and all of the project that it imports. Settings count by value."""
    finder = ModuleFinder([str(ROOT)], excludes=["cloud_trainer.settings"])
    finder.import_hook(function.__module__)
    return sorted(Path(module.__file__) for module in finder.modules.values() if module.__file__)


def hash_of(files: Sequence[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in files])


# Hashed on import, so that editing during an experiment cannot file old results under new code.
GENERATOR_CODE = hash_of(files_behind(train_generator))
SOURCES_CODE = hash_of([*files_behind(synthetic_windows), Path(__file__)])
MEMBERS_CODE = hash_of([*files_behind(new_members), Path(__file__)])
DIRECTIONS_CODE = hash_of([*files_behind(prove_directions), Path(__file__)])
RECOGNIZER_CODE = hash_of([*files_behind(train_in_fold), Path(__file__)])
NETWORKS_CODE = hash_of([*files_behind(train_memory_network), Path(inspect.getfile(train_memory))])
MEMORY_CODE = hash_of([*files_behind(memory_quality), Path(__file__)])


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    seed: int
    sources: Sequence[Source]
    cache_folder: Path

    def table(self, folders: Sequence[Path], jobs: int | None) -> pd.DataFrame:
        """Balanced accuracy in percent: a row for each stage, and a column for each folder."""
        # A result on the CPU depends on the number of threads.
        torch.set_num_threads(1)
        pool = ProcessPoolExecutor(jobs, initializer=torch.set_num_threads, initargs=(1,))
        with pool, ThreadPoolExecutor(len(folders)) as waiters:
            columns = list(waiters.map(self.scores, folders, repeat(pool)))
        table = pd.concat(columns, axis=1)
        return table.assign(mean=table.mean(axis=1, skipna=False))

    def scores(self, folder: Path, pool: Executor) -> pd.Series:
        """One folder's stages in order, with all their training done in the pool."""
        data = folder / "train.csv.gz"
        training = read_training(data, folder / "schema.toml", self.settings.max_windows)
        folds = make_folds(training.examples, self.settings.folds, self.seed)
        proving = pool.submit(self.prove, folds)
        drawn = list(pool.map(self.make_windows, folds))
        examples = replace(training.examples, directions=proving.result())
        folds = [replace(fold, examples=examples) for fold in folds]

        stages = {}
        recognizers = {}
        for kind in self.sources:
            own = [by_source[kind.value] for by_source in drawn]
            answers = list(pool.map(self.ask_members, folds, own))
            committee = weigh_out_of_fold(folds, [part.windows for part in own], answers)
            recognizers[kind] = list(pool.map(self.train, folds, committee.synthetic))
            logits = out_of_fold_logits(folds, recognizers[kind])
            validated = calibrate(logits, folds, self.settings.coverage).validated
            stages = committee.log_probs | stages
            stages[f"committee by {kind.value}"] = committee.probabilities
            stages[f"recognizer by {kind.value}"] = validated.probabilities
        memory = pool.submit(self.remember, training.sequences, folds, recognizers[self.sources[0]])
        rates = {
            name: 100 * balanced_accuracy(stage.argmax(1), examples.labels)
            for name, stage in stages.items()
        }
        return pd.Series(rates | memory.result(), name=folder.name)

    def prove(self, folds: Sequence[Fold]) -> Directions:
        def as_plain() -> dict[str, tuple]:
            return vars(prove_directions(folds, self.seed))

        return Directions(**self._reused("directions", as_plain, DIRECTIONS_CODE, folds))

    def make_windows(self, fold: Fold) -> dict[str, Drawn]:
        """The fold's synthetic windows, by source. Its generator has not seen its groups."""
        own = Settings(teachers=self.settings.teachers, student=self.settings.student)
        generator_inputs = (GENERATOR_CODE, own.teachers, own.student, fold)
        count = self.settings.recognizer.generated

        @cache
        def generator() -> TrainedGenerator:
            return train_generator(self._run("generator", *generator_inputs), fold.training(), own)

        def source_of(kind: Source) -> WindowSource:
            if kind == Source.JITTER:
                return Jittered()
            if kind == Source.STUDENT:
                return Generated(generator().generator.sample)
            return Generated(generator().sample_teachers)

        def windows(kind: Source) -> Drawn:
            def draw() -> list[Tensor]:
                run = Run(self.seed).in_fold(fold.number)
                return list(synthetic_windows(run, source_of(kind), fold.training(), count))

            behind = None if kind == Source.JITTER else generator_inputs
            return Drawn(*self._reused("windows", draw, SOURCES_CODE, kind, behind, fold, count))

        return {kind.value: windows(kind) for kind in self.sources}

    def ask_members(self, fold: Fold, drawn: Drawn) -> list[LogProbs]:
        """What the fold's committee says of its held-out windows, and of the synthetic ones."""
        asked = [fold.held_out().windows, drawn.windows]
        committee = self.settings.committee
        recognizer = self.settings.recognizer

        def ask(members: Committee) -> list[LogProbs]:
            return [member_log_probs(members, windows) for windows in asked]

        def ask_others() -> list[LogProbs]:
            members = new_members(committee, self.seed)
            fitted = {name: member.fit(fold.training()) for name, member in members.items()}
            return ask({name: member.predict_proba for name, member in fitted.items()})

        def ask_recognizer() -> list[LogProbs]:
            run = Run(self.seed).in_fold(fold.number)
            trained = train_member(run, fold.training(), drawn, recognizer)
            return ask({RECOGNIZER: trained.predict_proba})

        others = self._reused("members", ask_others, MEMBERS_CODE, committee, fold, asked)
        own = self._reused("member", ask_recognizer, RECOGNIZER_CODE, recognizer, fold, drawn)
        return [first | second for first, second in zip(others, own, strict=True)]

    def train(self, fold: Fold, synthetic: TrainingSet) -> Recognizer:
        settings = self.settings.recognizer

        def learn() -> dict[str, Tensor]:
            return train_in_fold(Run(self.seed), fold, synthetic, settings).state_dict()

        weights = self._reused("recognizer", learn, RECOGNIZER_CODE, settings, fold, synthetic)
        examples = fold.examples
        recognizer = Recognizer(examples.schema, examples.directions, len(examples.names), settings)
        recognizer.load_state_dict(weights)
        return recognizer.requires_grad_(False)

    def remember(
        self, sequences: Sequences, folds: Sequence[Fold], recognizers: Sequence[Recognizer]
    ) -> dict[str, float]:
        """The rows of the memory, which are NaN where the tracks are too short for one."""
        weights = [recognizer.state_dict() for recognizer in recognizers]
        inputs = (self.settings.memory, sequences, folds, weights)

        def score() -> dict[str, float]:
            # The networks keep checkpoints of their own, which outlast an edit to the filter.
            run = self._run("memory-networks", NETWORKS_CODE, *inputs)
            # Nothing ships, so any recognizer can stand in for the final one.
            memory = train_memory(run, sequences, folds, recognizers, recognizers[0], self.settings)
            if not memory:
                return dict.fromkeys([WITH_MEMORY, CHANGES], float("nan"))
            quality = memory_quality(memory.validated)
            return {WITH_MEMORY: 100 * quality.scores.balanced_accuracy, CHANGES: quality.changes}

        return self._reused("memory", score, MEMORY_CODE, *inputs)

    def _reused(self, stage: str, compute: Callable[[], T], *inputs: object) -> T:
        return self._run(stage, *inputs).cached(stage, compute)

    def _run(self, stage: str, *inputs: object) -> Run:
        checkpoints = self.cache_folder / stage / digest(library_versions(), self.seed, inputs)
        checkpoints.mkdir(parents=True, exist_ok=True)
        return Run(self.seed, checkpoints=checkpoints)


app = typer.Typer(name="python -m tools.experiment", add_completion=False)


@app.command()
def main(
    folders: Annotated[list[Path], typer.Argument(help="Each has train.csv.gz and schema.toml.")],
    source: Annotated[
        list[Source] | None,
        typer.Option(
            help="Repeat for several; the first gets memory. Default: jitter and student."
        ),
    ] = None,
    preset: PresetOption = "quick",
    settings: SettingsOption = None,
    seed: SeedOption = 0,
    cache_folder: Annotated[Path, typer.Option("--cache")] = ROOT / "build" / "experiments",
    jobs: Annotated[int | None, typer.Option(min=1, help="Default: one for each core.")] = None,
) -> None:
    """Print each stage's balanced accuracy, out of fold, for each folder of data."""
    sources = source or [Source.JITTER, Source.STUDENT]
    experiment = Experiment(load_settings(preset, settings), seed, sources, cache_folder)
    typer.echo(experiment.table(folders, jobs).to_string(float_format="{:.1f}".format))


if __name__ == "__main__":
    from tools import experiment  # by its name, so that the workers import it too

    run_command(experiment.app)
