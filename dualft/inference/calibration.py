"""Confidence calibration: map the scores of a parse to the probability that it is correct.

    confidence = P(in scope) * sigmoid(logit_weight * logit(p) + z_score_weight * z + bias)

p is the probability of the parse after reranking. z is the z-score of its per-word joint likelihood (see
`JointLikelihoodScorer`) relative to held-out rows. P(in scope) follows from the utterance's embedding (see
`SimilarityDetector`), or else from z.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

# A lower bound that keeps logarithms and quotients finite.
MIN_PROBABILITY = 1e-300
# With fewer rows, one row changes a percentage by more than 5 points.
MIN_ROWS_FOR_PERCENTAGE = 20

# P(in scope | z) is a sigmoid with this midpoint and slope.
_OUT_OF_SCOPE_Z_SCORE = -3.0
_IN_SCOPE_SLOPE = 2.0
# In nats per word. Rows generated from a few templates vary less, which would make any new wording an outlier.
_MIN_LIKELIHOOD_STD = 0.8

# The features of `LogisticCalibrator` are clipped to these ranges.
_MAX_LOGIT = 10.0
_MAX_PROBABILITY = 0.5 + 0.5 * np.tanh(_MAX_LOGIT / 2)
_MIN_Z_SCORE = -6.0
_MAX_Z_SCORE = 3.0
# Both are for (logit_weight, z_score_weight, bias). A few dozen rows move the bias, but hardly move the weights.
DEFAULT_PRIOR_PRECISION = (25.0, 10.0, 1.0)
_PARAMETER_BOUNDS = [(0.1, None), (0, None), (None, None)]

_CANDIDATE_THRESHOLDS = tuple(step / 20 for step in range(1, 20))
_MAX_FALSE_REJECTION_PROBABILITY = 0.05


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _compute_features(probabilities: ArrayLike, z_scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the clipped logits and z-scores. `np.clip` is avoided because its overhead dominates on small arrays."""
    clipped_probabilities = np.minimum(np.maximum(probabilities, 1 - _MAX_PROBABILITY), _MAX_PROBABILITY)
    logits = np.log(clipped_probabilities / (1 - clipped_probabilities))
    clipped_z_scores = np.minimum(np.maximum(z_scores, _MIN_Z_SCORE), _MAX_Z_SCORE)
    return logits, clipped_z_scores


def compute_in_scope_probability(z_scores: ArrayLike) -> np.ndarray:
    """Return P(in scope | z) for each z-score."""
    return sigmoid(_IN_SCOPE_SLOPE * (np.asarray(z_scores) - _OUT_OF_SCOPE_Z_SCORE))


@dataclass(frozen=True)
class LogisticCalibrator:
    """Estimates P(correct | in scope). The defaults are the prior mean: a fine-tuned model is overconfident."""

    logit_weight: float = 0.65
    z_score_weight: float = 0.2
    bias: float = 0.0

    def __call__(self, probabilities: ArrayLike, z_scores: ArrayLike) -> np.ndarray:
        logits, clipped_z_scores = _compute_features(probabilities, z_scores)
        return sigmoid(self.logit_weight * logits + self.z_score_weight * clipped_z_scores + self.bias)

    def fit(
        self,
        probabilities: ArrayLike,
        z_scores: ArrayLike,
        in_scope_probabilities: ArrayLike,
        is_correct: Sequence[bool],
        precision: Sequence[float] = DEFAULT_PRIOR_PRECISION,
    ) -> Self:
        """Fit a logistic regression under a Gaussian prior whose mean is this calibrator.

        `logit_weight` stays positive, to preserve rankings.
        """
        from scipy.optimize import minimize

        if len(is_correct) == 0:
            return self
        logits, clipped_z_scores = _compute_features(probabilities, z_scores)
        features = np.column_stack([logits, clipped_z_scores, np.ones(len(is_correct))])
        prior_mean = np.array(astuple(self))
        in_scope = np.asarray(in_scope_probabilities)

        def compute_loss(parameters: np.ndarray) -> float:
            calibrated_logits = features @ parameters
            # For a correct row, P(in scope) is a constant factor of the likelihood, so it is omitted.
            correct_losses = np.logaddexp(0, -calibrated_logits)
            # An incorrect row is either out of scope, or in scope and misparsed.
            misparse_probabilities = np.exp(-np.logaddexp(0, calibrated_logits))
            incorrect_losses = -np.log(1 - in_scope + in_scope * misparse_probabilities + MIN_PROBABILITY)
            prior_loss = np.array(precision) @ (parameters - prior_mean) ** 2 / 2
            return float(np.where(is_correct, correct_losses, incorrect_losses).sum() + prior_loss)

        solution = minimize(compute_loss, prior_mean, bounds=_PARAMETER_BOUNDS)
        return type(self)(*solution.x.tolist())

    def to_dict(self) -> dict[str, float]:
        """Serialize under the keys of tuning.json."""
        return {"slope": self.logit_weight, "lean": self.z_score_weight, "shift": self.bias}

    @classmethod
    def from_dict(cls, content: dict[str, float]) -> Self:
        return cls(logit_weight=content["slope"], z_score_weight=content["lean"], bias=content["shift"])


@dataclass(frozen=True)
class ConfidenceCalibration:
    """The fitted parameters of `CalibratedParser`.

    Args:
        mean: The mean joint likelihood of the parses of held-out rows, in nats per word.
        std: Its standard deviation.
        frame_calibrator: Calibrates the probability of a whole frame.
        slot_calibrator: Calibrates the probability of one slot.
        intent_calibrator: Calibrates the probability of the intent.
    """

    mean: float
    std: float
    frame_calibrator: LogisticCalibrator = LogisticCalibrator()
    slot_calibrator: LogisticCalibrator = LogisticCalibrator()
    intent_calibrator: LogisticCalibrator = LogisticCalibrator()

    @classmethod
    def from_likelihoods(cls, likelihoods: Sequence[float]) -> Self:
        """Estimate `mean` and `std`, and keep the default calibrators."""
        std = max(float(np.std(likelihoods)), _MIN_LIKELIHOOD_STD)
        return cls(mean=float(np.mean(likelihoods)), std=std)

    def compute_z_score(self, likelihoods: np.ndarray) -> np.ndarray:
        return (likelihoods - self.mean) / self.std

    def to_dict(self) -> dict[str, Any]:
        """Serialize under the keys of tuning.json."""
        return {
            "usual": self.mean,
            "spread": self.std,
            "frame": self.frame_calibrator.to_dict(),
            "slot": self.slot_calibrator.to_dict(),
            "intent": self.intent_calibrator.to_dict(),
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        intent_calibrator = LogisticCalibrator()
        if "intent" in content:
            intent_calibrator = LogisticCalibrator.from_dict(content["intent"])
        return cls(
            mean=content["usual"],
            std=content["spread"],
            frame_calibrator=LogisticCalibrator.from_dict(content["frame"]),
            slot_calibrator=LogisticCalibrator.from_dict(content["slot"]),
            intent_calibrator=intent_calibrator,
        )


def _compute_percentage(count: int, total: int) -> float | None:
    if total < MIN_ROWS_FOR_PERCENTAGE:
        return None
    return 100 * count / total


@dataclass(frozen=True)
class FallbackThreshold:
    """A confidence below which predictions are rejected, with its effect on evaluated rows.

    A rate over fewer than `MIN_ROWS_FOR_PERCENTAGE` rows is None. The counts are None if a checkpoint lacks them.

    Args:
        value: The threshold.
        false_rejection_rate: The percentage of correct predictions that it rejects.
        error_detection_rate: The percentage of incorrect predictions that it rejects.
    """

    value: float
    false_rejection_rate: float | None
    error_detection_rate: float | None
    correct_count: int | None = None
    rejected_correct_count: int | None = None
    incorrect_count: int | None = None
    rejected_incorrect_count: int | None = None

    @classmethod
    def from_predictions(cls, value: float, confidences: Sequence[float], is_correct: Sequence[bool]) -> Self:
        """Measure the effect of the threshold `value` on these predictions."""
        correct_mask = np.array(is_correct, dtype=bool)
        rejected_mask = np.array(confidences) < value
        correct_count = int(correct_mask.sum())
        incorrect_count = len(is_correct) - correct_count
        rejected_correct_count = int(rejected_mask[correct_mask].sum())
        rejected_incorrect_count = int(rejected_mask[~correct_mask].sum())
        return cls(
            value=value,
            false_rejection_rate=_compute_percentage(rejected_correct_count, correct_count),
            error_detection_rate=_compute_percentage(rejected_incorrect_count, incorrect_count),
            correct_count=correct_count,
            rejected_correct_count=rejected_correct_count,
            incorrect_count=incorrect_count,
            rejected_incorrect_count=rejected_incorrect_count,
        )

    @classmethod
    def suggest(cls, confidences: Sequence[float], is_correct: Sequence[bool]) -> Self:
        """Return the highest multiple of 0.05 that rejects a new correct prediction with probability at most 5%."""
        correct_confidences = np.array(confidences)[np.array(is_correct)]
        best_value = _CANDIDATE_THRESHOLDS[0]
        for value in _CANDIDATE_THRESHOLDS:
            rejected_count = (correct_confidences < value).sum()
            # As in conformal prediction, the new prediction counts as one more rejected row.
            if (rejected_count + 1) / (len(correct_confidences) + 1) <= _MAX_FALSE_REJECTION_PROBABILITY:
                best_value = value
        return cls.from_predictions(best_value, confidences, is_correct)

    def format_rejections(self) -> str:
        """Describe the rejected frames, as in "2 of 40 correct frames (5%) and 1 of 1 incorrect frames"."""
        groups = [
            ("correct", self.rejected_correct_count, self.correct_count, self.false_rejection_rate),
            ("incorrect", self.rejected_incorrect_count, self.incorrect_count, self.error_detection_rate),
        ]
        phrases = []
        for label, rejected_count, total, percentage in groups:
            if total:
                suffix = "" if percentage is None else f" ({percentage:.0f}%)"
                phrases.append(f"{rejected_count:,} of {total:,} {label} frames{suffix}")
        return " and ".join(phrases)

    def to_dict(self) -> dict[str, Any]:
        """Serialize under the keys of tuning.json and metrics.json."""
        return {
            "value": self.value,
            "costs": self.false_rejection_rate,
            "catches": self.error_detection_rate,
            "correct_count": self.correct_count,
            "rejected_correct_count": self.rejected_correct_count,
            "incorrect_count": self.incorrect_count,
            "rejected_incorrect_count": self.rejected_incorrect_count,
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        return cls(
            value=content["value"],
            false_rejection_rate=content["costs"],
            error_detection_rate=content["catches"],
            correct_count=content.get("correct_count"),
            rejected_correct_count=content.get("rejected_correct_count"),
            incorrect_count=content.get("incorrect_count"),
            rejected_incorrect_count=content.get("rejected_incorrect_count"),
        )
