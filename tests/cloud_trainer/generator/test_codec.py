from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud_trainer.data.features import wrap
from cloud_trainer.generator.categories import CategoryChain
from cloud_trainer.generator.codec import Codec
from cloud_trainer.generator.corrections import RoughnessCorrection, ScoreCorrection, roughness
from cloud_trainer.generator.levels import relative_angles, smooth_quantiles
from cloud_trainer.generator.resolution import Resolution
from cloud_trainer.generator.whitening import Whitening
from edge_runtime.features import Features
from tests.support.training import FEATURES, examples_of, small_schema, small_tracks


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    window=st.sampled_from([1, 2, 5, 6, 13, 48]),
    features=st.lists(st.sampled_from(list(FEATURES)), min_size=1, unique=True),
    scale=st.sampled_from([1.0, 100.0]),
)
def test_decoding_undoes_encoding_and_any_latent_obeys_the_schema(window, features, scale):
    examples = examples_of(small_tracks(rows=window), small_schema(window, features))
    codec = Codec(examples)
    decoded = codec.decode(codec.encode(examples.windows, examples.labels), examples.labels)
    error = wrap(decoded - examples.windows).abs() / (1 + examples.windows.abs())
    assert error.quantile(0.9) < 2e-3

    made = codec.decode(scale * torch.randn(len(examples), *codec.shape), examples.labels).detach()
    assert made.isfinite().all()
    assert (
        not Features(examples.schema.features.values())
        .out_of_bounds(made.flatten(0, 1).numpy())
        .any()
    )
    if "mode" in features:
        assert set(made[..., features.index("mode")].unique().tolist()) <= {1.0, 2.0}
    if "fixed" in features:
        assert (made[..., features.index("fixed")] == 7).all()


def test_a_turn_through_north_is_two_degrees_a_step_in_encoding_and_generation():
    examples = examples_of(small_tracks())
    codec = Codec(examples)
    changes = codec.split(examples.windows, examples.labels)[1]
    assert (changes[..., -1] - 2).abs().max() < 0.4
    courses = codec.decode(torch.randn(len(examples), *codec.shape), examples.labels)[..., 2]
    assert wrap(courses.diff()).abs().max() < 3
    assert wrap(courses).abs().max() < 12
    assert courses.min() < 1
    assert 359 < courses.max() < 360


def test_both_humps_of_a_feature_are_kept():
    examples = examples_of(small_tracks(per_label=100))
    codec, labels = Codec(examples), examples.labels.repeat(5)
    heights = codec.decode(torch.randn(len(labels), *codec.shape), labels)[:, 0, 0]
    low, high = float((heights < 1000).float().mean()), float((heights > 8500).float().mean())
    assert low == pytest.approx(0.5, abs=0.1)
    assert low + high > 0.93


def test_an_angle_is_taken_relative_to_one_that_it_follows_and_to_no_other():
    bearing, unrelated = 360 * torch.rand(2, 500, 1)
    following = bearing + 180 * torch.randint(2, (500, 1)) + 3 * torch.randn(500, 1)
    matrix = relative_angles(torch.stack([following, unrelated, bearing], -1), 0)
    assert matrix.tolist() == [[1, 0, 0], [0, 1, 0], [-1, 0, 1]]


@pytest.mark.parametrize(("steps", "size"), [(1, 2), (6, 2), (13, 5)])
def test_a_category_comes_back_exactly_and_noise_changes_it_as_seldom(steps, size):
    torch.manual_seed(0)
    labels = torch.arange(4000) % 2
    jumps = torch.rand(4000, steps) < torch.tensor([0.02, 0.3])[labels, None]
    values = (jumps * torch.randint(size, jumps.shape)).cumsum(1).remainder(size).float()
    chain = CategoryChain(values, size, labels, 2)
    assert (chain.decode(chain.encode(values, labels), labels) == values).float().mean() > 0.999
    made = chain.decode(torch.randn(4000, steps), labels)
    for own in (labels == 0, labels == 1):
        rates = [int((each[own].diff() != 0).sum()) for each in (made, values)]
        assert rates[0] == pytest.approx(rates[1], rel=0.3)


@pytest.mark.parametrize("steps", [6, 150])
def test_whitening_takes_out_a_relation_between_features_and_noise_gets_it_back(steps):
    torch.manual_seed(0)
    first, other = torch.randn(2, 3000, steps)
    values = torch.stack([first, 0.95 * first + 0.31 * other], -1)
    whitening = Whitening(values)
    white = whitening.encode(values)
    torch.testing.assert_close(whitening.decode(white), values, atol=1e-4, rtol=0)
    assert white.prod(-1).mean() < 0.5
    assert whitening.decode(torch.randn_like(values)).prod(-1).mean() > 0.85


def test_a_few_levels_give_quantiles_without_spikes_that_reach_past_them():
    levels = torch.randn(40, 1, generator=torch.Generator().manual_seed(0))
    [quantiles] = smooth_quantiles(levels)
    assert quantiles.diff().min() > quantiles.diff().median() / 4
    assert quantiles[0] < levels.min() < levels.max() < quantiles[-1]


@pytest.mark.parametrize("step", [0.0, 0.01, 25.0, 64.0])
def test_a_features_grid_is_found_and_none_is_made_up(step):
    torch.manual_seed(0)
    values = 100 + (step or 1) * torch.randn(300, 12, 1).cumsum(1)
    values = (values / step).round() * step if step else values
    resolution = Resolution(values, small_schema(12, ["height"]))
    assert resolution.steps.tolist() == pytest.approx([step])
    assert not resolution.has_two.any()


def test_plateaus_and_a_grid_that_only_some_windows_have_come_back_exactly():
    torch.manual_seed(0)
    examples = examples_of(small_tracks(per_label=100), small_schema(features=["height"]))
    moves = torch.randn(examples.windows.shape) * (torch.rand(examples.windows.shape) < 0.5)
    heights = 5000 * torch.rand(len(moves), 1, 1) + 60 * moves.cumsum(1)
    heights[::2] = (heights[::2] / 25).round() * 25
    codec = Codec(replace(examples, windows=heights))
    latents = codec.encode(heights, examples.labels)
    decoded = codec.decode(latents + 0.05 * torch.randn_like(latents), examples.labels)
    assert (decoded.diff(dim=1)[heights.diff(dim=1) == 0].abs() < 1e-3).all()
    assert (decoded[::2] % 25 == 0).all()
    assert (decoded[1::2] % 25 == 0).float().mean() < 0.1


def test_a_correction_makes_each_labels_scores_standard_normal_again():
    labels = torch.arange(40_000) % 2
    scores = torch.randn(40_000, 2) * torch.tensor([0.8, 1.0]) + 0.3 * labels[:, None]
    corrected = ScoreCorrection(scores, labels, 2)(scores, labels).reshape(-1, 4)
    torch.testing.assert_close(corrected.mean(0), torch.zeros(4), atol=0.02, rtol=0)
    torch.testing.assert_close(corrected.std(0), torch.ones(4), atol=0.03, rtol=0)


def test_evenly_rough_windows_become_as_calm_and_as_wild_as_their_labels_real_ones():
    labels = torch.arange(8000) % 2
    sizes = (torch.randn(8000, 1, 1) - labels[:, None, None]).exp()
    real, made = sizes * torch.randn(8000, 5, 2), torch.randn(8000, 5, 2)
    correct = RoughnessCorrection((roughness(made), labels), (roughness(real), labels), 2)
    corrected = correct(made, labels)
    assert torch.equal(corrected.sign(), made.sign())
    shares = torch.tensor([0.05, 0.5, 0.95])
    for own in (labels == 0, labels == 1):
        got, wanted = (roughness(side[own]).quantile(shares, 0) for side in (corrected, real))
        torch.testing.assert_close(got, wanted, atol=0.1, rtol=0)
