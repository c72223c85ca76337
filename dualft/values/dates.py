"""The grammar of calendar dates: numeric dates, and English expressions such as `March 3rd` and `next Friday`."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from dateutil.relativedelta import relativedelta, weekdays

from dualft.values.context import ValueContext
from dualft.values.durations import read_duration_units
from dualft.values.matches import WORD_END, match_pattern
from dualft.values.numerals import ORDINAL_SUFFIX
from dualft.values.time_values import CLOCK_GRAINS, add_grains, truncate_time

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
WEEKDAY = (
    r"(?:mon(?:day)?|tue(?:s|sday)?|wed(?:nesday)?|thu(?:rs?|rsday)?|fri(?:day)?|sat(?:urday)?|sun(?:day)?)(?![a-z])"
)
# The end of a phrase. Before another word, `the 2nd` and `at 5` usually modify a noun.
PHRASE_END = (
    r"(?= ?(?:$|[,.;!?)](?!\d)|-)| (?:and|or|but|at|on|in|to|for|from|with|if|so|i|we|is|please|pls|thanks|then"
    r"|until|till|through|works|would|will|sharp|instead|near|as|because|when|after|before|inside|outside"
    r"|here|there|my|our|thank|ok|okay|sounds|should|can|could|maybe|too|again)\b)"
)
DIRECTION_BY_WORD = {"this": 0, "current": 0, "next": 1, "coming": 1, "following": 1}
DIRECTION_BY_WORD |= {"last": -1, "past": -1, "previous": -1}
DIRECTION = rf"(?:the |this (?=past|coming))?(?P<direction>{'|'.join(DIRECTION_BY_WORD)})"

_MONTH_PREFIXES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY_PREFIXES = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_OFFSET_BY_DAY_NAME = {
    **{"day after tomorrow": 2, "day before yesterday": -2, "today": 0, "yesterday": -1},
    **dict.fromkeys(["tomorrow", "tommorow", "tomorow", "tommorrow", "tmrw", "tmr"], 1),
}
_MONTH_AND_DAY_BY_HOLIDAY = {
    "christmas eve": (12, 24),
    "christmas day": (12, 25),
    "christmas": (12, 25),
    "xmas": (12, 25),
    "new year's eve": (12, 31),
    "new years eve": (12, 31),
    "new year's day": (1, 1),
    "new years day": (1, 1),
    "valentine's day": (2, 14),
    "valentines day": (2, 14),
    "halloween": (10, 31),
}
# Month names that are also personal names or common words, and such abbreviations of weekdays.
_HOMONYMS = ("jan", "mar", "march", "april", "may", "jun", "june", "august", "dec", "sep", "mon", "wed", "sat", "sun")
# A two-digit year denotes at most this many years after the reference time.
_MAX_YEARS_AHEAD = 20
# 29 February recurs within eight years.
_MAX_SEARCH_YEARS = 8

_YEAR = r"(?P<year>(?:19|2[01])\d\d)(?![.,:]\d| ?(?:[$€£]|dollars|euros))"
_OPTIONAL_YEAR = rf"(?:,? (?:of )?(?:{_YEAR}|(?P<year_direction>this|next|last) year))?"
_DAY = rf"(?P<day>\d\d?(?!\d)|second){ORDINAL_SUFFIX}?(?![.:/]\d| ?[ap]\.?m\b)"
_OPTIONAL_WEEKDAY = rf"(?:(?:this |next )?(?P<weekday>{WEEKDAY})\.?,? )?"


@dataclass(frozen=True)
class DateExpression:
    """A date whose unspecified fields are None.

    Args:
        end: The offset after the expression.
        year: The year.
        month: The month, from 1.
        day: The day of the month.
        weekday: The day of the week, from 0 for Monday.
        grain: The length of the period that starts on the date.
        requires_cue: Whether the words are a date only after a preposition, as `May` and `2014` are.
        requires_phrase_end: Whether the words are a date only at the end of a phrase, as `the 2nd` is.
        is_ambiguous: Whether the order of day and month is a guess.
    """

    end: int
    year: int | None = None
    month: int | None = None
    day: int | None = None
    weekday: int | None = None
    grain: str = "day"
    requires_cue: bool = False
    requires_phrase_end: bool = False
    is_ambiguous: bool = False

    def resolve(self, anchor: datetime, direction: int = 1) -> datetime:
        """Return the first occurrence from `anchor` in `direction`. Raise `ValueError` if there is no such date."""
        today = truncate_time(anchor, "day")
        if self.weekday is not None and self.day is None:
            return add_grains(today, "day", direction) + relativedelta(weekday=weekdays[self.weekday](direction))
        # A weekday selects between the next and the previous occurrence.
        for search_direction in (direction, -direction):
            date = self._find_occurrence(today, search_direction)
            if self.weekday in (None, date.weekday()):
                return date
        raise ValueError(f"no date matches {self}")

    def _find_occurrence(self, today: datetime, direction: int) -> datetime:
        if self.year is not None:
            return today.replace(self.year, self.month or 1, 1 if self.day is None else self.day)
        period_start = truncate_time(today, self.grain)
        month_start = today.replace(month=self.month or today.month, day=1)
        for step in range(_MAX_SEARCH_YEARS + 1):
            with suppress(ValueError):
                date = add_grains(month_start, "year" if self.month else "month", step * direction)
                date = date.replace(day=1 if self.day is None else self.day)
                if (date - period_start).days * direction >= 0:
                    return date
        raise ValueError(f"no date matches {self}")


def read_date(text: str, offset: int, context: ValueContext) -> DateExpression | None:
    """Read the date at `offset`. Raise `ValueError` or `OverflowError` if it does not exist."""
    return _read_shifted_date(text, offset, context) or _read_simple_date(text, offset, context)


def _read_simple_date(text: str, offset: int, context: ValueContext) -> DateExpression | None:
    for pattern, build_date in _RULES if context.conventions.language == "en" else _NUMERIC_RULES:
        match = match_pattern(pattern, text, offset)
        if match:
            return build_date(match, context)
    return None


def _read_shifted_date(text: str, offset: int, context: ValueContext) -> DateExpression | None:
    """Read `in 3 days`, `2 weeks ago` or `a week from Friday`."""
    prefix = match_pattern("in (?:about )?", text, offset)
    duration = read_duration_units(text, prefix.end() if prefix else offset, context.conventions)
    if duration is None or duration.finest_unit in CLOCK_GRAINS:
        return None
    date = truncate_time(context.reference_time, "day")
    end = duration.end
    suffix = match_pattern(r" (ago|from now|from|after|before)\b", text, end)
    if suffix is None and prefix is None:
        return None
    if suffix and suffix[1] in ("ago", "from now"):
        end = suffix.end()
    elif suffix:
        base = _read_simple_date(text, suffix.end() + 1, context)
        if base is not None and base.grain == "day" and not base.is_ambiguous:
            date = base.resolve(date)
            end = base.end
        elif prefix is None or suffix[1] != "from":
            return None
    direction = -1 if suffix and suffix[1] in ("ago", "before") else 1
    for unit, count in duration.count_by_unit.items():
        date = add_grains(date, unit, direction * count)
    return _build_fixed_date(date, end)


def _build_fixed_date(date: datetime, end: int, grain: str = "day") -> DateExpression:
    return DateExpression(end, date.year, date.month, date.day, grain=grain)


def _build_named_date(match: re.Match[str], context: ValueContext) -> DateExpression:
    """Build a date from whichever of the groups `year`, `year_direction`, `month`, `day` and `weekday` matched."""
    groups = {name: value for name, value in match.groupdict().items() if value}
    year = int(groups["year"]) if "year" in groups else None
    if "year_direction" in groups:
        year = context.reference_time.year + DIRECTION_BY_WORD[groups["year_direction"]]
    month = _MONTH_PREFIXES.index(groups["month"][:3]) + 1 if "month" in groups else None
    day = int(groups["day"].replace("second", "2")) if "day" in groups else None
    weekday = _WEEKDAY_PREFIXES.index(groups["weekday"][:3]) if "weekday" in groups else None
    if "holiday" in groups:
        month, day = _MONTH_AND_DAY_BY_HOLIDAY[groups["holiday"]]
    grain = "day"
    if day is None and weekday is None:
        grain = "year" if month is None else "month"
    requires_phrase_end = month is None and weekday is None and day is not None
    is_bare_ordinal = requires_phrase_end and not match[0].startswith("the ")
    requires_cue = match[0] in _HOMONYMS or grain == "year" or is_bare_ordinal
    return DateExpression(match.end(), year, month, day, weekday, grain, requires_cue, requires_phrase_end)


def _build_iso_date(match: re.Match[str], context: ValueContext) -> DateExpression:
    return _build_fixed_date(datetime(int(match[1]), int(match[3]), int(match[4])), match.end())


def _build_numeric_date(match: re.Match[str], context: ValueContext) -> DateExpression:
    first = int(match["first"])
    second = int(match["second"])
    is_day_first = context.conventions.is_day_first
    if max(first, second) > 12 or first == second:
        is_day_first = first > 12
    day, month = (first, second) if is_day_first else (second, first)
    if not 1 <= month <= 12:
        raise ValueError(f"{match[0]!r} has no month")
    year_digits = match.groupdict().get("year")
    year = int(year_digits) if year_digits else None
    if year is not None and year < 100:
        latest_year = context.reference_time.year + _MAX_YEARS_AHEAD
        year = latest_year - (latest_year - year) % 100
    return DateExpression(
        match.end(), year, month, day, requires_phrase_end=year is None, is_ambiguous=is_day_first is None
    )


def _build_relative_day(match: re.Match[str], context: ValueContext) -> DateExpression:
    return _build_fixed_date(add_grains(context.reference_time, "day", _OFFSET_BY_DAY_NAME[match[1]]), match.end())


def _get_relative_period(match: re.Match[str], grain: str, context: ValueContext) -> datetime:
    direction = DIRECTION_BY_WORD[match["direction"] or "this"]
    return add_grains(truncate_time(context.reference_time, grain), grain, direction)


def _build_relative_period(match: re.Match[str], context: ValueContext) -> DateExpression:
    return _build_fixed_date(_get_relative_period(match, match["grain"], context), match.end(), match["grain"])


def _build_period_boundary(match: re.Match[str], context: ValueContext) -> DateExpression:
    """Build `the end of next month`, `the last day of March` or `the 3rd of next month`."""
    grain = match["grain"] or "month"
    if match["month"]:
        start = replace(_build_named_date(match, context), day=None, grain="month").resolve(context.reference_time)
    else:
        start = _get_relative_period(match, grain, context)
    if match["day"]:
        start = start.replace(day=int(match["day"].replace("second", "2")))
    elif match["end"]:
        start = add_grains(add_grains(start, grain, 1), "day", -1)
    if not (match["direction"] or match["month"]) and start.date() < context.reference_time.date():
        start = add_grains(start, grain, 1)
    return _build_fixed_date(start, match.end())


def _build_weekday_of_week(match: re.Match[str], context: ValueContext) -> DateExpression:
    monday = _get_relative_period(match, "week", context)
    return _build_fixed_date(add_grains(monday, "day", _WEEKDAY_PREFIXES.index(match["weekday"][:3])), match.end())


def _build_weekday_of_month(match: re.Match[str], context: ValueContext) -> DateExpression:
    expression = _build_named_date(match, context)
    month_start = replace(expression, weekday=None, grain="month").resolve(context.reference_time)
    weekday = weekdays[expression.weekday or 0]
    if match["index"] == "last":
        date = month_start + relativedelta(day=31, weekday=weekday(-1))
    else:
        date = month_start + relativedelta(weekday=weekday(int(match["index"].replace("second", "2")[0])))
    return _build_fixed_date(date, match.end())


def _build_adjacent_occurrence(match: re.Match[str], context: ValueContext) -> DateExpression:
    """Build `last Friday` or `next March 3`. `next` and `last` exclude the current period, and `this` includes it."""
    expression = _build_named_date(match, context)
    direction = DIRECTION_BY_WORD[match["direction"]]
    anchor = context.reference_time
    if expression.month is not None:
        anchor = add_grains(anchor, expression.grain, direction)
    elif direction == 0:
        anchor = add_grains(anchor, "day", -1)
    return _build_fixed_date(expression.resolve(anchor, direction or 1), match.end(), expression.grain)


type _Rule = tuple[str, Callable[[re.Match[str], ValueContext], DateExpression]]

_NUMERIC_END = r"(?![/.-]?\d|[a-z])"
_NUMERIC_RULES: list[_Rule] = [
    (r"([12]\d{3})([/.-])(\d\d?)\2(\d\d?)(?![/.-]?\d)(?=t\d|\b)", _build_iso_date),
    (rf"(?P<first>\d\d?)([/.-])(?P<second>\d\d?)\2(?P<year>[12]\d{{3}}|\d\d){_NUMERIC_END}", _build_numeric_date),
    (rf"(?P<first>\d\d?)/(?P<second>\d\d?){_NUMERIC_END}", _build_numeric_date),
]
# The first rule that matches applies, so each rule precedes those that match its prefixes.
_WORD_RULES: list[_Rule] = [
    (rf"(?:the (?=day))?({'|'.join(_OFFSET_BY_DAY_NAME)})", _build_relative_day),
    (
        rf"(?:the )?(?P<index>[1-4]{ORDINAL_SUFFIX}|second|last) (?P<weekday>{WEEKDAY}) (?:of|in) (?P<month>{MONTH})"
        rf"{_OPTIONAL_YEAR}",
        _build_weekday_of_month,
    ),
    (
        rf"(?:the )?(?:(?P<end>end|last day)|beginning|start|1(?:st|th) day|{_DAY}(?= of \w{{3,9}} month)) of "
        rf"(?:(?:the |{DIRECTION} )?(?P<grain>month|quarter|year)|(?P<month>{MONTH}){_OPTIONAL_YEAR})",
        _build_period_boundary,
    ),
    (rf"(?P<weekday>{WEEKDAY}),? (?:of )?{DIRECTION} week", _build_weekday_of_week),
    (rf"{DIRECTION} week,? (?:on )?(?P<weekday>{WEEKDAY})", _build_weekday_of_week),
    (rf"{DIRECTION} (?P<grain>week|month|quarter|year)(?!-end)", _build_relative_period),
    (rf"{_OPTIONAL_WEEKDAY}(?P<month>{MONTH})\.? ?(?:the )?{_DAY}{_OPTIONAL_YEAR}", _build_named_date),
    (
        rf"{_OPTIONAL_WEEKDAY}(?:the )?{_DAY}\.?[ -]?(?:of )?(?P<month>{MONTH})(?! \d\d?{ORDINAL_SUFFIX})"
        rf"{_OPTIONAL_YEAR.replace(',? ', ',?[ -]', 1)}",
        _build_named_date,
    ),
    (rf"{DIRECTION} (?:(?P<weekday>{WEEKDAY})|(?P<month>{MONTH})(?: {_DAY})?)", _build_adjacent_occurrence),
    (rf"(?P<holiday>{'|'.join(_MONTH_AND_DAY_BY_HOLIDAY)}){_OPTIONAL_YEAR}", _build_named_date),
    (rf"{_OPTIONAL_WEEKDAY}(?:the )?(?=\d\d?{ORDINAL_SUFFIX}|(?<=the )second){_DAY}", _build_named_date),
    (rf"(?P<weekday>{WEEKDAY})", _build_named_date),
    (rf"(?P<month>{MONTH}){_OPTIONAL_YEAR}", _build_named_date),
    (rf"{_YEAR}{PHRASE_END}", _build_named_date),
]
_RULES = _NUMERIC_RULES + [(pattern + WORD_END, build_date) for pattern, build_date in _WORD_RULES]
