"""Interpretation of a table that is already split into text cells: its header, and the alignment of its rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dualft.data.files import FileFormatError
from dualft.data.load_context import ColumnOptions, LoadContext, format_truncated_list
from dualft.data.readers.columns import (
    COLUMN_REMEDY,
    EXPECTED_COLUMNS,
    FRAME_FIELDS,
    MissingColumnsError,
    ResolvedColumns,
    normalize_column_name,
    parse_column_index,
    resolve_columns,
)
from dualft.data.readers.records import RecordReader
from dualft.errors import format_excerpt

# A spreadsheet may have titles above its header.
MAX_HEADER_ROWS = 30
_MAX_COLUMNS = 20_000
_MIN_ROWS_FOR_HEADER_CHECK = 10
_BYTE_ORDER_MARK = "\ufeff"

# The line on which a table row starts, and its cells.
type NumberedRow = tuple[int, list[str]]


class Header(NamedTuple):
    """The column names of a table, and the index of their row. Without such a row, the names are the column indices."""

    row_index: int
    column_names: list[str]
    is_in_file: bool = True


def has_header(rows: Sequence[NumberedRow], context: LoadContext) -> bool:
    """Return whether `read_cells` would find the required columns in `rows`."""
    return find_header(rows, context.column_options) is not None


def find_header(rows: Sequence[NumberedRow], options: ColumnOptions) -> Header | None:
    """Return the first row with the required column names. If `options` has two indices, the header is optional."""
    indices = [parse_column_index(selector) for selector in options.values()]
    valid_indices = [index for index in indices if index is not None]
    for row_index, (_, cells) in enumerate(rows[:MAX_HEADER_ROWS]):
        column_names = _strip_cells(cells)
        if not any(column_names) or len(column_names) > _MAX_COLUMNS:
            continue
        if len(valid_indices) < 2:
            if resolve_columns(column_names, options).has_required_fields:
                return Header(row_index, column_names)
        elif len(column_names) > max(valid_indices):
            index_names = [str(index) for index in range(len(column_names))]
            known_names = resolve_columns(column_names).by_field
            selected_names = [column_names[index] for index in valid_indices]
            has_known_name = any(
                known_names.get(field) == name for field, name in zip(options, selected_names, strict=True)
            )
            # pandas writes the indices as the header of a table whose columns have no names.
            if has_known_name or column_names == index_names:
                return Header(row_index, column_names)
            return Header(0, index_names, is_in_file=False)
    return None


def read_cells(source_name: str, rows: Iterable[NumberedRow], context: LoadContext, delimiter: str = ",") -> None:
    """Add one row per table row below the header to `context`. Row origins are `source_name:line`."""
    rows = list(rows)
    header = find_header(rows, context.column_options)
    if header is None:
        _report_missing_header(source_name, rows, context)
        return
    columns = resolve_columns(header.column_names, context.column_options)
    header_origin = f"{source_name}:{rows[header.row_index][0]}"
    _check_unique_columns(header_origin, header, columns)
    if header.is_in_file:
        titles = [" ".join(filter(None, _strip_cells(cells))) for _, cells in rows[: header.row_index]]
        context.warn_about_items(
            source_name, "skipped lines above the header", map(format_excerpt, filter(None, titles))
        )
        rows = rows[header.row_index + 1 :]

    # Concatenated files repeat the header.
    rows = [(line_number, cells) for line_number, cells in rows if not _is_blank_or_header(cells, header)]
    if not rows:
        return
    if not header.is_in_file:
        _check_first_row_is_data(source_name, header.column_names.index(str(columns.by_field["intent"])), rows)
    _check_rows_are_utterances(header_origin, header, columns, rows)
    _add_table_rows(RecordReader(source_name, context, is_table=True), header.column_names, columns, rows, delimiter)


def _strip_cells(cells: Iterable[str]) -> list[str]:
    return [cell.removeprefix(_BYTE_ORDER_MARK).strip() for cell in cells]


def _is_blank_or_header(cells: Sequence[str], header: Header) -> bool:
    stripped_cells = _strip_cells(cells)
    return not any(stripped_cells) or stripped_cells == header.column_names


def _report_missing_header(source_name: str, rows: Sequence[NumberedRow], context: LoadContext) -> None:
    """Raise `FileFormatError`, but skip a table of frames alone, such as E2E's `testset.csv`."""
    line_number, cells = next((row for row in rows if any(row[1])), (1, []))
    names = [name for name in _strip_cells(cells) if name]
    if len(names) == 1 and not FRAME_FIELDS.isdisjoint(resolve_columns(names).by_field):
        context.add_skipped(source_name, "a table that has frames but no texts")
        return
    first_cells = format_truncated_list([format_excerpt(name) for name in names])
    message = f"no header has the columns {EXPECTED_COLUMNS}; the first row has {first_cells or 'no cells'}."
    raise MissingColumnsError(f"{source_name}:{line_number}", f"{message} {COLUMN_REMEDY}")


def _check_unique_columns(header_origin: str, header: Header, columns: ResolvedColumns) -> None:
    name_counts = Counter(normalize_column_name(name) for name in header.column_names)
    for name in columns.by_field.values():
        if name_counts[normalize_column_name(name)] > 1:
            raise FileFormatError(header_origin, f"two columns are named {name!r}")
    if columns.ambiguity:
        raise FileFormatError(header_origin, columns.ambiguity)


def _check_first_row_is_data(source_name: str, intent_index: int, rows: Sequence[NumberedRow]) -> None:
    """Reject a header with unknown names, which has the only intent that does not recur."""
    intents = [cells[intent_index].strip() for _, cells in rows if intent_index < len(cells)]
    unique_intents = [intent for intent, row_count in Counter(intents).items() if row_count == 1]
    if len(intents) >= _MIN_ROWS_FOR_HEADER_CHECK and unique_intents == intents[:1]:
        raise FileFormatError(
            f"{source_name}:{rows[0][0]}",
            f"the first row may be a header, since no other row has the intent {format_excerpt(intents[0])}; set "
            "--text_column and --intent_column to its names, or if it is data, add the header row text,intent",
        )


def _check_rows_are_utterances(
    header_origin: str, header: Header, columns: ResolvedColumns, rows: Sequence[NumberedRow]
) -> None:
    """Reject CoNLL data under a header such as `tokens,tags`, which would load as one-word utterances."""
    cells_by_field: dict[str, set[str]] = {}
    for field in columns.by_field.keys() & {"words", "intent"}:
        index = header.column_names.index(str(columns.by_field[field]))
        cells_by_field[field] = {cells[index].strip() for _, cells in rows if index < len(cells)}

    labels = cells_by_field.get("intent", set())
    has_tag_per_row = "O" in labels and any(label.startswith("B-") for label in labels)
    has_word_per_row = "words" in cells_by_field and "text" not in columns.by_field and len(rows) > 1
    if has_tag_per_row and all(" " not in label and "," not in label for label in labels):
        column_name = columns.by_field.get("text")
    elif has_word_per_row and not any(" " in cell or cell.startswith("[") for cell in cells_by_field["words"]):
        column_name = columns.by_field["words"]
    else:
        return
    raise FileFormatError(
        header_origin,
        f"each row is one word, but {column_name!r} must be an utterance; for CoNLL columns, remove the header, "
        "separate the columns with tabs, and end each utterance with an empty line",
    )


def _add_table_rows(
    record_reader: RecordReader,
    column_names: Sequence[str],
    columns: ResolvedColumns,
    rows: Sequence[NumberedRow],
    delimiter: str,
) -> None:
    """Add the rows, and report as errors those whose cells do not line up with the header.

    Each width is a number of columns: up to the last column that is read (`required_width`), up to the last named
    column (`named_width`), or in the most frequent row length (`typical_width`).
    """
    index_by_field = {field: column_names.index(name) for field, name in columns.by_field.items()}
    required_width = 1 + max(index_by_field.values())
    named_width = 1 + max(index for index, name in enumerate(column_names) if name)
    typical_width, _ = Counter(len(cells) for _, cells in rows).most_common(1)[0]
    max_expected_width = max(len(column_names), typical_width)
    has_unused_last_column = named_width > required_width

    context = record_reader.context
    unnamed_cells = []
    for line_number, unstripped_cells in rows:
        cells = _strip_cells(unstripped_cells)
        extra_cells = cells[named_width:]
        # A spreadsheet pads all lines, including the header, to the same width if there is a note beside the table.
        is_padded = len(cells) == len(column_names) == typical_width
        has_overflow = any(extra_cells) and not is_padded
        # An unquoted delimiter shifts the cells to the right, and the cell that overflows may be empty.
        is_shifted = len(cells) > max_expected_width and has_unused_last_column and cells[named_width - 1] != ""
        if len(cells) < required_width or has_overflow or is_shifted:
            message = f"the header has {named_width} columns but this row has {len(cells)}"
            if extra_cells:
                message += f"; put quotes around a cell that contains {delimiter!r}"
            context.add_error(f"{record_reader.source_name}:{line_number}", message)
            continue
        for cell in extra_cells:
            if cell:
                unnamed_cells.append(f"{format_excerpt(cell)} (line {line_number})")
        unstripped_text = unstripped_cells[index_by_field["text"]] if "text" in index_by_field else None
        record_reader.add_record(line_number, dict(zip(column_names, cells, strict=False)), unstripped_text)
    context.warn_about_items(record_reader.source_name, "skipped cells in unnamed columns", unnamed_cells)
