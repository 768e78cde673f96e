"""Simulated tracks, and networks of the standard sizes, which alone decide speed."""

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.simulator import simulate
from cloud_trainer.data.tracks import read_training
from cloud_trainer.generator.codec import Codec
from cloud_trainer.generator.unet import UNet
from cloud_trainer.settings import Settings


def simulated_examples() -> Examples:
    return read_training(simulate(500), None, Settings().max_windows).examples


def untrained_teachers(codec: Codec, members: int) -> UNet:
    return UNet(
        members, codec.shape, len(codec.one_hots), codec.start_width, Settings().teachers.width
    )
