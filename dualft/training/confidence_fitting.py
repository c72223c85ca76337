"""Fit the confidence calibration and the fallback threshold to the parses of validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dualft.frames import Frame, Row
from dualft.inference.builders import build_calibrated_parser, build_likelihood_scorer
from dualft.inference.calibrated_parser import CalibratedParser, ScopeEstimate, compute_slot_probabilities
from dualft.inference.calibration import ConfidenceCalibration, FallbackThreshold, LogisticCalibrator
from dualft.inference.calibration_priors import select_calibration_prior
from dualft.inference.components import InferenceModel
from dualft.inference.intent_ranking import compute_intent_probabilities
from dualft.metrics.nlu import find_slot_errors
from dualft.protocols import Candidate

# Fewer rows are too few to estimate the distribution of in-scope likelihoods.
MIN_CALIBRATION_ROWS = 25

type Beams = Sequence[list[Candidate[Frame]]]


@dataclass
class CalibrationExamples:
    """The inputs and the targets of one `LogisticCalibrator`, with one entry per prediction."""

    probabilities: list[float] = field(default_factory=list)
    z_scores: list[float] = field(default_factory=list)
    in_scope_probabilities: list[float] = field(default_factory=list)
    is_correct: list[bool] = field(default_factory=list)

    def add(self, probability: float, estimate: ScopeEstimate, is_correct: bool) -> None:
        self.probabilities.append(probability)
        self.z_scores.append(estimate.z_score)
        self.in_scope_probabilities.append(estimate.in_scope_probability)
        self.is_correct.append(is_correct)

    def fit(self, prior_mean: LogisticCalibrator, precision: Sequence[float]) -> LogisticCalibrator:
        return prior_mean.fit(
            self.probabilities, self.z_scores, self.in_scope_probabilities, self.is_correct, precision
        )


class ExamplesByCalibrator(NamedTuple):
    frame: CalibrationExamples
    slot: CalibrationExamples
    intent: CalibrationExamples


def fit_calibration(model: InferenceModel, rows: Sequence[Row], parses: Beams) -> ConfidenceCalibration:
    """Fit the maps from a frame's, slot's or intent's probability, and the likelihood's z-score, to its accuracy."""
    assert model.nlu is not None
    calibration = model.tuned_settings.calibrations.get("plain")
    if calibration is None or len(rows) >= MIN_CALIBRATION_ROWS:
        likelihoods = build_likelihood_scorer(model)([row.text for row in rows], [beam[0].target for beam in parses])
        calibration = ConfidenceCalibration.from_likelihoods(likelihoods.tolist())
    examples = collect_calibration_examples(build_calibrated_parser(model, model.nlu, calibration), rows, parses)
    prior = select_calibration_prior(model.has_tagger, model.tuned_settings.training_row_count)
    return replace(
        calibration,
        frame_calibrator=examples.frame.fit(prior.frame, prior.precision),
        slot_calibrator=examples.slot.fit(prior.slot, prior.precision),
        intent_calibrator=examples.intent.fit(prior.intent, prior.precision),
    )


def collect_calibration_examples(parser: CalibratedParser, rows: Sequence[Row], parses: Beams) -> ExamplesByCalibrator:
    """Compare the uncalibrated `parses` with `rows`, except those that have an out-of-scope intent."""
    examples = ExamplesByCalibrator(CalibrationExamples(), CalibrationExamples(), CalibrationExamples())
    estimates = parser.estimate_scope([row.text for row in rows], [beam[0] for beam in parses])
    for row, beam, estimate in zip(rows, parses, estimates, strict=True):
        if estimate.has_out_of_scope_intent:
            continue
        frame = beam[0].target
        examples.frame.add(math.exp(beam[0].score), estimate, frame.matches(row.frame))
        intent_probability = compute_intent_probabilities(beam, parser.schema)[frame.intent]
        examples.intent.add(intent_probability, estimate, frame.intent == row.frame.intent)
        _, spurious_slots = find_slot_errors(row.frame, frame)
        spurious_slot_ids = {id(slot) for slot in spurious_slots}  # By identity, since a frame can repeat a slot.
        for slot, probability in zip(frame.slots, compute_slot_probabilities(beam[0], beam), strict=True):
            examples.slot.add(probability, estimate, id(slot) not in spurious_slot_ids)
    return examples


def suggest_threshold(
    model: InferenceModel, rows: Sequence[Row], parses: Beams, calibration: ConfidenceCalibration
) -> FallbackThreshold | None:
    """Suggest a fallback threshold. Rejecting an off-topic example is no false rejection, so it counts as incorrect."""
    assert model.nlu is not None
    parser = build_calibrated_parser(model, model.nlu, calibration)
    best_parses = [beam[0] for beam in parser.calibrate([row.text for row in rows], parses)]
    detector = model.tuned_settings.scope_detector
    out_of_scope_intents = frozenset() if detector is None else detector.out_of_scope_intents
    confidences = [math.exp(parse.score) for parse in best_parses]
    is_correct = [
        parse.target.matches(row.frame) and row.frame.intent not in out_of_scope_intents
        for parse, row in zip(best_parses, rows, strict=True)
    ]
    return FallbackThreshold.suggest(confidences, is_correct)
