"""`ValueContext`: the reference time and the locale that resolve relative and ambiguous values."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from dateutil.tz import tzlocal

from dualft.errors import OptionError, format_excerpt
from dualft.frames import Schema
from dualft.frames.value_types import load_timezone, validate_locale

DEFAULT_LOCALE = "en"
# Date arithmetic near the limits of `datetime` overflows.
_REFERENCE_YEARS = range(1000, 9000)


@dataclass(frozen=True)
class LocaleConventions:
    """How a locale writes values. The defaults are those of English without a region.

    Args:
        language: The language code.
        region: The region code, or None if it is unknown.
        decimal_separator: The character before the fractional digits.
        group_separator: The character between groups of digits.
        is_day_first: Whether `03/04` is 3 April, or None if the order is unknown.
        has_24_hour_clock: Whether `7:30` always denotes the morning.
        currency: The ISO 4217 code of the region's currency.
    """

    language: str = DEFAULT_LOCALE
    region: str | None = None
    decimal_separator: str = "."
    group_separator: str = ","
    is_day_first: bool | None = None
    has_24_hour_clock: bool = False
    currency: str | None = None


@dataclass(frozen=True)
class ValueContext:
    """An aware `reference_time`, in the time zone of the results, and the `conventions` of the text's locale."""

    reference_time: datetime
    conventions: LocaleConventions


def build_context(
    schema: Schema | None = None,
    reference_time: datetime | str | None = None,
    timezone: str | None = None,
    locale: str | None = None,
) -> ValueContext:
    """Combine call options with the defaults of a schema.

    Args:
        schema: Supplies the default `timezone` and `locale`.
        reference_time: The time to which relative dates refer, as a `datetime` or in ISO 8601. Defaults to now.
            Without an offset, it is a local time in `timezone`.
        timezone: An IANA name. Defaults to the schema's, then to that of `reference_time`, then to the system's.
        locale: A language with an optional region. Defaults to the schema's, then to `"en"`.

    Returns:
        The context.

    Raises:
        OptionError: If an option is invalid.

    Example:
        ```python
        >>> build_context(reference_time="2024-03-01T09:00", timezone="Europe/Berlin").reference_time.isoformat()
        '2024-03-01T09:00:00+01:00'

        ```
    """
    if schema is not None:
        timezone = timezone or schema.timezone
        locale = locale or schema.locale
    time = datetime.now(tzlocal()) if reference_time is None else _parse_reference_time(reference_time)
    zone = load_timezone(timezone) if timezone else time.tzinfo or tzlocal()
    time = time.replace(tzinfo=zone) if time.tzinfo is None else time.astimezone(zone)
    return ValueContext(time.replace(microsecond=0), load_conventions(locale or DEFAULT_LOCALE))


def validate_value_option(name: str, value: object) -> None:
    """Raise `OptionError` if `value` is invalid for the option `reference_time`, `timezone` or `locale`."""
    if name == "reference_time":
        _parse_reference_time(value)
    elif name == "timezone":
        load_timezone(value)
    else:
        validate_locale(value)
        load_conventions(str(value))


@lru_cache(maxsize=64)
def load_conventions(locale: str) -> LocaleConventions:
    """Read the conventions of `locale` from the Unicode CLDR. The default locale requires no library."""
    if locale == DEFAULT_LOCALE:
        return LocaleConventions()
    validate_locale(locale)

    from babel import Locale, localedata, numbers

    language, _, region = locale.partition("_")
    if not localedata.exists(language) or (region and region not in Locale("en").territories):
        raise OptionError(f"`locale={locale!r}` has an unknown language or region; expected a code such as 'en_GB'")
    has_regional_data = bool(region) and localedata.exists(locale)
    locale_data = Locale(language, region if has_regional_data else None)
    date_pattern = locale_data.date_formats["short"].pattern
    # The data of plain `en` is that of the United States, and a year-first format implies no order for `03/04/05`.
    has_date_order = (has_regional_data or language != "en") and not date_pattern.startswith("y")
    currencies = numbers.get_territory_currencies(region) if region else []
    group_separator = numbers.get_group_symbol(locale_data).replace("’", "'")
    return LocaleConventions(
        language=language,
        region=region or None,
        decimal_separator=numbers.get_decimal_symbol(locale_data),
        group_separator=" " if group_separator.isspace() else group_separator,
        is_day_first=date_pattern.index("d") < date_pattern.index("M") if has_date_order else None,
        has_24_hour_clock="H" in locale_data.time_formats["short"].pattern,
        currency=currencies[0] if currencies else None,
    )


def _parse_reference_time(value: object) -> datetime:
    message = (
        "`reference_time` must be a datetime or an ISO 8601 string such as '2024-03-01T09:00', in the years "
        f"{_REFERENCE_YEARS[0]} to {_REFERENCE_YEARS[-1]}, but got {format_excerpt(str(value))}"
    )
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise OptionError(message) from None
    if not isinstance(value, datetime) or value.year not in _REFERENCE_YEARS:
        raise OptionError(message)
    return value
