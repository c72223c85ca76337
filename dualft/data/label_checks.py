"""Checks for labels that load without an error but are probably not what their author meant."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import regex

from dualft.data.dataset import DatasetSplits, SynonymDefinition
from dualft.errors import format_excerpt
from dualft.frames import Row
from dualft.frames.spans import find_unit_spans, normalize_text

logger = logging.getLogger(__name__)

# Maps `DataIssue.kind` to its title and advice.
LABEL_ISSUE_DESCRIPTIONS = {
    "malformed_markup": ("Markup that was read as text", "Write [value](name), with no space between the brackets."),
    "partial_word_spans": ("Spans that cover part of a word", "The parser returns whole words; extend the span."),
    "overlapping_spans": ("Overlapping spans", "The parser returns at most one slot for a span; keep one of them."),
    "malformed_names": ("Labels with quotes, brackets or edge spaces", "These characters are part of the label."),
    "similar_names": ("Labels that differ only in case or separators", "Each spelling is a separate label."),
    "conflicting_synonyms": ("Spellings with several normalized values", "A model returns only one of the values."),
    "missing_intents": ("Rows without an intent", "Most rows have one; a model will learn to omit it for these."),
}

_MALFORMED_MARKUP_PATTERN = regex.compile(
    r"""
      \[ [^\[\]]++ \] \s*+ \( [^\W\d][\w\-]*+ (?::(?!//)[^()]*+)? (?:\)|$)  # [value] (name), [value](name
    | \{ \s*+ ["']?entity["']? \s*+ :                                      # [value] {"entity": ...}
    | \( [^()]++ \) \[ [\w\-]++ \]                                         # (value)[name]
    | \]\( [\w\-]++ \)                                                     # value](name)
    | \[ [^\[\]()]++ \)\(                                                  # [value)(name)
    | \[ [^\[\]()]++ \( [\w\-]++ \) (?![^\[\]]*+\])                        # [value(name)
    | \[ [^\[\]]++ \] \[ [^\W\d][\w\-]*+ \]                                # [value][name]
    """,
    regex.VERBOSE,
)
_MALFORMED_NAME_PATTERN = regex.compile(r"""^[\s"'“”‘’`]|[\s"'“”‘’`]\Z|[\[\]{}"]""")
_NAME_SEPARATOR_PATTERN = regex.compile(r"[\s_\-]+")


def find_label_issues(data: DatasetSplits) -> dict[str, list[str]]:
    """Return the cases of each kind in `LABEL_ISSUE_DESCRIPTIONS`. Each case includes its file and line."""
    nlu_rows = [row for row in data.rows if row.supports_task("nlu")]
    origin_by_label = _find_first_origins(data.rows)
    return {
        "malformed_markup": list(_find_malformed_markup(data.rows)),
        "partial_word_spans": list(_find_partial_word_spans(nlu_rows)),
        "overlapping_spans": list(_find_overlapping_spans(nlu_rows)),
        "malformed_names": list(_find_malformed_names(origin_by_label)),
        "similar_names": list(_find_similar_names(origin_by_label)),
        "conflicting_synonyms": list(_find_conflicting_synonyms(data)),
        "missing_intents": list(_find_missing_intents(nlu_rows)),
    }


def log_label_issues(data: DatasetSplits) -> None:
    """Log one line with the count and the first case of each kind of label issue, if there are any."""
    summaries = []
    for kind, cases in find_label_issues(data).items():
        if cases:
            title, _ = LABEL_ISSUE_DESCRIPTIONS[kind]
            summaries.append(f"{title}: {len(cases):,}, such as {cases[0]}.")
    if summaries:
        logger.warning("Some labels look wrong; `dualft inspect` lists them all. %s", " ".join(summaries))


def _find_malformed_markup(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        match = _MALFORMED_MARKUP_PATTERN.search(row.text)
        if match:
            yield f"{format_excerpt(row.text, match.start())} ({row.origin})"


def _find_partial_word_spans(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        unit_spans = None
        for slot in row.frame.slots:
            if slot.span is None:
                continue
            start, end = slot.span
            if not row.text[max(0, start - 1) : start].strip() and not row.text[end : end + 1].strip():
                continue
            unit_spans = unit_spans or find_unit_spans(row.text)
            for unit_start, unit_end in unit_spans:
                if unit_start < start < unit_end or unit_start < end < unit_end:
                    word = format_excerpt(row.text[unit_start:unit_end])
                    yield f"{format_excerpt(str(slot))} splits {word} ({row.origin})"
                    break


def _find_overlapping_spans(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        span_slots = sorted(((slot.span, slot) for slot in row.frame.slots if slot.span), key=lambda pair: pair[0])
        for ((_, first_end), first_slot), ((second_start, _), second_slot) in pairwise(span_slots):
            if second_start < first_end:
                yield f"{format_excerpt(str(first_slot))} and {format_excerpt(str(second_slot))} ({row.origin})"


def _find_first_origins(rows: Iterable[Row]) -> dict[tuple[str, str], str]:
    """Map `(kind, name)` of each intent, slot and role to the origin of its first row."""
    origin_by_label: dict[tuple[str, str], str] = {}
    for row in rows:
        if row.frame.intent:
            origin_by_label.setdefault(("intent", row.frame.intent), row.origin)
        for slot in row.frame.slots:
            origin_by_label.setdefault(("slot", slot.name), row.origin)
            if slot.role:
                origin_by_label.setdefault(("role", slot.role), row.origin)
    return origin_by_label


def _find_malformed_names(origin_by_label: dict[tuple[str, str], str]) -> Iterator[str]:
    for (kind, name), origin in origin_by_label.items():
        if _MALFORMED_NAME_PATTERN.search(name):
            yield f"{kind} {format_excerpt(name)} ({origin})"


def _find_similar_names(origin_by_label: dict[tuple[str, str], str]) -> Iterator[str]:
    spellings_by_key: dict[tuple[str, str], list[str]] = {}
    for (kind, name), origin in origin_by_label.items():
        key = (kind, _NAME_SEPARATOR_PATTERN.sub("", normalize_text(name)))
        spellings_by_key.setdefault(key, []).append(f"{format_excerpt(name)} ({origin})")
    for (kind, _), spellings in spellings_by_key.items():
        if len(spellings) > 1:
            yield f"{kind} {' and '.join(spellings)}"


def _find_conflicting_synonyms(data: DatasetSplits) -> Iterator[str]:
    definitions = list(data.synonym_definitions)
    # A row that a definition covers has its value from that definition, or has contributed it.
    defined_values = {(normalize_text(definition.spelling), definition.normalized) for definition in definitions}
    global_spellings = {normalize_text(definition.spelling) for definition in definitions if definition.slot is None}
    for row in data.rows:
        for slot in row.frame.slots:
            if slot.value and slot.normalized and (normalize_text(slot.value), slot.normalized) not in defined_values:
                scope = None if normalize_text(slot.value) in global_spellings else slot.name
                definitions.append(SynonymDefinition(slot.value, slot.normalized, row.origin, scope))

    origins_by_spelling: dict[tuple[str | None, str], dict[str, str]] = {}
    for definition in definitions:
        origin_by_value = origins_by_spelling.setdefault((definition.slot, normalize_text(definition.spelling)), {})
        origin_by_value.setdefault(definition.normalized, definition.origin)
    for (_, spelling), origin_by_value in origins_by_spelling.items():
        if len(origin_by_value) > 1:
            values = " and ".join(f"{format_excerpt(value)} ({origin})" for value, origin in origin_by_value.items())
            yield f"{format_excerpt(spelling)} is {values}"


def _find_missing_intents(rows: Sequence[Row]) -> Iterator[str]:
    row_counts = Counter(row.frame.intent is None for row in rows)
    if row_counts[True] <= row_counts[False]:
        for row in rows:
            if row.frame.intent is None:
                yield f"{format_excerpt(row.text)} ({row.origin})"
