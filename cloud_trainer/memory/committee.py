"""A committee with memory, and the small network that learns from it."""

from collections.abc import Callable

import torch
from msgspec import structs
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor
from torch.nn import functional as F

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.dataset import balanced_weights, effective_count
from cloud_trainer.data.sequences import Sequences, mean_by
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import sampler
from cloud_trainer.memory.network import MemoryNetwork, Tamed, TrackEncoder
from cloud_trainer.memory.rows import draw_rows, rows_of
from cloud_trainer.pseudo_labels.members import probabilities_of
from cloud_trainer.settings import MemorySettings

FEW_GROUPS = 4  # of each label
ASKED_PER_ROW = 2  # of each kind, for each row that the committee learns
MOST_SWAPPED = 0.6  # of a row's features
INITIAL_SAMPLE = 5000
SHARPENING = 2  # of the committee's answer to a piece of an unlabelled track
MEMBER_WIDTH = 128
MEMBER_NOISE = 0.3  # on the scaled features
MEMBER_DROPOUT = 0.1
WEIGHT_DECAY = 0.05
MIN_PROBABILITY = 2e-3  # so that no member has a veto


def train_memory_network(
    run: Run,
    real: Sequences,
    encoder: TrackEncoder,
    settings: MemorySettings,
    unlabelled: Sequences | None = None,
) -> MemoryNetwork:
    """The committee learns the true labels, and the network its answers away from the data too.

    On the rows that it has learnt, a committee only repeats their labels. Of an `unlabelled` track
    it is surer than of any one row, so each row gets its answer to all the rows around it.
    """
    run.reseed("memory rows")
    count = len(real.names)
    # Made-up airframes stand in for missing groups, and only blur what many real ones show.
    scarcity = FEW_GROUPS * count / effective_count(real.groups, real.weights())
    known, origins, _ = draw_rows(real, encoder, settings.rows, strength=min(1, scarcity**0.5))
    labels = real.labels[origins]
    far = draw_rows(real, encoder, ASKED_PER_ROW * settings.rows, strength=1).features
    asked = torch.cat([far, _with_swaps(known.repeat(ASKED_PER_ROW, 1))])
    made_up_count = len(asked)
    if unlabelled is not None and (unlabelled.labels < 0).all():
        unlabelled = None
    if unlabelled is not None:
        others = rows_of(unlabelled, unlabelled, encoder, ASKED_PER_ROW * settings.rows)
        asked = torch.cat([asked, others.features])

    def ask_trees() -> list[Tensor]:
        return _ask_trees(known, labels, asked, count, settings.trees, run.seed)

    member = _train_member(run, known, F.one_hot(labels, count), settings)
    by_trees = run.cached("memory-trees", ask_trees, known, labels, asked)
    logits = (torch.stack([*by_trees, member.predict_proba(asked)]) + MIN_PROBABILITY).log().mean(0)
    if unlabelled is not None:
        run.reseed("self-training")
        pieces = unlabelled.pieces(real.steady_length())[others.origins]
        pooled = SHARPENING * mean_by(pieces, logits[made_up_count:])
        weights = balanced_weights(pooled.argmax(1), unlabelled.groups[others.origins])
        drawn = sampler(weights, len(weights))()
        asked[made_up_count:] = others.features[drawn]
        logits[made_up_count:] = pooled[drawn]
    return train_small_network(run, "memory", asked, logits.softmax(1), settings)


def _with_swaps(features: Tensor) -> Tensor:
    """Each row with some of its features from another."""
    swapped = torch.rand_like(features) < MOST_SWAPPED * torch.rand(len(features), 1)
    return features[torch.randperm(len(features))].where(swapped, features)


def _ask_trees(
    known: Tensor, labels: Tensor, asked: Tensor, count: int, trees: int, seed: int
) -> list[Tensor]:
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
        classifier.fit(known.numpy(), labels.numpy()).set_params(n_jobs=1)
        answers.append(probabilities_of(classifier, asked, count))
    return answers


def _train_member(
    run: Run, features: Tensor, targets: Tensor, settings: MemorySettings
) -> MemoryNetwork:
    """It reads every feature, under noise, and is wider than the network that ships."""
    run.reseed("memory-member")
    tamed = Tamed(features[torch.randperm(len(features))[:INITIAL_SAMPLE]])
    scaled = tamed(features.T).T
    network = MemoryNetwork(tamed, features.shape[1], MEMBER_WIDTH, targets.shape[1])

    def logits(inputs: Tensor) -> Tensor:
        noised = inputs + MEMBER_NOISE * torch.randn_like(inputs)
        is_kept = torch.rand_like(inputs) > MEMBER_DROPOUT  # torch's dropout is thrice as slow
        return network.logits(noised * is_kept / (1 - MEMBER_DROPOUT))

    briefly = structs.replace(settings, steps=max(1, settings.steps // 2))
    _fit(run, "memory-member", network, logits, scaled, targets.float(), briefly)
    return network


def train_small_network(
    run: Run, stage: str, features: Tensor, targets: Tensor, settings: MemorySettings
) -> MemoryNetwork:
    """`targets` are probabilities."""
    run.reseed(stage)
    sample = torch.randperm(len(features))[:INITIAL_SAMPLE]
    network = MemoryNetwork.small(features[sample], targets[sample], settings)
    _fit(run, stage, network, network, features, targets, settings)
    return network


def _fit(
    run: Run,
    stage: str,
    network: MemoryNetwork,
    logits: Callable[[Tensor], Tensor],
    table: Tensor,
    targets: Tensor,
    settings: MemorySettings,
) -> None:
    network.to(run.device)
    table = table.contiguous().to(run.device)
    targets = targets.to(run.device)

    def loss() -> Tensor:
        rows = torch.randint(len(table), (settings.batch,), device=run.device)
        return F.cross_entropy(logits(table[rows].T.contiguous()).T, targets[rows])

    steps, rate = settings.steps, settings.learning_rate
    fit(run, stage, network, loss, steps=steps, learning_rate=rate, weight_decay=WEIGHT_DECAY)
    network.requires_grad_(False)
