"""Reader for the `intents.json` of chatbot tutorials: `{"intents": [{"tag": ..., "patterns": [...]}, ...]}`."""

from collections.abc import Iterator

from dualft.data.data_file import DataFile
from dualft.data.load_context import LoadContext, RawRow
from dualft.data.readers.json_fields import get_string, get_strings, iter_located_items, locate_errors, require_object
from dualft.frames import Frame


def can_read(file: DataFile) -> bool:
    """Return whether the first intent, under `intents` or at the top level, has a `tag` and `patterns`."""
    match file.first_record:
        case {"intents": [{"tag": _, "patterns": _}, *_]} | {"tag": _, "patterns": _}:
            return True
    return False


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add one row per pattern to `context`. Its origin is the line of its intent."""
    has_responses = False
    for origin, item in _iter_intents(file, context):
        with locate_errors(origin):
            fields = require_object(item, "an intent")
            intent = get_string(fields, "tag")
            utterances = get_strings(fields, "patterns")
        if not utterances:
            context.add_skipped(origin, "an intent without patterns")
        for utterance in utterances:
            context.add_row(origin, RawRow, utterance, Frame(intent))
        if fields.get("responses"):
            has_responses = True
    if has_responses:
        context.add_skipped(file.path, "the responses")


def _iter_intents(file: DataFile, context: LoadContext) -> Iterator[tuple[str, object]]:
    if isinstance(file.json, dict) and "intents" in file.json:
        yield from iter_located_items(file, file.json, "intents")
    else:
        for line_number, item in file.iter_json_records(context):
            yield file.format_origin(line_number), item
