"""Exceptions for invalid user input. The CLI prints them without a traceback and exits with status 2."""

from collections.abc import Sequence
from typing import Self

MAX_REPORTED_PROBLEMS = 10
# The number of characters that an excerpt includes on either side of its position.
_EXCERPT_RADIUS = 60


class DualftError(Exception):
    """Base class of the errors that a user can fix by changing an input, a file or an option."""

    def __reduce__(self) -> tuple[object, ...]:
        # The default calls the constructor with `args`, which fails for a subclass that has other parameters.
        return _restore_error, (type(self), self.args), vars(self)


class OptionError(DualftError, ValueError):
    """Raised for an invalid argument, flag or setting."""


class InputError(DualftError, ValueError):
    """Raised for a single utterance or frame that is invalid, or that a model cannot process."""


class FrameSyntaxError(InputError):
    """Raised for a string that is not in frame notation.

    Args:
        cause: What the parser expected and what it found.
        text: The string that was parsed.
        position: The 0-based offset of the invalid character. Available as an attribute.
    """

    def __init__(self, cause: str, text: str, position: int) -> None:
        super().__init__(f"malformed frame at position {position}: {cause}, in {format_excerpt(text, position)}")
        self.position = position


class DataError(DualftError, ValueError):
    """Raised for a data set or a schema that cannot be read."""

    @classmethod
    def from_problems(cls, problems: Sequence[str]) -> Self:
        """Combine messages of the form `file:line: cause` into one error that lists the first few."""
        if len(problems) == 1:
            return cls(problems[0])
        lines = [f"{len(problems)} problems in the data:", *problems[:MAX_REPORTED_PROBLEMS]]
        omitted_count = len(problems) - MAX_REPORTED_PROBLEMS
        if omitted_count > 0:
            lines.append(f"and {omitted_count} more")
        return cls("\n  ".join(lines))


class CheckpointError(DualftError):
    """Raised when a model cannot be loaded or a directory cannot be written.

    This is not a `ValueError`, because `transformers.pipeline()` catches those and retries the load without
    dualft's validation.
    """


def format_excerpt(text: str, position: int = 0) -> str:
    """Return the quoted text around `position`, truncated for use in an error message."""
    start = max(0, position - _EXCERPT_RADIUS)
    end = position + _EXCERPT_RADIUS
    prefix = "..." if start > 0 else ""
    suffix = "..." if end < len(text) else ""
    return repr(prefix + text[start:end] + suffix)


def _restore_error(error_class: type[DualftError], args: tuple[object, ...]) -> DualftError:
    """Unpickle an error without calling its constructor."""
    return error_class.__new__(error_class, *args)
