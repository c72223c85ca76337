"""The names of value types and Duckling dimensions, and the settings with which a schema resolves typed values."""

import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dualft.errors import OptionError, format_excerpt

VALUE_TYPES = ("number", "ordinal", "amount", "date", "time", "duration", "email", "phone", "url")
# The type of a slot whose values are never parsed. It disables type inference for the slot.
TEXT_TYPE = "text"
DUCKLING_DIMENSIONS = (
    "amount-of-money",
    "credit-card-number",
    "distance",
    "duration",
    "email",
    "number",
    "ordinal",
    "phone-number",
    "quantity",
    "temperature",
    "time",
    "url",
    "volume",
)
# The `extractor` of an output slot that a recognizer found. Such a slot is not part of the model's frame.
DUCKLING_EXTRACTOR = "duckling"

_LOCALE_PATTERN = re.compile(r"[a-z]{2,3}(?:_[A-Z]{2})?")


@dataclass(frozen=True)
class ValueSettings:
    """A data source's settings for typed values. The fields are those of `Schema`, and are empty if unset.

    Args:
        locale: A language with an optional region, such as `"en"` or `"de_CH"`.
        timezone: An IANA time zone, such as `"Europe/Berlin"`.
        duckling_dimensions: The dimensions that the source's Duckling configuration extracts.
        implied_dimensions: The dimensions whose names the source uses as entities without configuring Duckling.
    """

    locale: str = ""
    timezone: str = ""
    duckling_dimensions: tuple[str, ...] = ()
    implied_dimensions: tuple[str, ...] = ()


def validate_value_type(value_type: object) -> None:
    """Raise `OptionError` unless `value_type` is a valid `type` of a slot."""
    if value_type not in (*VALUE_TYPES, TEXT_TYPE):
        raise OptionError(
            f"unknown type {format_excerpt(str(value_type))}; expected one of {', '.join(VALUE_TYPES)}, {TEXT_TYPE}"
        )


def validate_duckling_dimension(dimension: object) -> None:
    """Raise `OptionError` unless `dimension` is one of `DUCKLING_DIMENSIONS`."""
    if dimension not in DUCKLING_DIMENSIONS:
        raise OptionError(
            f"unknown Duckling dimension {format_excerpt(str(dimension))}; "
            f"expected one of {', '.join(DUCKLING_DIMENSIONS)}"
        )


def validate_locale(locale: object) -> None:
    """Raise `OptionError` unless `locale` has the form `language` or `language_REGION`."""
    if not isinstance(locale, str) or not _LOCALE_PATTERN.fullmatch(locale):
        raise OptionError(
            "`locale` must be a language code with an optional region, such as 'en' or 'de_CH', "
            f"but got {format_excerpt(str(locale))}"
        )


def load_timezone(timezone: object) -> ZoneInfo:
    """Return the IANA time zone with the name `timezone`, or raise `OptionError`."""
    message = f"`timezone` must be an IANA name such as 'Europe/Berlin', but got {format_excerpt(str(timezone))}"
    if not isinstance(timezone, str):
        raise OptionError(message)
    try:
        return ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise OptionError(message) from error
