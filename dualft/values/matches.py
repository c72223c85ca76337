"""`ValueMatch`, the result of every recognizer, and the scanner that the recognizers share."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache

from dualft.values.canonical_text import WORD_CHARACTER, CanonicalText

type JsonValue = str | int | float | list[JsonValue] | dict[str, JsonValue] | None

WORD_END = rf"(?!{WORD_CHARACTER})"
# The start of a token that is not the continuation of a word, a number (`1,200`), an id (`ab-12`) or a price (`$5`).
_TOKEN_START = re.compile(rf"(?<!{WORD_CHARACTER})(?<!\d[.,:/'])(?:(?<![a-z]-)(?<![$€£.])\d|[^\d ])")


@dataclass(frozen=True)
class ValueMatch:
    """A typed value in a text.

    Args:
        start: The offset of its first character.
        end: The offset after its last character.
        value: The slot's `normalized`, or None if the text is of the type but ambiguous, such as `03/04`.
        duckling_value: The same value as Duckling's `value` object.
        is_meridiem_inferred: Whether the text of a time states neither AM nor PM, so that `value` is one of two.
    """

    start: int
    end: int
    value: JsonValue
    duckling_value: dict[str, JsonValue]
    is_meridiem_inferred: bool = False


def match_pattern(pattern: str, text: str, offset: int) -> re.Match[str] | None:
    """Match `pattern` at `offset`. Patterns are compiled on first use, so unused recognizers cost no import time."""
    return _compile_pattern(pattern).match(text, offset)


def scan_text(canonical: CanonicalText, read_match: Callable[[str, int], ValueMatch | None]) -> Iterator[ValueMatch]:
    """Yield the disjoint results of `read_match(text, offset)` at each token, with offsets into the original text.

    The scan takes linear time, because `read_match` reads a bounded number of characters.
    """
    offset = 0
    while (token := _TOKEN_START.search(canonical.text, offset)) is not None:
        match = read_match(canonical.text, token.start())
        if match is None:
            offset = token.end()
            continue
        offset = match.end
        start, end = canonical.get_original_span(match.start, match.end)
        yield replace(match, start=start, end=end)


def convert_to_json_number(number: Decimal) -> int | float:
    """Return an `int` for a whole number, and a `float` otherwise."""
    return int(number) if number == number.to_integral_value() else float(number)


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)
