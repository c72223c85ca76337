"""Decoding of the values of a record, which a table stores as text, and recognition of slot annotations among them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

from dualft.data.readers.annotations import IOB_TAG_PATTERN
from dualft.data.readers.spans import is_span_list
from dualft.errors import InputError, format_excerpt

_COLLECTION_START_PATTERN = re.compile(r"""\[\s*+[\[\](){"'0-9]|\{\s*+["'}]""")
_STRING_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# NumPy prints an array without commas, and Python would concatenate its items.
_NUMPY_ARRAY_PATTERN = re.compile(rf"\[(?:(?:{_STRING_LITERAL})\s*+)++\]")
# What pandas and Excel write for a missing value that was converted to text.
_MISSING_VALUE_STRINGS = ("nan", "NaN", "<NA>", "#N/A")
_CATEGORY_THRESHOLD = 0.5
_TAG_SEPARATOR_PATTERN = re.compile(r"[\s,]+")


def is_blank(value: object) -> bool:
    """Return whether `value` is None, NaN, or an empty string or collection."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str | list | tuple | dict) and not value)


def decode_collection(value: object) -> object:
    """Decode a list or a mapping that is written as JSON or as pandas prints it. Return other values unchanged."""
    if not isinstance(value, str) or not _COLLECTION_START_PATTERN.match(value):
        return value
    # A label such as `[2] refund` is not a collection, but a truncated list of objects or spans is an invalid one.
    if not value.rstrip().endswith(("]", "}")) and not value.startswith(("[[", "[{", "[(")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    # NumPy separates the objects of an array with line breaks, which it escapes inside strings.
    literal = value.replace("}\n {", "}, {")
    if _NUMPY_ARRAY_PATTERN.fullmatch(value):
        literal = f"[{','.join(re.findall(_STRING_LITERAL, value))}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(literal)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(f"not a valid JSON or Python collection: {format_excerpt(value)}") from error


def split_tags(value: object) -> list[str] | None:
    """Return the IOB tags of a list, or of a string that separates them by spaces or commas. Otherwise return None."""
    items = _split_items(value)
    tags = [item for item in items if isinstance(item, str) and IOB_TAG_PATTERN.fullmatch(item)]
    return tags if tags and len(tags) == len(items) else None


def detect_slot_field(value: object, text: object, allow_invalid_tags: bool = False) -> str | None:
    """Return `"entities"` if the decoded `value` is a list of spans, `"tags"` if it is IOB tags, and otherwise None.

    With `allow_invalid_tags`, one item per word counts as tags if any is `O`, so that parsing reports the others.
    """
    if is_span_list(value) or (isinstance(value, Mapping) and is_span_list(value.get("entities"))):
        return "entities"
    items = _split_items(value)
    word_count = len(_split_words(text))
    if len(items) == 1:
        # Intents such as `e-mail` and `U-turn` have the form of a tag.
        is_tag = items[0] == "O" or str(items[0]).startswith("B-")
        return "tags" if is_tag and word_count == 1 else None
    if allow_invalid_tags and len(items) == word_count and "O" in items:
        return "tags"
    tags = split_tags(value) or []
    is_tag_per_word = len(tags) == word_count and all(tag[0].isupper() for tag in tags)
    return "tags" if tags and (is_tag_per_word or any(tag == "O" or tag.startswith("B-") for tag in tags)) else None


def _split_items(value: object) -> Sequence[object]:
    if isinstance(value, str):
        return _TAG_SEPARATOR_PATTERN.split(value.strip())
    return value if isinstance(value, list | tuple) else ()


def _split_words(text: object) -> Sequence[object]:
    if isinstance(text, str):
        return text.split()
    return text if isinstance(text, list | tuple) else ()


def parse_intent(value: object) -> object:
    """Convert a decoded list of labels, Label Studio's choices, or spaCy's scores to one intent."""
    if isinstance(value, str):
        return "" if value in _MISSING_VALUE_STRINGS else value
    if isinstance(value, Mapping) and value.keys() == {"choices"}:
        value = value["choices"]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Mapping) and all(isinstance(score, int | float) for score in value.values()):
        value = select_categories(value)
    if isinstance(value, list | tuple) and all(isinstance(label, str | int) for label in value):
        if len(value) > 1 and all(isinstance(label, int) for label in value):
            raise InputError(
                f"the numbers {format_excerpt(str(value))} could be intents, tags or a multi-hot vector; replace them "
                "with label names"
            )
        return "#".join(sorted(map(str, value)))
    return value


def select_categories(scores: Mapping[str, object]) -> list[str]:
    """Return the categories whose score in spaCy's `cats` reaches `_CATEGORY_THRESHOLD`."""
    categories = []
    for category, score in scores.items():
        if not isinstance(score, int | float) or not 0 <= score <= 1:
            raise InputError(
                f"the score of the category {category!r} must be a number from 0 to 1, not {format_excerpt(str(score))}"
            )
        if score >= _CATEGORY_THRESHOLD:
            categories.append(category)
    return categories


def parse_string_list(value: object, description: str) -> list[str]:
    """Accept a list of non-empty strings, its text, or one whitespace-separated string."""
    if isinstance(value, str) and value.startswith(("['", '["')) and value.endswith("]"):
        value = decode_collection(value)
    items = value.split() if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) and item for item in items):
        raise InputError(f"{description} must be a list of non-empty strings (in a dataset, tags may be a ClassLabel)")
    return list(items)
