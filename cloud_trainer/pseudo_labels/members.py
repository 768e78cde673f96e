"""The models that sit on the committee, behind one protocol."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import torch
from torch import Tensor

from cloud_trainer.boosting import boosted_trees
from cloud_trainer.data.dataset import Examples
from cloud_trainer.fitting.sampling import in_chunks
from cloud_trainer.pseudo_labels.convolutions import RandomConvolutions
from cloud_trainer.pseudo_labels.naive_bayes import WeightedNaiveBayes
from cloud_trainer.recognizer.signals import Encoder
from cloud_trainer.settings import CommitteeSettings

ROWS_PER_THREAD = 4096
MIN_PROBABILITY = 1e-4  # so that no member has a veto


class Member(Protocol):
    def fit(self, examples: Examples) -> "Member":
        """Learn from examples that have every label, and return itself."""

    def predict_proba(self, windows: Tensor) -> Tensor:
        """[n, labels] for raw windows, [n, steps, features]."""


Committee = dict[str, Callable[[Tensor], Tensor]]  # each fitted member's `predict_proba`
LogProbs = dict[str, Tensor]  # each member's, [n, labels]


class OnSummaries:
    """A classifier in scikit-learn's style that reads the brief summaries of windows."""

    def __init__(self, classifier: Any, max_windows: int) -> None:
        self.classifier = classifier
        self.max_windows = max_windows

    def fit(self, examples: Examples) -> "OnSummaries":
        examples = examples.subsample(self.max_windows)
        self.encoder = Encoder(examples.schema, examples.directions)
        self.labels = len(examples.names)
        x = self._summarise(examples.windows).numpy()
        labels = examples.labels.numpy()
        weights = examples.weights().numpy() * len(examples)
        if isinstance(self.classifier, WeightedNaiveBayes):
            self.classifier.fit(x, labels, weights, examples.groups.numpy())
        else:
            self.classifier.fit(x, labels, sample_weight=weights)
            # Sharing out rows instead keeps the order of every sum, and so the result, fixed.
            self.classifier.set_params(n_jobs=1)
        return self

    def predict_proba(self, windows: Tensor) -> Tensor:
        def predict(part: Tensor) -> Tensor:
            return probabilities_of(self.classifier, self._summarise(part), self.labels)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.cat(list(pool.map(predict, windows.split(ROWS_PER_THREAD))))

    def _summarise(self, windows: Tensor) -> Tensor:
        """[n, summaries]."""
        return in_chunks(lambda part: self.encoder(part).brief().T, windows.device, windows)


def probabilities_of(classifier: Any, x: Tensor, labels: int) -> Tensor:
    """[n, labels], with 0 for any label that the classifier never saw."""
    probabilities = torch.zeros(len(x), labels)
    seen = torch.from_numpy(classifier.classes_)
    probabilities[:, seen] = torch.from_numpy(classifier.predict_proba(x.numpy()))[
        :, : len(seen)
    ].float()
    return probabilities


def new_members(settings: CommitteeSettings, seed: int) -> dict[str, Member]:
    """All but the recognizer, unfitted."""
    boosted = boosted_trees(
        seed,
        n_estimators=settings.trees,
        num_leaves=8,
        colsample_bytree=0.25,
        reg_lambda=0.1,
        extra_trees=True,
    )
    return {
        "boosted trees": OnSummaries(boosted, settings.windows),
        "weighted naive Bayes": OnSummaries(WeightedNaiveBayes(), settings.windows),
        "random convolutions": RandomConvolutions(settings.windows, seed),
    }


def member_log_probs(committee: Committee, windows: Tensor) -> LogProbs:
    return {name: (ask(windows) + MIN_PROBABILITY).log() for name, ask in committee.items()}
