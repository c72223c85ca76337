"""Reader for Label Studio's JSON and JSON-MIN exports. `Labels` become slots, and `Choices` the intent.

JSON has a task per text, with its `data` and its `annotations`, whose results each belong to a named control. JSON-MIN
has a record per annotation, whose fields are in order: the data, `id`, one field per control, and metadata.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dualft.data.data_file import DataFile
from dualft.data.files import FileFormatError
from dualft.data.load_context import LoadContext
from dualft.data.readers.annotated_examples import AnnotatedExample, add_examples
from dualft.data.readers.columns import (
    LABEL_STUDIO_METADATA_NAMES,
    find_selected_column,
    is_label_studio_record,
    resolve_columns,
)
from dualft.data.readers.json_fields import (
    JsonObject,
    get_list,
    get_objects,
    get_strings,
    require_object,
)
from dualft.errors import InputError

# Versions before 1.0 call annotations completions.
_ANNOTATION_KEYS = ("annotations", "completions")
# The data of an image, audio or video project is the path of a file.
_MEDIA_KEY_PATTERN = re.compile(r"image|img|audio|video|pdf|url", re.IGNORECASE)


@dataclass(slots=True)
class _Annotation:
    """One annotator's labels of a text."""

    origin: str
    text: object = field(compare=False)
    choices_by_control: dict[str, list[str]] = field(default_factory=dict)
    spans: list[JsonObject] = field(default_factory=list)


def can_read(file: DataFile) -> bool:
    """Return whether the first record is a task, or has the metadata of JSON-MIN."""
    record = file.first_record
    if not isinstance(record, dict):
        return False
    if isinstance(record.get("data"), dict):
        return any(key in record for key in (*_ANNOTATION_KEYS, "predictions"))
    return is_label_studio_record(record)


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add one row per distinct annotation of each task to `context`."""
    parser = _TaskParser(context)
    annotations = []
    for line_number, record in file.iter_json_records(context):
        origin = file.format_origin(line_number)
        try:
            task_annotations = parser.parse_record(require_object(record, "a task"), origin)
        except InputError as error:
            context.add_error(origin, str(error))
            continue
        if not task_annotations:
            context.add_skipped(origin, "a task without a submitted annotation; predictions are not read")
        annotations.extend(task_annotations)

    intent_control = _select_intent_control(file, annotations, context)
    examples = [
        AnnotatedExample(item.origin, item.text, item.choices_by_control.get(intent_control, ()), item.spans)
        for item in annotations
    ]
    add_examples(examples, context)
    for control in parser.unused_controls:
        context.add_skipped(file.path, f"the results of {control!r}, which are neither spans nor choices for a text")


class _TaskParser:
    """Parses the records of one file, and collects the names of the controls whose results it cannot use."""

    def __init__(self, context: LoadContext) -> None:
        self.context = context
        self.unused_controls: dict[str, None] = {}
        self._text_key_cache: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}

    def parse_record(self, record: JsonObject, origin: str) -> list[_Annotation]:
        """Return the annotations of a task or of a JSON-MIN record."""
        data = record.get("data")
        if isinstance(data, dict):
            return self._parse_task(record, data[self._find_text_key(data, tuple(data))], origin)
        if record.get("was_cancelled") or not record.get("annotation_id"):
            return []
        return [self._parse_min_record(record, origin)]

    def _find_text_key(self, fields: JsonObject, data_keys: tuple[str, ...]) -> str:
        """Return the key of the text among the strings of `fields`. Only one of `data_keys` may have any name."""
        keys = tuple(
            key for key, value in fields.items() if isinstance(value, str) and key not in LABEL_STUDIO_METADATA_NAMES
        )
        if (keys, data_keys) not in self._text_key_cache:
            fallback_keys = [key for key in data_keys if key in keys and not _MEDIA_KEY_PATTERN.search(key)]
            key = _select_name(keys, "text", fallback_keys, self.context)
            if key is None:
                raise InputError(f"name the field that has the text with --text_column; found {_format_names(keys)}")
            self._text_key_cache[keys, data_keys] = key
        return self._text_key_cache[keys, data_keys]

    def _parse_task(self, task: JsonObject, text: object, origin: str) -> list[_Annotation]:
        """Return the ground truth if the task has one, and otherwise each distinct annotation that was submitted."""
        items = []
        for key in _ANNOTATION_KEYS:
            items.extend(get_objects(task, key))
        items = [item for item in items if not _is_withdrawn(item)]
        ground_truth_items = [item for item in items if item.get("ground_truth")]
        annotations: list[_Annotation] = []
        for item in ground_truth_items or items:
            annotation = _Annotation(origin, text)
            for result in get_objects(item, "result"):
                control = str(result.get("from_name", result.get("type")))
                self._add_result(annotation, control, result.get("value"))
            annotation.spans.sort(key=lambda span: str((span["start"], span["end"], span["label"])))
            if annotation not in annotations:
                annotations.append(annotation)
        return annotations

    def _parse_min_record(self, record: JsonObject, origin: str) -> _Annotation:
        data_keys = _get_min_data_keys(record)
        text_key = self._find_text_key(record, data_keys)
        if text_key not in data_keys:
            # The data has an `id` of its own, so the order does not separate it from the controls.
            data_keys = (*data_keys, text_key)
        annotation = _Annotation(origin, record[text_key])
        for key, output in record.items():
            if key in data_keys or key in LABEL_STUDIO_METADATA_NAMES:
                continue
            for value in output if isinstance(output, list) else [output]:
                # A single choice is reduced to its string.
                self._add_result(annotation, key, {"choices": [value]} if isinstance(value, str) else value)
        return annotation

    def _add_result(self, annotation: _Annotation, control: str, value: object) -> None:
        if not isinstance(value, dict):
            self.unused_controls[control] = None
            return
        match value:
            case {"start": start, "end": end, "labels": list()}:
                for label in get_strings(value, "labels"):
                    annotation.spans.append({"start": start, "end": end, "label": label, "text": value.get("text")})
            case {"choices": list()} if "start" not in value:
                annotation.choices_by_control.setdefault(control, []).extend(get_strings(value, "choices"))
            case {"taxonomy": list()} if "start" not in value:
                for path in get_list(value, "taxonomy"):
                    label = "/".join(get_strings({"taxonomy": path}, "taxonomy"))
                    annotation.choices_by_control.setdefault(control, []).append(label)
            case _:
                self.unused_controls[control] = None


def _is_withdrawn(annotation: JsonObject) -> bool:
    return (
        bool(annotation.get("was_cancelled") or annotation.get("skipped"))
        or annotation.get("last_action") == "rejected"
    )


def _get_min_data_keys(record: JsonObject) -> tuple[str, ...]:
    """Return the keys before `id`, or none if another tool has reordered the fields."""
    keys = tuple(record)
    data_keys = keys[: keys.index("id")] if "id" in keys else ()
    return data_keys if LABEL_STUDIO_METADATA_NAMES.isdisjoint(data_keys) else ()


def _select_name(
    names: Sequence[str], field_name: str, fallback_names: Sequence[str], context: LoadContext
) -> str | None:
    """Return the name that an option selects for the text or the intent, or a known name, or the only fallback."""
    if field_name in context.column_options:
        name = find_selected_column(names, context.column_options[field_name])
        context.matched_column_options.add(field_name)
        return None if name is None else str(name)
    columns = resolve_columns(names)
    if field_name in columns.by_field and not columns.ambiguity:
        return str(columns.by_field[field_name])
    return fallback_names[0] if len(fallback_names) == 1 else None


def _select_intent_control(file: DataFile, annotations: Iterable[_Annotation], context: LoadContext) -> str:
    """Return the name of the control whose choices are the intents, or `""` if the file has no choices."""
    controls: dict[str, object] = {}
    for annotation in annotations:
        controls.update(annotation.choices_by_control)
    if not controls:
        return ""
    intent_control = _select_name(list(controls), "intent", list(controls), context)
    if intent_control is None:
        message = f"name the choices that are the intent with --intent_column; found {_format_names(controls)}"
        raise FileFormatError(file.path, message)
    for control in controls:
        if control != intent_control:
            context.add_skipped(file.path, f"the choices of {control!r}; the intents are those of {intent_control!r}")
    return intent_control


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
