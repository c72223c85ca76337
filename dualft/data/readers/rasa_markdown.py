"""Reader for the Markdown NLU data of Rasa 1 and 2: list items under headings such as `## intent:greet`."""

import re
from collections.abc import Iterator

from dualft.data.data_file import DataFile
from dualft.data.files import FileFormatError
from dualft.data.load_context import LoadContext
from dualft.data.readers.annotations import parse_rasa_example
from dualft.data.readers.entity_definitions import add_lookup_file
from dualft.errors import format_excerpt

_SECTION_PATTERN = re.compile(r"^[ \t]*+##++[ \t]*+(intent|synonym|regex|lookup)[ \t]*+:(.*)", re.MULTILINE)
# A heading that looks like a section. If it were skipped, its items would join the previous section.
_INVALID_SECTION_PATTERN = re.compile(r"##.*:|#++\s*+(intent|synonym|regex|lookup)\b", re.IGNORECASE)
_COMMENT_PATTERN = re.compile(r"<!--.*?(--!?>|\Z)", re.DOTALL)
_BULLETS = "-*+"


def can_read(file: DataFile) -> bool:
    """Return whether the file has the heading of an intent, synonym, regex or lookup."""
    return bool(_SECTION_PATTERN.search(file.head))


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add the examples, synonyms, regexes and lookup tables to `context`."""
    first_row_index = len(context.loaded_rows)
    section_type = None
    name = ""
    for origin, line in _iter_content_lines(file):
        section_match = _SECTION_PATTERN.match(line)
        if section_match and section_match[2].strip():
            section_type = section_match[1]
            name = section_match[2].strip()
        elif _INVALID_SECTION_PATTERN.match(line):
            expected_heading = "## intent:NAME, or synonym, regex or lookup in place of intent"
            context.add_error(origin, f"expected {expected_heading}; found {format_excerpt(line)}")
        elif section_type is not None and line[0] in _BULLETS:
            _add_item(section_type, name, line[1:].strip(), origin, context)
        elif section_type == "lookup" and not line.startswith("#"):
            add_lookup_file(name, line, file, origin, context)
        else:
            context.add_skipped(origin, "a line that is not a list item of a section")
    context.add_inline_synonyms(first_row_index)


def _iter_content_lines(file: DataFile) -> Iterator[tuple[str, str]]:
    """Yield `(origin, line)` for the lines that are not blank without their HTML comments."""

    def remove_comment(match: re.Match[str]) -> str:
        if not match[1]:
            line_number = file.text.count("\n", 0, match.start()) + 1
            raise FileFormatError(file.format_origin(line_number), "the comment has no closing -->")
        return "\n" * match[0].count("\n")

    for line_number, line in enumerate(_COMMENT_PATTERN.sub(remove_comment, file.text).split("\n"), 1):
        if line.strip():
            yield file.format_origin(line_number), line.strip()


def _add_item(section_type: str, name: str, item: str, origin: str, context: LoadContext) -> None:
    if not item.strip("-"):
        context.add_skipped(origin, "an empty list item")
    elif section_type == "intent":
        context.add_row(origin, parse_rasa_example, item, name)
    elif section_type == "synonym":
        context.add_synonym(item, name, origin)
    elif section_type == "regex":
        context.add_regex(name, item, origin)
    else:
        context.lookups.setdefault(name, []).append(item)
