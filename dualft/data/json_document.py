"""Decoding of a whole file as JSON, with the line number of each item of its outermost lists."""

import json
import re
from collections.abc import Iterator
from typing import Any

from dualft.data.files import FileFormatError, TextFile
from dualft.errors import format_excerpt

LEADING_COMMENTS_PATTERN = re.compile(r"(?:\s*+#[^\n]*+)*+\s*+")
_WHITESPACE_PATTERN = re.compile(r"\s*+")
_JSON_DECODER = json.JSONDecoder()


class NumberedList(list[object]):
    """A JSON array that records the line on which each item starts."""

    def __init__(self) -> None:
        super().__init__()
        self.line_numbers: list[int] = []

    def iter_numbered_items(self) -> Iterator[tuple[int, object]]:
        """Yield `(line_number, item)` pairs."""
        return zip(self.line_numbers, self, strict=True)


class _LineTrackingDecoder:
    """Decodes the outer levels of a document, and leaves list items to `json`, which reports no positions."""

    def __init__(self, file: TextFile, text: str) -> None:
        self.file = file
        self.text = text
        self.position = 0
        self.line_number = 1

    def decode_document(self) -> object:
        """Decode the text, with `NumberedList` for every list that is not inside another list."""
        value = self._decode_value()
        if self._peek_token():
            raise json.JSONDecodeError("Extra data", self.text, self.position)
        return value

    def _decode_value(self) -> object:
        character = self._peek_token()
        if character == "[":
            return self._decode_list()
        if character == "{":
            return self._decode_object()
        return self._decode_untracked()

    def _decode_list(self) -> NumberedList:
        items = NumberedList()
        for _ in self._iter_members("]"):
            items.line_numbers.append(self.line_number)
            items.append(self._decode_untracked())
        return items

    def _decode_object(self) -> dict[str, object]:
        members: dict[str, object] = {}
        for character in self._iter_members("}"):
            if character != '"':
                raise json.JSONDecodeError("Expecting property name in double quotes", self.text, self.position)
            key = self._decode_untracked()
            if key in members:
                origin = self.file.format_origin(self.line_number)
                raise FileFormatError(origin, f"duplicate key {format_excerpt(key)}")
            self._consume_delimiter(":")
            members[key] = self._decode_value()
        return members

    def _iter_members(self, closing_bracket: str) -> Iterator[str]:
        """Enter a collection, and yield the first character of each member, which the caller must then consume."""
        self.position += 1
        is_first_member = True
        while self._peek_token() != closing_bracket:
            if not is_first_member:
                self._consume_delimiter(",")
            is_first_member = False
            yield self._peek_token()
        self.position += 1

    def _consume_delimiter(self, delimiter: str) -> None:
        if self._peek_token() != delimiter:
            raise json.JSONDecodeError(f"Expecting {delimiter!r} delimiter", self.text, self.position)
        self.position += 1

    def _decode_untracked(self) -> Any:
        value, end = _JSON_DECODER.raw_decode(self.text, self.position)
        self._seek(end)
        return value

    def _peek_token(self) -> str:
        """Move to the next token and return its first character, or `""` at the end of the text."""
        whitespace = _WHITESPACE_PATTERN.match(self.text, self.position)
        assert whitespace, "the pattern matches the empty string"
        self._seek(whitespace.end())
        return self.text[self.position : self.position + 1]

    def _seek(self, position: int) -> None:
        self.line_number += self.text.count("\n", self.position, position)
        self.position = position


def format_json_error(error: ValueError | RecursionError) -> str:
    """Describe an error from `json.loads`, without the line number, which the caller adds."""
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    if isinstance(error, RecursionError):
        return "not valid JSON: nested too deeply"
    return f"not valid JSON: {error}"


def load_json(file: TextFile) -> object:
    """Decode the file, skipping any leading `#` comment lines. Its outermost lists are `NumberedList` objects."""
    # The line feeds of the comments remain, to preserve the line numbers.
    text = LEADING_COMMENTS_PATTERN.sub(lambda match: "\n" * match[0].count("\n"), file.text, count=1)
    try:
        return _LineTrackingDecoder(file, text).decode_document()
    except FileFormatError:
        raise
    except (ValueError, RecursionError) as error:
        line_number = error.lineno if isinstance(error, json.JSONDecodeError) else 1
        raise FileFormatError(file.format_origin(line_number), format_json_error(error)) from None
