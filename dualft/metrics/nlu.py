"""NLU metrics: intent accuracy, slot precision, recall and F1, and frame accuracy."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dualft.errors import InputError
from dualft.frames import Frame, Slot
from dualft.frames.spans import normalize_text
from dualft.metrics.bootstrap import Scores, SufficientStatistics, compute_percentage

_SLOT_METRIC_NAMES = ("slot_precision", "slot_recall", "slot_f1")
NLU_METRIC_NAMES = ("intent_accuracy", *_SLOT_METRIC_NAMES, "frame_accuracy")


class _NluCounts(NamedTuple):
    """The columns of the sufficient statistics, for one row or summed over rows."""

    rows: float
    gold_intents: float
    correct_intents: float
    correct_frames: float
    matched_slots: float
    gold_slots: float
    predicted_slots: float


def understanding_scores(gold: Sequence[Frame], predicted: Sequence[Frame | None]) -> Scores:
    """Compute corpus-level metrics for predicted frames.

    Slot metrics are micro-averaged. Two slots match if their name, role, group and value are equal, and so are their
    offsets if both have them. Frame accuracy requires the correct intent and all the correct slots, in any order.

    Args:
        gold: The reference frames.
        predicted: One prediction per reference. None counts as an incorrect intent and frame, and has no slots.

    Returns:
        A dict with the keys `intent_accuracy`, `slot_precision`, `slot_recall`, `slot_f1` and `frame_accuracy`. Values
        are from 0 to 100, or None if undefined, such as `intent_accuracy` for data without intents.

    Raises:
        InputError: If `gold` and `predicted` differ in length.

    Example:
        ```python
        >>> gold = [Frame.parse("[order; size: large; topping: olives;]")]
        >>> scores = understanding_scores(gold, [Frame.parse("[order; size: large;]")])
        >>> scores["intent_accuracy"], scores["slot_recall"], scores["frame_accuracy"]
        (100.0, 50.0, 0.0)

        ```
    """
    if len(gold) != len(predicted):
        raise InputError(
            f"`gold` has {len(gold)} frames and `predicted` has {len(predicted)}; pass None for a missing prediction"
        )
    if len(gold) == 0:
        return dict.fromkeys(NLU_METRIC_NAMES)
    return compute_nlu_statistics(gold, predicted).compute_scores()


def compute_nlu_statistics(gold: Sequence[Frame], predicted: Sequence[Frame | None]) -> SufficientStatistics:
    """Compute the statistics of all NLU metrics. Requires at least one row."""
    row_statistics = [
        _count_matches(gold_frame, predicted_frame) for gold_frame, predicted_frame in zip(gold, predicted, strict=True)
    ]
    return SufficientStatistics(row_statistics, _compute_scores_from_sums)


def find_slot_errors(gold: Frame, predicted: Frame | None) -> tuple[list[Slot], list[Slot]]:
    """Return the unmatched gold slots (false negatives) and the unmatched predicted slots (false positives)."""
    missed_slots = list(gold.slots)
    spurious_slots = [] if predicted is None else list(predicted.slots)
    # Match equal spans first, so that a slot without offsets does not consume the counterpart of one with offsets.
    for allow_missing_span in (False, True):
        unmatched_slots = []
        for slot in missed_slots:
            index = _find_matching_slot(slot, spurious_slots, allow_missing_span)
            if index is None:
                unmatched_slots.append(slot)
            else:
                del spurious_slots[index]
        missed_slots = unmatched_slots
    return missed_slots, spurious_slots


def compute_slot_scores(matched_count: float, gold_count: float, predicted_count: float) -> Scores:
    """Compute slot precision, recall and F1. They are None without any slots; any other 0/0 is 0, as in conlleval."""
    if gold_count == 0 and predicted_count == 0:
        return dict.fromkeys(_SLOT_METRIC_NAMES)
    return {
        "slot_precision": compute_percentage(matched_count, predicted_count) if predicted_count > 0 else 0.0,
        "slot_recall": compute_percentage(matched_count, gold_count) if gold_count > 0 else 0.0,
        "slot_f1": compute_percentage(2 * matched_count, gold_count + predicted_count),
    }


def compute_frame_f1(gold: Frame, predicted: Frame) -> float:
    """Return the F1 over the intent and the slots, from 0 to 1, ignoring order, offsets and the case of values."""
    gold_entries = _count_entries(gold)
    predicted_entries = _count_entries(predicted)
    total_count = gold_entries.total() + predicted_entries.total()
    if total_count == 0:
        return 1.0
    matched_count = (gold_entries & predicted_entries).total()
    return 2 * matched_count / total_count


def _find_matching_slot(slot: Slot, candidates: Sequence[Slot], allow_missing_span: bool) -> int | None:
    """Return the index of the first candidate that equals `slot` and has a compatible span."""
    for index, candidate in enumerate(candidates):
        if candidate != slot:
            continue
        if candidate.span == slot.span:
            return index
        if allow_missing_span and (candidate.span is None or slot.span is None):
            return index
    return None


def _count_entries(frame: Frame) -> Counter[Hashable]:
    entries: Counter[Hashable] = Counter((slot.label, normalize_text(slot.value or "")) for slot in frame.slots)
    if frame.intent is not None:
        entries[frame.intent] += 1
    return entries


def _count_matches(gold: Frame, predicted: Frame | None) -> _NluCounts:
    missed_slots, _ = find_slot_errors(gold, predicted)
    return _NluCounts(
        rows=1,
        gold_intents=int(gold.intent is not None),
        correct_intents=int(predicted is not None and predicted.intent == gold.intent),
        correct_frames=int(predicted is not None and predicted.matches(gold)),
        matched_slots=len(gold.slots) - len(missed_slots),
        gold_slots=len(gold.slots),
        predicted_slots=0 if predicted is None else len(predicted.slots),
    )


def _compute_scores_from_sums(sums: list[float]) -> Scores:
    counts = _NluCounts(*sums)
    intent_accuracy = compute_percentage(counts.correct_intents, counts.rows) if counts.gold_intents > 0 else None
    return {
        "intent_accuracy": intent_accuracy,
        **compute_slot_scores(counts.matched_slots, counts.gold_slots, counts.predicted_slots),
        "frame_accuracy": compute_percentage(counts.correct_frames, counts.rows),
    }
