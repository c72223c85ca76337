"""Reader for doccano's JSON and JSONL: text classification, sequence labelling, and intent detection with slots.

The field `label`, or `labels` in older versions, has either categories or spans. A project with both has `cats` and
`entities`. An export includes the examples that have no labels yet.
"""

from dualft.data.data_file import DataFile
from dualft.data.load_context import LoadContext
from dualft.data.readers import jsonl
from dualft.data.readers.annotated_examples import AnnotatedExample, add_examples
from dualft.data.readers.cells import detect_slot_field
from dualft.data.readers.json_fields import JsonObject, get_list, require_object, require_string
from dualft.errors import InputError

# Versions 1.3 to 1.5 export the text as `data`.
_TEXT_KEYS = ("text", "data")
_LABEL_KEYS = ("label", "labels", "cats", "entities")
_METADATA_KEYS = ("id", "meta", "metadata", "Comments", "annotation_approver")
_KNOWN_KEYS = frozenset({*_TEXT_KEYS, *_LABEL_KEYS, *_METADATA_KEYS, "relations"})
_NATIVE_KEYS = frozenset({"intent", "slots", "frame", "split"})


def can_read(file: DataFile) -> bool:
    """Return whether the first record has an ID, a text and lists of labels, as in an export."""
    record = file.first_record
    if not isinstance(record, dict) or "id" not in record or not _NATIVE_KEYS.isdisjoint(record):
        return False
    if not any(isinstance(record.get(key), str) for key in _TEXT_KEYS):
        return False
    label_fields = [record[key] for key in _LABEL_KEYS if key in record]
    if not label_fields or not all(isinstance(labels, list) for labels in label_fields):
        return False
    # Other datasets have an ID too, with tags or a multi-hot vector as their labels.
    if any(map(_is_tag_list_or_vector, label_fields)):
        return False
    return record.keys() <= _KNOWN_KEYS or "Comments" in record


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add one row per labelled example to `context`."""
    if context.column_options:
        jsonl.read_file(file, context)
        return
    examples = []
    unused_keys: dict[str, None] = {}
    for line_number, record in file.iter_json_records(context):
        origin = file.format_origin(line_number)
        try:
            fields = require_object(record, "an example")
            examples.append(_parse_example(fields, origin))
        except InputError as error:
            context.add_error(origin, str(error))
            continue
        for key, value in fields.items():
            if value and (key == "relations" or key not in _KNOWN_KEYS):
                unused_keys[key] = None
    add_examples(examples, context)
    for key in unused_keys:
        context.add_skipped(file.path, f"the field {key!r}")


def _is_tag_list_or_vector(labels: list[object]) -> bool:
    """Return whether `labels` has IOB tags or several numbers, neither of which doccano exports."""
    if len(labels) < 2:
        return False
    return (
        all(isinstance(label, int) for label in labels)
        or detect_slot_field(labels, labels, allow_invalid_tags=True) == "tags"
    )


def _parse_example(fields: JsonObject, origin: str) -> AnnotatedExample:
    native_keys = _NATIVE_KEYS.intersection(fields)
    if native_keys:
        raise InputError(
            f"the field {min(native_keys)!r} is not part of a doccano export; pass --format jsonl to read it"
        )
    intents = []
    spans = []
    for key in _LABEL_KEYS:
        if _is_tag_list_or_vector(get_list(fields, key)):
            raise InputError(f'"{key}" has tags or numbers, not categories or spans; pass --format jsonl to read it')
        for label in get_list(fields, key):
            if isinstance(label, list | dict) or key == "entities":
                spans.append(label)
            else:
                intents.append(require_string(label, f'an item of "{key}"'))
    return AnnotatedExample(origin, fields.get("text", fields.get("data")), intents, spans)
