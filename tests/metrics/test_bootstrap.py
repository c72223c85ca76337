import tracemalloc

import pytest

from dualft.metrics.bootstrap import SufficientStatistics, compute_paired_differences, compute_percentage


def build_accuracy_statistics(correct_count, row_count):
    row_statistics = [(1, 1)] * correct_count + [(0, 1)] * (row_count - correct_count)
    return SufficientStatistics(row_statistics, lambda sums: {"accuracy": compute_percentage(*sums)})


def test_interval_matches_binomial_interval_and_is_deterministic():
    statistics = build_accuracy_statistics(correct_count=800, row_count=1000)
    half_width = 100 * 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    assert statistics.compute_intervals()["accuracy"] == pytest.approx((80 - half_width, 80 + half_width), abs=0.3)
    assert statistics.compute_intervals() == statistics.compute_intervals()


def test_paired_difference_is_significant_despite_overlapping_intervals():
    baseline = build_accuracy_statistics(correct_count=500, row_count=1000)
    improved = build_accuracy_statistics(correct_count=515, row_count=1000)
    _, baseline_upper_bound = baseline.compute_intervals()["accuracy"]
    assert baseline_upper_bound > improved.compute_scores()["accuracy"]

    difference = compute_paired_differences(baseline, improved)["accuracy"]
    assert difference.delta == pytest.approx(1.5)
    assert difference.is_significant
    assert difference.interval[0] > 0
    assert compute_paired_differences(baseline, baseline)["accuracy"].interval == (0, 0)


def test_compute_intervals_uses_bounded_memory_for_100_000_rows():
    statistics = build_accuracy_statistics(correct_count=50_000, row_count=100_000)
    tracemalloc.start()
    lower_bound, upper_bound = statistics.compute_intervals()["accuracy"]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 49.5 < lower_bound < 50 < upper_bound < 50.5
    assert peak_bytes < 20e6
