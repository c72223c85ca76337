"""Confidence calibration and the fallback threshold, on synthetic scores with a known ground truth."""

import json
import math

import numpy as np
import pytest
from scipy.special import expit

from dualft import Frame, Slot
from dualft.inference.calibrated_parser import compute_slot_probabilities
from dualft.inference.calibration import FallbackThreshold, LogisticCalibrator
from dualft.inference.tuned_settings import TunedSettings
from dualft.metrics.confidence import compute_calibration_error
from dualft.protocols import Candidate


def sample_overconfident_predictions(row_count, seed):
    """Return (probabilities, z_scores, in_scope_probabilities, is_correct). Each logit is three times the true one."""
    rng = np.random.default_rng(seed)
    true_logits = rng.normal(1.5, 1.2, row_count)
    is_correct = rng.random(row_count) < expit(true_logits)
    return expit(3 * true_logits), np.zeros(row_count), np.ones(row_count), is_correct


@pytest.mark.parametrize(("row_count", "max_error"), [(2000, 0.025), (30, 0.08)])
def test_fit_corrects_overconfidence(row_count, max_error):
    probabilities, z_scores, _, is_correct = sample_overconfident_predictions(5000, seed=0)
    errors = []
    for seed in range(1, 11):
        calibrator = LogisticCalibrator().fit(*sample_overconfident_predictions(row_count, seed))
        errors.append(compute_calibration_error(calibrator(probabilities, z_scores), is_correct))
    assert np.mean(errors) < max_error < compute_calibration_error(probabilities, is_correct)


@pytest.mark.parametrize("is_correct", [True, False])
def test_fit_on_one_class_stays_uncertain_and_monotonic(is_correct):
    probabilities, z_scores, in_scope_probabilities, _ = sample_overconfident_predictions(30, seed=0)
    calibrator = LogisticCalibrator().fit(probabilities, z_scores, in_scope_probabilities, [is_correct] * 30)
    low, middle, high = calibrator(np.array([0.05, 0.5, 0.99]), 0)
    assert 0.001 < low < middle < high < 0.999
    assert middle < 0.9


def test_compute_slot_probabilities_counts_each_occurrence_of_a_repeated_slot():
    slot = Slot("to", "Oslo")
    repeated = Candidate(Frame("flight", [slot, slot]), math.log(0.5), (math.log(0.75), math.log(0.5)))
    single = Candidate(Frame("flight", [slot]), math.log(0.3), (0.0,))
    # The probability outside the beam is 0.2. The first slot's score claims (0.75 - 0.5) / (1 - 0.5) of it.
    assert compute_slot_probabilities(repeated, [repeated, single]) == pytest.approx([0.8 + 0.2 * 0.5, 0.5])


def test_suggest_returns_highest_threshold_that_rejects_at_most_five_percent():
    correct_confidences = [0.12, 0.33, 0.42, 0.47] + [0.93] * 75
    incorrect_confidences = [0.2, 0.44, 0.6, 0.99]
    is_correct = [True] * len(correct_confidences) + [False] * len(incorrect_confidences)
    threshold = FallbackThreshold.suggest(correct_confidences + incorrect_confidences, is_correct)
    assert threshold.value == 0.45
    assert threshold.false_rejection_rate == pytest.approx(100 * 3 / 79)
    assert threshold.error_detection_rate is None
    assert threshold.format_rejections() == "3 of 79 correct frames (4%) and 2 of 4 incorrect frames"


@pytest.mark.parametrize(
    ("incorrect_count", "expected_suffix"),
    [
        (0, ""),
        (1, " and 1 of 1 incorrect frames"),
        (19, " and 19 of 19 incorrect frames"),
        (20, " and 20 of 20 incorrect frames (100%)"),
    ],
)
def test_format_summary_omits_percentages_of_few_rows(incorrect_count, expected_suffix):
    confidences = [0.4, 0.9, 0.9] + [0.1] * incorrect_count
    is_correct = [True] * 3 + [False] * incorrect_count
    settings = TunedSettings(threshold=FallbackThreshold.from_predictions(0.5, confidences, is_correct))
    reloaded = TunedSettings.from_dict(json.loads(json.dumps(settings.to_dict())))
    expected = f"A fallback threshold of 0.5 would reject 1 of 3 correct frames{expected_suffix}."
    assert reloaded.format_summary() == [expected]
