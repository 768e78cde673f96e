import math

import pytest
import torch

from cloud_trainer.generator.diffusion import add_noise, trace_path
from cloud_trainer.generator.student import new_student
from cloud_trainer.generator.unet import UNet
from tools.benchmarks.generation import sample_ancestral, sample_ddim

MEAN, SPREAD = 2.0, 0.5


def exact_v(x, t):
    """The best denoiser of a normal distribution."""
    alpha, sigma = math.cos(math.pi * t / 2), math.sin(math.pi * t / 2)
    scaled = (x - alpha * MEAN) / ((alpha * SPREAD) ** 2 + sigma**2)
    return alpha * sigma * scaled - sigma * (MEAN + alpha * SPREAD**2 * scaled)


@pytest.mark.parametrize(
    "sampler", [sample_ancestral, sample_ddim, lambda v, x: list(trace_path(v, x, 12))[-1]]
)
def test_each_sampler_recovers_a_normal_distribution(sampler):
    samples = sampler(exact_v, torch.randn(10_000))
    assert float(samples.mean()) == pytest.approx(MEAN, abs=0.03)
    assert float(samples.std()) == pytest.approx(SPREAD, rel=0.06)


def test_the_last_time_is_pure_noise():
    x_0, eps = torch.randn(2, 1, 3, 4)
    x_t, v = add_noise(x_0, torch.ones(1), eps)
    torch.testing.assert_close((x_t, v), (eps, -x_0))


def test_a_stack_computes_what_its_members_do_alone():
    stack, alone = UNet(3, (5, 4), 3, 2, 8), UNet(1, (5, 4), 3, 2, 8)
    inputs = (
        torch.randn(3, 7, 5, 4),
        torch.rand(3, 7),
        torch.randint(3, (3, 7)),
        torch.randn(3, 7, 2),
    )
    alone.load_state_dict({name: weight[1:2] for name, weight in stack.state_dict().items()})
    torch.testing.assert_close(stack(*inputs)[0][1:2], alone(*(part[1:2] for part in inputs))[0])
    assert new_student(stack).width == 4


@pytest.mark.parametrize(("shape", "width"), [((6, 12), 32), ((1024, 4), 32), ((12, 40), 8)])
def test_a_networks_size_is_known_before_it_is_made(shape, width):
    size = UNet(1, shape, 7, 2 * shape[1], width).size
    assert UNet.size_of(shape, 7, width) == pytest.approx(size, rel=0.15)
