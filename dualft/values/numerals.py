"""Recognizers for numbers and ordinals."""

import re
from decimal import Decimal
from typing import NamedTuple

from dualft.values.context import LocaleConventions, ValueContext
from dualft.values.matches import WORD_END, ValueMatch, convert_to_json_number, match_pattern

ORDINAL_SUFFIX = "(?:st|nd|rd|th)"

# A double represents every integer of this many digits. A longer sequence is an identifier.
_MAX_DIGITS = 15
_FACTOR_BY_SCALE = {
    "dozen": 12,
    "hundred": 100,
    "hundred thousand": 10**5,
    **dict.fromkeys(["k", "thousand", "grand"], 10**3),
    "lakh": 10**5,
    **dict.fromkeys(["mn", "million", "millionen", "millions", "millones"], 10**6),
    "crore": 10**7,
    **dict.fromkeys(["bn", "billion"], 10**9),
    "trillion": 10**12,
}
_SCALE = rf" ?({'|'.join(sorted(_FACTOR_BY_SCALE, key=len, reverse=True))}){WORD_END}"
_DIGITS = r"(?>\d{1,20}(?:[.,']\d{1,20}){0,6}|\.\d{1,20})(?![.,':/]?\d)"
_SPACED_DIGITS = r"[1-9]\d{0,2}(?: \d{3}){1,4}(?:[.,]\d{1,20})?(?!\d)"


class Numeral(NamedTuple):
    """A number that ends at the offset `end`. It is ambiguous if its value depends on an unknown locale."""

    value: Decimal
    end: int
    is_ambiguous: bool = False


def read_numeral(text: str, offset: int, conventions: LocaleConventions) -> Numeral | None:
    """Read `-1,200.50`, `2.5k`, `1 1/2` or `2 and a half million`. A unit may directly follow the result."""
    sign = match_pattern("-|minus |negative ", text, offset)
    numeral = _read_unscaled_numeral(text, sign.end() if sign else offset, conventions)
    if numeral is None:
        return None
    value, end, is_ambiguous = numeral
    half = match_pattern(rf" and an? half{WORD_END}", text, end)
    if half:
        value += Decimal("0.5")
        end = half.end()
    scale = match_pattern(_SCALE, text, end)
    if scale:
        value *= _FACTOR_BY_SCALE[scale[1]]
        end = scale.end()
    return Numeral(-value if sign else value, end, is_ambiguous)


def read_number(text: str, offset: int, context: ValueContext, is_slot_value: bool) -> ValueMatch | None:
    """Read a number that is a whole token. Digits with a leading zero are a code, and have no typed value."""
    numeral = read_numeral(text, offset, context.conventions)
    if numeral is None or not match_pattern(WORD_END, text, numeral.end):
        return None
    number = convert_to_json_number(numeral.value)
    is_code = match_pattern(r"0\d", text, offset) is not None
    value = None if numeral.is_ambiguous or is_code else number
    return ValueMatch(offset, numeral.end, value, {"value": number, "type": "value"})


def read_ordinal(text: str, offset: int, context: ValueContext, is_slot_value: bool) -> ValueMatch | None:
    """Read `3rd`. The value of an ordinal slot may also be `the 3rd`, `3.` or `3`."""
    suffix = rf"(?:{ORDINAL_SUFFIX}|er|ère|ème|e|\.?[ºª])"
    if is_slot_value:
        pattern = rf"(?:the )?(?:([1-9]\d{{0,8}})(?:{suffix}|\.)?|second){WORD_END}"
    else:
        # `a hundred and first` is not supported, and must not be read as `first`.
        pattern = rf"(?<!00 and )(?<!00 )(?:([1-9]\d{{0,8}}){suffix}|(?<!\d )second){WORD_END}"
    match = match_pattern(pattern, text, offset)
    if match is None:
        return None
    number = int(match[1] or 2)
    return ValueMatch(offset, match.end(), number, {"value": number, "type": "value"})


def _read_unscaled_numeral(text: str, offset: int, conventions: LocaleConventions) -> Numeral | None:
    fraction = match_pattern(r"(?:(\d{1,6}) )?([1-7])/([2348])(?![/.,]?\d)", text, offset)
    if fraction and fraction[2] < fraction[3]:
        return Numeral(int(fraction[1] or 0) + Decimal(fraction[2]) / int(fraction[3]), fraction.end())
    # The canonical form of `half a million` is `half 1000000`.
    words = match_pattern(r"half (10{3,9})\b|(half )?a(?= dozen\b)", text, offset)
    if words:
        divisor = 2 if words[0].startswith("half") else 1
        return Numeral(Decimal(words[1] or 1) / divisor, words.end())

    digits = match_pattern(_SPACED_DIGITS, text, offset) if conventions.group_separator == " " else None
    digits = digits or match_pattern(_DIGITS, text, offset)
    if digits is None:
        return None
    integer_part, _, fraction_part = digits[0].partition(conventions.decimal_separator)
    groups = integer_part.split(conventions.group_separator)
    # Groups have three digits, except for the inner groups of the Indian `1,20,000`.
    if len(groups) > 1 and not re.fullmatch(r"[1-9]\d{0,2}(?:(?:,\d{3})*|(?:,\d\d)+),\d{3}", ",".join(groups)):
        return None
    integer_digits = "".join(groups)
    if not (integer_digits + fraction_part).isdigit() or len(integer_digits) > _MAX_DIGITS:
        return None
    # Many who write English use a point as the group separator.
    has_unknown_separators = conventions.language == "en" and conventions.region is None
    is_ambiguous = has_unknown_separators and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits[0]) is not None
    return Numeral(Decimal(f"0{integer_digits}.{fraction_part}"), digits.end(), is_ambiguous)
