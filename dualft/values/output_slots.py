"""`add_typed_values`: the step that adds typed values and Duckling's entities to a parser's output."""

from collections.abc import Iterable, Mapping
from typing import Any

from dualft.frames import Schema
from dualft.frames.value_types import DUCKLING_EXTRACTOR, VALUE_TYPES
from dualft.values.context import ValueContext
from dualft.values.duckling import find_duckling_matches, get_value_type
from dualft.values.matches import ValueMatch
from dualft.values.recognition import find_values, match_value

# The number of characters on either side of a slot that can complete its value.
_CONTEXT_LENGTH = 100


def add_typed_values(
    text: str,
    slots: Iterable[Mapping[str, Any]],
    schema: Schema,
    context: ValueContext,
    expected_slot: str | None = None,
) -> list[dict[str, Any]]:
    """Set `normalized` and `value_type` in each typed slot, and append the schema's Duckling entities.

    Args:
        text: The utterance.
        slots: The model's slots as JSON objects. An existing `normalized`, which is a synonym, takes precedence.
        schema: The slots' types and the Duckling dimensions.
        context: The reference time and the locale.
        expected_slot: The slot or the Duckling dimension that the preceding question asked for.

    Returns:
        Copies of `slots`, followed by one slot with `"extractor": "duckling"` for each Duckling entity that the model
        did not find. Each slot that is a Duckling entity has Duckling's value object in `additional_info`. A time
        whose text states neither AM nor PM has `"meridiem_inferred": True`.

    Example:
        >>> parse["slots"] = add_typed_values(parse["text"], parse["slots"], schema, build_context(schema))
    """
    typed_slots = [dict(slot) for slot in slots]
    for slot in typed_slots:
        spec = schema.slots.get(slot["name"])
        if spec is not None and spec.type in VALUE_TYPES and slot["value"] is not None:
            _set_typed_value(slot, spec.type, _match_slot_value(text, slot, spec.type, context))

    slot_by_location = {(slot["name"], slot["start"], slot["end"]): slot for slot in typed_slots}
    for dimension, match in find_duckling_matches(text, schema.duckling_dimensions, context, expected_slot):
        location = (dimension, match.start, match.end)
        if location in slot_by_location:
            slot = slot_by_location[location]
        else:
            slot = {
                "name": dimension,
                "value": text[match.start : match.end],
                "start": match.start,
                "end": match.end,
                "confidence": 1.0,
                "extractor": DUCKLING_EXTRACTOR,
            }
            typed_slots.append(slot)
        _set_typed_value(slot, get_value_type(dimension), match)
        slot["additional_info"] = match.duckling_value
    return typed_slots


def _match_slot_value(text: str, slot: Mapping[str, Any], value_type: str, context: ValueContext) -> ValueMatch | None:
    """Match the value of `slot`, completed by adjacent words: `5` in `5 thousand euros`, `7` in `at 7 tonight`."""
    match = match_value(slot["value"], value_type, context)
    if match is None or slot["start"] is None:
        return match
    if value_type not in ("number", "amount") and not match.is_meridiem_inferred:
        return match
    # The bounded window keeps the total time linear in the length of `text`. The second window omits the preceding
    # words, after which the `5` of `for 5 tonight` is not read as an hour.
    for offset in (max(slot["start"] - _CONTEXT_LENGTH, 0), slot["start"]):
        for enclosing in find_values(text[offset : slot["end"] + _CONTEXT_LENGTH], value_type, context):
            if offset + enclosing.start <= slot["start"] and slot["end"] <= offset + enclosing.end:
                is_interval = enclosing.duckling_value.get("type") == "interval"
                return None if is_interval else enclosing
    return match


def _set_typed_value(slot: dict[str, Any], value_type: str, match: ValueMatch | None) -> None:
    if match is None or match.value is None or "normalized" in slot:
        return
    slot["normalized"] = match.value
    slot["value_type"] = value_type
    if match.is_meridiem_inferred:
        slot["meridiem_inferred"] = True
