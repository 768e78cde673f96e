"""Naive Bayes with a learnt weight on each feature. On scarce data it can beat trees."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from edge_runtime.arrays import Floats, Ints

BINS = 20
BLUR = 0.6  # in bins
PRIOR_WINDOWS = 0.5  # of the pooled data, added to each label
SPARSITY = 0.012
INNER_FOLDS = 20


class WeightedNaiveBayes:
    """A smoothed histogram for each label and feature. Sparse weights discount the repeats."""

    def fit(self, x: Floats, labels: Ints, weights: Floats, groups: Ints) -> "WeightedNaiveBayes":
        # Mostly by rank, but partly by value, so that the gap between two humps gets bins too.
        ranks = np.linspace(0, 1, 101)
        self.quantiles = np.quantile(x, ranks, axis=0)
        low, high = self.quantiles[[1, -2]]
        by_value = ((self.quantiles - low) / np.where(high > low, high - low, 1)).clip(0, 1)
        self.places = (0.7 * ranks[:, None] + 0.3 * by_value) * (BINS - 1)

        bins = self._bins(x, np.arange(x.shape[1]))
        self.classes_ = np.unique(labels)
        truth = (labels[:, None] == self.classes_).astype(np.float32)
        mass = truth * (weights * len(x) / weights.sum()).astype(np.float32)[:, None]  # [n, labels]
        self.counts = np.tensordot(mass, bins, (0, 0)) + PRIOR_WINDOWS * bins.mean(0) + 1e-4

        # The weights are learnt on evidence from histograms that have not seen the window's group.
        evidence = np.empty((len(x), *self.counts.shape[:2]), np.float32)
        folds = np.unique(groups, return_inverse=True)[1] % INNER_FOLDS
        for fold in np.unique(folds):
            rows = folds == fold
            own_counts = np.tensordot(mass[rows], bins[rows], (0, 0))
            evidence[rows] = _evidence(bins[rows], self.counts - own_counts)
        evidence -= evidence.mean(1, keepdims=True)
        self.feature_weights = _weigh_features(evidence, mass)
        return self

    def predict_proba(self, x: Floats) -> Floats:
        used = np.flatnonzero(self.feature_weights > 0)
        evidence = _evidence(self._bins(x, used), self.counts[:, used])
        probabilities: Floats = softmax(evidence @ self.feature_weights[used], 1)
        return probabilities

    def _bins(self, x: Floats, features: Ints) -> Floats:
        """[n, features, bins]: each value, spread over the bins near it."""
        places = np.empty((len(x), len(features), 1), np.float32)
        for column, feature in enumerate(features):
            knots = self.quantiles[:, feature]
            places[:, column, 0] = np.interp(x[:, feature], knots, self.places[:, feature])
        distances = (places - np.arange(BINS, dtype=np.float32)) / BLUR
        bins: Floats = softmax(np.maximum(-0.5 * distances**2, -30), -1)
        return bins


def _evidence(bins: Floats, counts: Floats) -> Floats:
    """[n, labels, features]: the log-likelihood of each value under each label."""
    counts = np.maximum(counts, 1e-4)  # [labels, features, bins]
    densities = counts / counts.sum(-1, keepdims=True)
    likelihoods = bins.transpose(1, 0, 2) @ densities.transpose(1, 2, 0)  # [features, n, labels]
    evidence: Floats = np.log(likelihoods).transpose(1, 2, 0)
    return evidence


def _weigh_features(evidence: Floats, mass: Floats) -> Floats:
    count, _, features = evidence.shape

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        log_p = log_softmax(evidence @ weights.astype(np.float32), 1)
        error = np.exp(log_p) * mass.sum(1, keepdims=True) - mass
        loss = -(log_p * mass).sum(dtype=float) / count + SPARSITY * weights.sum()
        return loss, np.tensordot(error, evidence, 2).astype(float) / count + SPARSITY

    start = np.full(features, 0.1)
    bounds = [(0, 3)] * features
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"maxiter": 80})
    return np.asarray(best.x)
