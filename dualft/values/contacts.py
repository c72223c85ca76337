"""Recognizers for e-mail addresses, URLs, phone numbers and card numbers. They match the original text."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from dualft.values.context import ValueContext
from dualft.values.matches import JsonValue, ValueMatch

if TYPE_CHECKING:
    from linkify_it import LinkifyIt

# The lengths are the limits of RFC 5321. They also bound the time of a match.
_EMAIL = re.compile(
    r"(?<![\w.%+@-])(\w(?:[\w%+'-]|\.(?![.@])){0,63}+)@((?:[^\W_][\w-]{0,62}+\.){1,8}[^\W\d_]{2,24})(?![\w@-]|\.\w)"
)
# Only tokens that can be URLs are passed to the library, and their bounded length keeps the total time linear.
_MAX_URL_LENGTH = 2048
_URL_INDICATOR = re.compile(r"://|\w\.[^\W\d_]{2}")
_PHONE_CANDIDATE = re.compile(
    r"(?<![\w+$€£.,/-])(?:\(?\+)?\(?\d(?:\)?[ .-]?\(?\d){6,16}+(?: ?(?:ext\.?|x) ?\d{1,6})?(?![\w/]|[ .,:-]\d)"
)
_NON_PHONE = re.compile(r"\d{4}-\d\d-\d\d(?: .*)?|\d\d?[.-]\d\d?[.-]\d{4}(?: .*)?|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){2,3}")
_MAX_PHONE_DIGITS = 15
_CARD_NUMBER = re.compile(r"(?<![\w+])(?:\d{13,19}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\w)")
_PREFIX_BY_ISSUER = {
    "visa": "4",
    "mastercard": "5[1-5]|2[2-7]",
    "amex": "3[47]",
    "discover": "6011|64|65",
    "dinerclub": "30[0-5]|3[68]",
}


def find_emails(text: str, context: ValueContext) -> Iterator[ValueMatch]:
    """Yield the e-mail addresses. The typed value has a lowercase domain, and keeps the case of the local part."""
    for match in _EMAIL.finditer(text):
        yield ValueMatch(match.start(), match.end(), f"{match[1]}@{match[2].lower()}", {"value": match[0]})


def find_urls(text: str, context: ValueContext) -> Iterator[ValueMatch]:
    """Yield the URLs. The typed value always has a scheme, which defaults to `http`."""
    for token in re.finditer(r"\S+", text):
        if len(token[0]) > _MAX_URL_LENGTH or not _URL_INDICATOR.search(token[0]):
            continue
        for link in _build_link_finder().match(token[0]) or []:
            if link.schema == "mailto:":
                continue
            try:
                domain = urlsplit(link.url).hostname or ""
            except ValueError:
                continue
            duckling_value: dict[str, JsonValue] = {"value": link.raw, "domain": domain.removeprefix("www.")}
            yield ValueMatch(token.start() + link.index, token.start() + link.last_index, link.url, duckling_value)


def find_phone_numbers(text: str, context: ValueContext) -> Iterator[ValueMatch]:
    """Yield the phone numbers. The typed value is in E.164, or only the digits if the country is unknown."""
    for match in _PHONE_CANDIDATE.finditer(text):
        if _NON_PHONE.fullmatch(match[0]):
            continue
        number, *extensions = re.split(r"ext\.?|x", match[0])
        digits = _extract_digits(number)
        if len(digits) > _MAX_PHONE_DIGITS:
            continue
        extension = f" ext {_extract_digits(extensions[0])}" if extensions else ""
        value: str | None = digits + extension
        duckling_number = digits
        is_international = "+" in number
        if is_international or context.conventions.region:
            parsed_number = _parse_phone_number(number, context.conventions.region)
            value = None
            if parsed_number is not None:
                country_code, national_number = parsed_number
                value = f"+{country_code}{national_number}{extension}"
                duckling_number = f"(+{country_code}) {national_number}" if is_international else digits
        start = match.start()
        if number.startswith("(") and ")" not in number:
            start += 1
        yield ValueMatch(start, match.end(), value, {"value": duckling_number + extension})


def find_card_numbers(text: str, context: ValueContext) -> Iterator[ValueMatch]:
    """Yield the payment card numbers that pass the Luhn check."""
    for match in _CARD_NUMBER.finditer(text):
        digits = _extract_digits(match[0])
        checksum = sum(map(int, digits[-1::-2])) + sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
        if checksum % 10 == 0:
            issuer = next((name for name, prefix in _PREFIX_BY_ISSUER.items() if re.match(prefix, digits)), "other")
            yield ValueMatch(match.start(), match.end(), digits, {"value": digits, "issuer": issuer})


def _extract_digits(text: str) -> str:
    return "".join(str(unicodedata.decimal(character)) for character in text if character.isdecimal())


def _parse_phone_number(number: str, region: str | None) -> tuple[int, str] | None:
    """Return the country code and the national number, or None if no complete number has this length."""
    import phonenumbers

    try:
        parsed_number = phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return None
    if phonenumbers.is_possible_number_with_reason(parsed_number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return None
    return parsed_number.country_code or 0, phonenumbers.national_significant_number(parsed_number)


@cache
def _build_link_finder() -> "LinkifyIt":
    from linkify_it import LinkifyIt

    # The full IANA list includes words such as `call` and `today`, so a missing space after a period would be a URL.
    return LinkifyIt({"fuzzy_link": True}).tlds(["app", "dev", "xyz"], keep_old=True).add("//", None)
