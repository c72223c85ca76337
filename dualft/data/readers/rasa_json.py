"""Reader for Rasa's JSON NLU data, `{"rasa_nlu_data": {"common_examples": [...], ...}}`."""

from dualft.data.data_file import DataFile
from dualft.data.load_context import LoadContext, RawRow
from dualft.data.readers.annotated_examples import parse_annotated_text
from dualft.data.readers.entity_definitions import add_lookup_file
from dualft.data.readers.json_fields import (
    JsonObject,
    get_list,
    get_string,
    get_strings,
    iter_located_items,
    locate_errors,
    require_object,
)

_ROOT_KEY = "rasa_nlu_data"
# The last two are those of Rasa NLU before 0.13.
_EXAMPLE_KEYS = ("common_examples", "intent_examples", "entity_examples")


def can_read(file: DataFile) -> bool:
    """Return whether the file is an object with the key `rasa_nlu_data`."""
    return isinstance(file.json, dict) and _ROOT_KEY in file.json


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add the examples, synonyms, regexes and lookup tables to `context`."""
    with locate_errors(file.path):
        data = require_object(require_object(file.json, "the file").get(_ROOT_KEY), f'"{_ROOT_KEY}"')
    first_row_index = len(context.loaded_rows)
    for key in _EXAMPLE_KEYS:
        for origin, example in iter_located_items(file, data, key):
            context.add_row(origin, _parse_example, example)
    context.add_inline_synonyms(first_row_index)
    for key in ("entity_synonyms", "regex_features", "lookup_tables"):
        for origin, item in iter_located_items(file, data, key):
            with locate_errors(origin):
                _add_definition(key, require_object(item, f'an item of "{key}"'), file, origin, context)


def _parse_example(example: object) -> RawRow:
    fields = require_object(example, "an example")
    # An example without an intent trains only the entities.
    intents = [] if fields.get("intent") in (None, "") else [get_string(fields, "intent")]
    return parse_annotated_text(fields.get("text"), intents, get_list(fields, "entities"))


def _add_definition(key: str, fields: JsonObject, file: DataFile, origin: str, context: LoadContext) -> None:
    if key == "entity_synonyms":
        for spelling in get_strings(fields, "synonyms"):
            context.add_synonym(spelling, get_string(fields, "value"), origin)
    elif key == "regex_features":
        context.add_regex(get_string(fields, "name"), get_string(fields, "pattern"), origin)
    elif isinstance(fields.get("elements"), str):
        add_lookup_file(get_string(fields, "name"), get_string(fields, "elements"), file, origin, context)
    else:
        context.lookups.setdefault(get_string(fields, "name"), []).extend(get_strings(fields, "elements"))
