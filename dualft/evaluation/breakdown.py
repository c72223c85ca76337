"""Breakdown of NLU errors by intent, by slot, by intent confusion, and by whether a value occurred in training."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from dualft.evaluation.predictions import Prediction
from dualft.evaluation.row_selection import has_complete_fingerprints
from dualft.metrics.bootstrap import Scores, compute_percentage
from dualft.metrics.nlu import compute_slot_scores, find_slot_errors

if TYPE_CHECKING:
    from dualft.checkpoint.fingerprints import TrainingFingerprints

NO_INTENT_LABEL = "(no intent)"
REJECTED_LABEL = "(rejected)"


@dataclass
class ConfusionCounts:
    """The occurrences of one label in the gold frames, in the predicted frames, and in both."""

    gold_count: int = 0
    predicted_count: int = 0
    matched_count: int = 0

    @property
    def missed_count(self) -> int:
        return self.gold_count - self.matched_count

    @property
    def spurious_count(self) -> int:
        return self.predicted_count - self.matched_count

    @property
    def error_count(self) -> int:
        return self.missed_count + self.spurious_count

    def compute_scores(self) -> Scores:
        """Return the label's `precision`, `recall` and `f1`."""
        scores = compute_slot_scores(self.matched_count, self.gold_count, self.predicted_count)
        return {key.removeprefix("slot_"): score for key, score in scores.items()}


@dataclass
class AccuracyCounter:
    """Accumulates the percentage of correct outcomes."""

    correct_count: int = 0
    total_count: int = 0

    def add_outcome(self, is_correct: bool) -> None:
        self.total_count += 1
        if is_correct:
            self.correct_count += 1

    @property
    def percentage(self) -> float | None:
        return compute_percentage(self.correct_count, self.total_count)


class IntentConfusion(NamedTuple):
    """The number of rows of `gold_intent` for which the model predicted another intent, `predicted_intent`."""

    gold_intent: str
    predicted_intent: str
    row_count: int


def _get_intent_label(intent: str | None) -> str:
    return intent if intent else NO_INTENT_LABEL


class ErrorBreakdown:
    """Error counts over the rows on which NLU was evaluated.

    Attributes:
        intent_counts: The confusion counts of each intent.
        slot_counts: The confusion counts of each slot name.
        frame_accuracy_by_intent: The frame accuracy over the rows of each gold intent.
        confusion_matrix: The number of rows for each (gold intent, predicted intent).
        value_recall: The recall of slot values, keyed by whether the value occurred in that slot in training. It is
            empty if the model's fingerprints are incomplete.
        value_recall_by_slot: The same recall, keyed by (slot name, whether the value occurred in training).
    """

    def __init__(self, nlu_predictions: Sequence[Prediction], fingerprints: TrainingFingerprints) -> None:
        self.intent_counts: defaultdict[str, ConfusionCounts] = defaultdict(ConfusionCounts)
        self.slot_counts: defaultdict[str, ConfusionCounts] = defaultdict(ConfusionCounts)
        self.frame_accuracy_by_intent: defaultdict[str, AccuracyCounter] = defaultdict(AccuracyCounter)
        self.confusion_matrix: Counter[tuple[str, str]] = Counter()
        self.value_recall: defaultdict[bool, AccuracyCounter] = defaultdict(AccuracyCounter)
        self.value_recall_by_slot: defaultdict[tuple[str, bool], AccuracyCounter] = defaultdict(AccuracyCounter)
        for prediction in nlu_predictions:
            self._count_intent(prediction)
            self._count_slots(prediction, fingerprints)

    def get_confusions(self) -> list[IntentConfusion]:
        """Return the off-diagonal cells of the confusion matrix, most frequent first."""
        return [
            IntentConfusion(gold_intent, predicted_intent, row_count)
            for (gold_intent, predicted_intent), row_count in self.confusion_matrix.most_common()
            if gold_intent != predicted_intent
        ]

    def get_confused_intents(self) -> list[str]:
        """Return the intents on either side of a confusion, most frequently confused first."""
        row_counts: Counter[str] = Counter()
        for confusion in self.get_confusions():
            row_counts[confusion.gold_intent] += confusion.row_count
            row_counts[confusion.predicted_intent] += confusion.row_count
        return [intent for intent, _ in row_counts.most_common()]

    def _count_intent(self, prediction: Prediction) -> None:
        gold_intent = _get_intent_label(prediction.row.frame.intent)
        self.intent_counts[gold_intent].gold_count += 1
        self.frame_accuracy_by_intent[gold_intent].add_outcome(prediction.is_correct)
        if prediction.predicted_frame is None:
            self.confusion_matrix[gold_intent, REJECTED_LABEL] += 1
            return

        predicted_intent = _get_intent_label(prediction.predicted_frame.intent)
        self.confusion_matrix[gold_intent, predicted_intent] += 1
        self.intent_counts[predicted_intent].predicted_count += 1
        if predicted_intent == gold_intent:
            self.intent_counts[gold_intent].matched_count += 1

    def _count_slots(self, prediction: Prediction, fingerprints: TrainingFingerprints) -> None:
        missed_slots, _ = find_slot_errors(prediction.row.frame, prediction.predicted_frame)
        # A frame can repeat a slot, and each miss accounts for only one of its occurrences.
        remaining_misses = Counter(missed_slots)
        for slot in prediction.row.frame.slots:
            is_matched = remaining_misses[slot] == 0
            self.slot_counts[slot.name].gold_count += 1
            if is_matched:
                self.slot_counts[slot.name].matched_count += 1
            else:
                remaining_misses[slot] -= 1
            if slot.value is not None and has_complete_fingerprints(fingerprints):
                is_seen = fingerprints.has_value(slot)
                self.value_recall[is_seen].add_outcome(is_matched)
                self.value_recall_by_slot[slot.name, is_seen].add_outcome(is_matched)

        if prediction.predicted_frame is not None:
            for slot in prediction.predicted_frame.slots:
                self.slot_counts[slot.name].predicted_count += 1


def sort_by_error_count(counts_by_label: Mapping[str, ConfusionCounts]) -> list[tuple[str, ConfusionCounts]]:
    """Sort labels by descending error count, then by descending gold count, then by name."""

    def get_sort_key(item: tuple[str, ConfusionCounts]) -> tuple[int, int, str]:
        label, counts = item
        return -counts.error_count, -counts.gold_count, label

    return sorted(counts_by_label.items(), key=get_sort_key)
