"""Conversion of span offsets that a JavaScript or .NET tool counted in UTF-16 code units.

A character outside the Basic Multilingual Plane, such as an emoji, is two UTF-16 code units but one code point. A file
does not state its unit, and one tool may write both: Label Studio changed its unit, and doccano exports imported spans
unchanged.
"""

import re
from collections.abc import Sequence

_ASTRAL_CHARACTER_PATTERN = re.compile("[\U00010000-\U0010ffff]")

type _Span = tuple[int, int]


def resolve_offset_unit(
    text: str, spans: Sequence[_Span], values: Sequence[str | None], prefer_utf16: bool = False
) -> list[_Span]:
    """Return `spans` in code points, reading them in the unit that fits `text` best.

    `values` has the text of each span, or None where the file omits it. `prefer_utf16` breaks a tie.
    """
    if text.isascii() or not _ASTRAL_CHARACTER_PATTERN.search(text):
        return list(spans)
    utf16_spans = _convert_utf16_spans(text, spans)
    if utf16_spans is None:
        return list(spans)
    # `max` returns the first of equal candidates.
    candidates = [utf16_spans, list(spans)] if prefer_utf16 else [list(spans), utf16_spans]
    return max(candidates, key=lambda candidate: _score_spans(text, candidate, values))


def _convert_utf16_spans(text: str, spans: Sequence[_Span]) -> list[_Span] | None:
    """Convert UTF-16 offsets to code points. Return None if one is out of range or splits a surrogate pair."""
    index_by_utf16_offset = {0: 0}
    utf16_offset = 0
    for index, character in enumerate(text, 1):
        utf16_offset += 2 if character > "\uffff" else 1
        index_by_utf16_offset[utf16_offset] = index
    try:
        return [(index_by_utf16_offset[start], index_by_utf16_offset[end]) for start, end in spans]
    except KeyError:
        return None


def _score_spans(text: str, spans: Sequence[_Span], values: Sequence[str | None]) -> tuple[int, int, int]:
    """Count, by priority, the spans in range, the spans that equal their value, and the edges at a word boundary."""
    in_range_count = 0
    match_count = 0
    boundary_count = 0
    for (start, end), value in zip(spans, values, strict=True):
        if not 0 <= start < end <= len(text):
            continue
        in_range_count += 1
        if text[start:end] == value:
            match_count += 1
        if not text[start].isspace() and not splits_word(text, start):
            boundary_count += 1
        if not text[end - 1].isspace() and not splits_word(text, end):
            boundary_count += 1
    return in_range_count, match_count, boundary_count


def splits_word(text: str, offset: int) -> bool:
    """Return whether `offset` is between two characters of one word."""
    return 0 < offset < len(text) and _is_word_character(text[offset - 1]) and _is_word_character(text[offset])


def _is_word_character(character: str) -> bool:
    # A script without case, such as Chinese or Thai, may have a boundary between any two letters.
    return character.isdigit() or character.lower() != character.upper()
