"""Mapping of the column names of a table or a record to canonical fields."""

import re
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dualft.data.files import FileFormatError
from dualft.data.load_context import ColumnOptions, format_truncated_list

EXPECTED_COLUMNS = '"text" with "intent", "slots" or "frame"; "mr" with "ref"; "annot_utt"; or "tokens" with "tags"'
COLUMN_REMEDY = (
    "For other column names, or a table without a header, set --text_column and --intent_column to names or 0-based "
    "indices. This CSV file would work:\n    text,intent\n    a table for two,book_table"
)
# The fields that contain a whole frame, including its intent.
FRAME_FIELDS = frozenset({"frame", "mr"})
# The fields that contain the slots of a row.
SLOT_FIELDS = FRAME_FIELDS | {"annotated_text", "tags", "slots", "entities"}
# Annotation tools use these columns for an intent, for spans or for tags, so only the content can decide.
GENERIC_LABEL_NAMES = ("label", "labels", "tags", "annotation", "annotations")

# Maps each canonical field to its accepted column names, in order of precedence.
_COLUMN_NAMES_BY_FIELD = {
    "frame": ("frame",),
    "slots": ("slots",),
    "entities": ("entities", "spans", "ents"),
    "mr": ("mr", "meaning_representation"),
    "annotated_text": ("annot_utt", "sentence_annotation", "annotated_utterance"),
    "words": ("tokens", "words"),
    "tags": ("tags", "ner_tags", "slot_tags", "slot_labels"),
    "task": ("task",),
    "generated": ("generated",),
    "split": ("split", "partition"),
}
# The names of the text and the intent, in tiers of precedence. Two names of the first tier present are ambiguous.
_TEXT_NAME_TIERS = (("text",), ("utterance", "utt", "sentence", "query"))
# Tables that are not training data, such as a list of answers, also have these columns.
GENERIC_TEXT_NAMES = ("question", "message", "phrase", "example")
_INTENT_NAME_TIERS = (
    ("intent",),
    ("intent_name", "intents", "intent_label"),
    ("label_text", "label_name"),
    # In a doccano export, `cats` has the intent and `label` has the spans.
    ("cats",),
    ("label", "category"),
    ("labels", "class"),
    ("tag",),
)
# Next to a frame, these are its reference text. Elsewhere, `ref` may be an identifier and `target` a label.
_REFERENCE_NAMES = ("ref", "human_reference", "target")
# The fields of Label Studio's flat exports that are neither the data of a task nor its labels.
LABEL_STUDIO_METADATA_NAMES = frozenset(
    {
        "id",
        "annotator",
        "annotation_id",
        "created_at",
        "updated_at",
        "lead_time",
        "agreement",
        "was_cancelled",
        "history",
    }
)
_UTTERANCE_FIELDS = frozenset({"text", "words"})


class MissingColumnsError(FileFormatError):
    """A table has no columns for an utterance and its labels, so it may not be training data."""


@dataclass
class ResolvedColumns:
    """The interpretation of a set of column names.

    Attributes:
        by_field: Maps each canonical field that is present to the name of its column, as the source spells it.
        other_names: The names of the remaining columns.
        extra_slot_names: Those of `other_names` that are a second name of a field with slots.
        ambiguity: An error message if several columns could be the text or the intent, and otherwise None.
    """

    by_field: dict[str, Hashable] = field(default_factory=dict)
    other_names: list[Hashable] = field(default_factory=list)
    extra_slot_names: list[Hashable] = field(default_factory=list)
    ambiguity: str | None = None

    @property
    def has_required_fields(self) -> bool:
        """Whether the columns include both an utterance and its labels."""
        if "annotated_text" in self.by_field:
            return True
        if _UTTERANCE_FIELDS.isdisjoint(self.by_field):
            return False
        if "intent" in self.by_field or not SLOT_FIELDS.isdisjoint(self.by_field):
            return True
        return any(normalize_column_name(name) in GENERIC_LABEL_NAMES for name in self.other_names)


def normalize_column_name(name: object) -> str:
    """Convert a name such as `Intent Name` to `intent_name`."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def is_label_studio_record(column_names: Container[Hashable]) -> bool:
    """Return whether the columns are those of Label Studio's CSV or JSON-MIN export."""
    return "annotation_id" in column_names and "annotator" in column_names


def format_missing_columns(column_names: Iterable[Hashable]) -> str:
    """Return the error message for a table that lacks the required columns."""
    actual_names = format_truncated_list([str(name) for name in column_names]) or "none"
    return f"expected the columns {EXPECTED_COLUMNS}; found {actual_names}. {COLUMN_REMEDY}"


def find_selected_column(column_names: Sequence[Hashable], selector: str | int) -> Hashable | None:
    """Return the column that `selector` names, or else the one at that 0-based index, or None."""
    if selector in column_names:
        return selector
    for name in column_names:
        if normalize_column_name(name) == normalize_column_name(selector):
            return name
    index = parse_column_index(selector)
    if index is not None and index < len(column_names):
        return column_names[index]
    return None


def parse_column_index(selector: str | int) -> int | None:
    """Return `selector` as a column index, or None if it is not a non-negative integer."""
    return int(selector) if re.fullmatch(r"[0-9]{1,6}", str(selector)) else None


def drop_column_indices(options: ColumnOptions) -> ColumnOptions:
    """Return the options that select a column by its name."""
    return {field_name: selector for field_name, selector in options.items() if parse_column_index(selector) is None}


def resolve_columns(column_names: Iterable[Hashable], options: ColumnOptions | None = None) -> ResolvedColumns:
    """Assign columns to canonical fields. The columns that `options` selects take precedence over all known names."""
    column_names = list(column_names)
    columns = ResolvedColumns()
    for field_name, selector in (options or {}).items():
        name = find_selected_column(column_names, selector)
        if name is not None:
            columns.by_field[field_name] = name
    selected_names = list(columns.by_field.values())
    # Maps each normalized name to its original spelling.
    names = {normalize_column_name(name): name for name in column_names if name not in selected_names}

    for field_name, accepted_names in _COLUMN_NAMES_BY_FIELD.items():
        present_names = [name for name in accepted_names if name in names]
        # Without a column of words, a column named `tags` may contain arbitrary keywords.
        if "words" not in columns.by_field and "tags" in present_names:
            present_names.remove("tags")
        if present_names:
            columns.by_field[field_name] = names[present_names[0]]
        if field_name in SLOT_FIELDS:
            columns.extra_slot_names.extend(names[name] for name in present_names[1:])
    _resolve_text_and_intent(columns, names)
    columns.other_names = [name for name in column_names if name not in columns.by_field.values()]
    return columns


def _resolve_text_and_intent(columns: ResolvedColumns, names: Mapping[str, Hashable]) -> None:
    if not FRAME_FIELDS.isdisjoint(columns.by_field):
        # Next to a whole frame, a column such as `category` is not the intent.
        reference_tiers = [(name,) for name in _REFERENCE_NAMES]
        _resolve_field(columns, "text", (*_TEXT_NAME_TIERS, *reference_tiers), names)
        generic_names = [names[name] for name in GENERIC_TEXT_NAMES if name in names]
        is_reference = columns.by_field.get("text") in (names.get(name, "") for name in _REFERENCE_NAMES)
        if is_reference and generic_names and "mr" not in columns.by_field:
            columns.ambiguity = _format_ambiguity("text", [columns.by_field["text"], *generic_names])
        _resolve_field(columns, "text", (GENERIC_TEXT_NAMES,), names)
        _resolve_field(columns, "intent", _INTENT_NAME_TIERS[:1], names)
        return

    _resolve_field(columns, "text", (*_TEXT_NAME_TIERS, ("human_reference",), GENERIC_TEXT_NAMES), names)
    if "_task_hash" in names:
        # Prodigy stores the selected categories under `accept`.
        _resolve_field(columns, "intent", (("accept",),), names)
    if "text" in columns.by_field:
        _resolve_field(columns, "intent", (*_INTENT_NAME_TIERS, ("target",)), names)
    else:
        _resolve_field(columns, "intent", _INTENT_NAME_TIERS, names)
        _resolve_reference_as_text(columns, names)
    # The `intent` field of SLURP is inconsistent, and its official scoring uses these two fields.
    if {"sentence_annotation", "scenario", "action"} <= names.keys():
        columns.by_field["scenario"] = names["scenario"]
        columns.by_field["action"] = names["action"]


def _resolve_field(
    columns: ResolvedColumns, field_name: str, name_tiers: Iterable[Sequence[str]], names: Mapping[str, Hashable]
) -> None:
    if field_name in columns.by_field:
        return
    for tier in name_tiers:
        candidates = [names[name] for name in tier if name in names]
        if candidates:
            columns.by_field[field_name] = candidates[0]
            if len(candidates) > 1:
                columns.ambiguity = _format_ambiguity(field_name, candidates)
            return


def _resolve_reference_as_text(columns: ResolvedColumns, names: Mapping[str, Hashable]) -> None:
    """Use a column such as `ref` as the text, which is ambiguous unless every other column has a known meaning."""
    reference_names = [names[name] for name in _REFERENCE_NAMES if name in names]
    if not reference_names or "words" in columns.by_field or "annotated_text" in columns.by_field:
        return
    candidates = [
        name for key, name in names.items() if key not in ("", "id") and name not in columns.by_field.values()
    ]
    columns.by_field["text"] = reference_names[0]
    if len(candidates) > 1:
        columns.ambiguity = _format_ambiguity("text", candidates)


def _format_ambiguity(field_name: str, candidates: Iterable[Hashable]) -> str:
    candidate_list = format_truncated_list([repr(name) for name in candidates])
    return f"each of the columns {candidate_list} could be the {field_name}; select one with --{field_name}_column"
