"""The recognizer for durations."""

from decimal import Decimal
from typing import NamedTuple

from dualft.values.context import LocaleConventions, ValueContext
from dualft.values.matches import WORD_END, JsonValue, ValueMatch, match_pattern
from dualft.values.numerals import read_numeral

# Ordered from the coarsest unit to the finest. The lengths of a year and a month are Duckling's.
SECONDS_BY_UNIT = {
    "year": 365 * 86400,
    "month": 30 * 86400,
    "week": 7 * 86400,
    "day": 86400,
    "hour": 3600,
    "minute": 60,
    "second": 1,
}
_SUBDIVISION_BY_UNIT = {
    "year": ("month", 12),
    "month": ("day", 30),
    "week": ("day", 7),
    "day": ("hour", 24),
    "hour": ("minute", 60),
    "minute": ("second", 60),
}
_UNIT_BY_ABBREVIATION = {"yr": "year", "wk": "week", "hr": "hour", "h": "hour", "min": "minute", "sec": "second"}
_UNIT = rf"[ -]?(?:more )?({'|'.join([*SECONDS_BY_UNIT, *_UNIT_BY_ABBREVIATION])}|fortnight)s?(?![a-z])"
# `a second card` is not a duration.
_COUNT_WORDS = (
    r"(?P<half>(?:a )?half(?: an?)?)|(?:a |(?P<quarters>[13])[ -])?(?P<quarter>quarter)s?(?: of an)?(?= hour)"
    r"|(?P<couple>(?:a )?couple(?: of)?)|an?(?= )(?! second (?!ago|from)[a-z])"
)


class Duration(NamedTuple):
    """The whole count of each unit, from the coarsest to the finest, of a duration that ends at the offset `end`."""

    count_by_unit: dict[str, int]
    end: int

    @property
    def finest_unit(self) -> str:
        return list(self.count_by_unit)[-1]


def read_duration_units(text: str, offset: int, conventions: LocaleConventions) -> Duration | None:
    """Read `90 minutes`, `1h30`, `an hour and a half` or `2 days, 3 hours`."""
    counts: dict[str, Decimal] = {}
    end = offset
    while (component := _read_component(text, offset, conventions)) is not None:
        count, unit, component_end = component
        if any(SECONDS_BY_UNIT[unit] >= SECONDS_BY_UNIT[previous_unit] for previous_unit in counts):
            break
        counts[unit] = count
        end = component_end
        separator = match_pattern(",? (?:and )?", text, end)
        offset = separator.end() if separator else end
    if list(counts) == ["hour"]:
        minutes = match_pattern(r" ?([0-5]?\d)m\b|([0-5]\d)\b", text, end)
        if minutes:
            counts["minute"] = Decimal(minutes[1] or minutes[2])
            end = minutes.end()
    if not counts or not match_pattern(WORD_END, text, end):
        return None

    count_by_unit = {}
    for unit in SECONDS_BY_UNIT:
        if unit not in counts:
            continue
        whole_count, remainder = divmod(counts[unit], 1)
        if remainder and unit == "second":
            return None
        if remainder:
            finer_unit, factor = _SUBDIVISION_BY_UNIT[unit]
            counts[finer_unit] = counts.get(finer_unit, 0) + round(remainder * factor, 9)
        if whole_count or not remainder:
            count_by_unit[unit] = int(whole_count)
    return Duration(count_by_unit, end)


def read_duration(text: str, offset: int, context: ValueContext, is_slot_value: bool) -> ValueMatch | None:
    """Read a duration. Its typed value is in ISO 8601, such as `PT1H30M`."""
    # Duckling has no such unit, so only a slot's value can count nights.
    nights = match_pattern(rf"(\d{{1,3}})[ -]nights?{WORD_END}", text, offset) if is_slot_value else None
    if nights:
        duration: Duration | None = Duration({"day": int(nights[1])}, nights.end())
    else:
        duration = read_duration_units(text, offset, context.conventions)
    if duration is None:
        return None
    counts = duration.count_by_unit
    unit = duration.finest_unit
    total_seconds = sum(count * SECONDS_BY_UNIT[name] for name, count in counts.items())
    total = 12 * counts.get("year", 0) + counts[unit] if unit == "month" else total_seconds // SECONDS_BY_UNIT[unit]
    duckling_value: dict[str, JsonValue] = {
        "value": total,
        unit: total,
        "type": "value",
        "unit": unit,
        "normalized": {"value": total * SECONDS_BY_UNIT[unit], "unit": "second"},
    }
    return ValueMatch(offset, duration.end, _format_iso_duration(counts), duckling_value)


def _read_component(text: str, offset: int, conventions: LocaleConventions) -> tuple[Decimal, str, int] | None:
    """Return the count, the unit and the end offset of `2.5 hours`."""
    words = match_pattern(_COUNT_WORDS, text, offset)
    if words is None:
        numeral = read_numeral(text, offset, conventions)
        if numeral is None or numeral.is_ambiguous or numeral.value < 0:
            return None
        count, end, _ = numeral
    else:
        end = words.end()
        count = Decimal(2 if words["couple"] else words["quarters"] or 1)
        if words["half"] or words["quarter"]:
            count /= 2 if words["half"] else 4
    unit_match = match_pattern(_UNIT, text, end)
    if unit_match is None:
        return None
    unit = _UNIT_BY_ABBREVIATION.get(unit_match[1], unit_match[1])
    half = match_pattern(rf" and a half{WORD_END}", text, unit_match.end())
    if half:
        count += Decimal("0.5")
    end = (half or unit_match).end()
    return (14 * count, "day", end) if unit == "fortnight" else (count, unit, end)


def _format_iso_duration(count_by_unit: dict[str, int]) -> str:
    counts = dict(count_by_unit)
    # ISO 8601 does not combine weeks with other units.
    if "week" in counts and len(counts) > 1:
        counts["day"] = counts.get("day", 0) + 7 * counts.pop("week")
    designators = {unit: f"{count}{unit[0].upper()}" for unit, count in counts.items()}
    date_part = "".join(designators.get(unit, "") for unit in ("year", "month", "week", "day"))
    time_part = "".join(designators.get(unit, "") for unit in ("hour", "minute", "second"))
    return f"P{date_part}T{time_part}" if time_part else f"P{date_part}"
