"""`DataFile`, which determines the syntax of a file, and decodes and parses it at most once for all readers."""

import io
import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

import yaml

from dualft.data.bounded_yaml import compose_yaml
from dualft.data.files import YAML_SUFFIXES, FileFormatError, TextFile, check_file_size, decode_text
from dualft.data.json_document import LEADING_COMMENTS_PATTERN, NumberedList, format_json_error, load_json
from dualft.data.load_context import LoadContext

BINARY_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".zip")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")

_BINARY_PROBE_BYTES = 8192
_JSON_START_PATTERN = re.compile(LEADING_COMMENTS_PATTERN.pattern + r'(\{\s*+["}]|\[\s*+[\[\]{])')
# A line that is a whole collection, followed by content that cannot continue one document.
_JSON_LINES_START_PATTERN = re.compile(r"\s*+[\[{][^\n]*[\]}][ \t]*+\n\s*+[^\s,\]}]")
_YAML_KEY_PATTERN = re.compile(
    r"""^["']?(nlu|stories|rules|intents|entities|responses|version|utterances)["']? *:""", re.MULTILINE
)
# JSON writers escape an emoji as two surrogates. Rasa accepts that in YAML, and libyaml does not.
_ESCAPED_SURROGATE_PAIR_PATTERN = re.compile(r"(?<!\\)\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")

type Syntax = Literal["binary", "json", "yaml", "text"]


class DataFile(TextFile):
    """A file whose content is read on first use. Each property raises `FileFormatError` if the content is invalid.

    Args:
        path: The location of the file, which messages refer to.
        content: The bytes of a file that is not on disk, such as a member of an archive.
    """

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path = path
        self.suffix = path.suffix.lower()
        self._content = content

    def check_size(self) -> None:
        """Raise `FileFormatError` if the file on disk is unreadable or exceeds `MAX_FILE_BYTES`."""
        check_file_size(self.path)

    def has_binary_content(self) -> bool:
        """Return whether the first bytes of the file include NUL, which no UTF-8 text has."""
        # Opening a pipe for the probe would consume its content.
        if not self.path.is_file():
            return False
        try:
            with self.path.open("rb") as stream:
                return b"\0" in stream.read(_BINARY_PROBE_BYTES)
        except OSError:
            return False

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        """The decoded content."""
        return decode_text(self.path, None if self._content is None else io.BytesIO(self._content))

    @cached_property
    def syntax(self) -> Syntax:
        """The syntax that the suffix denotes. With another suffix, the start of the content decides."""
        if self.suffix in BINARY_SUFFIXES:
            return "binary"
        if self.suffix in YAML_SUFFIXES:
            return "yaml"
        if self.suffix in (".json", *JSON_LINES_SUFFIXES) or _JSON_START_PATTERN.match(self.head):
            return "json"
        if self.suffix not in (".md", *TABLE_SUFFIXES) and _YAML_KEY_PATTERN.search(self.head):
            return "yaml"
        return "text"

    @cached_property
    def is_json_lines(self) -> bool:
        """Whether each line is a JSON document."""
        if _JSON_LINES_START_PATTERN.match(self.text):
            return True
        if self.suffix not in JSON_LINES_SUFFIXES:
            return False
        # An array or an object that spans several lines is sometimes saved with this suffix.
        first_line, _, remainder = self.head.partition("\n")
        if first_line.rstrip() == "{":
            return False
        if first_line.startswith("["):
            return first_line.rstrip().endswith("]") and bool(remainder.strip())
        return bool(remainder.strip())

    @cached_property
    def json(self) -> object:
        """The JSON document, in which the outermost lists are `NumberedList` objects. None for JSON Lines."""
        return None if self.is_json_lines else load_json(self)

    @cached_property
    def first_record(self) -> object:
        """The first valid result of `iter_json_records`, or None if there is none."""
        for _, record in self.iter_json_records(LoadContext()):
            return record
        return None

    def iter_json_records(self, context: LoadContext) -> Iterator[tuple[int, object]]:
        """Yield `(line_number, record)` for each line of JSON Lines, each item of an array, or the only document."""
        if isinstance(self.json, NumberedList):
            yield from self.json.iter_numbered_items()
        elif self.is_json_lines:
            yield from self._iter_json_lines(context)
        else:
            yield self.text.count("\n", 0, self.text.find("{") + 1) + 1, self.json

    def _iter_json_lines(self, context: LoadContext) -> Iterator[tuple[int, object]]:
        for line_number, line in self.iter_lines():
            if not line.strip():
                continue
            try:
                # Concatenated files have a byte order mark on inner lines.
                record = json.loads(line.removeprefix("\ufeff"))
            except (ValueError, RecursionError) as error:
                context.add_error(self.format_origin(line_number), format_json_error(error))
            else:
                yield line_number, record

    @cached_property
    def yaml_documents(self) -> list[yaml.Node]:
        """The root node of each YAML document. Nodes have line numbers, and scalars such as `no` remain strings."""
        text = _ESCAPED_SURROGATE_PAIR_PATTERN.sub(lambda match: json.loads(f'"{match[0]}"'), self.text)
        try:
            return compose_yaml(text)
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            message = f"not valid YAML: {error.problem} {error.context or ''}".strip()
            raise FileFormatError(self.format_origin(line_number), message) from None
        except (yaml.YAMLError, UnicodeError) as error:
            raise FileFormatError(self.path, f"not valid YAML: {' '.join(str(error).split())}") from None
