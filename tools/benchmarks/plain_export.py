"""Write FOLDER/model.iderdl, and FOLDER/plain.onnx: its recognizer in the textbook form.

The bundle has no memory, so that it does the same work as the baselines.
"""

import sys
from pathlib import Path

import torch

from cloud_trainer.data.folds import make_folds
from cloud_trainer.export.bundling import start_bundle, typical_values
from cloud_trainer.export.graphs import to_onnx
from cloud_trainer.fitting.run import Run
from cloud_trainer.generator.codec import Codec
from cloud_trainer.generator.student import Generator, new_student
from cloud_trainer.novelty.discriminator import Contrast, Discriminator, Magnitudes, Telling
from cloud_trainer.novelty.distance import fit_distance
from cloud_trainer.novelty.train import Novelty
from cloud_trainer.recognizer.calibration import Scaling
from cloud_trainer.recognizer.network import ShippedRecognizer
from cloud_trainer.recognizer.train import TrainingSet, train_recognizer
from cloud_trainer.settings import Settings
from edge_runtime.bundle import write_bundle
from edge_runtime.bundle.manifest import GENERATOR, RECOGNIZER, Manifest, PlausibleSets
from tests.support.textbook import TextbookRecognizer
from tools.benchmarks.models import simulated_examples, untrained_teachers


def export(folder: Path) -> None:
    examples = simulated_examples()
    settings = Settings()
    network = train_recognizer(Run(), TrainingSet.real(examples), settings.recognizer, steps=200)
    summaries = network.encoder(examples.windows).brief().T
    any_contrast = Contrast(summaries, examples.labels == 0, examples.weights())
    scale = Telling(any_contrast, settings.novelty.features, Magnitudes)
    units = Discriminator(scale, settings.novelty.width)
    units.requires_grad_(False).with_limit(100)  # untrained, it costs as much and finds nothing
    novelty = Novelty(fit_distance(examples, make_folds(examples, 3, 0)), [units])
    codec = Codec(examples)
    student = new_student(untrained_teachers(codec, 1))
    unscaled = Scaling(1.0, torch.zeros(len(examples.names)))
    modules = {
        RECOGNIZER: ShippedRecognizer(network, unscaled, novelty),
        GENERATOR: Generator(student, codec, settings.student.sampling_steps),
    }
    manifest = Manifest(
        schema=examples.schema,
        labels=examples.names,
        plausible=PlausibleSets(coverage=settings.coverage, threshold=0.05),
        typical=typical_values(examples),
        simulated=True,
    )
    folder.mkdir(parents=True, exist_ok=True)
    bundling = start_bundle(Run(), manifest, modules, examples)
    write_bundle(bundling(), folder / "model.iderdl")
    textbook = TextbookRecognizer(examples.schema, network)
    plain = to_onnx(textbook, {"windows": examples.windows[:8]}, ["probabilities"])
    (folder / "plain.onnx").write_bytes(plain)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
