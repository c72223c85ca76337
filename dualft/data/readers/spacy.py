"""Reader for spaCy's training pairs, `[text, {"entities": [[start, end, label], ...], "cats": {label: score}}]`.

The pairs are JSON Lines, an array, or the `annotations` of an object, as the NER Annotator tool exports them.
"""

from collections.abc import Iterator

from dualft.data.data_file import DataFile
from dualft.data.load_context import LoadContext, RawRow
from dualft.data.readers.annotated_examples import parse_annotated_text
from dualft.data.readers.cells import select_categories
from dualft.data.readers.json_fields import JsonObject, get_list, iter_located_items, require_object

_LABEL_KEYS = ("entities", "cats")


def can_read(file: DataFile) -> bool:
    """Return whether the file starts with a pair, or has a pair under `annotations`."""
    record = file.first_record
    if isinstance(record, dict) and isinstance(record.get("annotations"), list):
        return any(map(_is_pair, record["annotations"]))
    return _is_pair(record) or _is_pair(file.json)


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add one row per pair to `context`."""
    unused_keys: dict[str, None] = {}
    for origin, pair in _iter_pairs(file, context):
        match pair:
            case [str(text), dict(annotations)] if text.strip():
                context.add_row(origin, _parse_pair, text, annotations)
                unused_keys.update(dict.fromkeys(annotations))
            # NER Annotator writes these for a skipped text and for a blank line.
            case None | [str(), dict()]:
                context.add_skipped(origin, "an example without a text")
            case _:
                context.add_error(origin, 'expected [text, {"entities": [...]}] or [text, {"cats": {...}}]')
    for key in unused_keys:
        if key not in _LABEL_KEYS:
            context.add_skipped(file.path, f"the annotations {key!r}")


def _is_pair(item: object) -> bool:
    match item:
        case [str(), dict(annotations)]:
            return any(key in annotations for key in _LABEL_KEYS)
    return False


def _iter_pairs(file: DataFile, context: LoadContext) -> Iterator[tuple[str, object]]:
    if isinstance(file.json, dict):
        yield from iter_located_items(file, file.json, "annotations")
    elif _is_pair(file.json):
        yield file.format_origin(1), file.json
    else:
        for line_number, pair in file.iter_json_records(context):
            yield file.format_origin(line_number), pair


def _parse_pair(text: str, annotations: JsonObject) -> RawRow:
    intents = select_categories(require_object(annotations.get("cats") or {}, '"cats"'))
    return parse_annotated_text(text, intents, get_list(annotations, "entities"))
