"""N-gram count models. They fit in seconds, have no hyperparameters to tune, and work with a few dozen rows.

The string literals and tuple shapes in each `Event` are hashed into saved keys (see `kneser_ney`), so they are part of
the checkpoint format.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from dualft.frames import Frame, Row, Schema, Slot
from dualft.frames.faithfulness import find_slot_spans
from dualft.frames.spans import find_unit_spans, tokenize_words
from dualft.generation.cache import CachedFunction
from dualft.models.marginals import kneser_ney
from dualft.models.marginals.configuration_marginals import (
    CountConfig,
    FrameCountConfig,
    TemplateCountConfig,
    TextCountConfig,
)
from dualft.models.marginals.kneser_ney import Event
from dualft.models.marginals.modeling_marginal import MarginalModel

_MAX_KNOWN_VALUE_WORDS = 4
_SLOT_CACHE_SIZE = 2**14

# A word, a slot placeholder `(slot_name,)`, or None for the start or end of the utterance.
type TemplateToken = str | tuple[str] | None


def _iterate_trigrams(symbols: Iterable[Hashable]) -> Iterator[tuple[Hashable, Hashable, Hashable]]:
    """Iterate over the trigrams of `symbols`, padded with two None at the start and one at the end."""
    padded = [None, None, *symbols, None]
    return zip(padded, padded[1:], padded[2:], strict=False)


class CountModel(MarginalModel):
    """Base class of the Kneser-Ney count models. They ignore case, spacing and punctuation."""

    def __init__(self, config: CountConfig) -> None:
        super().__init__(config)
        self.keys = nn.Parameter(torch.zeros(config.size, dtype=torch.int64), requires_grad=False)
        self.counts = nn.Parameter(torch.zeros(config.size), requires_grad=False)
        self._event_cache: dict[Hashable, float] = {}
        self.post_init()

    @classmethod
    def from_rows(cls, rows: Sequence[Row], previous_model: CountModel | None = None, **settings: Any) -> Self:
        """Count `rows`.

        Args:
            rows: The training rows.
            previous_model: A model whose counts are the starting point. It is not modified.
            **settings: Additional config fields.

        Returns:
            The fitted model, in evaluation mode.
        """
        counts: Counter[int] = Counter() if previous_model is None else previous_model._count_table.copy()
        for target in cls.get_targets(rows):
            kneser_ney.update_counts(counts, cls._iterate_events(target))
        model = cls(cls.config_class(size=len(counts), **settings))
        # Sorted, so that the saved model does not depend on the order of the rows.
        keys = sorted(counts)
        model.keys.copy_(torch.tensor(keys, dtype=torch.int64))
        model.counts.copy_(torch.tensor([counts[key] for key in keys]))
        return model.eval()

    def log_probabilities(self, targets: Sequence[Any]) -> Tensor:
        scores = [
            kneser_ney.compute_log_probability(self._count_table, self._iterate_events(target), self._event_cache)
            for target in targets
        ]
        return torch.tensor(scores)

    @staticmethod
    def _iterate_events(target: Any) -> Iterator[Event]:
        """Yield the events whose joint probability is the probability of `target`."""
        raise NotImplementedError

    @cached_property
    def _count_table(self) -> Counter[int]:
        return Counter(dict(zip(self.keys.tolist(), self.counts.long().tolist(), strict=True)))


class TextCountModel(CountModel):
    """Models P(utterance) with word trigrams."""

    config_class = TextCountConfig
    component_name = "text_counts"
    target_type = "text"

    @staticmethod
    def _iterate_events(target: str) -> Iterator[Event]:
        for first, second, word in _iterate_trigrams(tokenize_words(target)):
            yield Event(word, [(first, second), (second,), ()])


class FrameCountModel(CountModel):
    """Models P(frame) = P(intent) * P(slot labels | intent) * P(values | slots).

    Slot labels are modeled with trigrams, and an unseen value backs off to bigrams of its words. Slots are scored in
    the order that the frame has, and counted in the order that a parser outputs.
    """

    config_class = FrameCountConfig
    component_name = "frame_counts"
    target_type = "frame"

    @classmethod
    def get_targets(cls, rows: Sequence[Row]) -> list[Frame]:
        return [row.frame.sorted_by_position() for row in rows]

    def get_value_count(self, slot_name: str, value_words: tuple[str, ...]) -> int:
        """Return the number of intents with which the slot had this value."""
        return kneser_ney.get_count(self._count_table, value_words, ("value", slot_name))

    def get_first_label_count(self, intent: str, label: str | None) -> int:
        """Return the number of frames with `intent` whose first slot has `label`. None stands for no slots."""
        return kneser_ney.get_count(self._count_table, label, ("slot", intent, None, None))

    @staticmethod
    def _iterate_events(target: Frame) -> Iterator[Event]:
        intent = target.intent
        yield Event(intent, [("intent",)])
        for first, second, label in _iterate_trigrams(slot.label for slot in target.slots):
            yield Event(label, [("slot", intent, first, second), ("slot", intent, second), ("slot", intent), ("slot",)])
        for slot in target.slots:
            value_words = tokenize_words(slot.value or "")
            contexts = [("value", slot.name, intent), ("value", slot.name)]
            yield Event(value_words, contexts, partial(_iterate_value_word_events, slot.name, value_words))


def _iterate_value_word_events(slot_name: str, value_words: Sequence[str]) -> Iterator[Event]:
    for _, previous_word, word in _iterate_trigrams(value_words):
        yield Event(word, [("word", slot_name, previous_word), ("word", slot_name)])


class TemplateCountModel(CountModel):
    """A cheap approximation of P(utterance | frame). Its targets are (frame, utterance) pairs.

    It multiplies the trigram probability of the delexicalized utterance, given the intent, by the probability that
    each slot value does or does not occur verbatim.
    """

    config_class = TemplateCountConfig
    component_name = "template_counts"
    target_type = "pair"

    @classmethod
    def get_targets(cls, rows: Sequence[Row]) -> list[tuple[Frame, str]]:
        return [(row.frame, row.text) for row in rows]

    def score(self, pairs: Sequence[tuple[Frame, str]]) -> Tensor:
        return self.log_probabilities(pairs)

    def get_bigram_count(self, previous_token: TemplateToken, token: TemplateToken) -> int:
        """Return the number of intents in which `token` followed `previous_token`."""
        return kneser_ney.get_count(self._count_table, token, ("any", previous_token))

    @staticmethod
    def _iterate_events(target: tuple[Frame, str]) -> Iterator[Event]:
        frame, text = target
        intent = frame.intent
        spans = find_slot_spans(frame.slots, text)
        for first, second, token in _iterate_trigrams(_delexicalize(text, frame.slots, spans)):
            # The "any" context lets a rare intent back off to the wordings of the other intents.
            yield Event(token, [("word", intent, first, second), ("word", intent, second), ("any", second), ()])
        for slot, span in zip(frame.slots, spans, strict=True):
            yield Event(span is not None, [("said", slot.name)])


def _delexicalize(text: str, slots: Sequence[Slot], spans: Sequence[tuple[int, int] | None]) -> list[TemplateToken]:
    """Return the words of `text`, with the span of each slot replaced by a placeholder."""
    named_spans = sorted((span, slot.name) for slot, span in zip(slots, spans, strict=True) if span is not None)
    tokens: list[TemplateToken] = []
    position = 0
    for (start, end), slot_name in named_spans:
        tokens.extend(tokenize_words(text[position:start]))
        tokens.append((slot_name,))
        position = max(position, end)
    tokens.extend(tokenize_words(text[position:]))
    return tokens


COUNT_MODEL_CLASSES = (FrameCountModel, TextCountModel, TemplateCountModel)


class _SlotCount(NamedTuple):
    frequency: int
    slot_name: str


class DraftFramePredictor:
    """Predicts a frame from the count models alone, as a draft for speculative decoding.

    It scans the utterance from left to right, and starts a slot where one is known to follow the previous token.
    """

    def __init__(self, schema: Schema, frame_counts: FrameCountModel, template_counts: TemplateCountModel) -> None:
        self._schema = schema
        self._frame_counts = frame_counts
        self._template_counts = template_counts
        self._get_following_slots = CachedFunction(self._find_following_slots, max_size=_SLOT_CACHE_SIZE)
        self._get_intent = CachedFunction(self._predict_intent, max_size=None)

    def __call__(self, text: str) -> Frame:
        words = []
        word_spans = []
        for start, end in find_unit_spans(text):
            unit_words = tokenize_words(text[start:end])
            if unit_words:
                words.append(unit_words[0])
                word_spans.append((start, end))

        slots = []
        index = 0
        previous_token: TemplateToken = None
        while index < len(words):
            slot_name, word_count = self._match_slot(words[index:], previous_token)
            if slot_name is None:
                previous_token = words[index]
            else:
                start, _ = word_spans[index]
                _, end = word_spans[index + word_count - 1]
                slots.append(Slot(slot_name, text[start:end]))
                previous_token = (slot_name,)
            index += word_count
        first_label = slots[0].label if slots else None
        return Frame(self._get_intent(first_label), slots)

    def _match_slot(self, words: Sequence[str], previous_token: TemplateToken) -> tuple[str | None, int]:
        """Return the name of the slot at the start of `words` and its length in words, or (None, 1) for no slot."""
        following_slots = self._get_following_slots(previous_token)
        if not following_slots:
            return None, 1

        # Prefer the longest known value.
        for word_count in range(min(len(words), _MAX_KNOWN_VALUE_WORDS), 0, -1):
            value_words = tuple(words[:word_count])
            best_score, best_name = max(
                (frequency * self._frame_counts.get_value_count(slot_name, value_words), slot_name)
                for frequency, slot_name in following_slots
            )
            if best_score > 0:
                return best_name, word_count

        if self._template_counts.get_bigram_count(previous_token, words[0]) > 0:
            return None, 1
        # An unseen value extends up to a word that is known to follow its slot.
        slot_name = following_slots[0].slot_name
        for index in range(1, len(words)):
            if self._template_counts.get_bigram_count((slot_name,), words[index]) > 0:
                return slot_name, index
        return slot_name, len(words)

    def _find_following_slots(self, previous_token: TemplateToken) -> list[_SlotCount]:
        """Return the slots that followed `previous_token` in training, most frequent first."""
        slot_counts = []
        for slot_name in self._schema.slots:
            frequency = self._template_counts.get_bigram_count(previous_token, (slot_name,))
            if frequency > 0:
                slot_counts.append(_SlotCount(frequency, slot_name))
        return sorted(slot_counts, reverse=True)

    def _predict_intent(self, first_label: str | None) -> str | None:
        """Return the intent whose frames most often start with `first_label`."""
        return max(
            self._schema.intents,
            key=lambda intent: self._frame_counts.get_first_label_count(intent, first_label),
            default=None,
        )
