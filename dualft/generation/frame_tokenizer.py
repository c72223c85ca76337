"""Tokenization of the frame notation, segment by segment, so that training and search get identical token ids.

    [atis_flight | ; toloc.city_name: | ␣las | ␣vegas | ; size | #1: | ␣large | ;]

A label includes the punctuation before it. It can therefore be one token, and the tokens still decode to the notation.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise, product

from dualft.frames import Frame, Schema, Slot
from dualft.frames.notation import escape_intent, escape_value, format_label_parts
from dualft.frames.spans import find_unit_spans, find_word_spans
from dualft.generation.cache import CachedFunction
from dualft.generation.hypothesis import TokenIds

CLOSING_LABEL = ";]"
EMPTY_FRAME_LABEL = "[]"
# A longer word is encoded in chunks of this many units, which keeps the search linear for text without spaces.
MAX_CHUNK_UNITS = 16
_ENCODING_CACHE_SIZE = 1 << 16


def _format_intent_label(intent: str) -> str:
    return "[" + escape_intent(intent)


def _format_slot_labels(slot: Slot, is_frame_start: bool) -> list[str]:
    """Return the labels of the name, role and group of `slot`, such as `["; size", "#1:"]`."""
    labels = format_label_parts(slot.name, slot.role, slot.group)
    separator = "[" if is_frame_start else "; "
    labels[0] = separator + labels[0]
    labels[-1] += ":"
    return labels


def iter_slot_templates(schema: Schema) -> Iterator[Slot]:
    """Yield a slot without a value for every combination of name, role and group that `schema` allows."""
    schema_groups = schema.groups
    for name, spec in schema.slots.items():
        groups = schema_groups if spec.groups else ()
        for role, group in product((None, *spec.roles), (None, *groups)):
            yield Slot(name, role=role, group=group)


def get_label_token_texts(schema: Schema) -> list[str]:
    """Return the distinct labels of `schema`, which are added to a vocabulary as one token each."""
    labels = [CLOSING_LABEL, *map(_format_intent_label, schema.intents)]
    if schema.no_intent:
        labels.append(EMPTY_FRAME_LABEL)
    for slot in iter_slot_templates(schema):
        labels += _format_slot_labels(slot, is_frame_start=False)
        if schema.no_intent:
            labels += _format_slot_labels(slot, is_frame_start=True)
    return list(dict.fromkeys(labels))


class FrameTokenizer:
    """Encodes frames and their segments as token ids.

    Args:
        encode: Encodes text that follows other text in a sequence.
        label_token_ids: The token id of every label that has its own token. Other labels go through `encode`.

    Example:
        >>> tokenizer = FrameTokenizer(lambda text: tuple(text.encode()), {"[flight": 300, ";]": 301})
        >>> tokenizer.encode_frame(Frame.parse("[flight;]"))
        (300, 301)
    """

    def __init__(self, encode: Callable[[str], TokenIds], label_token_ids: Mapping[str, int]) -> None:
        self._encode = CachedFunction(encode, max_size=_ENCODING_CACHE_SIZE)
        self._label_token_ids = label_token_ids

    def encode_frame(self, frame: Frame) -> TokenIds:
        """Encode a whole frame, without an EOS token."""
        tokens: list[int] = []
        if frame.intent:
            tokens += self.encode_intent(frame.intent)
        for slot in frame.slots:
            tokens += self.encode_slot_prefix(slot, is_frame_start=not tokens)
            tokens += self.encode_value(slot.value)
        tokens += self.encode_label(CLOSING_LABEL if tokens else EMPTY_FRAME_LABEL)
        return tuple(tokens)

    def encode_label(self, label: str) -> TokenIds:
        """Encode a label, as one token if it has one."""
        if label in self._label_token_ids:
            return (self._label_token_ids[label],)
        return self._encode(label)

    def encode_intent(self, intent: str) -> TokenIds:
        """Encode the opening bracket and `intent`."""
        return self.encode_label(_format_intent_label(intent))

    def encode_slot_prefix(self, slot: Slot, is_frame_start: bool) -> TokenIds:
        """Encode the text before the value of `slot`. `is_frame_start` marks the first slot if there is no intent."""
        tokens: TokenIds = ()
        for label in _format_slot_labels(slot, is_frame_start):
            tokens += self.encode_label(label)
        return tokens

    def encode_value(self, value: str | None) -> TokenIds:
        """Encode a slot value word by word, and a long word in chunks of `MAX_CHUNK_UNITS` units."""
        if value is None:
            return ()
        tokens: list[int] = []
        for word_start, word_end in find_word_spans(value):
            word = value[word_start:word_end]
            chunk_starts = [0]
            if len(word) > MAX_CHUNK_UNITS:
                chunk_starts = [start for start, _ in find_unit_spans(word)[::MAX_CHUNK_UNITS]]
            for start, end in pairwise([*chunk_starts, len(word)]):
                tokens += self.encode_chunk(word[start:end], is_word_start=start == 0)
        return tuple(tokens)

    def encode_chunk(self, text: str, is_word_start: bool) -> TokenIds:
        """Encode a word of a value, or a chunk of a word."""
        prefix = " " if is_word_start else ""
        return self._encode(prefix + escape_value(text))
