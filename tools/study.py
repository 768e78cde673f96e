"""The figures of docs/accuracy.md that `cloud-trainer evaluate` does not give, as JSON.

usage: python -m tools.study BUNDLE TRAINING_DATA TEST_DATA [FEATURE FACTOR]

FEATURE is multiplied by FACTOR, as a wrong unit would do, to see how much becomes `unfamiliar`.
"""

import sys
from dataclasses import replace

import msgspec
import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.folds import Fold, make_folds
from cloud_trainer.data.sequences import Sequences
from cloud_trainer.data.tracks import Tracks, read_test, resample
from cloud_trainer.directions import with_proven_directions
from cloud_trainer.experiments.compare import Row, peer_answers, score_row
from cloud_trainer.generator.fidelity import MAX_WINDOWS, Fidelity, measure_fidelity
from cloud_trainer.novelty.distance import fit_distance
from cloud_trainer.settings import Settings
from edge_runtime import Model, read_bundle
from edge_runtime.answers import Status
from edge_runtime.arrays import Floats, Ints
from edge_runtime.bundle.manifest import GENERATOR, Manifest


def fidelity(model: Model, training: Examples, test: Examples) -> Fidelity | None:
    if GENERATOR not in model.manifest.models:
        return None
    noise = torch.randn(len(test), *model.manifest.models[GENERATOR].inputs["noise"].shape)
    outputs = model.run(GENERATOR, {"noise": noise.numpy(), "label": test.labels.int().numpy()})
    return measure_fidelity(torch.from_numpy(outputs["windows"]), test, training)


def confidence_lost(model: Model, windows: Floats) -> dict[str, float]:
    """The mean fall in a whole window's answer when one feature is given its typical value."""
    answers = model.recognize(windows, reasons=1)
    answered = answers.probabilities.argmax(1)
    rows = np.arange(len(windows))

    def fall(features: Ints) -> float:
        altered = windows.copy()
        altered[rows, :, features] = np.array(model.manifest.typical)[features, None]
        falls = answers.probabilities - model.recognize(altered).probabilities
        return float(falls[rows, answered].mean())

    assert answers.reasons is not None
    at_random = np.random.default_rng(0).integers(windows.shape[2], size=len(windows))
    return {"top reason": fall(answers.reasons[:, 0]), "random feature": fall(at_random)}


def unfamiliar_in_another_unit(model: Model, windows: Floats, feature: str, factor: float) -> float:
    altered = windows.copy()
    altered[..., list(model.manifest.schema.features).index(feature)] *= factor
    return float((model.recognize(altered).status == Status.UNFAMILIAR).mean())


def left_out_auroc(training: Examples, test: Examples, label: int) -> float:
    """How well the novelty score, fitted without a label, finds it among the test windows."""
    rest = training[training.labels != label]
    names = rest.names[:label] + rest.names[label + 1 :]
    rest = replace(rest, names=names, labels=rest.labels - (rest.labels > label).long())
    novelty = fit_distance(rest, make_folds(rest, 5, 0))
    return float(roc_auc_score(test.labels == label, novelty(novelty.encoder(test.windows))))


def peer_scores(folds: list[Fold], sequences: Sequences, test: Sequences) -> dict[str, Row]:
    answers = peer_answers(folds, sequences, test, seed=0)
    return {name: score_row(name, answered, [test]) for name, answered in answers}


def tracks_of(path: str, manifest: Manifest) -> Tracks:
    table = read_test(path, manifest.schema, manifest.labels)
    return resample(table, manifest.schema, manifest.change_limits)


def main(
    bundle: str, training_data: str, test_data: str, feature: str = "", factor: str = "1"
) -> None:
    torch.manual_seed(0)
    with Model(read_bundle(bundle)) as model:
        settings = Settings()
        known = tracks_of(training_data, model.manifest)
        folds = make_folds(known.training_examples(settings.max_windows), settings.folds, 0)
        folds = with_proven_directions(folds, 0)
        training = folds[0].examples
        sequences = known.sequences(training.groups.unique(), settings.max_windows)
        test = tracks_of(test_data, model.manifest)
        sample = test.test_examples().subsample(MAX_WINDOWS)
        windows = sample.windows.numpy()
        labels = enumerate(model.manifest.labels)
        figures = {
            "peers": peer_scores(folds, sequences, test.test_sequences()),
            "fidelity": fidelity(model, training, sample),
            "confidence lost": confidence_lost(model, windows),
            "AUROC when left out": {
                name: left_out_auroc(training, sample, i) for i, name in labels
            },
        }
        if feature:
            unfamiliar = unfamiliar_in_another_unit(model, windows, feature, float(factor))
            figures["unfamiliar in another unit"] = unfamiliar
    print(msgspec.json.format(msgspec.json.encode(figures)).decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
