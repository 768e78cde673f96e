"""Small training data, and settings under which every stage runs in moments."""

from functools import cache
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import pandas as pd
import torch

from cloud_trainer.data.folds import make_folds
from cloud_trainer.data.simulator import simulate
from cloud_trainer.data.tracks import read_training
from cloud_trainer.directions import with_proven_directions
from cloud_trainer.fitting.run import Run
from cloud_trainer.memory.filter import Trail
from cloud_trainer.memory.train import train_memory
from cloud_trainer.recognizer.train import train_on_real
from cloud_trainer.settings import Settings, load_settings
from edge_runtime.features import Angle, Category, Number
from edge_runtime.schema import DEFAULT_SCHEMA, Schema

TINY_FILE = Path(__file__).with_name("tiny.toml")
TINY = load_settings("standard", TINY_FILE)

FEATURES = {
    "height": Number(min=0),
    "size": Number(scale="log"),
    "course": Angle(),
    "mode": Category(values=("never", "low", "high")),
    "fixed": Number(),
}


def small_schema(window=4, features=FEATURES):
    features = {name: FEATURES[name] for name in features}
    return Schema(id="id", time="time", label="label", window=window, period=1.0, features=features)


def small_tracks(labels=3, per_label=20, rows=4, seed=0):
    """A label sets the climb. Heights have two humps. Courses turn 2 degrees a step past north."""
    rng = np.random.default_rng(seed)
    track, time = np.divmod(np.arange(labels * per_label * rows), rows)
    label, count = track % labels, labels * per_label
    base = rng.choice([500.0, 9000.0], count) + rng.normal(0, 30, count)
    height = base[track] + 20 * label * time + rng.normal(0, 1, len(time))
    size = np.exp(label + rng.normal(0, 0.1, len(time)))
    course = rng.uniform(354, 360, count)[track] + 2 * time + rng.normal(0, 0.05, len(time))
    is_low = rng.random(count)[track] < np.where(label == 0, 0.9, 0.1)
    return pd.DataFrame(
        {
            "id": [f"t{index}" for index in track],
            "time": time.astype(float),
            "height": height,
            "size": size,
            "course": course % 360,
            "mode": np.where(is_low, "low", "high"),
            "fixed": 7.0,
            "label": [f"kind {index:02}" for index in label],
        }
    )


def examples_of(frame, schema=None):
    return read_training(frame, schema or small_schema(), Settings().max_windows).examples


def sequences_of(frame, schema=None):
    return read_training(frame, schema or small_schema(), Settings().max_windows).sequences


def irregular_tracks(seed, rows=60):
    """With repeated times, long gaps, missing values and labels, and wild values; and without."""
    rng = np.random.default_rng(seed)
    frame = small_tracks(labels=2, per_label=2, rows=rows, seed=seed)
    frame["time"] = rng.choice([0, 0.5, 1, 1, 1, 1, 2, 3.5, 9, 14, 30], len(frame)).cumsum()
    for name in ("height", "course", "label"):
        frame.loc[rng.random(len(frame)) < 0.1, name] = None
    clean = frame.copy()
    frame.loc[rng.random(len(frame)) < 0.03, "height"] = 1e6
    return frame, clean


def noisy_tracks(counts, rows, seed):
    """So many tracks of each label. A label sets the height, and the noise is as large."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), counts)
    track, time = np.divmod(np.arange(len(labels) * rows), rows)
    return pd.DataFrame(
        {
            "id": track,
            "time": time,
            "height": 100 + labels[track] + rng.normal(0, 1, len(track)),
            "course": rng.uniform(0, 360, len(labels))[track] + rng.normal(0, 1, len(track)),
            "label": [f"kind {index:02}" for index in labels[track]],
        }
    )


def flights_schema(window=4):
    features = {
        "height": Number(unit="ft"),
        "speed": Number(unit="kt"),
        "climb": Number(unit="ft/min"),
    }
    return msgspec.structs.replace(small_schema(window), features=features)


def flights(counts, rows, seed):
    """So many tracks of each kind. `odd` flies at a speed between the labelled ones."""
    rng = np.random.default_rng(seed)
    kinds = np.repeat(list(counts), list(counts.values()))
    track, time = np.divmod(np.arange(len(kinds) * rows), rows)
    heights = np.where(kinds == "high", 9000, 5000) + rng.uniform(-2000, 2000, len(kinds))
    # Labelled aircraft are slow or fast, and never in between.
    speeds = np.where(kinds == "odd", 200, rng.choice([100, 300], len(kinds)))
    climb = rng.normal(0, 600, len(kinds))[track] + rng.normal(0, 100, len(track))
    return pd.DataFrame(
        {
            "id": [f"{seed}-{number}" for number in track],
            "time": time,
            "height": heights[track] + (climb / 60).reshape(-1, rows).cumsum(1).ravel(),
            "speed": rng.normal(speeds, 10)[track] + rng.normal(0, 1, len(track)),
            "climb": climb,
            "label": kinds[track],
        }
    )


def quick_filter():
    """A context in which the filter is fitted on few windows."""
    return mock.patch("cloud_trainer.memory.train.FITTED_WINDOWS", 1000)


def memory_of(frame, schema=None, settings=TINY, recognizer_of=train_on_real, thinned=None):
    """The memory's stage of `distill`, over recognizers that had no committee, to save time."""
    training = read_training(frame, schema or small_schema(), settings.max_windows)
    folds = with_proven_directions(make_folds(training.examples, settings.folds, 0), 0)
    by_fold = [recognizer_of(Run(), fold.training(), settings.recognizer) for fold in folds]
    sequences = thinned(training.sequences) if thinned else training.sequences
    with quick_filter():
        return train_memory(Run(), sequences, folds, by_fold, by_fold[0], settings)


def remembered(memory, sequences, settings=None):
    """A trained memory's probabilities along tracks, by torch. `settings` are another filter's."""
    settings = settings or memory.settings.filter
    transitions = torch.tensor(settings.transitions)
    return Trail.along(sequences, memory.evidence, transitions).probabilities(settings)


def accuracy_on(frame, memory, schema=None):
    tracks = sequences_of(frame, schema)
    return (remembered(memory, tracks).argmax(1) == tracks.labels).double().mean()


def record_calls(patch, module, name):
    """Let a module's function run as ever, and keep each call's arguments and result."""
    function = getattr(module, name)
    calls = []

    def recorded(*arguments, **options):
        calls.append((arguments, function(*arguments, **options)))
        return calls[-1][1]

    patch.setattr(module, name, recorded)
    return calls


def halves(examples):
    fold = make_folds(examples, 2, 0)[0]
    return fold.training(), fold.held_out()


@cache
def simulated_examples():
    return examples_of(simulate(120), DEFAULT_SCHEMA)


def flattened(settings):
    """The settings by their keys, such as `teachers.width`."""
    return pd.json_normalize(msgspec.to_builtins(settings)).to_dict("records")[0]
