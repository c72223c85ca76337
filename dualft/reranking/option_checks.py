"""Validation of option values. NumPy scalars are accepted, and a boolean is not a number."""

import math
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from dualft.errors import OptionError
from dualft.protocols import SearchOptions


def convert_numpy_scalar(value: Any) -> Any:
    """Return the Python equivalent of a NumPy scalar, and any other value unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def validate_boolean(name: str, value: object) -> bool:
    """Return `value`, or raise `OptionError` unless it is a boolean."""
    if not isinstance(value, bool):
        raise OptionError(f"{name} must be true or false, not {value!r}")
    return value


def validate_number(name: str, value: object, minimum: float, maximum: float) -> float:
    """Return `value` as a Python number, or raise `OptionError` unless `minimum <= value <= maximum`."""
    if not is_number(value) or not minimum <= value <= maximum:
        raise OptionError(f"{name} must be from {minimum} to {maximum}, not {value!r}")
    return convert_numpy_scalar(value)


def validate_fraction(name: str, value: object) -> float:
    """Return `value` as a Python number, or raise `OptionError` unless `0 <= value <= 1`."""
    return validate_number(name, value, 0, 1)


def validate_count(name: str, value: object, maximum: float = math.inf) -> int:
    """Return `value` as a Python integer, or raise `OptionError` unless `1 <= value <= maximum`."""
    if not is_integer(value) or not 1 <= value <= maximum:
        valid_range = "of at least 1" if maximum == math.inf else f"from 1 to {maximum}"
        raise OptionError(f"{name} must be an integer {valid_range}, not {value!r}")
    return int(value)


def validate_seed(value: object) -> int | None:
    """Return `value` as a Python integer or None, or raise `OptionError` if it is neither."""
    if value is None:
        return None
    if not is_integer(value):
        raise OptionError(f"seed must be an integer, not {value!r}")
    return int(value)


def validate_search_options(options: SearchOptions) -> SearchOptions:
    """Return `options` with Python numbers, or raise `OptionError` for the first invalid one."""
    return replace(
        options,
        num_beams=validate_count("num_beams", options.num_beams),
        batch_size=validate_count("batch_size", options.batch_size),
        margin=validate_number("margin", options.margin, 0, math.inf),
        coverage_penalty=validate_number("coverage_penalty", options.coverage_penalty, -math.inf, math.inf),
        temperature=validate_number("temperature", options.temperature, 0, math.inf),
        seed=validate_seed(options.seed),
    )
