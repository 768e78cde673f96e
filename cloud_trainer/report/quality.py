"""What a run measured about its bundle. The manifest holds it, and the report shows it."""

from collections.abc import Sequence

from msgspec import Struct
from torch import Tensor

from cloud_trainer.cross_validation import CommitteeValidation
from cloud_trainer.data.dataset import Directions, Examples
from cloud_trainer.data.folds import Fold
from cloud_trainer.data.sequences import Sequences
from cloud_trainer.fitting.run import Run
from cloud_trainer.generator.fidelity import Fidelity, measure_fidelity
from cloud_trainer.generator.memorisation import Memorisation
from cloud_trainer.generator.train import TrainedGenerator, hold_out_pieces
from cloud_trainer.look_ahead.scores import AheadScores
from cloud_trainer.look_ahead.train import TrainedLookAhead
from cloud_trainer.memory.train import TrainedMemory
from cloud_trainer.metrics import Difference, Scores, balanced_accuracy, changes_per_100, score
from cloud_trainer.novelty.train import TrainedNovelty
from cloud_trainer.recognizer.calibration import Calibration, Validated, equal_prior
from cloud_trainer.report.advice import gain_from_doubling


class MemberQuality(Struct, frozen=True):
    weight: float
    balanced_accuracy: float


class RecognizerQuality(Struct, frozen=True):
    """Of whole windows, each on its own. All out of fold."""

    trained_on: str
    directions: Directions
    committee: dict[str, MemberQuality]
    committee_balanced_accuracy: float
    temperature: float
    scores: Scores


class MemoryQuality(Struct, frozen=True):
    """Of the answers that tracks get. All out of fold."""

    scores: Scores
    changes: float  # of the answer, in 100
    true_changes: float


class GeneratorQuality(Struct, frozen=True):
    fidelity: Fidelity
    memorisation: Memorisation
    retrained: bool


class UnlabelledQuality(Struct, frozen=True):
    groups: int
    unlike_share: float  # of their tracks, those that are mostly `unfamiliar`


class Quality(Struct, frozen=True):
    groups: int
    folds: int
    unlabelled: UnlabelledQuality | None
    doubling: Difference  # what the second half of the labelled groups added, to a quick forest
    memory: MemoryQuality | None  # None where it was not trained, as for the last two
    recognizer: RecognizerQuality
    generator: GeneratorQuality | None
    look_ahead: AheadScores | None


def measure_quality(
    run: Run,
    folds: Sequence[Fold],
    generator: TrainedGenerator | None,
    committee: CommitteeValidation,
    calibration: Calibration,
    novelty: TrainedNovelty,
    memory: TrainedMemory | None,
    look_ahead: TrainedLookAhead | None,
) -> Quality:
    examples = folds[0].examples

    def rate(predictions: Tensor) -> float:
        return balanced_accuracy(predictions.argmax(1), examples.labels)

    recognizer = RecognizerQuality(
        trained_on=f"real and {'generated' if generator else 'jittered'} windows",
        directions=examples.directions,
        committee={
            name: MemberQuality(committee.weights[name], rate(log_probs))
            for name, log_probs in committee.log_probs.items()
        },
        committee_balanced_accuracy=rate(committee.probabilities),
        temperature=calibration.scaling.temperature,
        scores=scores_of(calibration.validated),
    )
    return Quality(
        groups=len(examples.groups.unique()),
        folds=len(folds),
        unlabelled=_of_unlabelled(novelty),
        doubling=gain_from_doubling(novelty.labelled, run.seed),
        memory=memory_quality(memory.validated) if memory else None,
        recognizer=recognizer,
        generator=_of_generator(run, generator, examples) if generator else None,
        look_ahead=look_ahead.scores if look_ahead else None,
    )


def scores_of(answers: Validated) -> Scores:
    examples = answers.examples
    columns = (answers.probabilities, answers.plausible, examples.labels, examples.groups)
    probabilities, plausible, labels, groups = (part[examples.labels >= 0] for part in columns)
    prior = equal_prior(examples.names)
    return score(probabilities, plausible, labels, groups, examples.names, prior)


def memory_quality(answers: Validated) -> MemoryQuality:
    assert isinstance(answers.examples, Sequences)
    labels = answers.examples.labels
    tracks = answers.examples.tracks()[labels >= 0]
    changes = changes_per_100(answers.probabilities.argmax(1)[labels >= 0], tracks)
    return MemoryQuality(scores_of(answers), changes, changes_per_100(labels[labels >= 0], tracks))


def _of_unlabelled(novelty: TrainedNovelty) -> UnlabelledQuality | None:
    if novelty.familiar is None:
        return None
    return UnlabelledQuality(len(novelty.familiar.groups.unique()), novelty.unlike_share)


def _of_generator(run: Run, trained: TrainedGenerator, examples: Examples) -> GeneratorQuality:
    training, held_out = hold_out_pieces(examples)
    run.reseed("fidelity")
    generated = trained.generator.sample(held_out.labels)
    fidelity = measure_fidelity(generated, held_out, training)
    return GeneratorQuality(fidelity, trained.memorisation, trained.retrained)
