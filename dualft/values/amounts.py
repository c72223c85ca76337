"""The recognizer for amounts of money."""

import re
from dataclasses import replace
from decimal import Decimal

from dualft.values.context import LocaleConventions, ValueContext
from dualft.values.matches import WORD_END, ValueMatch, convert_to_json_number, match_pattern
from dualft.values.numerals import Numeral, read_numeral

# ISO 4217 codes that are not also common words, as `ALL` and `TRY` are.
_CODES = (
    "AED ARS AUD BDT BRL CAD CHF CLP CNY CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY KES KRW KWD MXN MYR NGN NOK NZD "
    "PKR PLN QAR SAR SEK SGD THB TWD UAH USD VND ZAR"
)
# A unit is an ISO 4217 code, or a key of `_CURRENCIES_BY_SHARED_UNIT`.
_UNIT_BY_SYMBOL = {
    **{code.lower(): code for code in _CODES.split()},
    **{"$": "$", "£": "£", "¥": "¥", "€": "EUR", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY", "₪": "ILS"},
    **{"us$": "USD", "c$": "CAD", "ca$": "CAD", "a$": "AUD", "au$": "AUD", "nz$": "NZD", "hk$": "HKD", "s$": "SGD"},
    **{"r$": "BRL", "rs": "rupee", "rs.": "rupee", "zł": "PLN"},
}
_UNIT_BY_NAME = {
    **dict.fromkeys(["dollar", "buck", "dólar", "dólare"], "$"),
    **dict.fromkeys(["pound", "quid"], "£"),
    **dict.fromkeys(["krona", "kronor", "krone", "kroner", "kr"], "krone"),
    **{"us dollar": "USD", "canadian dollar": "CAD", "australian dollar": "AUD", "swiss franc": "CHF"},
    **{"euro": "EUR", "yen": "JPY", "yuan": "CNY", "rupee": "rupee", "peso": "peso", "franc": "franc", "cent": "cent"},
}
# The currencies that share a unit. The first is the default outside their regions, unless it is None.
_CURRENCIES_BY_SHARED_UNIT: dict[str, tuple[str | None, ...]] = {
    "$": ("USD", "ARS", "AUD", "CAD", "CLP", "COP", "HKD", "JMD", "MXN", "NZD", "SGD", "TTD", "TWD", "UYU"),
    "£": ("GBP", "EGP"),
    "¥": ("JPY", "CNY"),
    "rupee": ("INR", "LKR", "MUR", "NPR", "PKR"),
    "peso": (None, "ARS", "CLP", "COP", "MXN", "PHP", "UYU"),
    "krone": (None, "DKK", "ISK", "NOK", "SEK"),
    "franc": (None, "CHF", "XAF", "XOF"),
    "cent": (None, "AUD", "CAD", "EUR", "NZD", "SGD", "USD"),
}
_DUCKLING_UNITS = {"¥": "JPY", "rupee": "INR", "peso": "unknown", "krone": "unknown", "franc": "unknown"}
_SYMBOL = "|".join(map(re.escape, sorted(_UNIT_BY_SYMBOL, key=len, reverse=True)))
_PREFIX = rf"(-?)({_SYMBOL}) ?"
# `5 pounds of rice` is a weight, and the symbol in `2 $5 bills` belongs to the next number.
_SUFFIX = rf"[ -]?(?!pounds? of )(?:({'|'.join(_UNIT_BY_NAME)})s?|({_SYMBOL})){WORD_END}"


def read_amount(text: str, offset: int, context: ValueContext, is_slot_value: bool) -> ValueMatch | None:
    """Read `$1,200`, `20 euros` or `5 dollars and 50 cents`. The value of an amount slot may omit the currency."""
    prefix = match_pattern(_PREFIX, text, offset)
    numeral = _read_amount_numeral(text, prefix.end() if prefix else offset, context.conventions)
    if numeral is None:
        return None
    amount, end, is_ambiguous = numeral
    unit = _UNIT_BY_SYMBOL[prefix[2]] if prefix else None
    million = match_pattern(rf"m{WORD_END}", text, end) if prefix else None
    if million:
        amount *= 10**6
        end = million.end()
    suffix = match_pattern(_SUFFIX, text, end)
    if suffix:
        suffix_unit = _UNIT_BY_NAME[suffix[1]] if suffix[1] else _UNIT_BY_SYMBOL[suffix[2]]
        # A suffix can repeat or refine a prefix: `$5 dollars`, `$5 CAD`.
        if unit is None or suffix_unit in (unit, *_CURRENCIES_BY_SHARED_UNIT.get(unit, ())):
            unit = suffix_unit
            end = suffix.end()
    if (unit is None and not is_slot_value) or not match_pattern(WORD_END, text, end):
        return None
    cents = match_pattern(rf" (?:and )?(\d\d?) (?:cents?|pence){WORD_END}", text, end)
    if cents and unit != "cent":
        amount += (Decimal(cents[1]) / 100).copy_sign(amount)
        end = cents.end()
    if prefix and prefix[1]:
        amount = -amount

    number = convert_to_json_number(amount / 100 if unit == "cent" else amount)
    currency = _resolve_currency(unit, context.conventions.currency)
    duckling_unit = _DUCKLING_UNITS.get(unit, unit) if unit else "unknown"
    return ValueMatch(
        offset,
        end,
        None if is_ambiguous else {"value": number, "currency": currency},
        {"value": convert_to_json_number(amount), "type": "value", "unit": duckling_unit},
    )


def _read_amount_numeral(text: str, offset: int, conventions: LocaleConventions) -> Numeral | None:
    """Read a number, the article of `a dollar`, or `1.200,50`, whose comma is a decimal separator in every locale."""
    article = match_pattern(rf"an?(?= (?:dollar|buck|euro){WORD_END})", text, offset)
    if article:
        return Numeral(Decimal(1), article.end())
    if match_pattern(r"\d{1,15}(?:\.\d{3}){0,4},\d\d(?![.,]?\d)", text, offset):
        conventions = replace(conventions, decimal_separator=",", group_separator=".")
    return read_numeral(text, offset, conventions)


def _resolve_currency(unit: str | None, regional_currency: str | None) -> str | None:
    if unit is None or unit not in _CURRENCIES_BY_SHARED_UNIT:
        return unit
    currencies = _CURRENCIES_BY_SHARED_UNIT[unit]
    return regional_currency if regional_currency and regional_currency in currencies else currencies[0]
