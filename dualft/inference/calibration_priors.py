"""The calibrators that apply without validation rows, and that a fit to a few dozen rows stays close to.

`python -m benchmarks.calibration_priors` fits the constants of this module.
"""

from dataclasses import astuple, dataclass, replace

import numpy as np

from dualft.inference.calibration import DEFAULT_PRIOR_PRECISION, ConfidenceCalibration, LogisticCalibrator

_DEFAULT_CALIBRATOR = LogisticCalibrator()


@dataclass(frozen=True)
class CalibrationPrior:
    """A Gaussian prior of each calibrator of `ConfidenceCalibration`.

    Args:
        frame: The mean of the frame calibrator.
        slot: The mean of the slot calibrator.
        intent: The mean of the intent calibrator.
        precision: The inverse variance of `logit_weight`, `z_score_weight` and `bias`.
    """

    frame: LogisticCalibrator = _DEFAULT_CALIBRATOR
    slot: LogisticCalibrator = _DEFAULT_CALIBRATOR
    intent: LogisticCalibrator = _DEFAULT_CALIBRATOR
    precision: tuple[float, float, float] = DEFAULT_PRIOR_PRECISION

    def apply(self, calibration: ConfidenceCalibration) -> ConfidenceCalibration:
        """Replace the calibrators of `calibration` by the prior means."""
        return replace(
            calibration, frame_calibrator=self.frame, slot_calibrator=self.slot, intent_calibrator=self.intent
        )


TAGGER_PRIOR_PRECISION = (50.0, 20.0, 3.0)

# A tagger fits a small training set perfectly, so the fewer its rows, the more overconfident it is.
SMALL_TRAINING_ROW_COUNT = 300
SMALL_TAGGER_PRIOR = CalibrationPrior(
    frame=LogisticCalibrator(0.59, 0.30, -1.16),
    slot=LogisticCalibrator(0.52, 0.21, -0.46),
    intent=LogisticCalibrator(0.74, 0.0, -0.89),
    precision=TAGGER_PRIOR_PRECISION,
)
LARGE_TRAINING_ROW_COUNT = 5000
LARGE_TAGGER_PRIOR = CalibrationPrior(precision=TAGGER_PRIOR_PRECISION)


def select_calibration_prior(has_tagger: bool, training_row_count: int | None) -> CalibrationPrior:
    """Return the prior of a parser. A tagger's is interpolated in the logarithm of `training_row_count`."""
    if not has_tagger or not training_row_count:
        return CalibrationPrior()
    log_row_counts = np.log([SMALL_TRAINING_ROW_COUNT, LARGE_TRAINING_ROW_COUNT])
    weight = np.interp(np.log(training_row_count), log_row_counts, [0, 1])

    def interpolate(small: LogisticCalibrator, large: LogisticCalibrator) -> LogisticCalibrator:
        parameters = (1 - weight) * np.array(astuple(small)) + weight * np.array(astuple(large))
        return LogisticCalibrator(*parameters.tolist())

    return CalibrationPrior(
        frame=interpolate(SMALL_TAGGER_PRIOR.frame, LARGE_TAGGER_PRIOR.frame),
        slot=interpolate(SMALL_TAGGER_PRIOR.slot, LARGE_TAGGER_PRIOR.slot),
        intent=interpolate(SMALL_TAGGER_PRIOR.intent, LARGE_TAGGER_PRIOR.intent),
        precision=TAGGER_PRIOR_PRECISION,
    )
