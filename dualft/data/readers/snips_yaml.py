"""Reader for snips-nlu YAML: one document per intent or entity, with utterances such as `fly to [to:city](Rome)`.

Snips fills a slot without a value, `[to]`, from the values of its entity, and so does this reader.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import yaml

from dualft.data.data_file import DataFile
from dualft.data.files import YAML_SUFFIXES, FileFormatError, infer_split_from_path, iter_directory_files
from dualft.data.load_context import LoadContext, RawRow, check_field_length
from dualft.data.readers.annotations import Chunk, build_row_from_chunks
from dualft.data.readers.entity_definitions import EntityEntry, add_entity_values, create_entries
from dualft.data.readers.yaml_nodes import format_node_origin, get_mapping_fields, get_sequence_items
from dualft.errors import InputError, format_excerpt
from dualft.frames import Slot

_DOCUMENT_TYPES = ("intent", "entity")
_TYPE_LINE_PATTERN = re.compile(r"^type: *(intent|entity)\b", re.MULTILINE)
_FALSE_SCALARS = ("false", "no", "off")
_SLOT_PATTERN = re.compile(r"\[(?P<name>[^\[\]:]++)(?::(?P<entity>[^\[\]]*+))?\](?:\((?P<value>[^)]*+)\)|(?!\())")

type _Fields = dict[str, yaml.Node]


@dataclass
class _Intent:
    name: str
    # Each utterance is `(origin, text)`.
    utterances: list[tuple[str, str]]
    entity_by_slot: dict[str, str]
    split: str | None

    def get_entity(self, slot_match: re.Match[str]) -> str:
        """Return the entity of an annotation, which defaults to that of its slot, and then to the slot's name."""
        slot_name = slot_match["name"].strip()
        return (slot_match["entity"] or self.entity_by_slot.get(slot_name, slot_name)).strip()


@dataclass
class _EntityUsage:
    """The slots of an entity and the values that utterances annotate, as ordered sets."""

    slot_names: dict[str, None] = field(default_factory=dict)
    values: dict[str, None] = field(default_factory=dict)


def can_read(file: DataFile) -> bool:
    """Return whether a document has `type: intent` or `type: entity`, and a name."""
    for document in file.yaml_documents:
        fields = get_mapping_fields(file, document)
        if "name" in fields and "type" in fields and fields["type"].value in _DOCUMENT_TYPES:
            return True
    return False


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add the utterances of the intents, and the values and synonyms of the entities, to `context`."""
    _read_dataset([(file, context.default_split)], context)


def can_read_directory(directory: Path) -> bool:
    """Return whether the directory has only Snips YAML files, which may use each other's entities."""
    file_count = 0
    for path in iter_directory_files(directory):
        try:
            if path.suffix.lower() not in YAML_SUFFIXES or not _TYPE_LINE_PATTERN.search(DataFile(path).text):
                return False
        except FileFormatError:
            return False
        file_count += 1
    return file_count > 1


def read_directory(directory: Path, context: LoadContext) -> None:
    """Add the files under `directory` to `context` as one dataset."""
    files = [
        (DataFile(path), infer_split_from_path(path, directory) or context.default_split)
        for path in iter_directory_files(directory)
    ]
    _read_dataset(files, context)


def _read_dataset(files: list[tuple[DataFile, str | None]], context: LoadContext) -> None:
    """Read `(file, split)` pairs."""
    intents = []
    entities = []
    for file, split in files:
        for document in file.yaml_documents:
            if document.value == "":
                continue
            fields = get_mapping_fields(file, document)
            document_type = _get_field(file, document, fields, "type")
            name = _get_field(file, document, fields, "name")
            origin = format_node_origin(file, document)
            if document_type == "intent":
                intents.append(_parse_intent(file, name, fields, split))
            elif document_type == "entity":
                entities.append((name, origin, _parse_entries(file, fields)))
            else:
                raise FileFormatError(origin, f"`type` must be intent or entity, not {format_excerpt(document_type)}")

    usages = _collect_entity_usages(intents)
    values_by_entity = {name: list(usage.values) for name, usage in usages.items()}
    for name, origin, entries in entities:
        # The intents may be in another source, where a slot has the name of its entity by default.
        add_entity_values(usages[name].slot_names if name in usages else [name], entries, origin, context)
        if entries:
            values_by_entity[name] = list(_iter_spellings(entries))
    value_cycles: dict[str, Iterator[str]] = {
        name: cycle(values) for name, values in values_by_entity.items() if values
    }
    for intent in intents:
        context.default_split = intent.split
        _add_utterances(intent, value_cycles, context)


def _get_scalar(file: DataFile, node: yaml.Node, description: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        message = f"{description} must be a string; put quotes around one that starts with [ or contains ': '"
        raise FileFormatError(format_node_origin(file, node), message)
    return node.value.strip()


def _get_field(file: DataFile, node: yaml.Node, fields: _Fields, key: str) -> str:
    value = _get_scalar(file, fields[key], f"`{key}`") if key in fields else ""
    if not value:
        raise FileFormatError(format_node_origin(file, node), f"`{key}` is missing or empty")
    return value


def _parse_intent(file: DataFile, name: str, fields: _Fields, split: str | None) -> _Intent:
    if "utterances" not in fields:
        raise FileFormatError(format_node_origin(file, fields["name"]), f"the intent {name!r} has no `utterances` key")
    entity_by_slot = {}
    for node in get_sequence_items(file, fields.get("slots"), "slots"):
        slot_fields = get_mapping_fields(file, node)
        entity_by_slot[_get_field(file, node, slot_fields, "name")] = _get_field(file, node, slot_fields, "entity")
    utterances = []
    for node in get_sequence_items(file, fields["utterances"], "utterances"):
        text = _get_scalar(file, node, "an utterance")
        if text:
            utterances.append((format_node_origin(file, node), text))
    return _Intent(name, utterances, entity_by_slot, split)


def _parse_entries(file: DataFile, fields: _Fields) -> list[EntityEntry]:
    """Parse `values`, whose items are a value, or a list of a value and its synonyms."""
    use_synonyms = "use_synonyms" not in fields or str(fields["use_synonyms"].value).lower() not in _FALSE_SCALARS
    spelling_lists = []
    for node in get_sequence_items(file, fields.get("values"), "values"):
        spelling_nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        spelling_lists.append([_get_scalar(file, spelling_node, "a value") for spelling_node in spelling_nodes])
    return create_entries(spelling_lists, use_synonyms)


def _iter_spellings(entries: list[EntityEntry]) -> Iterator[str]:
    for value, spellings in entries:
        yield value
        yield from spellings


def _collect_entity_usages(intents: list[_Intent]) -> dict[str, _EntityUsage]:
    """Collect the annotations by entity. The entity of one annotation applies to its slot in the whole intent."""
    usages: dict[str, _EntityUsage] = {}
    for intent in intents:
        slot_matches: list[re.Match[str]] = []
        for _, text in intent.utterances:
            slot_matches.extend(_SLOT_PATTERN.finditer(text))
        for slot_match in slot_matches:
            if slot_match["entity"]:
                intent.entity_by_slot.setdefault(slot_match["name"].strip(), slot_match["entity"])
        for slot_match in slot_matches:
            usage = usages.setdefault(intent.get_entity(slot_match), _EntityUsage())
            usage.slot_names[slot_match["name"].strip()] = None
            if slot_match["value"]:
                usage.values[slot_match["value"]] = None
    return usages


def _add_utterances(intent: _Intent, value_cycles: dict[str, Iterator[str]], context: LoadContext) -> None:
    for origin, text in intent.utterances:
        required_entities = (
            intent.get_entity(match) for match in _SLOT_PATTERN.finditer(text) if match["value"] is None
        )
        empty_entity = next((entity for entity in required_entities if entity not in value_cycles), None)
        if empty_entity is None:
            context.add_row(origin, _parse_utterance, text, intent, value_cycles)
        else:
            context.add_skipped(origin, f"an utterance with a slot to fill from {empty_entity!r}, which has no values")


def _parse_utterance(text: str, intent: _Intent, value_cycles: dict[str, Iterator[str]]) -> RawRow:
    check_field_length(text, "the utterance")
    if "[" in _SLOT_PATTERN.sub("", text):
        raise InputError(f"a bracket is not part of a [slot](value) annotation, in {format_excerpt(text)}")
    chunks: list[Chunk] = []
    offset = 0
    for slot_match in _SLOT_PATTERN.finditer(text):
        value = slot_match["value"]
        if value is None:
            value = next(value_cycles[intent.get_entity(slot_match)])
        chunks.append((text[offset : slot_match.start()], ()))
        chunks.append((value, [Slot(slot_match["name"].strip())]))
        offset = slot_match.end()
    chunks.append((text[offset:], ()))
    return build_row_from_chunks(chunks, intent.name)
