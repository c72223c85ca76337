"""Reader for JSON Lines, or for one JSON array of objects. `records` interprets the fields of each object."""

from dualft.data.data_file import DataFile
from dualft.data.load_context import LoadContext
from dualft.data.readers.columns import SLOT_FIELDS, drop_column_indices, resolve_columns
from dualft.data.readers.records import RecordReader


def can_read(file: DataFile) -> bool:
    """Return whether the file is an empty array, or its first object has an utterance and labels."""
    record = file.first_record
    return file.json == [] or (isinstance(record, dict) and resolve_columns(record).has_required_fields)


def has_selected_columns(file: DataFile, context: LoadContext) -> bool:
    """Return whether the first object has an utterance and labels, given `text_column` and `intent_column`."""
    record = file.first_record
    options = drop_column_indices(context.column_options)
    return isinstance(record, dict) and resolve_columns(record, options).has_required_fields


def has_labeled_records(file: DataFile) -> bool:
    """Return whether the file is an array in which some object has an `intent` or slots, with or without a text."""
    if not isinstance(file.json, list):
        return False
    key_tuples = {tuple(record) for record in file.json if isinstance(record, dict)}
    return any("intent" in keys or not SLOT_FIELDS.isdisjoint(resolve_columns(keys).by_field) for keys in key_tuples)


def get_column_names(file: DataFile) -> list[str]:
    """Return the keys of the first object."""
    return list(file.first_record) if isinstance(file.first_record, dict) else []


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add one row per JSON object to `context`."""
    record_reader = RecordReader(str(file.path), context)
    for line_number, record in file.iter_json_records(context):
        record_reader.add_record(line_number, record)
