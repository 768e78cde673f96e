"""A committee with memory, and the small network that learns from it."""

from typing import NamedTuple

import torch
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor
from torch.nn import functional as F

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.sequences import Sequences, as_other_airframes, made_up
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import sampler
from cloud_trainer.memory.averages import averages_along
from cloud_trainer.memory.network import MIN_PROBABILITY, MemoryNetwork, TrackEncoder
from cloud_trainer.pseudo_labels.members import probabilities_of
from cloud_trainer.settings import MemorySettings
from edge_runtime.bundle.manifest import Averaging

JOINED = 0.5  # of made-up stretches follow another
REAL_SHARE = 0.25  # of the rows, beside the made-up ones
MADE_UP_PER_ROW = 3  # windows made up for each that is drawn, since neighbours are much alike
MEMBER_WIDTH = 128
MEMBER_NOISE = 0.3  # on the scaled features
MEMBER_DROPOUT = 0.1
WEIGHT_DECAY = 0.05


class Rows(NamedTuple):
    features: Tensor  # [n, features]
    labels: Tensor  # [n]


def train_memory_network(
    run: Run,
    real: Sequences,
    encoder: TrackEncoder,
    averaging: Averaging,
    settings: MemorySettings,
    limit: int,
) -> MemoryNetwork:
    """The committee learns some rows' labels, and the network its answers to twice as many.

    `limit` is the most windows to make up at once.
    """
    run.reseed("memory rows")
    drawn = _draw_rows(real, encoder, averaging, 2 * settings.rows, limit)
    taught = torch.randperm(len(drawn.labels))[: settings.rows]
    known = Rows(drawn.features[taught], drawn.labels[taught])
    labels = len(real.names)

    def ask_trees() -> list[Tensor]:
        return _ask_trees(known, drawn.features, labels, settings.trees, run.seed)

    member = _train(run, "memory-member", known.features, F.one_hot(known.labels, labels), settings)
    answers = [*run.cached("memory-trees", ask_trees, drawn), member.predict_proba(drawn.features)]
    targets = (torch.stack(answers) + MIN_PROBABILITY).log().mean(0).softmax(1)
    return _train(run, "memory", drawn.features, targets, settings)


def _draw_rows(
    real: Sequences, encoder: TrackEncoder, averaging: Averaging, count: int, limit: int
) -> Rows:
    def draw(sequences: Sequences, count: int) -> Rows:
        rows = sampler(sequences.weights(), count)()
        averages = averages_along(sequences, averaging)[rows]
        return Rows(encoder.table(sequences.windows[rows], averages), sequences.labels[rows])

    real_count = int(REAL_SHARE * count)
    invented = as_other_airframes(made_up(real, min(MADE_UP_PER_ROW * count, limit), JOINED))
    parts = [draw(real, real_count), draw(invented, count - real_count)]
    return Rows._make(map(torch.cat, zip(*parts, strict=True)))


def _ask_trees(known: Rows, asked: Tensor, labels: int, trees: int, seed: int) -> list[Tensor]:
    boosted = boosted_trees(
        seed,
        n_estimators=trees,
        num_leaves=10,
        learning_rate=min(0.3, 9 / trees),
        colsample_bytree=0.25,
        reg_lambda=1,
        extra_trees=True,
    ).set_params(min_child_samples=30, max_bin=63)
    extra = ExtraTreesClassifier(
        trees,
        max_features=0.15,
        min_samples_leaf=5,
        random_state=seed,
        n_jobs=torch.get_num_threads(),
    )
    answers = []
    for classifier in (boosted, extra):
        classifier.fit(known.features.numpy(), known.labels.numpy()).set_params(n_jobs=1)
        answers.append(probabilities_of(classifier, asked, labels))
    return answers


def _train(
    run: Run, stage: str, features: Tensor, targets: Tensor, settings: MemorySettings
) -> MemoryNetwork:
    """On true labels it is a member: wider, trained for less time, and under noise."""
    is_member = not targets.is_floating_point()
    run.reseed(stage)
    width = MEMBER_WIDTH if is_member else settings.width
    network = MemoryNetwork(features, targets.shape[1], width)
    scaled = network.scaled(features.T).T.contiguous().to(run.device)
    targets = targets.float().to(run.device)
    network.to(run.device)

    def loss() -> Tensor:
        rows = torch.randint(len(scaled), (settings.batch,), device=run.device)
        inputs = scaled[rows]
        if is_member:
            inputs = F.dropout(inputs + MEMBER_NOISE * torch.randn_like(inputs), MEMBER_DROPOUT)
        return F.cross_entropy(network.logits(inputs.T).T, targets[rows])

    steps = max(1, settings.steps // 2) if is_member else settings.steps
    rate = settings.learning_rate
    fit(run, stage, network, loss, steps=steps, learning_rate=rate, weight_decay=WEIGHT_DECAY)
    return network.requires_grad_(False)
