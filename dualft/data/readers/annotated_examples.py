"""The examples that an annotation tool exports, of which some may not be labelled yet."""

from collections.abc import Sequence
from typing import NamedTuple

from dualft.data.load_context import LoadContext, RawRow
from dualft.data.readers.cells import parse_intent
from dualft.data.readers.spans import parse_spans
from dualft.frames import Frame
from dualft.frames.row import validate_text


class AnnotatedExample(NamedTuple):
    """An unvalidated example. Its `spans` have a form that `parse_spans` accepts."""

    origin: str
    text: object
    intents: Sequence[str]
    spans: Sequence[object]


def add_examples(examples: Sequence[AnnotatedExample], context: LoadContext) -> None:
    """Add the examples of one file as rows. If any has an intent, those without one are unfinished and are skipped."""
    has_intents = any(example.intents for example in examples)
    has_spans = any(example.spans for example in examples)
    # The editors of these tools are written in JavaScript.
    prefer_utf16 = True
    for example in examples:
        if not has_intents and not has_spans:
            context.add_skipped(example.origin, "an example without labels")
        elif has_intents and not example.intents:
            context.add_skipped(example.origin, "an example without an intent")
        else:
            context.add_row(
                example.origin, parse_annotated_text, example.text, example.intents, example.spans, prefer_utf16
            )


def parse_annotated_text(
    text: object, intents: Sequence[str], spans: Sequence[object], prefer_utf16: bool = False
) -> RawRow:
    """Convert a text with its labels to a row. Several intents count as one label."""
    text = validate_text(text)
    slots = parse_spans(text, spans, prefer_utf16)
    intent = str(parse_intent(intents)) if intents else None
    return RawRow.with_partial_offsets(text, Frame(intent, slots))
