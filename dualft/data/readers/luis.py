"""Reader for a LUIS app (schema versions 2 to 7) or batch test file.

`endPos` is the offset of a label's last character, and LUIS counts offsets in UTF-16 code units.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualft.data.data_file import DataFile
from dualft.data.load_context import LoadContext, RawRow
from dualft.data.readers.annotated_examples import parse_annotated_text
from dualft.data.readers.entity_definitions import add_entity_values
from dualft.data.readers.json_fields import (
    JsonObject,
    get_list,
    get_objects,
    get_string,
    get_strings,
    iter_located_items,
    locate_errors,
    require_object,
)
from dualft.errors import InputError

_UNUSED_SECTIONS = ("patterns", "phraselists", "model_features")


class _NestedLabel(NamedTuple):
    """A label, with the labels that contain it, from the outermost."""

    fields: JsonObject
    ancestors: tuple[JsonObject, ...]


class _App(NamedTuple):
    """What the labels of an utterance require from the definitions of its app."""

    composite_names: frozenset[str] = frozenset()
    shared_child_names: frozenset[str] = frozenset()


def can_read(file: DataFile) -> bool:
    """Return whether the file has a LUIS schema version, or is a list of utterances with LUIS offsets."""
    if isinstance(file.json, dict):
        return "luis_schema_version" in file.json
    return '"startPos"' in file.text and '"endPos"' in file.text


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add the utterances, list entities and regex entities to `context`."""
    if not isinstance(file.json, dict):
        for line_number, utterance in file.iter_json_records(context):
            context.add_row(file.format_origin(line_number), _parse_utterance, utterance, _App())
        return

    with locate_errors(file.path):
        definitions = list(_iter_definitions(get_objects(file.json, "entities")))
        name_counts = Counter(get_string(definition, "name") for definition in definitions)
        app = _App(
            composite_names=frozenset(get_string(fields, "name") for fields in get_objects(file.json, "composites")),
            shared_child_names=frozenset(name for name, count in name_counts.items() if count > 1),
        )
        for origin, utterance in iter_located_items(file, file.json, "utterances"):
            context.add_row(origin, _parse_utterance, utterance, app)
        _read_rules(file, file.json, definitions, context)
    _report_unused_definitions(file, file.json, definitions, app, context)


def _iter_definitions(definitions: Sequence[JsonObject]) -> Iterator[JsonObject]:
    """Traverse entity definitions and their children, depth first."""
    for definition in definitions:
        yield definition
        yield from _iter_definitions(_get_children(definition))


def _get_children(fields: JsonObject) -> list[JsonObject]:
    # The children of a hierarchical entity are names, and are labelled as `Parent::Child`.
    return [child for child in get_list(fields, "children") if isinstance(child, dict)]


def _parse_utterance(utterance: object, app: _App) -> RawRow:
    fields = require_object(utterance, "an utterance")
    labels = get_objects(fields, "entities")
    # Slots do not nest, so the innermost labels become the slots.
    spans = [
        _convert_label(label, group, app)
        for label, group in _iter_innermost_labels(labels)
        if not _is_labelled_composite(label.fields, labels, app)
    ]
    return parse_annotated_text(fields.get("text"), [get_string(fields, "intent")], spans, prefer_utf16=True)


def _iter_innermost_labels(
    labels: Sequence[JsonObject], ancestors: tuple[JsonObject, ...] = (), outer_group: str | None = None
) -> Iterator[tuple[_NestedLabel, str | None]]:
    """Yield the labels without children, each with the group of its outermost repeated ancestor."""
    for label, group in zip(labels, _number_repeated_parents(labels), strict=True):
        children = _get_children(label)
        if children:
            yield from _iter_innermost_labels(children, (*ancestors, label), outer_group or group)
        else:
            yield _NestedLabel(label, ancestors), outer_group


def _number_repeated_parents(labels: Sequence[JsonObject]) -> list[str | None]:
    """Return the group of each label: its number among several labels of one entity that have children."""
    parent_indices_by_name: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        if _get_children(label):
            parent_indices_by_name.setdefault(get_string(label, "entity"), []).append(index)
    groups: list[str | None] = [None] * len(labels)
    for indices in parent_indices_by_name.values():
        if len(indices) > 1:
            for number, index in enumerate(sorted(indices, key=lambda index: _get_span(labels[index])), 1):
                groups[index] = str(number)
    return groups


def _is_labelled_composite(label: JsonObject, labels: Sequence[JsonObject], app: _App) -> bool:
    """Return whether `label` is a composite entity whose parts are labelled beside it, as before version 7."""
    if get_string(label, "entity") not in app.composite_names:
        return False
    start, end = _get_span(label)
    other_spans = (_get_span(other_label) for other_label in labels if other_label is not label)
    return any(start <= other_start and other_end <= end for other_start, other_end in other_spans)


def _get_span(label: JsonObject) -> tuple[int, int]:
    start = label.get("startPos")
    last = label.get("endPos")
    if not isinstance(start, int) or not isinstance(last, int):
        raise InputError('a label requires the integers "startPos" and "endPos"')
    return start, last + 1


def _convert_label(label: _NestedLabel, group: str | None, app: _App) -> JsonObject:
    name, _, hierarchical_child = get_string(label.fields, "entity").partition("::")
    role = label.fields.get("role") or hierarchical_child
    if not role and label.ancestors:
        role = label.ancestors[0].get("role")
        # The parents distinguish two children of one name, such as the cities of `From` and `To`.
        if not role and name in app.shared_child_names:
            role = ".".join(get_string(ancestor, "entity") for ancestor in label.ancestors)
    start, end = _get_span(label.fields)
    stated_text = label.fields.get("text")
    return {"entity": name, "start": start, "end": end, "text": stated_text, "role": role or None, "group": group}


def _read_rules(file: DataFile, document: JsonObject, definitions: Sequence[JsonObject], context: LoadContext) -> None:
    """Add each list or regex entity to the slots that have it as a feature, or else to the slot of its own name."""
    slot_names_by_feature: dict[str, list[str]] = {}
    for definition in definitions:
        feature_names = [feature.get("modelName") for feature in get_objects(definition, "features")]
        for feature_name in (*feature_names, definition.get("instanceOf")):
            if isinstance(feature_name, str):
                slot_names_by_feature.setdefault(feature_name, []).append(get_string(definition, "name"))

    for origin, item in iter_located_items(file, document, "closedLists"):
        closed_list = require_object(item, "a list entity")
        name = get_string(closed_list, "name")
        entries = [
            (get_string(sublist, "canonicalForm"), get_strings(sublist, "list"))
            for sublist in get_objects(closed_list, "subLists")
        ]
        add_entity_values(slot_names_by_feature.get(name, [name]), entries, origin, context)
    for section, pattern_key in (("regex_entities", "regexPattern"), ("regex_features", "pattern")):
        for origin, item in iter_located_items(file, document, section):
            regex = require_object(item, "a regex")
            name = get_string(regex, "name")
            if regex.get("activated", True):
                for slot_name in slot_names_by_feature.get(name, [name]):
                    context.add_regex(slot_name, get_string(regex, pattern_key), origin)


def _report_unused_definitions(
    file: DataFile, document: JsonObject, definitions: Sequence[JsonObject], app: _App, context: LoadContext
) -> None:
    for section in _UNUSED_SECTIONS:
        if document.get(section):
            context.add_skipped(file.path, f'the section "{section}"')
    parent_names = [str(definition["name"]) for definition in definitions if _get_children(definition)]
    for name in (*parent_names, *sorted(app.composite_names)):
        context.add_skipped(file.path, f"the outer labels of {name!r}, whose children are the slots")
    with locate_errors(file.path):
        for origin, item in iter_located_items(file, document, "prebuiltEntities"):
            context.declared_slots[get_string(require_object(item, "a prebuilt entity"), "name")] = origin
