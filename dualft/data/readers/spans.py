"""Conversion of the span lists of annotation tools, such as `[[2, 7, "kind"]]`, to slots."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from dualft.data.load_context import check_field_length, check_slot_count
from dualft.data.readers.utf16_offsets import resolve_offset_unit, splits_word
from dualft.errors import InputError, format_excerpt
from dualft.frames import Slot
from dualft.frames.spans import Span, find_value_spans

_NAME_KEYS = ("entity", "entity_group", "label", "labels", "name", "slot", "type")
_START_KEYS = ("start", "start_offset", "start_char")
_END_KEYS = ("end", "end_offset", "end_char", "exclusive_end")
_TEXT_KEYS = ("text", "word", "surface", "mention")
# An offset under such a key has an unknown convention. Searching for the value instead may find another occurrence.
_OFFSET_KEY_PATTERN = re.compile(r"start|begin|offset|location", re.IGNORECASE)
_EXPECTED_SPAN = 'expected a span such as [2, 7, "name"] or {"start": 2, "end": 7, "label": "name"}'


def is_span_list(value: object) -> bool:
    """Return whether `value` is a list whose first item has the shape of a span."""
    if not isinstance(value, list | tuple) or not value:
        return False
    match value[0]:
        case [int(), int(), str(), *_]:
            return True
        case Mapping() as fields:
            has_extent = any(key in fields for key in (*_START_KEYS, "value"))
            return has_extent and any(key in fields for key in _NAME_KEYS)
    return False


def parse_spans(text: str, items: Sequence[object], prefer_utf16: bool = False) -> list[Slot]:
    """Convert spans of `text` to slots, ordered by position and without whitespace at their edges.

    An item is `[start, end, name]` or an object. In an object, `text` must equal the span, and `value` is its
    normalized form, which must not occur elsewhere in the utterance. An object without offsets produces a slot without
    offsets. See `resolve_offset_unit` for `prefer_utf16`.
    """
    check_field_length(text, "the utterance")
    check_slot_count(len(items))
    slots = []
    for item in items:
        slots.extend(_parse_span(item, text))
    check_slot_count(len(slots))
    span_slots = [slot for slot in slots if slot.span]
    spans = [slot.span for slot in slots if slot.span]
    spans = resolve_offset_unit(text, spans, [slot.value or slot.normalized for slot in span_slots], prefer_utf16)
    located_slots = [_locate_slot(text, slot, *span) for slot, span in zip(span_slots, spans, strict=True)]
    for slot, span in zip(span_slots, spans, strict=True):
        if slot.value is None and slot.normalized:
            _check_value_is_synonym(text, slot, span, spans)
    located_slots.sort(key=lambda slot: slot.start or 0)
    return located_slots + [slot for slot in slots if slot.span is None]


def parse_cell_spans(text: str, cell: str, items: Sequence[object]) -> list[Slot]:
    """Convert spans to slots of `text`, which is `cell` without its surrounding whitespace.

    The offsets include leading whitespace if it was annotated, but not if it is padding of the table. The reading that
    splits the fewest words is used.
    """
    shift = cell.index(text)
    if shift == 0:
        return parse_spans(cell, items)
    candidates = []
    with suppress(InputError):
        candidates.append([_shift_slot(slot, -shift) for slot in parse_spans(cell, items)])
    try:
        candidates.append(parse_spans(text, items))
    except InputError:
        if not candidates:
            raise
    return min(candidates, key=lambda slots: count_split_words(text, slots))


def _shift_slot(slot: Slot, shift: int) -> Slot:
    return slot if slot.span is None else replace(slot, start=slot.span[0] + shift, end=slot.span[1] + shift)


def count_split_words(text: str, slots: Iterable[Slot]) -> int:
    """Count the edges of the spans of `slots` that are inside a word of `text`."""
    offsets = chain.from_iterable(slot.span for slot in slots if slot.span)
    return sum(1 for offset in offsets if splits_word(text, offset))


def _check_value_is_synonym(text: str, slot: Slot, span: Span, spans: Sequence[Span]) -> None:
    """Reject a `value` that differs from its span and occurs elsewhere in `text`, which implies wrong offsets."""
    start, end = span
    value = slot.normalized or ""
    if value not in text or value.casefold() in text[start:end].casefold():
        return
    is_whole_words = not splits_word(text, start) and not splits_word(text, end)
    # In `two at 2 pm`, the value 2 is the normalized form of `two`.
    if is_whole_words and value.isdigit() and len(value) != end - start:
        return
    # Two spans often have one normalized value, as in `big, really large`.
    occupied_spans = [other for other in spans if text[slice(*other)].strip() == value]
    (value_span,) = find_value_spans(text, [value], occupied_spans)
    if value_span and text[slice(*value_span)] == value:
        raise InputError(
            f"slot {slot.name!r}: text[{start}:{end}] is {format_excerpt(text[start:end])}, but its value "
            f"{format_excerpt(value)} is at {value_span[0]}:{value_span[1]}; correct its offsets, or if the value is a "
            'synonym, put the text of the span under "text"'
        )


def _parse_span(item: object, text: str) -> list[Slot]:
    fields: Mapping[str, object]
    match item:
        # A fourth item that is not in the text is an identifier, as in spaCy.
        case [start, end, name, str(span_text), *_] if span_text and span_text in text:
            fields = {"start": start, "end": end, "name": name, "text": span_text}
        case [start, end, name, *_]:
            fields = {"start": start, "end": end, "name": name}
        case Mapping():
            fields = item
        case _:
            raise InputError(f"{_EXPECTED_SPAN}, but found {format_excerpt(str(item))}")
    names = _get_first_value(fields, _NAME_KEYS)
    start = _get_first_value(fields, _START_KEYS)
    end = _get_first_value(fields, _END_KEYS)
    stated_text = _get_first_value(fields, _TEXT_KEYS)
    has_unknown_offsets = any(_OFFSET_KEY_PATTERN.search(str(key)) and fields[key] is not None for key in fields)
    has_value = stated_text is not None or fields.get("value") is not None
    if names in (None, []) or (start is None and (has_unknown_offsets or not has_value)):
        raise InputError(f"{_EXPECTED_SPAN}, but found {format_excerpt(str(item))}")

    slots = []
    for name in names if isinstance(names, list) else [names]:
        slot_fields = {**fields, "name": name, "start": start, "end": end}
        if stated_text is not None:
            slot_fields.update(value=stated_text, normalized=fields.get("value"))
        elif start is not None:
            slot_fields.update(value=None, normalized=fields.get("value"))
        slots.append(Slot.from_dict(slot_fields))
    return slots


def _get_first_value(fields: Mapping[str, object], keys: Sequence[str]) -> object:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _locate_slot(text: str, slot: Slot, start: int, end: int) -> Slot:
    """Set the value of `slot` to `text[start:end]` without surrounding whitespace. A value that it has must match."""
    if slot.value is not None and text[start:end].strip() != slot.value.strip():
        raise InputError(
            f"slot {slot.name!r}: text[{start}:{end}] is {format_excerpt(text[start:end])}, not "
            f"{format_excerpt(slot.value)}; correct its offsets"
        )
    if not 0 <= start < end <= len(text):
        raise InputError(
            f"slot {slot.name!r}: the span {start}:{end} is not within the {len(text)} characters of the text"
        )
    value = text[start:end].strip()
    if not value:
        raise InputError(f"slot {slot.name!r} annotates an empty span")
    start = text.index(value, start)
    normalized = None if slot.normalized == value else slot.normalized
    return replace(slot, value=value, start=start, end=start + len(value), normalized=normalized)
