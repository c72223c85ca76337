"""Reading text files, listing the files of a directory, and inferring a split from a path."""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NoReturn, Self

from dualft.data.dataset import resolve_split_name
from dualft.errors import DataError, InputError

MAX_FILE_BYTES = 2**30
YAML_SUFFIXES = (".yml", ".yaml")
_HEAD_LENGTH = 100_000
_ENCODING_REMEDY = "save the file as UTF-8 text"
_LINE_PATTERN = re.compile(r"^.*", re.MULTILINE)
_WORD_PATTERN = re.compile(r"[^\W\d_]+")
# Hidden files, Office lock files, `__MACOSX` and `__pycache__`, and the standard documents of a repository.
_IGNORED_NAME_PATTERN = re.compile(
    r"\.|~\$|__|(licen[cs]e|readme|notice|copying|changelog)(\.md|\.txt|\.rst)?$", re.IGNORECASE
)


class FileFormatError(InputError):
    """An error that prevents reading the rest of a file. `origin` is its path or `path:line`."""

    def __init__(self, origin: str | Path, message: str) -> None:
        super().__init__(message)
        self.origin = str(origin)


def check_file_size(path: Path) -> None:
    """Raise `FileFormatError` if `path` is inaccessible or has more than `MAX_FILE_BYTES`."""
    try:
        byte_count = path.stat().st_size
    except OSError as error:
        raise FileFormatError(path, error.strerror or str(error)) from None
    if byte_count > MAX_FILE_BYTES:
        raise FileFormatError(path, f"the file has {byte_count:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def decode_text(path: Path, stream: BinaryIO | None = None) -> str:
    """Decode `stream`, or else the file at `path`, as UTF-8. Convert every line ending to a line feed."""
    if stream is None:
        check_file_size(path)
    try:
        # Java and older JSON writers store an emoji as two surrogates. `Row` rejects any that stay unpaired.
        with io.TextIOWrapper(stream or path.open("rb"), encoding="utf-8-sig", errors="surrogatepass") as text_stream:
            text = text_stream.read()
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        message = f"not UTF-8 (byte {error.object[error.start]:#x}); {_ENCODING_REMEDY}"
        raise FileFormatError(f"{path}:{line_number}", message) from None
    except OSError as error:
        raise FileFormatError(path, error.strerror or str(error)) from None
    if "\0" in text:
        raise FileFormatError(path, f"not UTF-8 (it contains NUL bytes); {_ENCODING_REMEDY}")
    return text


@dataclass
class TextFile:
    """The path and the decoded content of a file, with every line ending converted to a line feed."""

    path: Path
    text: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Read a UTF-8 file. Raise `FileFormatError` if it is unreadable, too large or in another encoding."""
        return cls(path, decode_text(path))

    @cached_property
    def head(self) -> str:
        """The start of the text, without leading whitespace, for format detection."""
        return self.text[:_HEAD_LENGTH].lstrip()

    def get_head_lines(self) -> list[tuple[int, str]]:
        """Return `(line_number, line)` for the complete lines at the start of the text, for format detection."""
        lines = self.text[:_HEAD_LENGTH].split("\n")
        if len(self.text) > _HEAD_LENGTH:
            lines.pop()
        return list(enumerate(lines, 1))

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield `(line_number, line)`, from 1. Unlike `str.splitlines`, do not split at characters such as U+2028."""
        lines = (match[0] for match in _LINE_PATTERN.finditer(self.text))
        return enumerate(lines, 1)

    def format_origin(self, line_number: int) -> str:
        """Return `path:line`, the form in which rows and errors refer to a line."""
        return f"{self.path}:{line_number}"


def infer_split_from_path(path: Path, root: Path) -> str | None:
    """Return the split in the name of the file, or else in that of its nearest parent directory below `root`.

    The name of `root` itself counts only if all of it is a split name.
    """
    for name in reversed(path.relative_to(root).parts):
        split = _infer_split_from_name(name)
        if split is not None:
            return split
    return resolve_split_name(root.absolute().name)


def _infer_split_from_name(name: str) -> str | None:
    """Return the split in a name such as `de.valid.conll` or `TrainData.csv`, if it contains exactly one."""
    name = name.lower()
    words = [word.removesuffix("data") for word in _WORD_PATTERN.findall(name)]
    if name.endswith(YAML_SUFFIXES):
        # Rasa projects name files after their intents, so `book_test.yml` is not a test set.
        stem_words = words[:-1]
        if not all(resolve_split_name(word) or word in ("", "nlu") for word in stem_words):
            return None
    splits = {resolve_split_name(word) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def iter_directory_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory` recursively, in a deterministic order, except hidden files and licenses."""
    for parent, directory_names, filenames in os.walk(directory, onerror=_raise_data_error, followlinks=True):
        resolved_parent = Path(parent).resolve()
        # Assigning in place prunes the traversal.
        directory_names[:] = sorted(name for name in directory_names if _should_traverse(resolved_parent, name))
        for filename in sorted(filenames):
            if not _IGNORED_NAME_PATTERN.match(filename):
                yield Path(parent, filename)


def _should_traverse(resolved_parent: Path, directory_name: str) -> bool:
    if _IGNORED_NAME_PATTERN.match(directory_name):
        return False
    is_link_to_ancestor = resolved_parent.is_relative_to((resolved_parent / directory_name).resolve())
    return not is_link_to_ancestor


def _raise_data_error(error: OSError) -> NoReturn:
    raise DataError(f"{error.filename}: {error.strerror}")
