"""Reader for CoNLL files: one word per line, and an empty line after each utterance.

The column layout is inferred from the content. The intent is in a comment, in a column, on a separate line, or absent.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import NamedTuple

from dualft.data.data_file import DataFile
from dualft.data.files import FileFormatError, TextFile
from dualft.data.load_context import MAX_FIELD_LENGTH, MAX_TEXT_CHARACTERS, LoadContext, RawRow
from dualft.data.readers.annotations import IOB_TAG_PATTERN, build_row_from_tags
from dualft.errors import InputError, format_excerpt

# `# key = value` or `# key: value`.
_METADATA_PATTERN = re.compile(r"#\s*+([\w-]++)\s*+[=:](.*)")
# `# intent name`, without a separator.
_INTENT_COMMENT_PATTERN = re.compile(r"#\s*+(intent)\s++(\S+)$", re.IGNORECASE)
_INTENT_KEYS = ("intent", "intent_name", "intent_label", "label")
_PLACEHOLDER_CELLS = {"", "_", "-", "O", "-X-"}
_SYNTACTIC_CHUNK_NAMES = (
    "NP",
    "VP",
    "PP",
    "ADJP",
    "ADVP",
    "SBAR",
    "PRT",
    "CONJP",
    "INTJ",
    "LST",
    "UCP",
    "NC",
    "VC",
    "PC",
)
_LAYOUT_SAMPLE_SIZE = 500
_MIN_UTTERANCES_FOR_ID_COLUMN = 20
_MAX_COLUMNS = 100

# The cells of one column, grouped by utterance.
type _Column = list[list[str]]


@dataclass
class _Block:
    """The lines of one utterance. `standalone_intent` is the content of a first or last line with only one cell."""

    line_number: int
    metadata: dict[str, str] = field(default_factory=dict)
    cells_by_line: dict[int, list[str]] = field(default_factory=dict)
    standalone_intent: str | None = None


class _ColumnLayout(NamedTuple):
    column_count: int
    word_index: int
    tag_index: int
    intent_index: int | None
    other_tag_indices: list[int]


def can_read(file: DataFile) -> bool:
    """Return whether the file has a column of words and a column of IOB tags."""
    if file.suffix == ".md" or (file.suffix == ".csv" and "\t" not in file.head):
        return False
    return _infer_layout(file) is not None


def read_file(file: TextFile, context: LoadContext) -> None:
    """Add one row per block of lines to `context`."""
    layout = _infer_layout(file)
    if layout is None:
        message = "expected a column of words and a column of IOB tags (O, B-name, I-name)"
        raise FileFormatError(file.format_origin(1), message)
    _check_other_tag_columns(file, layout, context)

    first_row_index = len(context.loaded_rows)
    lines_with_standalone_intent = []
    lines_without_standalone_intent = []
    for block in _iter_blocks(_iter_checked_lines(file)):
        if block.standalone_intent is None:
            lines_without_standalone_intent.append(block.line_number)
        else:
            lines_with_standalone_intent.append(block.line_number)
        line_errors = list(_iter_line_errors(block, layout))
        for line_number, message in line_errors:
            context.add_error(file.format_origin(line_number), message)
        if not line_errors:
            context.add_row(file.format_origin(block.line_number), _convert_block, block, layout)

    rows = [loaded_row.row for loaded_row in context.loaded_rows[first_row_index:]]
    if any(row.frame.intent for row in rows):
        origins_without_intent = [row.origin for row in rows if not row.frame.intent]
        context.warn_about_items(file.path, "utterances with no intent", origins_without_intent)

    # A word whose tag is missing is indistinguishable from a standalone intent, so report the minority of the blocks.
    for line_number in min(lines_with_standalone_intent, lines_without_standalone_intent, key=len):
        context.add_error(
            file.format_origin(line_number),
            "a line with one column is an intent, but only some utterances have one; add the missing tag or intent",
        )


def _check_other_tag_columns(file: TextFile, layout: _ColumnLayout, context: LoadContext) -> None:
    """Reject a second column of slot tags. Skip one that has syntactic chunks, as in CoNLL-2003, or only `O`."""
    if not layout.other_tag_indices:
        return
    for index in layout.other_tag_indices:
        names = set()
        for block in _iter_blocks(_iter_checked_lines(file)):
            for cells in block.cells_by_line.values():
                if len(cells) == layout.column_count and cells[index] != cells[layout.tag_index]:
                    names.add(cells[index][2:])
        if not names <= {"", *_SYNTACTIC_CHUNK_NAMES}:
            raise FileFormatError(
                file.format_origin(1),
                f"columns {index + 1} and {layout.tag_index + 1} both contain IOB tags; remove the column that does "
                "not have the slots",
            )
        context.add_skipped(file.path, f"column {index + 1}, which has IOB tags but no other slots")


def _iter_checked_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines, and raise at a line or a block that is too long for an utterance."""
    block_line_count = 0
    for line_number, line in file.iter_lines():
        block_line_count = block_line_count + 1 if line.strip() else 0
        if len(line) > MAX_FIELD_LENGTH:
            message = f"the line has {len(line):,} characters; the limit is {MAX_FIELD_LENGTH:,}"
            raise FileFormatError(file.format_origin(line_number), message)
        if block_line_count > MAX_TEXT_CHARACTERS:
            raise FileFormatError(
                file.format_origin(line_number - MAX_TEXT_CHARACTERS),
                f"the utterance has more than {MAX_TEXT_CHARACTERS:,} lines; end each utterance with an empty line",
            )
        yield line_number, line


def _iter_blocks(numbered_lines: Iterable[tuple[int, str]]) -> Iterator[_Block]:
    """Split the lines at empty lines. The metadata of a block without words applies to the next utterance."""
    metadata: dict[str, str] = {}
    stripped_lines = ((line_number, line.strip()) for line_number, line in numbered_lines)
    for is_blank, block_lines in groupby(stripped_lines, key=lambda numbered_line: not numbered_line[1]):
        if is_blank:
            continue
        block = _parse_block(list(block_lines), metadata)
        if block.cells_by_line:
            yield block
            metadata = {}


def _parse_block(numbered_lines: Sequence[tuple[int, str]], metadata: dict[str, str]) -> _Block:
    """Parse consecutive non-empty lines, adding their comments to `metadata` in place."""
    first_line_number, _ = numbered_lines[0]
    block = _Block(first_line_number, metadata)
    column_counts = (len(_split_cells(line)) for _, line in numbered_lines if line[0] != "#")
    column_count = next(column_counts, None)
    for line_number, line in numbered_lines:
        if line[0] == "#" and not _is_hash_word_line(line, column_count):
            comment_match = _METADATA_PATTERN.match(line) or _INTENT_COMMENT_PATTERN.match(line)
            if comment_match:
                metadata[comment_match[1].lower()] = comment_match[2].strip()
            continue
        cells = _split_cells(line)
        if cells[0] != "-DOCSTART-":
            block.cells_by_line[line_number] = cells

    if len(block.cells_by_line) > 1:
        for line_number in (max(block.cells_by_line), min(block.cells_by_line)):
            if len(block.cells_by_line[line_number]) == 1:
                block.standalone_intent = block.cells_by_line.pop(line_number)[0]
                break
    return block


def _split_cells(line: str) -> list[str]:
    if "\t" in line:
        return [cell.strip() for cell in line.split("\t")]
    return line.split()


def _is_hash_word_line(line: str, column_count: int | None) -> bool:
    """Return whether a line that starts with `#` is a tagged word, such as `#` or `#hashtag`, and not a comment."""
    cells = _split_cells(line)
    if not any(IOB_TAG_PATTERN.fullmatch(cell) for cell in cells[1:]):
        return False
    if _METADATA_PATTERN.match(line) and "\t" not in line:
        return False
    if IOB_TAG_PATTERN.fullmatch(cells[-1]):
        return True
    return column_count is None or column_count == len(cells)


def _infer_layout(file: TextFile) -> _ColumnLayout | None:
    """Identify the word, tag and intent columns from the first utterances. Return None if words or tags are absent."""
    columns = _sample_columns(file)
    tag_indices = [index for index, column in enumerate(columns) if _is_tag_column(column)]
    if not tag_indices:
        return None
    # In CoNLL-2003, a column of chunk tags precedes the entity tags.
    tag_index = tag_indices[-1]

    candidate_indices = [index for index in range(len(columns)) if index != tag_index]
    if not candidate_indices:
        return None
    if len(candidate_indices) > 1 and _is_numbering_column(columns[candidate_indices[0]]):
        del candidate_indices[0]

    intent_indices = [index for index in candidate_indices if _is_intent_column(columns[index])]
    word_index = candidate_indices[0]
    for index in candidate_indices:
        varies_within_utterance = any(len(set(cells)) > 1 for cells in columns[index])
        if index not in intent_indices and varies_within_utterance:
            word_index = index
            break
    intent_index = max((index for index in intent_indices if index != word_index), default=None)
    other_tag_indices = [index for index in tag_indices[:-1] if index not in (word_index, intent_index)]
    return _ColumnLayout(len(columns), word_index, tag_index, intent_index, other_tag_indices)


def _sample_columns(file: TextFile) -> list[_Column]:
    """Transpose the first utterances into columns, using the lines that have the most frequent number of cells."""
    blocks = list(islice(_iter_blocks(file.get_head_lines()), _LAYOUT_SAMPLE_SIZE))
    if not blocks:
        return []
    column_count_frequencies: Counter[int] = Counter()
    for block in blocks:
        column_count_frequencies.update(len(cells) for cells in block.cells_by_line.values())
    column_count, _ = column_count_frequencies.most_common(1)[0]
    if column_count > _MAX_COLUMNS:
        return []

    columns: list[_Column] = [[] for _ in range(column_count)]
    for block in blocks:
        complete_lines = [cells for cells in block.cells_by_line.values() if len(cells) == column_count]
        if complete_lines:
            for index, column in enumerate(columns):
                column.append([cells[index] for cells in complete_lines])
    return columns


def _is_tag_column(column: _Column) -> bool:
    cells = list(chain.from_iterable(column))
    tags = [cell for cell in cells if IOB_TAG_PATTERN.fullmatch(cell)]
    # Words such as `e-mail` and `U-turn` have the form of a tag.
    has_unambiguous_tag = any(tag in ("O", "o") or tag.startswith(("B-", "I-", "S-")) for tag in tags)
    return has_unambiguous_tag and len(tags) > len(cells) / 2


def _is_numbering_column(column: _Column) -> bool:
    return all(cell[:1].isdigit() for cell in chain.from_iterable(column))


def _is_intent_column(column: _Column) -> bool:
    """Return whether most utterances have a single label in the column. The others are later reported as errors."""
    distinct_labels = {cells[0] for cells in column}
    is_id_column = len(column) >= _MIN_UTTERANCES_FOR_ID_COLUMN and len(distinct_labels) == len(column)
    if is_id_column:
        return False
    # A one-word utterance has a single label in every column, so it is used only if there are no others.
    utterances = [cells for cells in column if len(cells) > 1]
    if not utterances:
        utterances = column
    single_label_count = sum(1 for cells in utterances if _has_single_label(cells))
    return single_label_count > len(utterances) / 2


def _has_single_label(cells: Sequence[str]) -> bool:
    """Return whether the first cell is a label, and each other cell repeats it or is a placeholder."""
    return set(cells) - _PLACEHOLDER_CELLS == {cells[0]}


def _iter_line_errors(block: _Block, layout: _ColumnLayout) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, message)` for each line that does not match the layout."""
    for line_number, cells in block.cells_by_line.items():
        if len(cells) != layout.column_count:
            excerpt = format_excerpt(" ".join(cells))
            yield line_number, f"expected {layout.column_count} columns but found {len(cells)}: {excerpt}"
            continue
        tag = cells[layout.tag_index]
        if not cells[layout.word_index] and tag != "O":
            yield line_number, f"the tag {format_excerpt(tag)} has no word"
        elif not IOB_TAG_PATTERN.fullmatch(tag):
            yield line_number, f"{format_excerpt(tag)} is not an IOB tag (O, B-name or I-name)"


def _convert_block(block: _Block, layout: _ColumnLayout) -> RawRow:
    # The word cell is empty where a tokenizer emitted a space as a token.
    word_lines = [cells for cells in block.cells_by_line.values() if cells[layout.word_index]]
    words = [cells[layout.word_index] for cells in word_lines]
    tags = [cells[layout.tag_index] for cells in word_lines]
    return build_row_from_tags(words, tags, _get_intent(block, layout), block.metadata.get("text"))


def _get_intent(block: _Block, layout: _ColumnLayout) -> str | None:
    """Return the intent from a comment, a standalone line or the intent column, in that order of precedence."""
    for key in _INTENT_KEYS:
        if block.metadata.get(key):
            return block.metadata[key]
    if block.standalone_intent or layout.intent_index is None:
        return block.standalone_intent
    distinct_cells = dict.fromkeys(cells[layout.intent_index] for cells in block.cells_by_line.values())
    intents = [cell for cell in distinct_cells if cell not in _PLACEHOLDER_CELLS]
    if len(intents) > 1:
        raise InputError(
            f"column {layout.intent_index + 1} must contain one intent per utterance, but contains "
            f"{format_excerpt(' '.join(intents))}"
        )
    return intents[0] if intents else None
