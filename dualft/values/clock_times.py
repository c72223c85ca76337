"""The grammar of times of day, such as `17:30`, `5pm` and `a quarter to 6`."""

from dataclasses import dataclass

from dualft.values.context import LocaleConventions
from dualft.values.matches import WORD_END, match_pattern

_MINUTES_BY_WORD = {"quarter": 15, "half": 30}
_MINUTE_OFFSET = r"(?:a )?(?:(quarter|half)|([1-5]?\d)( minutes?| mins?)?) (past|after|to|before) "
_MERIDIEM = r" ?(?P<meridiem>[ap])(?:\.m\.?| ?m)"
_OCLOCK = r" ?(?P<oclock>o'? ?clock)"
_CLOCK = (
    r"(?:(?:12 )?(?P<name>noon|midday|midnight)"
    rf"|(?P<hour>\d\d?)(?:(?P<separator>[:h ]|[.]?(?=\d\d ?[ap]\.?m))(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?)?"
    rf"(?:{_OCLOCK})?(?:{_MERIDIEM})?)(?![.,:/]\d)(?:{WORD_END}|(?<=:\d\d)(?=z\b))"
)


@dataclass(frozen=True)
class ClockTime:
    """A time of day.

    Args:
        end: The offset after the expression.
        hour: The hour, from 0 to 24.
        seconds: The offset from the hour, which is negative in `a quarter to 6`.
        grain: The precision of the expression.
        is_ambiguous: Whether `hour` can be AM or PM. It is then below 12.
        is_bare: Whether the expression is only a number, which is a time only in a context such as `at 5`.
    """

    end: int
    hour: int
    seconds: int
    grain: str
    is_ambiguous: bool
    is_bare: bool


def read_clock_time(text: str, offset: int, conventions: LocaleConventions) -> ClockTime | None:
    """Read the time of day at `offset`."""
    minute_offset = match_pattern(_MINUTE_OFFSET, text, offset)
    # `5 to 6` is a range, and `20 to 6` cannot be one.
    is_count = minute_offset is not None and minute_offset[2] is not None and minute_offset[3] is None
    if minute_offset and is_count and minute_offset[4] == "to" and minute_offset[2] not in ("20", "25"):
        minute_offset = None
    match = match_pattern(_CLOCK, text, minute_offset.end() if minute_offset else offset)
    if match is None:
        return None

    hour = int(match["hour"] or (24 if match["name"] == "midnight" else 12))
    seconds = 60 * int(match["minute"] or 0) + int(match["second"] or 0)
    has_colon = match["separator"] in (":", "h")
    is_ambiguous = False
    if match["meridiem"]:
        if hour > 23 or (hour > 12 and match["meridiem"] == "a") or (hour == 0 and match["meridiem"] == "p"):
            return None
        hour = hour % 12 + (12 if match["meridiem"] == "p" else 0)
    elif match["hour"]:
        if hour > 24 or (hour == 24 and seconds):
            return None
        is_24_hour = match["hour"].startswith("0") or match["second"] or (has_colon and conventions.has_24_hour_clock)
        is_ambiguous = hour <= 12 and not is_24_hour
    is_bare = not (has_colon or match["meridiem"] or match["oclock"] or match["name"])
    grain = "minute" if match["minute"] or minute_offset else "hour"
    if minute_offset:
        minutes = _MINUTES_BY_WORD[minute_offset[1]] if minute_offset[1] else int(minute_offset[2])
        seconds += 60 * minutes if minute_offset[4] in ("past", "after") else -60 * minutes
        is_bare = is_bare and is_count
    hour = hour % 12 if is_ambiguous else hour
    return ClockTime(match.end(), hour, seconds, "second" if match["second"] else grain, is_ambiguous, is_bare)
