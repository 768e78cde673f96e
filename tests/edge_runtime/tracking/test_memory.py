from functools import cache

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime import Answers, Model, Status, Tracker, Updates
from edge_runtime.answers import plausible
from edge_runtime.errors import BackendError
from edge_runtime.features import Angle, Category, Number
from edge_runtime.signals import StepSignals
from edge_runtime.tracking import store
from edge_runtime.tracking.advance import PLACE
from edge_runtime.tracking.averages import Averages
from edge_runtime.tracking.tracker import Windower
from tests.support.memory import PlainMemory, plain_signals
from tests.support.serving import hooked
from tests.support.toy import LABELS, SPANS, toy_bundle, toy_memory, toy_windows
from tests.support.tracking import (
    LIMITS,
    NAN,
    SCHEMA,
    Clock,
    messy_rows,
    schema_with,
    updates_of,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
EXTRAS = {"ahead": 3, "reasons": 3}


@cache
def remembering(window=3, seed=0, checked=False, **filter_fields):
    schema = schema_with(window=window)
    memory = toy_memory(schema, **filter_fields)
    limits = LIMITS if checked else {}
    return Model(toy_bundle(schema, seed=seed, memory=memory, change_limits=limits), "onnxruntime")


def steady(name, count, start=0, seed=0):
    """Rows that keep time, from the step `start`."""
    values = toy_windows(count, SCHEMA, seed)[:, 0].tolist()
    return [(name, 10.0 * (start + at), *row) for at, row in enumerate(values)]


def answer(model, rows, **options):
    return Tracker(model).update(updates_of(rows), **options)


def assert_same(got, expected):
    np.testing.assert_equal(got.columns(), expected.columns())


@seeded
@given(messy_rows(), st.sampled_from([1, 3, 6]), st.booleans())
def test_agrees_with_the_rules_applied_step_by_step(rows, window, checked):
    model = remembering(window, checked=checked)
    schema, limits = model.manifest.schema, model.manifest.change_limits
    answers = answer(model, rows)
    windowed = Windower(schema, limits).push([("", updates_of(rows))])
    np.testing.assert_equal(answers.status, windowed.status)
    clocks = {name: Clock(schema, limits) for name in "abc"}
    for row in np.flatnonzero(answers.status != Status.INVALID):
        name, time, *values = rows[row]
        clocks[name].take(time, values)
        if answers.answered[row]:
            track = clocks[name].track  # a new one after a clock set back
            memory = vars(track).setdefault("memory", PlainMemory(model))
            newest = track.origin + (len(track.steps) - 1) * schema.period
            expected = memory.take(newest, windowed.windows[windowed.window_of_row[row]])
            np.testing.assert_allclose(answers.probabilities[row], expected, atol=2e-5)


@seeded
@given(messy_rows(), st.sampled_from([1, 1, 2, 3, 8]), st.sampled_from([1, 3]), st.booleans())
def test_splitting_and_interleaving_change_no_bit(rows, size, window, checked):
    model = remembering(window, checked=checked)
    whole = answer(model, rows, **EXTRAS)
    tracker = Tracker(model)
    parts = [
        tracker.update(updates_of(rows[at : at + size]), **EXTRAS)
        for at in range(0, len(rows) + 1, size)
    ]
    assert_same(Answers.concatenate(parts), whole)
    by_track = np.argsort([row[0] for row in rows], kind="stable")
    assert_same(answer(model, [rows[row] for row in by_track], **EXTRAS), whole[by_track])


@pytest.mark.parametrize("size", [1, 2, 1000])
@pytest.mark.parametrize("spacing", [10, 7, 23])
def test_rows_of_one_time_end_as_their_merged_row_would(size, spacing):
    merged = [(name, spacing * at, *rest) for at, (name, _, *rest) in enumerate(steady("a", 30))]
    pieces = []
    for name, time, speed, heading, radar in merged:
        pieces += [(name, time, speed, NAN, NAN)] * 2 + [(name, time, NAN, heading, radar)]
    tracker = Tracker(remembering())
    parts = [tracker.update(updates_of(pieces[at : at + size])) for at in range(0, 90, size)]
    assert_same(Answers.concatenate(parts)[2::3], answer(remembering(), merged))


def test_a_gap_weakens_the_memory_and_past_the_longest_span_it_begins_again():
    model = remembering(margin=0)

    def sway_of_the_past(silent_steps):
        later = steady("a", 3, start=20 + silent_steps, seed=1)
        remembered = answer(model, steady("a", 20) + later).probabilities[-1]
        return np.abs(np.log(remembered / answer(model, later).probabilities[-1])).max()

    longest = int(max(SPANS)) - SCHEMA.window
    assert sway_of_the_past(5) > sway_of_the_past(15) > sway_of_the_past(longest) > 0
    assert sway_of_the_past(longest + 1) == 0


@pytest.mark.parametrize("size", [1, 1000])
def test_a_clock_set_back_begins_the_memory_again(size):
    later = steady("a", 30, start=10, seed=1)  # it overtakes the old clock
    rows = steady("a", 20) + later
    tracker = Tracker(remembering())
    parts = [tracker.update(updates_of(rows[at : at + size])) for at in range(0, 50, size)]
    assert_same(Answers.concatenate(parts)[22:], answer(remembering(), later[2:]))


@pytest.mark.parametrize("successor", ["a", "b"])
@pytest.mark.parametrize("window", [1, 3])
def test_nothing_of_a_track_reaches_the_next_in_its_slot(successor, window):
    model = remembering(window)
    later = steady(successor, 10, start=19, seed=1)
    tracker = Tracker(model, max_tracks=1)
    tracker.update(updates_of(steady("a", 20), ended=["a"]))
    assert_same(tracker.update(updates_of(later)), answer(model, later))
    assert tracker.expire(-1) == 1
    assert_same(tracker.update(updates_of(later)), answer(model, later))


def test_batches_may_be_pushed_before_the_earlier_ones_are_answered():
    model = remembering()
    batches = [
        updates_of(steady("a", 9) + steady("b", 5, seed=1)),
        updates_of(steady("a", 9, start=9, seed=2), ended=["a"]),
        updates_of(steady("c", 9, start=17, seed=3) + steady("b", 5, start=5, seed=4)),
        updates_of([row for name in "defgh" for row in steady(name, 4)]),  # the stores grow
    ]
    eager, patient = Tracker(model), Tracker(model)
    pushed = [eager.push([("", updates)]) for updates in batches]
    for updates, windowed in zip(batches, pushed, strict=True):
        outputs = model.infer(windowed.inputs)
        answers = windowed.explain(model, windowed.remember(model, outputs), outputs, **EXTRAS)
        assert_same(answers, patient.update(updates, **EXTRAS))


def test_after_the_model_fails_a_track_goes_on_with_nothing_of_its_slots_last():
    failing = []

    def fail(_):
        if failing:
            raise BackendError(failing.pop())

    model = Model(remembering().bundle, hooked(fail))
    rows = steady("b", 10, seed=1)

    def after_a_failure(tracker):
        failing.append("once")
        with pytest.raises(BackendError, match="once"):
            tracker.update(updates_of(rows[:5]))
        return tracker.update(updates_of(rows[5:]))

    used = Tracker(model)
    used.update(updates_of(steady("a", 20), ended=["a"]))
    answers = after_a_failure(used)
    assert answers.answered.all()
    assert_same(answers, after_a_failure(Tracker(model)))


def test_a_swap_keeps_the_windows_and_only_for_the_same_bundle_the_memory():
    rows = steady("a", 30)

    def after_swaps(first, *others):
        tracker = Tracker(first)
        tracker.update(updates_of(rows[:20]))
        assert [tracker.swap(model) for model in others] == [0] * len(others)
        return tracker.update(updates_of(rows[20:]))

    model = remembering()
    plain = Model(toy_bundle(SCHEMA), "onnxruntime")
    assert_same(after_swaps(model, Model(model.bundle, "onnxruntime")), answer(model, rows)[20:])
    for other in (remembering(seed=1), remembering(margin=0), remembering(spans=(4.0,)), plain):
        assert_same(after_swaps(model, other), answer(other, rows[18:])[2:])
        assert_same(after_swaps(other, model), answer(model, rows[18:])[2:])
        assert_same(after_swaps(model, other, model), answer(model, rows[18:])[2:])


def test_memory_counts_against_the_limit_on_bytes_also_after_a_swap():
    crowd = [(str(number), 0, 1, 1, 1) for number in range(1000)]
    tracker = Tracker(Model(toy_bundle(SCHEMA), "onnxruntime"), max_bytes=10**5)
    without = tracker.max_tracks
    tracker.update(updates_of(crowd[: without - 10]))
    assert tracker.swap(remembering()) == 0
    assert tracker.max_tracks == Tracker(remembering(), max_bytes=10**5).max_tracks < without - 10
    status = tracker.update(updates_of([("0", 20, 1, 1, 1), ("new", 20, 1, 1, 1)])).status
    assert status.tolist() == [Status.OK, Status.OVER_LIMIT]


def test_a_swap_that_finds_no_room_for_the_memory_drops_the_tracks(monkeypatch):
    def out_of_memory(*_):
        raise MemoryError

    rows = steady("a", 10)
    tracker = Tracker(remembering(seed=1))
    tracker.update(updates_of(rows[:5]))
    with monkeypatch.context() as patch:
        patch.setattr(store, "_grown", out_of_memory)
        assert tracker.swap(remembering()) == 1
    assert_same(tracker.update(updates_of(rows[5:])), answer(remembering(), rows[5:]))


def test_the_answer_is_held_until_another_leads_by_the_margin():
    rows = steady("a", 300)
    free, held = (answer(remembering(margin=each), rows).probabilities[2:] for each in (0, 0.8))
    labels = held.argmax(axis=1)
    lead = np.log(free.max(axis=1)[1:] / free[np.arange(1, len(free)), labels[:-1]])
    changes = np.diff(labels) != 0
    assert 0 < changes.sum() < np.count_nonzero(np.diff(free.argmax(axis=1)))
    np.testing.assert_equal(changes, lead > 0.8)
    np.testing.assert_allclose(held.sum(axis=1), 1, atol=1e-6)


def test_whole_windows_have_no_memory():
    windows = toy_windows(20, SCHEMA)
    expected = Model(toy_bundle(SCHEMA), "onnxruntime").recognize(windows, **EXTRAS)
    assert_same(remembering().recognize(windows, **EXTRAS), expected)


def test_the_plausible_set_and_the_look_ahead_go_on_from_the_given_answer():
    model = remembering()
    rows = steady("a", 40)
    answers = answer(model, rows, ahead=2)[2:]
    windows = Windower(SCHEMA, {}).push([("", updates_of(rows))]).windows
    transitions = model.run("look_ahead", {"windows": windows})["transitions"][:, :2]
    expected = np.einsum("ni,nsij->nsj", answers.probabilities, transitions)
    np.testing.assert_allclose(answers.ahead, expected, atol=1e-6)
    thresholds = model.manifest.memory.plausible.by_label
    np.testing.assert_equal(answers.plausible, plausible(answers.probabilities, thresholds))


def test_reasons_are_those_of_the_given_answer_on_a_track_that_never_had_the_feature():
    model = remembering()
    rows = np.array([row[1:] for row in steady("a", 40)])
    answers = Tracker(model).update(Updates(["a"] * 40, rows[:, 0], rows[:, 1:]), reasons=3)[2:]
    labels = answers.probabilities.argmax(axis=1)
    settings = model.manifest.memory.filter
    weights = np.multiply(settings.gathered, settings.trust / settings.fading) + settings.direct

    def log_odds(values):
        updates = Updates(["a"] * 40, rows[:, 0], values)
        evidence = model.infer(Tracker(model).push([("", updates)]).inputs)["evidence"]
        odds = np.exp(weights / weights.sum() @ evidence)
        own = odds[np.arange(len(odds)), labels]
        return np.log(own / (odds.sum(axis=1) - own))

    altered = [np.where(column, model.manifest.typical, rows[:, 1:]) for column in np.eye(3)]
    support = np.transpose([log_odds(rows[:, 1:]) - log_odds(values) for values in altered])
    expected = np.where(np.sort(-support) < 0, np.argsort(-support), -1)
    np.testing.assert_equal(answers.reasons, expected)


ODD_FEATURES = {
    "only angles": {"a": Angle(), "b": Angle(absolute=True)},
    "only categories": {"a": Category(values=("x", "y", "z")), "b": Category(values=("p", "q"))},
    "one number": {"a": Number()},
    "log scales": {"a": Number(scale="log"), "b": Angle(), "c": Number(min=1, scale="log")},
    "eight numbers": {f"n{at}": Number() for at in range(8)},
    "nine numbers": {"a": Angle()} | {f"n{at}": Number() for at in range(9)},
}


@pytest.mark.parametrize("window", [1, 4])
@pytest.mark.parametrize("features", ODD_FEATURES.values(), ids=ODD_FEATURES)
def test_any_schema_has_a_memory(features, window):
    schema = schema_with(features=features, window=window)
    model = Model(toy_bundle(schema, memory=True), "onnxruntime")
    values = toy_windows(20, schema)[:, 0]
    tracker = Tracker(model)
    assert len(tracker.update(Updates([], [], []), **EXTRAS)) == 0
    answers = tracker.update(Updates(["a"] * 20, np.arange(20) * 10, values), **EXTRAS)
    assert len(tracker.update(Updates([], [], []), **EXTRAS)) == 0
    memory = PlainMemory(model)
    for stop in range(window, 21):
        expected = memory.take(stop * 10, values[stop - window : stop])
        np.testing.assert_allclose(answers.probabilities[stop - 1], expected, atol=2e-5)


@pytest.mark.parametrize("features", ODD_FEATURES.values(), ids=ODD_FEATURES)
def test_a_feature_that_rests_at_its_centre_silences_just_its_own_signals(features):
    manifest = toy_bundle(schema_with(features=features), memory=True).manifest
    signals = StepSignals(manifest.schema, manifest.memory.averaging)
    windows = toy_windows(30, manifest.schema)
    averages = Averages(manifest.schema, manifest.memory.averaging)

    def newest(windows):
        return averages.advance(averages.blank[None], np.zeros(len(windows), PLACE), windows)[:, 0]

    whole = newest(windows)
    np.testing.assert_allclose(whole, [plain_signals(manifest, w) for w in windows], atol=1e-4)
    for column, centre in enumerate(manifest.memory.averaging.centres):
        resting = windows.copy()
        resting[..., column] = centre
        np.testing.assert_equal(newest(resting), whole * signals.without[column])


def test_huge_values_leave_the_memory_sound():
    features = {"a": Number(), "b": Angle(), "c": Number(scale="log")}
    model = Model(toy_bundle(schema_with(features=features), memory=True), "onnxruntime")
    wild = [
        ("a", 10 * at, 3e38 * (-1) ** at, 3e38 * (-1) ** at, 3e38 / 1e75 ** (at % 2))
        for at in range(8)
    ]
    calm = [("a", 10 * at, 5, 5, 5) for at in range(8, 12)]
    answers = answer(model, wild + calm, **EXTRAS)
    assert answers.status[2:].tolist() == [Status.UNFAMILIAR] * 8 + [Status.OK] * 2
    np.testing.assert_allclose(answers.probabilities[2:].sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_evidence_that_overflows_makes_only_its_own_row_invalid(bad):
    model = remembering()
    windowed = Tracker(model).push([("", updates_of(steady("a", 8)))])
    outputs = model.infer(windowed.inputs)
    outputs["evidence"][2, 1, 3] = bad
    answers = windowed.explain(model, windowed.remember(model, outputs), outputs, **EXTRAS)
    assert answers.status[2:].tolist() == [0, 0, Status.INVALID, 0, 0, 0]


@pytest.mark.parametrize("trust", [0, 1, 100])
def test_the_strongest_evidence_cannot_underflow_the_belief(trust):
    cycle = np.full((len(LABELS),) * 2, 1e-40) + np.roll(np.eye(len(LABELS)), 1, axis=1)
    transitions = tuple(map(tuple, cycle.tolist()))
    model = remembering(gathered=(100, 100), trust=trust, hazard=1e-50, transitions=transitions)
    windowed = Tracker(model).push([("", updates_of(steady("a", 50)))])
    outputs = model.infer(windowed.inputs)
    outputs["evidence"] *= 1e30
    probabilities = windowed.remember(model, outputs).probabilities
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)


def test_absolute_on_an_angle_changes_no_window():
    features = SCHEMA.features | {"heading": Angle(absolute=True)}
    absolute = msgspec.structs.replace(SCHEMA, features=features)
    assert absolute != SCHEMA
    assert absolute.windowing() == SCHEMA.windowing()
