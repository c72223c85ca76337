"""Reader for IOB directories: parallel files of words (`seq.in`), tags (`seq.out`) and optional intents (`label`)."""

from collections.abc import Sequence
from pathlib import Path

from dualft.data.files import FileFormatError, TextFile
from dualft.data.load_context import LoadContext, RawRow, check_field_length
from dualft.data.readers.annotations import build_row_from_tags
from dualft.errors import InputError

WORDS_FILENAME = "seq.in"
TAGS_FILENAME = "seq.out"
INTENTS_FILENAME = "label"
_FILENAMES = (WORDS_FILENAME, TAGS_FILENAME, INTENTS_FILENAME)


def can_read(file: TextFile) -> bool:
    """Return whether the file has the name of one of the parallel files."""
    return file.path.name in _FILENAMES


def read_file(file: TextFile, context: LoadContext) -> None:
    """Add one row per line of the parallel files in the directory of `file` to `context`."""
    directory = file.path.parent
    filenames = [WORDS_FILENAME, TAGS_FILENAME]
    if (directory / INTENTS_FILENAME).exists():
        filenames.append(INTENTS_FILENAME)
    lines_by_filename = {filename: _read_lines(directory / filename) for filename in filenames}
    if len({len(lines) for lines in lines_by_filename.values()}) > 1:
        line_counts = ", ".join(f"{filename} has {len(lines)}" for filename, lines in lines_by_filename.items())
        raise FileFormatError(directory, f"the files must have the same number of lines, but {line_counts}")

    words_path = str(directory / WORDS_FILENAME)
    for line_number, parallel_lines in enumerate(zip(*lines_by_filename.values(), strict=True), 1):
        if any(line.strip() for line in parallel_lines):
            context.add_row(f"{words_path}:{line_number}", _parse_lines, *parallel_lines)


def collapse_parallel_files(paths: Sequence[Path]) -> list[Path]:
    """Replace the parallel files of each directory with its `seq.in`, so that its rows are read once."""
    collapsed_paths = [path.with_name(WORDS_FILENAME) if path.name in _FILENAMES else path for path in paths]
    return list(dict.fromkeys(collapsed_paths))


def _read_lines(path: Path) -> list[str]:
    text = TextFile.from_path(path).text.rstrip()
    return text.split("\n") if text else []


def _parse_lines(words_line: str, tags_line: str, intent_line: str | None = None) -> RawRow:
    check_field_length(words_line, "the line")
    check_field_length(tags_line, f"the same line of {TAGS_FILENAME}")
    intent = None if intent_line is None else intent_line.strip()
    if intent == "":
        raise InputError(f"the same line of {INTENTS_FILENAME} is empty")
    try:
        return build_row_from_tags(words_line.split(), tags_line.split(), intent)
    except InputError as error:
        raise InputError(f"{error}, on the same line of {TAGS_FILENAME}") from None
