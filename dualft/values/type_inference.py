"""Inference of each slot's type from its training values."""

import logging
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from dualft.frames import Row, Schema
from dualft.frames.spans import convert_label_to_words
from dualft.frames.value_types import ValueSettings
from dualft.values.context import ValueContext, build_context
from dualft.values.dates import MONTH, WEEKDAY
from dualft.values.duckling import get_value_type
from dualft.values.recognition import find_values, is_value

logger = logging.getLogger(__name__)

_MAX_SAMPLE_SIZE = 100
_MAX_FAILURE_FRACTION = 0.1
# The limit for a type that the slot's name states.
_MAX_NAMED_TYPE_FAILURE_FRACTION = 0.5
# Fewer distinct values are too little evidence.
_MIN_DISTINCT_VALUES = 2
# The first type that fits applies. Each type precedes those that also accept its values: `5` is an amount too.
_TYPES_BY_PRIORITY = ("number", "amount", "ordinal", "duration", "date", "time", "email", "url", "phone")
_IDENTIFIER_WORDS = {"id", "code", "zip", "zipcode", "postcode", "postal", "pin", "otp", "ssn", "cvv", "ref"}
_IDENTIFIED_OBJECTS = {"account", "card", "flight", "order", "ticket", "tracking", "invoice", "serial", "reference"}
_AMOUNT_WORDS = {"amount", "price", "cost", "fare", "budget", "money"}
_NAME_WORDS_BY_TYPE = {
    "phone": {"phone", "telephone", "tel", "mobile", "cell", "fax"},
    "email": {"email", "mail"},
    "url": {"url", "link", "website"},
    "duration": {"duration"},
    "time": {"time"},
    "date": {"date"},
    "amount": _AMOUNT_WORDS,
    "number": {"count", "quantity", "qty", "people", "persons", "guests"},
}
_MIN_IDENTIFIER_DIGITS = 4


def add_value_types(schema: Schema, rows: Iterable[Row], settings: ValueSettings | None = None) -> Schema:
    """Set the type of each slot that has none, and apply the data source's settings.

    Args:
        schema: The labels. Its own types, locale and time zone take precedence.
        rows: The training rows. At most 100 distinct values of each slot are parsed.
        settings: The locale, the time zone and the Duckling dimensions of the data source.

    Returns:
        The schema with the types.

    Example:
        >>> schema = add_value_types(Schema.learn(data.rows), data.rows, data.value_settings)
    """
    settings = settings or ValueSettings()
    schema = replace(schema, locale=schema.locale or settings.locale, timezone=schema.timezone or settings.timezone)
    context = build_context(schema)
    samples = _sample_values(schema, rows)
    specs = dict(schema.slots)
    for name, values in samples.items():
        value_type = "" if specs[name].type else _infer_type(name, values, context)
        if value_type:
            logger.info("The slot %r has the type %r.", name, value_type)
            specs[name] = replace(specs[name], type=value_type)

    dimensions = {*schema.duckling_dimensions, *settings.duckling_dimensions}
    for dimension in settings.implied_dimensions:
        # If the data labels such values, the model extracts them, and the bot expects their text.
        value_type = get_value_type(dimension)
        if not any(is_value(value, value_type, context) for value in samples.get(dimension, [])):
            dimensions.add(dimension)
    return replace(schema, slots=specs, duckling_dimensions=tuple(sorted(dimensions)))


def _sample_values(schema: Schema, rows: Iterable[Row]) -> dict[str, list[str]]:
    """Return a reproducible sample of each slot's distinct values, without those that have a synonym."""
    values_by_name: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        for slot in row.frame.slots:
            if slot.value and not slot.normalized:
                values_by_name[slot.name].add(slot.value)
    samples = {}
    for name, values in values_by_name.items():
        spec = schema.slots.get(name)
        if spec is None:
            continue
        # The closed-set values of a span slot are special cases, such as `dont_care`.
        candidates = sorted(values.difference(spec.values) if spec.span else values)
        samples[name] = random.Random(0).sample(candidates, min(len(candidates), _MAX_SAMPLE_SIZE))
    return samples


def _infer_type(name: str, values: Sequence[str], context: ValueContext) -> str:
    """Return the type of the slot `name`, or "" if its values are text."""
    named_type = _find_named_type(name, values, context)
    if named_type:
        return named_type
    name_words = set(convert_label_to_words(name).split())
    if len({value.casefold() for value in values}) < _MIN_DISTINCT_VALUES or _are_identifiers(name_words, values):
        return ""
    # `May` and `April` can be people, and a slot of weekdays or months is usually a category, not one date.
    if all(re.fullmatch(f"{MONTH}|{WEEKDAY}", value.lower()) for value in values):
        return ""
    for value_type in _TYPES_BY_PRIORITY:
        if not _are_mostly_valid(values, value_type, context):
            continue
        if value_type == "number" and name_words & {"time", "hour"}:
            # `7` can be a time of day or a count of hours.
            return ""
        if value_type == "date" and "time" in name_words:
            return "time"
        if _has_evidence(values, value_type, context):
            return _refine_temporal_type(values, context) if value_type == "date" else value_type
    return ""


def _find_named_type(name: str, values: Sequence[str], context: ValueContext) -> str:
    """Return the type that `name` states and half of `values` have, or "". `depart_date.year` does not state one."""
    name_words = set(convert_label_to_words(name.rpartition(".")[2]).split())
    for value_type, type_words in _NAME_WORDS_BY_TYPE.items():
        if name_words.isdisjoint(type_words):
            continue
        is_valid = _are_mostly_valid(values, value_type, context, _MAX_NAMED_TYPE_FAILURE_FRACTION)
        if is_valid and (value_type == "phone" or _has_evidence(values, value_type, context)):
            return value_type
    return ""


def _are_mostly_valid(
    values: Sequence[str], value_type: str, context: ValueContext, max_failure_fraction: float = _MAX_FAILURE_FRACTION
) -> bool:
    max_failure_count = int(max_failure_fraction * len(values))
    failure_count = 0
    for value in values:
        if not is_value(value, value_type, context):
            failure_count += 1
            if failure_count > max_failure_count:
                return False
    return bool(values)


def _has_evidence(values: Sequence[str], value_type: str, context: ValueContext) -> bool:
    """Return whether `values` do not fit only because a slot of the type accepts bare digits."""
    if value_type == "phone":
        return any(value.startswith(("+", "(")) for value in values)
    return value_type in ("number", "url") or any(find_values(value, value_type, context) for value in values)


def _refine_temporal_type(values: Sequence[str], context: ValueContext) -> str:
    """Return `time` if most values have a time of day, and `date` otherwise."""
    matches = list(chain.from_iterable(find_values(value, "time", context) for value in values))
    clock_count = sum(1 for match in matches if match.duckling_value.get("grain") in ("hour", "minute"))
    return "time" if 2 * clock_count > len(matches) else "date"


def _are_identifiers(name_words: set[str], values: Sequence[str]) -> bool:
    """Return whether the slot has codes, whose digits are text: postal codes, PINs or order numbers."""
    if name_words & _IDENTIFIER_WORDS:
        return True
    digit_values = [value for value in values if value.isdecimal()]
    if any(re.match(r"0\d", value) for value in digit_values):
        return True
    if not digit_values or name_words & _AMOUNT_WORDS:
        return False
    if name_words & _IDENTIFIED_OBJECTS and name_words <= _IDENTIFIED_OBJECTS | {"number", "no", "num", "nr"}:
        return True
    # Large quantities are usually round, and codes are not.
    codes = [value for value in digit_values if len(value) >= _MIN_IDENTIFIER_DIGITS and not value.endswith("00")]
    return 2 * len(codes) >= len(values)
