"""Calibration and ranking metrics for confidence scores.

Each function takes the confidence of every prediction, from 0 to 1, and whether that prediction is correct.
"""

from collections.abc import Sequence

import numpy as np

NUM_CALIBRATION_BINS = 10


def compute_reliability_curve(confidences: Sequence[float], is_correct: Sequence[bool]) -> np.ndarray:
    """Return the mean confidence, accuracy and size of each non-empty equal-width bin, in shape `(3, num_bins)`."""
    bin_indices = np.minimum(np.array(confidences) * NUM_CALIBRATION_BINS, NUM_CALIBRATION_BINS - 1).astype(int)
    bin_sizes = np.bincount(bin_indices)
    confidence_sums = np.bincount(bin_indices, weights=confidences)
    correct_counts = np.bincount(bin_indices, weights=is_correct)
    is_non_empty = bin_sizes > 0
    bin_sizes = bin_sizes[is_non_empty]
    mean_confidences = confidence_sums[is_non_empty] / bin_sizes
    accuracies = correct_counts[is_non_empty] / bin_sizes
    return np.array([mean_confidences, accuracies, bin_sizes])


def compute_calibration_error(confidences: Sequence[float], is_correct: Sequence[bool]) -> float:
    """Return the expected calibration error, from 0 to 1: `|confidence - accuracy|` per bin, weighted by bin size."""
    mean_confidences, accuracies, bin_sizes = compute_reliability_curve(confidences, is_correct)
    return float(np.average(abs(mean_confidences - accuracies), weights=bin_sizes))


def compute_auroc(confidences: Sequence[float], is_correct: Sequence[bool]) -> float | None:
    """Return the probability that a correct prediction has a higher confidence than an incorrect one.

    A tie counts as one half. The result is None unless there are both correct and incorrect predictions.
    """
    confidence_array = np.array(confidences)
    correct_mask = np.array(is_correct, dtype=bool)
    correct_confidences = confidence_array[correct_mask]
    incorrect_confidences = np.sort(confidence_array[~correct_mask])
    pair_count = len(correct_confidences) * len(incorrect_confidences)
    if pair_count == 0:
        return None
    lower_count = np.searchsorted(incorrect_confidences, correct_confidences, side="left").sum()
    lower_or_equal_count = np.searchsorted(incorrect_confidences, correct_confidences, side="right").sum()
    return float((lower_count + lower_or_equal_count) / (2 * pair_count))


def compute_coverage_curve(confidences: Sequence[float], is_correct: Sequence[bool]) -> np.ndarray:
    """Return thresholds, coverages and accuracies, in shape `(3, num_thresholds)`.

    The thresholds are the distinct confidences in descending order. Coverage is the fraction of predictions whose
    confidence is at least the threshold, and accuracy is measured on those predictions.
    """
    negated_thresholds, threshold_indices, counts = np.unique(
        -np.array(confidences), return_inverse=True, return_counts=True
    )
    accepted_counts = counts.cumsum()
    correct_counts = np.bincount(threshold_indices, weights=is_correct).cumsum()
    coverages = accepted_counts / accepted_counts[-1]
    accuracies = correct_counts / accepted_counts
    return np.array([-negated_thresholds, coverages, accuracies])
