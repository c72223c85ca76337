"""Conversion of parses and payloads to Rasa's format. The expected values follow the source of Rasa 3.6."""

import json
import random

import pytest

from dualft import Slot
from dualft.errors import InputError
from dualft.serving.api_models import RasaParseResponse
from dualft.serving.rasa import expand_retrieval_intents, format_rasa_parse, format_rasa_payload
from dualft.serving.rasa_payload import parse_payload


def make_output(intent, **fields):
    defaults = {"text": "to NYC!", "confidence": 0.2, "intent_confidence": 0.6, "out_of_scope": False, "slots": []}
    return defaults | {"intent": intent} | fields


def test_format_rasa_parse_converts_roles_groups_synonyms_and_slots_without_spans():
    slots = [Slot("city", "NYC", 3, 6, "to", "1", "New York"), Slot("cheap", "yes"), Slot("area")]
    output = make_output(None, slots=[slot.to_dict() | {"confidence": 0.5} for slot in slots])
    common_fields = {"confidence": 0.5, "confidence_entity": 0.5, "extractor": "dualft"}
    city_fields = {"entity": "city", "value": "New York", "start": 3, "end": 6, "role": "to", "group": "1"}
    assert format_rasa_parse(output, {None: 0.6, "fly": 0.3}) == {
        "text": "to NYC!",
        "intent": {"name": None, "confidence": 0.0},
        "intent_ranking": [{"name": "fly", "confidence": 0.3}],
        "entities": [
            {**city_fields, **common_fields, "processors": ["EntitySynonymMapper"]},
            {"entity": "cheap", "value": "yes", "start": 0, "end": 7, **common_fields},
            {"entity": "area", "value": "", "start": 0, "end": 7, **common_fields},
        ],
        "response_selector": {"all_retrieval_intents": []},
    }


def test_annotated_entity_keeps_its_text_instead_of_its_typed_value():
    slot = {"name": "count", "value": "two", "start": 0, "end": 3, "confidence": 1, "normalized": 2}
    output = make_output("order", text="two", slots=[slot | {"value_type": "number"}])
    (entity,) = format_rasa_parse(output, {"order": 0.6})["entities"]
    assert entity["value"] == "two"
    assert "processors" not in entity


def test_retrieval_intent_has_total_confidence_and_response_selector():
    confidences = {"chitchat/name": 0.375, "greet": 0.25, "chitchat/age": 0.125, "a/b/c": 0.0625, "faq/fees": 0.0}
    response = format_rasa_parse(make_output("chitchat/name"), confidences)
    RasaParseResponse.model_validate(response, strict=True)
    assert response["intent"] == {"name": "chitchat", "confidence": 0.5}
    assert [intent["name"] for intent in response["intent_ranking"]] == ["chitchat", "greet", "a/b/c", "faq"]
    assert response["response_selector"]["all_retrieval_intents"] == ["chitchat", "faq"]
    assert response["response_selector"]["chitchat"] == {
        "response": {"intent_response_key": "chitchat/name", "confidence": 0.75, "utter_action": "utter_chitchat/name"},
        "ranking": [
            {"intent_response_key": "chitchat/name", "confidence": 0.75},
            {"intent_response_key": "chitchat/age", "confidence": 0.25},
        ],
    }


def test_expand_retrieval_intents_keeps_other_names():
    known_intents = ["faq/a", "faq/b", "chat/a", "chat/b", "greet"]
    names = ["faq", "chat/b", "greet", "unknown"]
    assert expand_retrieval_intents(names, known_intents) == ["faq/a", "faq/b", "chat/b", "greet", "unknown"]


@pytest.mark.parametrize(
    ("intent", "out_of_scope", "threshold", "expected_names", "expected_confidence"),
    [
        ("fly", False, None, ["fly", "other"], 0.6),
        ("fly", True, None, ["nlu_fallback", "fly", "other"], 1),
        ("fly", False, 0.3, ["nlu_fallback", "fly", "other"], 0.3),
        ("off_topic", True, None, ["off_topic", "other"], 0.6),
        ("off_topic", True, 0.3, ["off_topic", "other"], 0.6),
        ("off_topic", True, 0.7, ["nlu_fallback", "off_topic", "other"], 0.7),
        ("nlu_fallback", False, 0.7, ["nlu_fallback", "other"], 0.7),
    ],
)
def test_fallback_precedes_all_but_the_bots_own_off_topic_intent(
    intent, out_of_scope, threshold, expected_names, expected_confidence
):
    output = make_output(intent, out_of_scope=out_of_scope)
    response = format_rasa_parse(output, {"other": 0.1, intent: 0.6}, threshold, {"off_topic"})
    assert [entry["name"] for entry in response["intent_ranking"]] == expected_names
    assert response["intent"] == {"name": expected_names[0], "confidence": expected_confidence}


@pytest.mark.parametrize(
    ("text", "expected_intent", "expected_confidence", "expected_entities"),
    [
        (" /restart\n", "restart", 1, []),
        ("/affirm@0.5", "affirm", 0.5, []),
        ("/affirm@7", "affirm", 1, []),
        ("/affirm@1.2.3", "affirm", 0, []),
        ("/affirm@high", "affirm", 1, []),
        ("/book a table", "book a table", 1, []),
        ('/inform {"size": "small"}\'', "inform", 1, [("size", "small")]),
        ('/inform@0.25{"a": [1, "b"], "c": {"d": 2}}', "inform", 0.25, [("a", 1), ("a", "b"), ("c", {"d": 2})]),
        ('/inform{"a": null, "b": false, "c": []}', "inform", 1, [("a", None), ("b", False)]),
        ("/inform{}", "inform", 1, []),
        ("/inform{size: small}", "inform", 1, []),
        ('/inform{"size": "small"', "inform", 1, []),
        ('/inform{"a": NaN}', "inform", 1, []),
        ('/inform{"a": 1e999}', "inform", 1, []),
        (r'/inform{"a": "\ud800"}', "inform", 1, []),
        pytest.param('/inform{"a": ' + "[" * 3000 + "]" * 3000 + "}", "inform", 1, [], id="deep-nesting"),
    ],
)
def test_payload_passes_through(text, expected_intent, expected_confidence, expected_entities):
    response = format_rasa_payload(parse_payload(text, ["book a table"]))
    assert response["text"] == text.strip()
    assert response["intent"] == {"name": expected_intent, "confidence": expected_confidence}
    assert response["intent_ranking"] == [response["intent"]]
    assert [(entity["entity"], entity["value"]) for entity in response["entities"]] == expected_entities


@pytest.mark.parametrize("text", ["affirm", "/", "/ ", '/{"a": 1}', "/ @1", "yes /affirm", "/ or what?"])
def test_ordinary_message_is_not_a_payload(text):
    assert parse_payload(text, ["affirm"]) is None


def test_payload_returns_any_json_string_with_the_offsets_of_its_object():
    rng = random.Random(0)
    for _ in range(200):
        name, value = ("".join(rng.choices('ab{}[]@/"\\ \né😀', k=8)) for _ in range(2))
        text = "/inform" + json.dumps({name: value}, ensure_ascii=rng.random() < 0.5)
        (entity,) = parse_payload(text, []).entities
        assert [entity[key] for key in ("entity", "value", "start", "end")] == [name, value, 7, len(text)]


@pytest.mark.parametrize("values", [["x" * 10_000], [1] * 1001], ids=["characters", "items"])
def test_oversized_payload_is_rejected(values):
    with pytest.raises(InputError, match=r"too long|at most"):
        parse_payload("/inform" + json.dumps({"a": values}), [])
