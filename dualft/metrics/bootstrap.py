"""Bootstrap confidence intervals and paired comparisons for corpus-level metrics.

Each metric is a function of per-row counts summed over the corpus. A resample is therefore a weighted sum, and
requires no rescoring of predictions.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

NUM_BOOTSTRAP_RESAMPLES = 1000
CONFIDENCE_LEVEL = 95  # In percent.
BOOTSTRAP_SEED = 0

# Both mappings are keyed by metric name. None means that the metric is undefined for the data.
type Scores = dict[str, float | None]
type Intervals = dict[str, Interval | None]
type Interval = tuple[float, float]


class SufficientStatistics:
    """The per-row counts from which one or more corpus-level metrics are computed.

    Args:
        row_statistics: The counts, of shape `(num_rows, num_statistics)`.
        compute_from_sums: Maps the column sums of `row_statistics` to scores.
    """

    def __init__(self, row_statistics: ArrayLike, compute_from_sums: Callable[[list[float]], Scores]) -> None:
        self.row_statistics = np.asarray(row_statistics, dtype=np.float64)
        self.compute_from_sums = compute_from_sums

    def compute_scores(self) -> Scores:
        """Compute the scores of the whole corpus."""
        return self.compute_from_sums(self.row_statistics.sum(axis=0).tolist())

    def iter_resampled_scores(self) -> Iterator[Scores]:
        """Yield the scores of each bootstrap resample, keeping one resample in memory at a time.

        The sampled indices depend only on the number of rows, so the resamples of equally long corpora are paired.
        """
        row_count = len(self.row_statistics)
        rng = np.random.default_rng(BOOTSTRAP_SEED)
        for _ in range(NUM_BOOTSTRAP_RESAMPLES):
            row_indices = rng.integers(row_count, size=row_count)
            row_weights = np.bincount(row_indices, minlength=row_count).astype(np.float64)
            # `einsum` is single-threaded, whereas `@` would dispatch each small product to the BLAS thread pool.
            sums = np.einsum("r,rc->c", row_weights, self.row_statistics)
            yield self.compute_from_sums(sums.tolist())

    def compute_intervals(self) -> Intervals:
        """Compute the percentile bootstrap interval of each score."""
        return _compute_percentile_intervals(list(self.iter_resampled_scores()))


@dataclass(frozen=True)
class ScoreDifference:
    """One metric of two systems on the same rows.

    Args:
        score_a: The score of the first system.
        score_b: The score of the second system.
        interval: The paired bootstrap interval of `score_b - score_a`.
    """

    score_a: float
    score_b: float
    interval: Interval

    @property
    def delta(self) -> float:
        """`score_b - score_a`."""
        return self.score_b - self.score_a

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes zero."""
        lower_bound, upper_bound = self.interval
        return not lower_bound <= 0 <= upper_bound


def compute_percentage(numerator: float, denominator: float) -> float | None:
    """Return `100 * numerator / denominator`, or None if `denominator` is zero."""
    if denominator == 0:
        return None
    return 100 * numerator / denominator


def compute_all_scores(all_statistics: Iterable[SufficientStatistics]) -> Scores:
    """Compute the scores of several metrics and merge them into one dict."""
    scores: Scores = {}
    for statistics in all_statistics:
        scores.update(statistics.compute_scores())
    return scores


def compute_all_intervals(all_statistics: Iterable[SufficientStatistics]) -> Intervals:
    """Compute the bootstrap intervals of several metrics and merge them into one dict."""
    intervals: Intervals = {}
    for statistics in all_statistics:
        intervals.update(statistics.compute_intervals())
    return intervals


def compute_paired_differences(
    statistics_a: SufficientStatistics, statistics_b: SufficientStatistics
) -> dict[str, ScoreDifference]:
    """Compare two systems on each metric that is defined for both. Their rows must be the same and in one order."""
    row_count_a = len(statistics_a.row_statistics)
    row_count_b = len(statistics_b.row_statistics)
    if row_count_a != row_count_b:
        raise ValueError(f"`statistics_a` has {row_count_a} rows and `statistics_b` has {row_count_b}; they must match")
    paired_resamples = zip(statistics_a.iter_resampled_scores(), statistics_b.iter_resampled_scores(), strict=True)
    deltas = [_compute_deltas(resample_a, resample_b) for resample_a, resample_b in paired_resamples]
    scores_a = statistics_a.compute_scores()
    scores_b = statistics_b.compute_scores()
    differences = {}
    for name, interval in _compute_percentile_intervals(deltas).items():
        score_a = scores_a[name]
        score_b = scores_b[name]
        if interval is not None and score_a is not None and score_b is not None:
            differences[name] = ScoreDifference(score_a, score_b, interval)
    return differences


def _compute_deltas(scores_a: Scores, scores_b: Scores) -> Scores:
    """Return `scores_b - scores_a` for each metric, or None where either is undefined."""
    deltas: Scores = {}
    for name, score_b in scores_b.items():
        score_a = scores_a[name]
        deltas[name] = None if score_a is None or score_b is None else score_b - score_a
    return deltas


def _compute_percentile_intervals(resamples: Sequence[Scores]) -> Intervals:
    """Compute each metric's interval over the resamples that define it. Slot F1, for example, requires a slot."""
    tail_percentage = (100 - CONFIDENCE_LEVEL) / 2
    intervals: Intervals = dict.fromkeys(resamples[0])
    for name in intervals:
        scores = [resample[name] for resample in resamples]
        defined_scores = [score for score in scores if score is not None]
        if defined_scores:
            lower_bound, upper_bound = np.percentile(defined_scores, [tail_percentage, 100 - tail_percentage]).tolist()
            intervals[name] = (lower_bound, upper_bound)
    return intervals
