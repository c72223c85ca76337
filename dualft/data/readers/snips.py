"""Reader for Snips JSON, in which an utterance is a list of chunks.

It supports the benchmark's layout, `{intent: [utterance, ...]}`, and that of a snips-nlu dataset,
`{"intents": {intent: {"utterances": [...]}}, "entities": {...}}`.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dualft.data.data_file import DataFile
from dualft.data.files import FileFormatError
from dualft.data.json_document import NumberedList
from dualft.data.load_context import LoadContext, RawRow, check_field_length
from dualft.data.readers.annotations import Chunk, build_row_from_chunks
from dualft.data.readers.entity_definitions import EntityEntry, add_entity_values, create_entries
from dualft.errors import InputError
from dualft.frames import Slot
from dualft.frames.row import validate_utf8

_INVALID_UTTERANCE_MESSAGE = 'expected {"data": [{"text": ...}, ...]}'


def can_read(file: DataFile) -> bool:
    """Return whether the first utterance of some intent is a list of chunks."""
    if not isinstance(file.json, dict):
        return False
    for intent_data in _get_intents(file.json).values():
        match _get_utterances(intent_data):
            case [{"data": [{"text": _}, *_]}, *_]:
                return True
    return False


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add the utterances of every intent, and the values and synonyms of the entities, to `context`."""
    document = file.json
    if not isinstance(document, dict):
        raise FileFormatError(file.format_origin(1), "expected an object that maps each intent to its utterances")
    slot_names_by_entity: dict[str, set[str]] = {}
    for intent, intent_data in _get_intents(document).items():
        utterances = _get_utterances(intent_data)
        if not isinstance(utterances, NumberedList):
            context.add_error(file.path, f"intent {intent!r} has no list of utterances")
            continue
        for line_number, utterance in utterances.iter_numbered_items():
            context.add_row(file.format_origin(line_number), _parse_utterance, utterance, intent)
            for entity_name, slot_name in _iter_entity_uses(utterance):
                slot_names_by_entity.setdefault(entity_name, set()).add(slot_name)

    try:
        for entity_name, entries in _iter_entities(document.get("entities")):
            add_entity_values(sorted(slot_names_by_entity.get(entity_name, ())), entries, str(file.path), context)
    except InputError as error:
        context.add_error(file.path, str(error))


def drop_subset_files(paths: Sequence[Path], context: LoadContext) -> list[Path]:
    """Remove each `train_X.json` of the Snips benchmark, which is a sample of the `train_X_full.json` next to it."""
    path_set = set(paths)
    kept_paths = []
    for path in paths:
        if path.match("train_*.json") and path.with_stem(f"{path.stem}_full") in path_set:
            context.add_skipped(path, "a sample of the file with the suffix _full.json")
        else:
            kept_paths.append(path)
    return kept_paths


def _get_intents(document: Mapping[str, object]) -> Mapping[str, object]:
    intents = document.get("intents")
    return intents if isinstance(intents, dict) else document


def _get_utterances(intent_data: object) -> object:
    return intent_data.get("utterances") if isinstance(intent_data, dict) else intent_data


def _iter_entity_uses(utterance: object) -> Iterator[tuple[str, str]]:
    """Yield `(entity name, slot name)` for each annotated chunk."""
    match utterance:
        case {"data": [*chunks]}:
            for chunk in chunks:
                match chunk:
                    case {"entity": str(entity_name), "slot_name": str(slot_name)}:
                        yield entity_name, slot_name.strip()
                    case {"entity": str(name)} | {"slot_name": str(name)}:
                        yield name, name.strip()


def _parse_utterance(utterance: object, intent: str) -> RawRow:
    chunks = utterance.get("data") if isinstance(utterance, dict) else None
    check_field_length(chunks, '"data"')
    if not isinstance(chunks, list):
        raise InputError(_INVALID_UTTERANCE_MESSAGE)
    return build_row_from_chunks(map(_parse_chunk, chunks), intent)


def _parse_chunk(chunk: object) -> Chunk:
    if not isinstance(chunk, dict) or not isinstance(chunk.get("text"), str):
        raise InputError(_INVALID_UTTERANCE_MESSAGE)
    slot_name = chunk.get("slot_name") or chunk.get("entity")
    if isinstance(slot_name, list | dict):
        raise InputError(f"a slot name must be a string, not {type(slot_name).__name__}")
    slots = [Slot(str(slot_name).strip())] if slot_name else []
    return _join_surrogate_pairs(chunk["text"]), slots


def _join_surrogate_pairs(text: str) -> str:
    """Convert an emoji that is stored as two surrogates to one character."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _iter_entities(entities: object) -> Iterator[tuple[str, list[EntityEntry]]]:
    """Yield `(entity name, entries)` from the `entities` section, skipping other shapes."""
    if not isinstance(entities, dict):
        return
    for entity_name, entity in entities.items():
        match entity:
            case {"data": [*items]}:
                yield entity_name, create_entries(map(_parse_spellings, items), bool(entity.get("use_synonyms", True)))


def _parse_spellings(item: object) -> list[str]:
    match item:
        case {"value": str(value), "synonyms": [*synonyms]}:
            return [_convert_synonym(spelling) for spelling in (value, *synonyms)]
        case {"value": str(value)}:
            return [_convert_synonym(value)]
    return []


def _convert_synonym(synonym: object) -> str:
    if not isinstance(synonym, str | int | float):
        raise InputError(f"a synonym must be a string, not {type(synonym).__name__}")
    text = _join_surrogate_pairs(str(synonym))
    validate_utf8(text, "a synonym")
    return text
