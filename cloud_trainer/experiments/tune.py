"""`tune`: a search over the recognizer's settings, on validation folds."""

import logging
from itertools import repeat
from statistics import fmean
from typing import Any

import msgspec
import optuna
from torch.nn import functional as F

from cloud_trainer.cross_validation import train_in_fold, validate_committee
from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.folds import Fold, make_folds
from cloud_trainer.directions import with_proven_directions
from cloud_trainer.fitting.run import Run, start_run
from cloud_trainer.metrics import balanced_accuracy
from cloud_trainer.recognizer.train import TrainingSet
from cloud_trainer.settings import RecognizerSettings, Settings, with_overrides
from edge_runtime.errors import TrainingError

FIRST_FOLDS = 2  # after which a poor trial is given up
TIE_BREAK = 1e-3  # of the log loss, which tells apart settings of equal accuracy
SIZES = {
    "temporal-graph": {
        "temporal_blocks": [1, 2, 3],
        "channels": [8, 16, 32],
        "thresholds": [96, 192, 384],
        "nodes": [2, 4, 8],
        "node_width": [16, 24, 32],
        "heads": [1, 2, 4],
    },
    "bigru-attention": {"recurrent_width": [16, 32, 64]},
}

log = logging.getLogger(__name__)


def search(examples: Examples, settings: Settings, trials: int, seed: int) -> Settings:
    """The best of `trials` settings. The first is `settings` itself, so it is never worse."""
    folds = make_folds(examples, settings.folds, seed)
    tried: dict[int, Settings] = {}
    with start_run(seed) as started, started.side_by_side(len(folds)) as shared_run:
        run = shared_run.single_process()
        folds = with_proven_directions(folds, seed)
        committee = validate_committee(run, folds, settings)

        def objective(trial: optuna.Trial) -> float:
            changes = _suggest(trial, settings) if trial.number else {}
            candidate = tried[trial.number] = with_overrides(settings, {"recognizer": changes})
            scores = []
            for some in (slice(FIRST_FOLDS), slice(FIRST_FOLDS, None)):
                sizes = repeat(candidate.recognizer)
                scores += run.each(_merit_in_fold, folds[some], committee.synthetic[some], sizes)
                trial.report(fmean(scores), some.start or 0)
                if trial.should_prune():
                    raise optuna.TrialPruned
            log.info("trial %d of %d: %.2f%%", trial.number + 1, trials, 100 * fmean(scores))
            return fmean(scores)

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, 1)
        study.optimize(objective, trials - 1, catch=TrainingError)
    log.info("trial %d validated best", study.best_trial.number + 1)
    return tried[study.best_trial.number]


def as_toml(settings: Settings) -> bytes:
    """A file for `--settings`. TOML has no word for None, so an unset key is left out."""

    def without_unset(table: dict[str, Any]) -> dict[str, Any]:
        return {
            key: without_unset(value) if isinstance(value, dict) else value
            for key, value in table.items()
            if value is not None
        }

    return msgspec.toml.encode(without_unset(msgspec.to_builtins(settings)))


def _merit_in_fold(run: Run, fold: Fold, data: TrainingSet, settings: RecognizerSettings) -> float:
    held_out = fold.held_out()
    log_probs = train_in_fold(run, fold, data, settings).predict(held_out.windows)
    loss = float(F.nll_loss(log_probs, held_out.labels))
    return balanced_accuracy(log_probs.argmax(1), held_out.labels) - TIE_BREAK * loss


def _suggest(trial: optuna.Trial, settings: Settings) -> dict[str, Any]:
    sizes = SIZES[settings.recognizer.architecture]
    return {
        "learning_rate": trial.suggest_float("learning_rate", 1e-3, 2e-2, log=True),
        "weight_decay": trial.suggest_float("weight_decay", 1e-3, 0.3, log=True),
        **{name: trial.suggest_categorical(name, choices) for name, choices in sizes.items()},
    }
