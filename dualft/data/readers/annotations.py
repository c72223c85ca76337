"""Parsers that convert one annotated utterance to a `RawRow`, for each annotation syntax that the readers support."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import regex

from dualft.data.load_context import RawRow, check_field_length
from dualft.errors import InputError, format_excerpt
from dualft.frames import Frame, Slot, frame_from_iob

IOB_TAG_PATTERN = regex.compile(r"O|[BIMESLU]-\S.*", regex.IGNORECASE)
# A dialogue act, `name(arguments)`.
DIALOGUE_ACT_PATTERN = re.compile(r"\s*+([^\s()\[\]]++)\s*+\((.*)\)\s*+", re.DOTALL)

# A letter or punctuation mark of a script that is written without spaces.
_UNSPACED_SCRIPT_PATTERN = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー、-〿！-／：-？]"
)
# `name[value]`. The value may contain commas and one level of brackets.
_BRACKETED_SLOT_PATTERN = re.compile(r"\s*+([^\[\],]++)\[((?:[^\[\]]++|\[[^\[\]]*+\])*+)\]\s*+(?:,\s*+|\Z)")
# `[name : value]`.
_INLINE_SLOT_PATTERN = re.compile(r"\[([^\[\]:]++):([^\[\]]*+)\]")
# `[value]`, if a Rasa annotation follows: `(...)`, `{...}` or `[{...}]`.
_RASA_VALUE_PATTERN = re.compile(r"\[([^\[\]]*+)\](?=[({]|\[\s*+\{)")
# `(entity)` or `(entity:normalized)`. The normalized value may contain balanced parentheses.
_RASA_SHORT_ANNOTATION_PATTERN = re.compile(r"\(([^:()]++)(?::((?:[^()]++|\([^()]*+\))++|[^)]++))?\)")
_JSON_DECODER = json.JSONDecoder()

# A segment of an utterance, and the slots whose value it is. The slots do not have a value or offsets yet.
type Chunk = tuple[str, Sequence[Slot]]


def build_row_from_chunks(chunks: Iterable[Chunk], intent: str | None) -> RawRow:
    """Concatenate the chunks and compute the slot offsets. Strip whitespace from the values and the utterance."""
    text = ""
    slots = []
    for chunk_text, chunk_slots in chunks:
        if not text:
            chunk_text = chunk_text.lstrip()
        for slot in chunk_slots:
            value = chunk_text.strip()
            if not value:
                raise InputError(f"slot {slot.name!r} annotates an empty span")
            leading_space_count = len(chunk_text) - len(chunk_text.lstrip())
            start = len(text) + leading_space_count
            normalized = None if slot.normalized == value else slot.normalized
            slots.append(Slot(slot.name, value, start, start + len(value), slot.role, slot.group, normalized))
        text += chunk_text
    return RawRow(text.rstrip(), Frame(intent, slots))


def build_row_from_tags(
    words: Sequence[str], tags: Sequence[str], intent: str | None, original_text: str | None = None
) -> RawRow:
    """Join the words and convert their IOB tags to slots.

    `original_text` is the utterance before tokenization. It determines the spacing, unless it is only the words joined
    by spaces. Otherwise, spaces separate the words, except next to a script that is written without them.
    """
    text = ""
    word_spans = []
    for word in words:
        if text and _requires_space(text[-1], word):
            text += " "
        word_spans.append((len(text), len(text) + len(word)))
        text += word
    # The BMES scheme writes `M-` for `I-`.
    tags = [f"I{tag[1:]}" if tag.startswith(("M-", "m-")) else tag for tag in tags]
    raw_row = RawRow(text, frame_from_iob(text, word_spans, tags, intent))
    if original_text and original_text.split() != " ".join(words).split():
        return _restore_spacing(raw_row, original_text)
    return raw_row


def _requires_space(previous_character: str, word: str) -> bool:
    if previous_character.isascii() and word.isascii():
        return True
    return not _UNSPACED_SCRIPT_PATTERN.search(previous_character + word[:1])


def _restore_spacing(raw_row: RawRow, original_text: str) -> RawRow:
    """Replace the row's text with `original_text` and remap the slot offsets, if the texts differ only in spacing."""
    original_text = original_text.strip()
    if original_text == raw_row.text or "".join(original_text.split()) != "".join(raw_row.text.split()):
        return raw_row
    offset_map = dict(zip(_find_nonspace_offsets(raw_row.text), _find_nonspace_offsets(original_text), strict=True))
    slots = []
    for slot in raw_row.frame.slots:
        if slot.span is None:
            return raw_row
        offsets = [offset_map[offset] for offset in range(*slot.span) if offset in offset_map]
        if not offsets:
            return raw_row
        start = offsets[0]
        end = offsets[-1] + 1
        slots.append(replace(slot, value=original_text[start:end], start=start, end=end))
    return raw_row._replace(text=original_text, frame=Frame(raw_row.frame.intent, slots))


def _find_nonspace_offsets(text: str) -> list[int]:
    return [offset for offset, character in enumerate(text) if not character.isspace()]


def parse_meaning_representation(text: str) -> Frame:
    """Parse `name[value], ...` (E2E) or `intent(name[value], ...)` (ViGGO)."""
    if not text.strip():
        raise InputError("the meaning representation is empty")
    act_match = DIALOGUE_ACT_PATTERN.fullmatch(text)
    if act_match:
        intent = act_match[1]
        slots_text = act_match[2].strip()
    else:
        intent = None
        slots_text = text.strip()

    slots = []
    position = 0
    while position < len(slots_text):
        slot_match = _BRACKETED_SLOT_PATTERN.match(slots_text, position)
        if slot_match is None:
            raise InputError(f"expected name[value] at {format_excerpt(slots_text[position:])}")
        slots.append(Slot(slot_match[1].strip(), slot_match[2].strip()))
        position = slot_match.end()
    return Frame(intent, slots)


def parse_inline_annotations(annotated_text: str, intent: str | None, original_text: str) -> RawRow:
    """Parse `fly to [city : Rome]` (MASSIVE, SLURP). `original_text` is the unannotated utterance, or empty."""
    raw_row = build_row_from_chunks(_iter_inline_chunks(annotated_text, original_text), intent)
    return _restore_spacing(raw_row, original_text)


def _iter_inline_chunks(annotated_text: str, original_text: str) -> Iterator[Chunk]:
    # The result of `split` alternates: text, slot name, value, text, ..., text.
    segments = _INLINE_SLOT_PATTERN.split(annotated_text)
    unannotated_text = "".join(segments[0::3])
    if any(unannotated_text.count(bracket) > original_text.count(bracket) for bracket in "[]"):
        raise InputError(f"a bracket is not part of a [slot : value] annotation, in {format_excerpt(annotated_text)}")
    yield segments[0], ()
    for name, value, following_text in zip(segments[1::3], segments[2::3], segments[3::3], strict=True):
        yield value.strip(), [Slot(name.strip())]
        yield following_text, ()


def parse_rasa_example(example: str, intent: str | None) -> RawRow:
    """Parse `fly to [Rome](city)` or `fly to [Rome]{"entity": "city", "role": "to"}`."""
    check_field_length(example, "the example")
    return build_row_from_chunks(_iter_rasa_chunks(example), intent)


def _iter_rasa_chunks(example: str) -> Iterator[Chunk]:
    position = 0
    while value_match := _RASA_VALUE_PATTERN.search(example, position):
        yield example[position : value_match.start()], ()
        slots, position = _parse_rasa_annotation(example, value_match.end())
        yield value_match[1], slots
    yield example[position:], ()


def _parse_rasa_annotation(example: str, start: int) -> tuple[list[Slot], int]:
    """Return the slots of the annotation at offset `start`, and the offset of its end."""
    short_match = _RASA_SHORT_ANNOTATION_PATTERN.match(example, start)
    if short_match:
        name, normalized = short_match.groups(default="")
        return [Slot(name.strip(), normalized=normalized.strip())], short_match.end()
    try:
        annotation, end = _JSON_DECODER.raw_decode(example, start)
    except (ValueError, RecursionError) as error:
        raise InputError(f'expected (entity) or {{"entity": "name"}} at {format_excerpt(example[start:])}') from error
    entities = annotation if isinstance(annotation, list) else [annotation]
    return [_convert_rasa_entity(entity) for entity in entities], end


def _convert_rasa_entity(entity: object) -> Slot:
    if not isinstance(entity, dict) or "entity" not in entity:
        raise InputError('an annotation requires an "entity" key')
    slot_fields = {
        "name": entity["entity"],
        "role": entity.get("role"),
        "group": entity.get("group"),
        "normalized": entity.get("value"),
    }
    return Slot.from_dict(slot_fields)
