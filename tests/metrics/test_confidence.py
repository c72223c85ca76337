import numpy as np
import pytest

from dualft.metrics.confidence import compute_auroc, compute_calibration_error, compute_coverage_curve


def test_calibration_error_matches_manual_computation():
    confidences = [1.0, 0.9, 0.25, 0.55]
    is_correct = [True, False, False, True]
    expected = (2 * abs(0.95 - 0.5) + abs(0.25 - 0) + abs(0.55 - 1)) / 4
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_auroc_and_coverage_curve_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    confidences = rng.integers(10, size=60) / 10
    is_correct = rng.random(60) < confidences

    differences = np.subtract.outer(confidences[is_correct], confidences[~is_correct])
    expected_auroc = np.mean(differences > 0) + np.mean(differences == 0) / 2
    assert compute_auroc(confidences, is_correct) == pytest.approx(expected_auroc)
    assert compute_auroc(confidences, [True] * 60) is None

    for threshold, coverage, accuracy in compute_coverage_curve(confidences, is_correct).T:
        is_accepted = confidences >= threshold
        assert coverage == pytest.approx(is_accepted.mean())
        assert accuracy == pytest.approx(is_correct[is_accepted].mean())
