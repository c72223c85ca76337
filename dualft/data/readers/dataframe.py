"""Reader for a pandas `DataFrame` with the same columns as a CSV file."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from dualft.data.load_context import LoadContext
from dualft.data.readers.records import RecordReader

if TYPE_CHECKING:
    import pandas

_SOURCE_NAME = "DataFrame"


def is_dataframe(source: object) -> bool:
    """Check the type without importing pandas, which a caller who has a `DataFrame` has already imported."""
    pandas_module = sys.modules.get("pandas")
    return pandas_module is not None and isinstance(source, pandas_module.DataFrame)


def read_dataframe(dataframe: pandas.DataFrame, context: LoadContext) -> None:
    """Add each row of `dataframe` to `context`."""
    record_reader = RecordReader(_SOURCE_NAME, context)
    column_names = record_reader.select_columns(dataframe.columns, dataframe.columns.drop_duplicates(keep=False))
    if column_names is None:
        return
    table = dataframe[column_names]
    if table.columns.has_duplicates:
        duplicate_name = table.columns[table.columns.duplicated()][0]
        context.add_error(_SOURCE_NAME, f"two columns are named {duplicate_name!r}")
        return
    # A missing value is a blank cell, as in the CSV file that the table may have been read from.
    table = table.astype(object).where(table.notna(), "")
    for row_number, record in enumerate(table.to_dict("records"), 1):
        record_reader.add_record(row_number, {name: convert_cell(cell) for name, cell in record.items()})


def convert_cell(cell: object) -> object:
    """Convert NumPy arrays and scalars to Python values, recursively."""
    # pandas stores an integer column with missing values as floats, which would turn the label 1 into "1.0".
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    to_list = getattr(cell, "tolist", None)
    value = to_list() if to_list else cell
    if isinstance(value, dict):
        return {key: convert_cell(item) for key, item in value.items()}
    # A numeric array, such as an embedding, contains no further arrays.
    if isinstance(value, list) and getattr(cell, "dtype", "object") == "object":
        return [convert_cell(item) for item in value]
    return value
