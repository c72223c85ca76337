"""Conversions of rows: references grouped by frame, multi-label vectors and IOB tags (thesis, section 2.5)."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from dualft.frames import Frame, Row, Slot, frame_to_iob
from dualft.frames.spans import find_unit_spans, find_value_spans, normalize_text


def get_frame_key(frame: Frame) -> Hashable:
    """Return a key that ignores slot order and the case of values, which a span inherits from its utterance."""
    slot_keys = []
    for slot in frame.slots:
        slot_keys.append((slot.name, slot.role or "", slot.group or "", normalize_text(slot.value or "")))
    return frame.intent, tuple(sorted(slot_keys))


def group_references(rows: Iterable[Row]) -> list[tuple[Frame, list[str]]]:
    """Group utterances by frame, for multi-reference generation metrics.

    Args:
        rows: The rows to group. Frames that differ only in slot order or in the case of values are equivalent.

    Returns:
        One `(frame, utterances)` pair per group, in order of first occurrence. `frame` is the most frequent of the
        group's equivalent frames.

    Example:
        >>> frame, references = group_references(load_data("demo", "test"))[0]
    """
    rows_by_frame = defaultdict(list)
    for row in rows:
        rows_by_frame[get_frame_key(row.frame)].append(row)
    groups = []
    for group_rows in rows_by_frame.values():
        frame_counts = Counter(row.frame for row in group_rows)
        most_frequent_frame, _ = frame_counts.most_common(1)[0]
        groups.append((most_frequent_frame, [row.text for row in group_rows]))
    return groups


def get_frame_labels(frame: Frame) -> set[str]:
    """Return the intent and each `slot: value` pair, with the value in lowercase."""
    labels = set()
    for slot in frame.slots:
        lowercase_slot = Slot(slot.name, normalize_text(slot.value or ""), role=slot.role, group=slot.group)
        labels.add(str(lowercase_slot))
    if frame.intent:
        labels.add(frame.intent)
    return labels


def label_set(rows: Iterable[Row]) -> list[str]:
    """Collect the label vocabulary for `to_multilabel`.

    Args:
        rows: The rows whose frames provide the labels.

    Returns:
        Every distinct intent and `slot: value` pair, with the value in lowercase, sorted.

    Example:
        >>> label_set([Row("to Rome", Frame.parse("[fly; city: Rome]"))])
        ['city: rome', 'fly']
    """
    labels: set[str] = set()
    for row in rows:
        labels.update(get_frame_labels(row.frame))
    return sorted(labels)


def to_multilabel(frame: Frame, labels: Sequence[str]) -> list[int]:
    """Encode a frame as a multi-hot vector (thesis, section 2.5.1).

    Args:
        frame: The frame to encode. Its labels that are not in `labels` are ignored.
        labels: The label vocabulary, from `label_set`.

    Returns:
        For each of `labels`, 1 if the frame has it and 0 otherwise.

    Example:
        >>> to_multilabel(Frame.parse("[fly; city: Rome]"), ["city: oslo", "city: rome", "fly"])
        [0, 1, 1]
    """
    frame_labels = get_frame_labels(frame)
    return [int(label in frame_labels) for label in labels]


def to_iob(row: Row) -> tuple[list[str], list[str]]:
    """Convert a row to words and IOB tags (thesis, section 2.5.2).

    Args:
        row: The row to convert. Values without offsets, including those of closed slots, are searched for in the
            utterance. A value that does not occur there gets no tag.

    Returns:
        The words and punctuation marks of the utterance, and one tag for each.

    Example:
        >>> to_iob(Row("to New York", Frame.parse("[fly; city: New York]")))
        (['to', 'New', 'York'], ['O', 'B-city', 'I-city'])
    """
    aligned_slots = [slot for slot in row.frame.slots if slot.span]
    unaligned_slots = [slot for slot in row.frame.slots if not slot.span]
    occupied_spans = [slot.span for slot in row.frame.slots if slot.span]
    spans = find_value_spans(row.text, [slot.value for slot in unaligned_slots], occupied_spans)
    for slot, span in zip(unaligned_slots, spans, strict=True):
        if span is not None:
            aligned_slots.append(Slot(slot.name, slot.value, *span))
    word_spans = find_unit_spans(row.text)
    words = [row.text[start:end] for start, end in word_spans]
    return words, frame_to_iob(word_spans, Frame(None, aligned_slots))
