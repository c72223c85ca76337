"""Type inference, typed values in a parser's output, and Duckling's entities."""

import subprocess
import sys
from dataclasses import replace

import pytest

from dualft import load_data
from dualft.errors import OptionError
from dualft.frames import Frame, Row, Schema, Slot, SlotSpec
from dualft.frames.value_types import DUCKLING_DIMENSIONS, ValueSettings
from dualft.values import (
    add_typed_values,
    add_value_types,
    build_context,
    build_duckling_entities,
    read_rasa_settings,
    select_model_slots,
)

CONTEXT = build_context(reference_time="2024-03-06T10:15", timezone="Europe/Berlin")


def make_rows(name, values):
    return [Row(value, Frame("inform", [Slot(name, value, 0, len(value))])) for value in values]


def make_slot(text, name, value, **fields):
    return Slot(name, value, text.index(value), text.index(value) + len(value), **fields).to_dict()


def extract_entities(text, dimensions):
    return build_duckling_entities(add_typed_values(text, [], Schema(duckling_dimensions=dimensions), CONTEXT))


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("guests", ["2", "five", "12"], "number"),
        ("seats", [*map(str, range(1, 10)), "several"], "number"),
        ("seats", ["2", "five", "several"], ""),
        ("seats", ["2"], ""),
        ("guests", ["2", "five", "several"], "number"),
        ("email_id", ["a@example.org"], "email"),
        ("pickup_time", ["7pm", "noon", "lunch"], "time"),
        ("time", ["7", "8"], ""),
        ("date", ["monday", "Friday"], "date"),
        ("date.day_name", ["monday", "Friday"], ""),
        ("size", ["1000", "2500", "1,250"], "number"),
        ("limit", ["$5", "20", "ten euros"], "amount"),
        ("amount", ["5", "1234"], "number"),
        ("floor", ["first", "3rd"], "ordinal"),
        ("length", ["5 minutes", "an hour"], "duration"),
        ("when", ["tomorrow", "monday", "May 5"], "date"),
        ("when", ["7pm", "6:45", "noon"], "time"),
        ("contact", ["a@example.org", "b@example.com"], "email"),
        ("site", ["example.org", "https://example.com/a"], "url"),
        ("contact", ["+44 20 7946 0000", "650-555-0123"], "phone"),
        ("phoneNumber", ["6505550123", "6505550124"], "phone"),
        ("area", ["94103", "10115"], ""),
        ("area", ["02134", "12"], ""),
        ("pin", ["1000", "12"], ""),
        ("order_number", ["7", "12"], ""),
        ("parcel", ["123-456-7890", "123-456-7891"], ""),
        ("person", ["May", "April", "June"], ""),
        ("day", ["monday", "Friday"], ""),
        ("city", ["Oslo", "Rome"], ""),
    ],
)
def test_inferred_type(name, values, expected):
    rows = make_rows(name, values)
    assert add_value_types(Schema.learn(rows), rows).slots[name].type == expected


def test_declared_type_and_settings_take_precedence():
    schema = Schema(no_intent=True, slots={"count": SlotSpec(span=True, type="text")}, locale="en_GB")
    typed_schema = add_value_types(schema, make_rows("count", ["1", "2"]), ValueSettings("de", "Asia/Tokyo", ("url",)))
    assert typed_schema == replace(schema, timezone="Asia/Tokyo", duckling_dimensions=("url",))
    assert Schema.from_dict(typed_schema.to_dict()) == typed_schema


def test_implied_dimension_is_left_to_the_model_if_the_data_labels_it():
    rows = make_rows("time", ["7pm", "noon"]) + make_rows("amount-of-money", ["balance", "minimum"])
    settings = read_rasa_settings({}, ["time", "amount-of-money", "number", "city"])
    assert add_value_types(Schema.learn(rows), rows, settings).duckling_dimensions == ("amount-of-money", "number")


def test_rasa_configuration():
    def read_component(**fields):
        pipeline = [{"name": "DIETClassifier"}, {"name": "DucklingEntityExtractor", **fields}]
        return read_rasa_settings({"language": "de", "pipeline": pipeline}, ["email"])

    assert read_component() == ValueSettings("de", "", DUCKLING_DIMENSIONS)
    settings = read_component(dimensions=["time", "custom"], locale="en-GB", timezone="Europe/London")
    assert settings == ValueSettings("en_GB", "Europe/London", ("time",))
    assert read_component(locale="en_EN").locale == "en"
    for fields in ({"timezone": "Berlin"}, {"dimensions": "time"}):
        with pytest.raises(OptionError, match=next(iter(fields))):
            read_component(**fields)


def test_output_has_typed_values_and_is_a_valid_row():
    text = "0 or a couple or some, $20 tomorrow"
    specs = {"count": SlotSpec(span=True, type="number"), "day": SlotSpec(span=True, type="date")}
    slots = [
        make_slot(text, "count", "0"),
        make_slot(text, "count", "a couple", normalized="2"),
        make_slot(text, "count", "some"),
        make_slot(text, "day", "tomorrow"),
    ]
    output = add_typed_values(text, slots, Schema(slots=specs, duckling_dimensions=("amount-of-money",)), CONTEXT)
    assert [(slot["name"], slot.get("normalized"), slot.get("value_type")) for slot in output] == [
        ("count", 0, "number"),
        ("count", "2", None),
        ("count", None, None),
        ("day", "2024-03-07", "date"),
        ("amount-of-money", {"value": 20, "currency": "USD"}, "amount"),
    ]
    # Neither a typed value nor a Duckling entity becomes training data.
    [row] = load_data([{"text": text, "slots": output}]).rows
    assert row.frame.to_dict()["slots"] == slots


@pytest.mark.parametrize(
    ("value_type", "text", "expected"),
    [
        ("number", "send 5 thousand", 5000),
        ("amount", "send 5 euros", {"value": 5, "currency": "EUR"}),
        ("amount", "send 5 to Al", {"value": 5, "currency": None}),
        ("time", "wake me at 5 in the morning", "05:00:00"),
        ("time", "set it for 5 tonight", "2024-03-06T17:00:00+01:00"),
        ("time", "from 5 to 6pm", None),
    ],
)
def test_adjacent_words_complete_a_value(value_type, text, expected):
    schema = Schema(slots={"x": SlotSpec(span=True, type=value_type)})
    [slot] = add_typed_values(text, [make_slot(text, "x", "5")], schema, CONTEXT)
    assert slot.get("normalized") == expected


@pytest.mark.parametrize(("value", "expected"), [("7:30", True), ("7:30pm", None), ("07:30", None)])
def test_time_without_am_or_pm_is_marked(value, expected):
    schema = Schema(slots={"x": SlotSpec(span=True, type="time")})
    [slot] = add_typed_values(value, [make_slot(value, "x", value)], schema, CONTEXT)
    assert slot["value_type"] == "time"
    assert slot.get("meridiem_inferred") == expected


@pytest.mark.parametrize(
    ("expected_slot", "expected"),
    [
        (None, ("number", 7)),
        ("time", ("time", "2024-03-06T19:00:00.000+01:00")),
        ("amount-of-money", ("amount-of-money", 7)),
    ],
)
def test_bare_answer_has_the_expected_dimension(expected_slot, expected):
    schema = Schema(duckling_dimensions=("amount-of-money", "number", "time"))
    [entity] = build_duckling_entities(add_typed_values("7", [], schema, CONTEXT, expected_slot))
    assert (entity["entity"], entity["value"]) == expected


def test_duckling_entity_replaces_a_model_slot_of_its_name():
    text = "pay $20, 30 euros or the balance"
    slots = [make_slot(text, "amount-of-money", value) for value in ("20", "30 euros", "balance")]
    schema = Schema(slots={"amount-of-money": SlotSpec(span=True)}, duckling_dimensions=("amount-of-money", "number"))
    output = add_typed_values(text, slots, schema, CONTEXT)
    assert [slot["value"] for slot in select_model_slots(output)] == ["balance"]
    assert [entity["value"] for entity in build_duckling_entities(output)] == [20, 30]


def test_entities_have_the_format_of_rasa():
    amount, time, number = extract_entities("pay $200 tomorrow to 3 people", ("amount-of-money", "number", "time"))
    assert amount == {
        "start": 4,
        "end": 8,
        "text": "$200",
        "value": 200,
        "confidence": 1.0,
        "additional_info": {"value": 200, "type": "value", "unit": "$"},
        "entity": "amount-of-money",
        "extractor": "DucklingEntityExtractor",
    }
    time_value = {"value": "2024-03-07T00:00:00.000+01:00", "grain": "day", "type": "value"}
    assert time["value"] == time_value["value"]
    assert time["additional_info"] == {"values": [time_value], **time_value}
    assert (number["entity"], number["value"]) == ("number", 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("July 13-15", {"from": "2024-07-13T00:00:00.000+02:00", "to": "2024-07-16T00:00:00.000+02:00"}),
        ("3-4pm", {"from": "2024-03-06T15:00:00.000+01:00", "to": "2024-03-06T17:00:00.000+01:00"}),
        ("this weekend", {"from": "2024-03-08T18:00:00.000+01:00", "to": "2024-03-11T00:00:00.000+01:00"}),
        ("after 2pm", {"from": "2024-03-06T14:00:00.000+01:00", "to": None}),
        ("at 3", "2024-03-06T15:00:00.000+01:00"),
        ("at 9am", "2024-03-07T09:00:00.000+01:00"),
        ("03/04/2025", "2025-03-04T00:00:00.000+01:00"),
    ],
)
def test_duckling_times(text, expected):
    assert [entity["value"] for entity in extract_entities(text, ("time", "number"))] == [expected]


@pytest.mark.parametrize(
    ("dimension", "text", "expected"),
    [
        ("amount-of-money", "42€", {"value": 42, "type": "value", "unit": "EUR"}),
        ("credit-card-number", "4111-1111-1111-1111", {"value": "4111111111111111", "issuer": "visa"}),
        ("distance", "6 miles", {"value": 6, "type": "value", "unit": "mile"}),
        ("duration", "3 mins", {"value": 3, "minute": 3, "normalized": {"value": 180, "unit": "second"}}),
        ("email", "team@example.org", {"value": "team@example.org"}),
        ("number", "eighty eight", {"value": 88, "type": "value"}),
        ("ordinal", "33rd", {"value": 33, "type": "value"}),
        ("phone-number", "+1 (650) 123-4567", {"value": "(+1) 6501234567"}),
        ("quantity", "3 cups of sugar", {"value": 3, "type": "value", "product": "sugar", "unit": "cup"}),
        ("temperature", "80F", {"value": 80, "type": "value", "unit": "fahrenheit"}),
        ("url", "https://api.example.org/a?q=hi", {"domain": "api.example.org"}),
        ("volume", "4 gallons", {"value": 4, "type": "value", "unit": "gallon"}),
    ],
)
def test_dimensions_have_the_shapes_that_duckling_documents(dimension, text, expected):
    [entity] = extract_entities(text, (dimension,))
    assert entity["text"] == text
    assert {key: entity["additional_info"][key] for key in expected} == expected


def test_plain_english_data_imports_no_optional_library():
    script = (
        "import sys; from dualft import Schema, load_data; from dualft.values import add_value_types;"
        "rows = load_data('demo').rows; add_value_types(Schema.learn(rows), rows);"
        "print({'torch', 'babel', 'dateparser', 'text_to_num', 'phonenumbers', 'linkify_it'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
