"""Error messages for a label or a key that is not among the known names."""

import difflib
from collections.abc import Collection

from dualft.errors import InputError, format_excerpt

_MAX_LISTED_CHOICES = 10
# Bounds the time that `difflib` spends on an unknown name.
_MAX_FUZZY_MATCH_LENGTH = 200


def format_suggestion(name: str, choices: Collection[str]) -> str:
    """Suggest the choice that is most similar to `name`, or else list the first few choices."""
    close_matches = difflib.get_close_matches(name[:_MAX_FUZZY_MATCH_LENGTH], choices, n=1)
    if close_matches:
        return f"did you mean {close_matches[0]!r}?"
    if not choices:
        return "known: none"
    listed_choices = list(choices)[:_MAX_LISTED_CHOICES]
    if len(choices) > _MAX_LISTED_CHOICES:
        listed_choices.append("...")
    return "known: " + ", ".join(listed_choices)


def build_unknown_label_error(
    label_type: str, label: str, choices: Collection[str], slot_name: str | None = None
) -> InputError:
    """Build the error for a `label` that is not among `choices`, with a suggestion."""
    context = "" if slot_name is None else f" of slot {slot_name!r}"
    return InputError(f"unknown {label_type} {format_excerpt(label)}{context}; {format_suggestion(label, choices)}")
