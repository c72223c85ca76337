"""Reader for Excel workbooks. Each visible sheet with a header is a table, and origins are `path[sheet]:row`."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING

from dualft.data.data_file import DataFile
from dualft.data.dataset import resolve_split_name
from dualft.data.files import FileFormatError
from dualft.data.load_context import LoadContext
from dualft.data.readers.archive import open_archive
from dualft.data.readers.table_rows import NumberedRow, has_header, read_cells

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_SUFFIXES = (".xlsx", ".xlsm")


def can_read(file: DataFile) -> bool:
    """Return whether the file has the suffix of a workbook."""
    return file.suffix in _SUFFIXES


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add the rows of each sheet to `context`. A sheet whose name is a split, such as `test`, belongs to that split."""
    rows_by_sheet = _load_sheets(file, context)
    table_names = [name for name, rows in rows_by_sheet.items() if has_header(rows, context)]
    if not table_names:
        # `read_cells` reports what the first sheet lacks.
        table_names = list(rows_by_sheet)[:1]
    file_split = context.default_split
    try:
        for name, rows in rows_by_sheet.items():
            source_name = f"{file.path}[{name}]"
            if name in table_names:
                context.default_split = resolve_split_name(name.strip()) or file_split
                read_cells(source_name, rows, context)
            else:
                context.add_skipped(source_name, "a sheet without columns for the text and its labels")
    finally:
        context.default_split = file_split


def _load_sheets(file: DataFile, context: LoadContext) -> dict[str, list[NumberedRow]]:
    """Return the rows of each visible worksheet that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    rows_by_sheet = {}
    try:
        # Opening the workbook as an archive checks its uncompressed size.
        with open_archive(file), CalamineWorkbook.from_path(file.path) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.visible != SheetVisibleEnum.Visible:
                    context.add_skipped(f"{file.path}[{metadata.name}]", "a hidden sheet")
                elif metadata.typ == SheetTypeEnum.WorkSheet:
                    rows = _get_rows(workbook.get_sheet_by_name(metadata.name, load_merged_cells=True))
                    if rows:
                        rows_by_sheet[metadata.name] = rows
    except CalamineError as error:
        raise FileFormatError(file.path, f"not a readable workbook ({error}); save its table as CSV") from None
    return rows_by_sheet


def _get_rows(sheet: CalamineSheet) -> list[NumberedRow]:
    """Return the rows that are not blank, as text. A cell that is merged downwards applies to each of its rows."""
    # Keeping the empty area preserves the row numbers, and the column indices of `--text_column`.
    grid = sheet.to_python(skip_empty_area=False)
    is_blank_row = [all(cell == "" for cell in cells) for cells in grid]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        for cells in grid[top + 1 : bottom + 1]:
            if column < len(cells):
                cells[column] = grid[top][column]
    return [(index + 1, list(map(_format_cell, cells))) for index, cells in enumerate(grid) if not is_blank_row[index]]


def _format_cell(cell: object) -> str:
    """Convert a cell to text. A workbook stores every number as a float, and a typed time or date as a number."""
    match cell:
        case str():
            return cell
        case bool():
            return str(cell).upper()
        case float():
            # Excel displays 15 significant digits.
            return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
        case datetime.time(second=0):
            return cell.isoformat("minutes")
    return str(cell)
