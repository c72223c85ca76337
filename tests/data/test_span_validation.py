"""Spans whose offsets disagree with the text that they state."""

import json
import random

import pytest

from dualft.data import load_data
from dualft.errors import DataError

TEXT = "fly to Oslo now"


def load_entities(text, entities, **fields):
    (row,) = load_data([{"text": text, "intent": "fly", "entities": entities, **fields}]).rows
    return row.frame.slots


@pytest.mark.parametrize("key", ["text", "word", "value"])
@pytest.mark.parametrize("seed", range(3))
def test_shifted_span_is_rejected(key, seed):
    rng = random.Random(seed)
    for _ in range(30):
        start = rng.randrange(len(TEXT))
        end = rng.randrange(start + 1, len(TEXT) + 1)
        if "Oslo" not in TEXT[start:end]:
            with pytest.raises(DataError, match=r"correct its offsets|empty span"):
                load_entities(TEXT, [{"start": start, "end": end, "entity": "city", key: "Oslo"}])


@pytest.mark.parametrize(
    "document",
    [
        {
            "rasa_nlu_data": {
                "common_examples": [
                    {"text": TEXT, "entities": [{"start": 0, "end": 3, "entity": "city", "value": "Oslo"}]}
                ]
            }
        },
        [{"text": TEXT, "intent": "fly", "entities": [{"entity": "city", "startPos": 0, "endPos": 2, "text": "Oslo"}]}],
        [[TEXT, {"entities": [[0, 3, "city", "Oslo"]]}]],
    ],
)
def test_shifted_span_is_rejected_in_platform_format(get_load_error, document):
    assert "correct its offsets" in get_load_error("a.json", json.dumps(document))


@pytest.mark.parametrize(
    ("text", "entities", "expected_values"),
    [
        ("to NYC", [(3, 6, "New York")], [("NYC", "New York")]),
        ("to New York City", [(3, 16, "New York")], [("New York City", "New York")]),
        ("two at 2 pm", [(0, 3, "2")], [("two", "2")]),
        ("big, really large", [(0, 3, "large"), (12, 17, "large")], [("big", "large"), ("large", None)]),
    ],
)
def test_synonym_is_accepted(text, entities, expected_values):
    items = [{"start": start, "end": end, "entity": "name", "value": value} for start, end, value in entities]
    assert [(slot.value, slot.normalized) for slot in load_entities(text, items)] == expected_values


def test_synonym_that_occurs_in_text_is_accepted_with_stated_text():
    entity = {"start": 0, "end": 3, "entity": "city", "text": "NYC", "value": "New York"}
    (slot,) = load_entities("NYC, as in New York", [entity])
    assert (slot.value, slot.normalized) == ("NYC", "New York")


def test_offsets_are_never_ignored():
    (slot,) = load_entities("Oslo to Oslo", [{"start_char": 8, "end_char": 12, "text": "Oslo", "label": "city"}])
    assert slot.span == (8, 12)
    with pytest.raises(DataError, match="expected a span"):
        load_entities("Oslo to Oslo", [{"beginOffset": 8, "text": "Oslo", "label": "city"}])


def test_token_offsets_are_rejected():
    with pytest.raises(DataError, match="appear to count tokens"):
        load_entities(TEXT, [{"start": 2, "end": 3, "type": "city"}], tokens=TEXT.split())
    (slot,) = load_entities(TEXT, [{"start": 0, "end": 3, "type": "verb"}], tokens=TEXT.split())
    assert slot.value == "fly"


def test_span_count_is_checked_before_spans():
    with pytest.raises(DataError, match="20,000 slots; the limit is 200"):
        load_entities(TEXT, [{"start": 0, "end": 3, "entity": "city", "value": "Oslo"}] * 20_000)
