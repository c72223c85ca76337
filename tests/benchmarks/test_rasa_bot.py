"""The messages and the scoring rule of `benchmarks.rasa_bot`."""

import pytest

from benchmarks.rasa_bot.scoring import MESSAGES_PATH, get_duckling_values, has_duckling_value, is_frame_correct
from dualft import load_data

MESSAGE = {
    "intent": "transfer_money",
    "slots": [{"name": "PERSON", "start": 4, "end": 8}],
    "duckling": ["amount-of-money=60", "time=2027-01-08"],
}
PERSON = {"entity": "PERSON", "start": 4, "end": 8, "value": "Mona"}
TAGGED_AMOUNT = {"entity": "amount-of-money", "start": 9, "end": 12, "value": "$60"}
NUMBER = {"entity": "number", "start": 10, "end": 12, "value": 60, "additional_info": {}}


def test_messages_load_as_native_rows():
    assert len({row.text for row in load_data(MESSAGES_PATH).rows}) == 100


@pytest.mark.parametrize(
    ("intent", "entities", "expected"),
    [
        ("transfer_money", [PERSON], True),
        ("transfer_money", [NUMBER, TAGGED_AMOUNT, PERSON], True),
        ("nlu_fallback", [PERSON], False),
        ("transfer_money", [], False),
        ("transfer_money", [PERSON | {"end": 7}], False),
        ("transfer_money", [PERSON, PERSON | {"entity": "vendor_name"}], False),
    ],
)
def test_whole_frame_is_the_intent_and_the_annotated_spans(intent, entities, expected):
    assert is_frame_correct(MESSAGE, {"intent": {"name": intent}, "entities": entities}) is expected


def test_duckling_value_must_be_typed():
    time = {"entity": "time", "value": {"from": "2027-01-08T00:00:00.000+00:00", "to": None}}
    labels = get_duckling_values(MESSAGE).items()
    assert all(has_duckling_value({"entities": [time, TAGGED_AMOUNT | {"value": 60}]}, *label) for label in labels)
    assert not any(has_duckling_value({"entities": [NUMBER, TAGGED_AMOUNT]}, *label) for label in labels)
