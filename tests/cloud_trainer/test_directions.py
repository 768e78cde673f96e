import numpy as np
import pandas as pd
import pytest
import torch
from msgspec.structs import replace

from cloud_trainer.data.dataset import Directions
from cloud_trainer.data.folds import make_folds
from cloud_trainer.directions import MANY_GROUPS, prove_directions
from edge_runtime.features import Angle, Number
from tests.support.training import (
    accuracy_on,
    examples_of,
    memory_of,
    remembered,
    sequences_of,
    small_schema,
    small_tracks,
)

ROWS = 12


def schema_with(course, **fields):
    return replace(small_schema(), features={"height": Number(), "course": course}, **fields)


def flights(count, *, headings=(None, None), turns=(0, 0), seed=0):
    """Two labels, which differ only in where they start to point and in how they turn."""
    rng = np.random.default_rng(seed)
    track, time = np.divmod(np.arange(count * ROWS), ROWS)
    label = track % 2
    anywhere = rng.uniform(0, 360, count)[track]
    start = anywhere if None in headings else np.take(headings, label) + anywhere / 20
    course = start + np.take(turns, label) * time + rng.normal(0, 0.5, len(track))
    columns = {"id": track, "time": time, "site": track // 2 % 2, "label": label}
    return pd.DataFrame(columns | {"height": rng.normal(size=len(track)), "course": course % 360})


def test_rotating_or_mirroring_an_undeclared_angle_changes_no_answer():
    def tracks(seed):
        frame = small_tracks(per_label=4, rows=30, seed=seed)
        rng = np.random.default_rng(seed)
        return frame.assign(course=rng.normal(0, 10, len(frame)).cumsum() % 360)

    memory = memory_of(tracks(0))
    assert memory.validated.examples.directions == Directions()
    fresh = tracks(1)
    before = remembered(memory, sequences_of(fresh))
    for course in (fresh["course"] + 77, -fresh["course"]):
        after = remembered(memory, sequences_of(fresh.assign(course=course % 360)))
        assert torch.equal(after.argmax(1), before.argmax(1))
        torch.testing.assert_close(after.log(), before.log(), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("course", "count"), [(Angle(absolute=True), 8), (Angle(), 3 * MANY_GROUPS)]
)
def test_direction_counts_if_it_is_declared_or_many_groups_prove_it(course, count):
    schema = schema_with(course)
    memory = memory_of(flights(count, headings=(350, 100)), schema)
    assert memory.validated.examples.directions.absolute == ("course",)
    assert accuracy_on(flights(40, headings=(350, 100), seed=1), memory, schema) > 0.95


@pytest.mark.parametrize(
    ("schema", "headings"),
    [
        (schema_with(Angle(), group="site"), (350, 100)),
        (schema_with(Angle(absolute=False)), (350, 100)),
        (schema_with(Angle()), (None, None)),
    ],
    ids=["two sites agree", "the schema forbids it", "it tells nothing"],
)
def test_direction_does_not_count(schema, headings):
    examples = examples_of(flights(3 * MANY_GROUPS, headings=headings), schema)
    assert not prove_directions(make_folds(examples, 3, 0), 0).absolute


@pytest.mark.parametrize("count", [8, 3 * MANY_GROUPS])
def test_labels_that_are_left_and_right_turns_are_learnt(count):
    schema = schema_with(Angle())
    memory = memory_of(flights(count, turns=(-3, 3)), schema)
    assert accuracy_on(flights(40, turns=(-3, 3), seed=1), memory, schema) > 0.95
    assert memory.validated.examples.directions == Directions(handed=("course",))
