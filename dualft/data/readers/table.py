"""Reader for CSV and TSV files. It splits them into cells, which `table_rows` interprets."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from dualft.data.data_file import DataFile
from dualft.data.load_context import ColumnOptions, LoadContext
from dualft.data.readers.table_rows import MAX_HEADER_ROWS, NumberedRow, find_header, read_cells

# The rarer a delimiter is in prose, the earlier it is tried.
_DELIMITERS = "\t,;|"


def can_read(file: DataFile) -> bool:
    """Return whether one of the first lines is a header with the required columns."""
    return file.suffix != ".md" and _detect_delimiter(file, {}) is not None


def get_column_names(file: DataFile) -> list[str]:
    """Return the cells of the header, or `[]` if there is none."""
    detected = _detect_delimiter(file, {})
    if detected is None:
        return []
    delimiter, title_line_count = detected
    _, cells = _split_head_lines(file, delimiter)[title_line_count]
    return cells


def has_selected_columns(file: DataFile, context: LoadContext) -> bool:
    """Return whether the file is a table with the required columns, given `text_column` and `intent_column`."""
    is_table_name = file.suffix in (".csv", ".tsv", ".txt", ".tab", ".dat", "")
    return is_table_name and _detect_delimiter(file, context.column_options) is not None


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add one row per table row to `context`."""
    detected = _detect_delimiter(file, context.column_options)
    if detected is None:
        first_line = file.head.partition("\n")[0]
        delimiter = max(_DELIMITERS, key=first_line.count)
        read_cells(str(file.path), _split_head_lines(file, delimiter), context)
        return

    delimiter, title_line_count = detected
    title_rows = _split_head_lines(file, delimiter)[:title_line_count]
    errors: list[tuple[int, str]] = []
    rows = list(_iter_csv_rows(file, delimiter, title_line_count, errors))
    if delimiter == "\t" and (errors or any(_has_merged_rows(cells) for _, cells in rows)):
        # Most writers of TSV never quote, so a quotation mark is part of the text.
        lines = islice(file.iter_lines(), title_line_count, None)
        rows = [(line_number, _split_line(line, delimiter)) for line_number, line in lines]
        errors = []
    for line_number, message in errors:
        context.add_error(file.format_origin(line_number), message)
    read_cells(str(file.path), title_rows + rows, context, delimiter)


def _detect_delimiter(file: DataFile, options: ColumnOptions) -> tuple[str, int] | None:
    """Return the delimiter at which the first lines form a table, and the number of lines above its header."""
    candidates = []
    for delimiter in _DELIMITERS:
        rows = _split_head_lines(file, delimiter)
        header = find_header(rows, options)
        if header is None:
            continue
        if header.is_in_file:
            candidates.append((0, header.row_index, delimiter))
        else:
            irregular_row_count = sum(1 for _, cells in rows if any(cells) and len(cells) != len(header.column_names))
            candidates.append((1 + irregular_row_count, 0, delimiter))
    if not candidates:
        return None
    _, title_line_count, delimiter = min(candidates, key=lambda candidate: candidate[:2])
    return delimiter, title_line_count


def _split_head_lines(file: DataFile, delimiter: str) -> list[NumberedRow]:
    lines = file.get_head_lines()[:MAX_HEADER_ROWS]
    return [(line_number, _split_line(line, delimiter)) for line_number, line in lines]


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split one line. If its quotation marks are not valid CSV quoting, they are text."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.split(delimiter)


def _has_merged_rows(cells: list[str]) -> bool:
    """Return whether two unrelated quotation marks have made one cell of several lines of a TSV file."""
    return any("\t" in cell and "\n" in cell for cell in cells)


def _iter_csv_rows(
    file: DataFile, delimiter: str, skipped_line_count: int, errors: list[tuple[int, str]]
) -> Iterator[NumberedRow]:
    """Yield the rows after the first `skipped_line_count` lines. Append CSV syntax errors to `errors` and continue."""
    lines = islice(io.StringIO(file.text), skipped_line_count, None)
    # Span offsets count the leading spaces of a text, so those are kept unless a quoted cell follows a space.
    has_space_before_quote = re.search(rf'(?:^|{re.escape(delimiter)}) ++"[^"]', file.text, re.MULTILINE) is not None
    # Without `strict`, an unclosed quote would silently consume all following rows.
    csv_reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=has_space_before_quote, strict=True)
    while True:
        line_number = skipped_line_count + csv_reader.line_num + 1
        try:
            cells = next(csv_reader)
        except StopIteration:
            return
        except csv.Error as error:
            remedy = 'a cell that starts with " must end with one, and each " inside it must be written as ""'
            errors.append((line_number, f"{error}; {remedy}"))
        else:
            yield line_number, cells
