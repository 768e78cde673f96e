from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_trainer.data.dataset import Directions
from cloud_trainer.fitting.run import Run
from cloud_trainer.pseudo_labels.sources import jitter
from cloud_trainer.recognizer.bigru import BiGruAttention
from cloud_trainer.recognizer.layers import TemporalBlock
from cloud_trainer.recognizer.network import Recognizer
from cloud_trainer.recognizer.signals import Encoder
from cloud_trainer.recognizer.train import TrainingSet, train_recognizer
from cloud_trainer.settings import RecognizerSettings
from edge_runtime.features import Features
from tests.support.textbook import TextbookRecognizer
from tests.support.training import (
    FEATURES,
    TINY,
    examples_of,
    simulated_examples,
    small_schema,
    small_tracks,
)


@pytest.mark.parametrize(
    "directions",
    [Directions(), Directions(("heading",), ("heading",), (("azimuth", "heading"),))],
)
def test_the_fast_form_equals_the_textbook_form(directions):
    examples = replace(simulated_examples(), directions=directions)
    network = train_recognizer(Run(), TrainingSet.real(examples), TINY.recognizer, 30)
    windows = examples.windows[::10]
    textbook = TextbookRecognizer(examples.schema, network)
    torch.testing.assert_close(network(windows).softmax(1), textbook(windows), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["temporal-graph", "bigru-attention"])
def test_a_recognizer_built_from_sizes_alone_loads_trained_weights(architecture):
    examples = examples_of(small_tracks())
    sizes = RecognizerSettings(architecture=architecture, batch=64)
    trained = train_recognizer(Run(), TrainingSet.real(examples), sizes, 5)
    blank = Recognizer(examples.schema, examples.directions, 3, sizes)
    blank.load_state_dict(trained.state_dict())
    assert torch.equal(blank.predict(examples.windows), trained.predict(examples.windows))


def test_a_temporal_block_does_not_see_later_steps():
    block, x = TemporalBlock(13, 3, 8), torch.randn(13, 3, 5)
    altered = torch.cat([x[:9], torch.randn(4, 3, 5)])
    assert torch.equal(block(x)[:9], block(altered)[:9])
    assert not torch.equal(block(x)[9], block(altered)[9])


def test_the_unrolled_gru_equals_torchs():
    ours, theirs = BiGruAttention(3, 4), torch.nn.GRU(3, 4, bidirectional=True)
    for direction, suffix in enumerate(["_l0", "_l0_reverse"]):
        getattr(theirs, f"weight_ih{suffix}").data = ours.from_input.weight.data.chunk(2)[direction]
        getattr(theirs, f"weight_hh{suffix}").data = ours.from_state.data[direction]
        getattr(theirs, f"bias_ih{suffix}").data.zero_()
        getattr(theirs, f"bias_hh{suffix}").data.zero_()
    steps = torch.randn(6, 3, 5)
    torch.testing.assert_close(ours.states(steps).mT, theirs(steps.mT)[0])


def test_359_to_1_is_a_turn_of_2_degrees_in_any_turn():
    encoder = Encoder(small_schema(2, ["course"]), Directions(("course",), ("course",)))
    signals = encoder(torch.tensor([[[359.0], [1.0]], [[-1.0], [721.0]]]))
    assert signals.changes.flatten().tolist() == [2, 2]
    assert torch.equal(*signals.summary().T)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    window=st.sampled_from([1, 2, 5, 13]),
    features=st.lists(st.sampled_from(list(FEATURES)), min_size=1, unique=True),
    architecture=st.sampled_from(["temporal-graph", "bigru-attention"]),
)
def test_any_schema_and_extreme_values_give_finite_answers(window, features, architecture):
    examples = examples_of(small_tracks(rows=window), small_schema(window, features))
    jittered = jitter(examples.schema, examples.windows)
    assert (
        not Features(examples.schema.features.values())
        .out_of_bounds(jittered.flatten(0, 1).numpy())
        .any()
    )
    sizes = RecognizerSettings(architecture=architecture, thresholds=16)
    network = Recognizer(examples.schema, examples.directions, 3, sizes)
    network.initialise(examples.windows, examples.labels)
    extremes = torch.tensor([0.0, 1e-38, 3e38])[torch.randint(3, examples.windows.shape)]
    assert network(torch.cat([jittered, extremes])).isfinite().all()


@pytest.mark.parametrize("architecture", ["temporal-graph", "bigru-attention"])
def test_each_architecture_learns(architecture):
    training, fresh = examples_of(small_tracks()), examples_of(small_tracks(seed=1))
    sizes = RecognizerSettings(architecture=architecture, batch=64)
    network = train_recognizer(Run(), TrainingSet.real(training), sizes, 80)
    assert (network.predict(fresh.windows).argmax(1) == fresh.labels).float().mean() > 0.95
