"""Random values that match a slot's regexes, for value swapping."""

import re
from random import Random

from dualft.frames import SlotSpec
from dualft.frames.spans import has_alphanumeric
from dualft.frames.value_matching import estimate_unrolled_length

_SAMPLES_PER_REGEX = 200
_MAX_UNBOUNDED_REPETITIONS = 8
_MAX_VALUE_LENGTH = 64
_MAX_UNROLLED_LENGTH = 10_000
_QUANTIFIER_PATTERN = re.compile(r"[*+]|\{\d*,(\d*)\}")
# `rstr` draws from a negated class in an order that differs between processes, which would break exact resuming.
_NEGATED_CLASS_PATTERN = re.compile(r"\[\^|\\W")


def sample_regex_values(spec: SlotSpec) -> list[str]:
    """Return distinct values that the regexes of `spec` match in full. The result depends only on `spec`."""
    samples: list[str] = []
    for pattern in spec.regexes:
        samples += _sample_pattern(pattern)
    values = dict.fromkeys(" ".join(sample.split()) for sample in samples)
    return [value for value in values if _is_valid_value(value, spec)]


def _sample_pattern(pattern: str) -> list[str]:
    """Return unchecked samples, or none for a pattern that `rstr` cannot sample quickly and reproducibly."""
    from rstr.xeger import Xeger

    longest_form = _QUANTIFIER_PATTERN.sub(lambda match: f"{{{match[1] or _MAX_UNBOUNDED_REPETITIONS}}}", pattern)
    if _NEGATED_CLASS_PATTERN.search(pattern) or estimate_unrolled_length(longest_form) > _MAX_UNROLLED_LENGTH:
        return []
    sampler = Xeger(Random(pattern), star_plus_limit=_MAX_UNBOUNDED_REPETITIONS)
    try:
        return [sampler.xeger(pattern) for _ in range(_SAMPLES_PER_REGEX)]
    except (re.error, KeyError, ValueError, IndexError, RecursionError) as _:
        # `rstr` supports a subset of the syntax of `re`, which lacks `\p{L}`, for example.
        return []


def _is_valid_value(value: str, spec: SlotSpec) -> bool:
    if len(value) > _MAX_VALUE_LENGTH or not value.isprintable() or not has_alphanumeric(value):
        return False
    return spec.matcher.find_spans(value) == [(0, len(value))]
