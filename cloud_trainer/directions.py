"""Which of an angle's accidents of place the recognizer may see. It is blind to the others.

A runway's heading, the side of a traffic pattern and the wind all differ from site to site. A few
groups from one site agree on them, and so validation alone would let them through.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

from torch import Tensor

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.dataset import Directions, Examples, effective_count
from cloud_trainer.data.folds import Fold, out_of_fold
from cloud_trainer.fitting.sampling import sample_within
from cloud_trainer.pseudo_labels.members import OnSummaries
from edge_runtime.features import Angle

MANY_GROUPS = 30
STANDARD_ERRORS = 2.0  # by which the gain over the groups must exceed 0
DECISIVE_GAIN = 0.25  # of the loss; where labels are left and right turns, a few groups show it
TRIAL_WINDOWS = 8000
TRIAL_TREES = 30
MIN_PROBABILITY = 0.02  # so that no single window decides


def with_proven_directions(folds: Sequence[Fold], seed: int) -> list[Fold]:
    examples = replace(folds[0].examples, directions=prove_directions(folds, seed))
    return [replace(fold, examples=examples) for fold in folds]


def prove_directions(folds: Sequence[Fold], seed: int) -> Directions:
    """What the schema declares, and each other cue that helps boosted trees on held-out groups.

    A separation of two angles turns with the site if both do, so many groups need not prove it.
    """
    examples = sample_within(folds[0].examples.subsample(TRIAL_WINDOWS))
    has_many = effective_count(examples.groups, examples.weights()) >= MANY_GROUPS
    angles = {
        name: kind for name, kind in examples.schema.features.items() if isinstance(kind, Angle)
    }
    separations = tuple(combinations(angles, 2)) if has_many else ()
    given = examples.directions | Directions(separations=separations)
    trials = [Directions(handed=(name,)) for name, kind in angles.items() if not kind.absolute]
    if has_many:
        undeclared = [name for name, kind in angles.items() if kind.absolute is None]
        trials += [Directions(absolute=(name,), handed=(name,)) for name in undeclared]
    if not trials:
        return given

    @cache
    def losses(cue: Directions) -> Tensor:
        return _losses(replace(examples, directions=given | cue), folds, seed)

    proven = given
    decisive = DECISIVE_GAIN * float(losses(Directions()) @ examples.weights())
    for cue in trials:
        # A direction brings the side of turn with it, and gets no credit for that.
        gains = losses(Directions(handed=cue.absolute)) - losses(cue)
        gain, error = _mean_over_groups(gains, examples)
        if gain > (STANDARD_ERRORS * error if has_many else decisive):
            proven |= cue
    return proven


def _losses(examples: Examples, folds: Sequence[Fold], seed: int) -> Tensor:
    """[n]; each window's log loss, under trees that never saw its group."""
    folds = [split for fold in folds if (split := fold.of(examples)).is_held_out.any()]
    answers = []
    for fold in folds:
        trees = boosted_trees(seed, n_estimators=TRIAL_TREES, num_leaves=8, colsample_bytree=0.5)
        member = OnSummaries(trees, TRIAL_WINDOWS).fit(fold.training())
        answers.append(member.predict_proba(fold.held_out().windows))
    right = out_of_fold(folds, answers).gather(1, examples.labels[:, None])[:, 0]
    return -(right + MIN_PROBABILITY).log()


def _mean_over_groups(values: Tensor, examples: Examples) -> tuple[float, float]:
    """The weighted mean, and its standard error where only the groups are independent."""
    weights = examples.weights()
    mean = values @ weights
    return float(mean), float(examples.groups.bincount(weights * (values - mean)).norm())
