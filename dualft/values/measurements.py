"""The recognizer for Duckling's dimensions that consist of a number and a unit."""

from dualft.values.context import ValueContext
from dualft.values.matches import WORD_END, JsonValue, ValueMatch, convert_to_json_number, match_pattern
from dualft.values.numerals import read_numeral

_DEGREES = "(?:° ?|deg(?:ree)?s? )?"
# For each dimension, the pattern of each of Duckling's units.
UNIT_PATTERNS_BY_DIMENSION = {
    "distance": {
        "kilometre": "kms?|kilomet(?:er|re)s?",
        "centimetre": "cm|centimet(?:er|re)s?",
        "millimetre": "mm|millimet(?:er|re)s?",
        "metre": "met(?:er|re)s?",
        "mile": "mi|miles?",
        "yard": "yds?|yards?",
        "foot": "ft|foot|feet",
        "inch": "inch(?:es)?",
    },
    "volume": {"millilitre": "ml|millilit(?:er|re)s?", "litre": "l|lit(?:er|re)s?", "gallon": "gal|gallons?"},
    "temperature": {
        "celsius": f"{_DEGREES}(?:c|celsius)",
        "fahrenheit": f"{_DEGREES}(?:f|fahrenheit)",
        "degree": "°|deg(?:ree)?s?",
    },
    "quantity": {
        "cup": "cups?",
        "gram": "g|grams?|(?P<kilo>kgs?|kilos?|kilograms?)",
        "pound": "lbs?|pounds?",
        "ounce": "oz|ounces?",
    },
}


def read_measurement(
    dimension: str, text: str, offset: int, context: ValueContext, is_slot_value: bool
) -> ValueMatch | None:
    """Read `6 miles`, `80F` or `3 cups of sugar`."""
    numeral = read_numeral(text, offset, context.conventions)
    if numeral is None:
        return None
    for unit, pattern in UNIT_PATTERNS_BY_DIMENSION[dimension].items():
        match = match_pattern(rf"[ -]?(?:{pattern}){WORD_END}", text, numeral.end)
        if match is None:
            continue
        number = convert_to_json_number(numeral.value * 1000 if match.lastgroup == "kilo" else numeral.value)
        value: dict[str, JsonValue] = {"value": number, "type": "value", "unit": unit}
        product = match_pattern(r" of ([a-z]{1,40})\b", text, match.end()) if dimension == "quantity" else None
        if product:
            value["product"] = product[1]
        return ValueMatch(offset, (product or match).end(), value, value)
    return None
