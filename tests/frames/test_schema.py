import pytest

from dualft.errors import DataError, InputError
from dualft.frames import Frame, Row, Schema, Slot, SlotSpec
from dualft.protocols import get_validation_error

ROWS = [
    Row("to NYC", Frame("fly", [Slot("city", "NYC", 3, 6, role="to", normalized="New York")])),
    Row("anywhere cheap", Frame.parse("[fly; city: dont_care; price#1: low]")),
    Row("where to?", Frame.parse("[ask; city:]")),
]
SCHEMA = Schema.learn(ROWS, {"Big  Apple": "New York"})


def test_learn_combines_span_closed_set_and_valueless_slots():
    assert SCHEMA.intents == ("ask", "fly")
    assert SCHEMA.slots == {
        "city": SlotSpec(span=True, values=("dont_care",), valueless=True, roles=("to",), synonyms={"nyc": "New York"}),
        "price": SlotSpec(values=("low",), groups=("1",)),
    }
    assert [SCHEMA.is_span(Slot("city", value)) for value in ("Oslo", "dont_care", None)] == [True, False, False]


def test_normalize_ignores_case_and_whitespace():
    values = ("nyc", "big apple", "Oslo")
    assert [SCHEMA.normalize(Slot("city", value)).normalized for value in values] == ["New York", "New York", None]


def test_union_equals_schema_learned_from_all_rows():
    assert Schema.learn(ROWS[:1]) | Schema.learn(ROWS[1:]) == Schema.learn(ROWS)


def test_save_and_load_round_trip(tmp_path):
    SCHEMA.save(tmp_path / "schema.json")
    assert Schema.load(tmp_path / "schema.json") == SCHEMA


def test_check_accepts_unseen_span_values_and_groups():
    assert get_validation_error(SCHEMA, Frame.parse("[ask; city@to: Oslo; price#3: low]")) is None


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ("[]", "needs an intent"),
        ("[flyy]", "did you mean 'fly'"),
        ("[fly; when: now]", "unknown slot"),
        ("[fly; city@via: Oslo]", "unknown role"),
        ("[fly; city#1: Oslo]", "does not support groups"),
        ("[fly; price:]", "needs a value"),
        ("[fly; price: high]", "unknown value"),
    ],
)
def test_check_rejects_invalid_frame(frame, message):
    with pytest.raises(InputError, match=message):
        SCHEMA.check(Frame.parse(frame))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not a schema in JSON"),
        ("[]", "must be an object"),
        ("{}", "the schema is empty"),
        ('{"intents": [], "slots": {}}', "the schema is empty"),
        ("null", "must be an object"),
        ('{"slots": []}', "must be an object"),
        ('{"slots": {"a": []}}', "must be an object"),
        ('{"slots": {"a": {"span": "yes"}}}', "true or false"),
        ('{"intents": "fly"}', "a list of non-empty strings"),
        ('{"intents": ["\\ud83c"]}', "lone surrogate"),
        ('{"slots": {"\\ud83c": {"span": true}}}', "lone surrogate"),
        ('{"intents": ["a"], "synonyms": {"b": "\\ud83c"}}', "lone surrogate"),
        pytest.param("[" * 1_000_000, "nested too deeply", id="deep_nesting"),
        ('{"intent": []}', "did you mean 'intents'"),
        ('{"intents": [1]}', "a list of non-empty strings"),
        ('{"synonyms": {"a": 1}}', "an object"),
        ('{"slots": {"a": {}}}', "accepts no values"),
        ('{"slots": {"": {"span": true}}}', "empty slot name"),
    ],
)
def test_load_rejects_invalid_file(tmp_path, content, message):
    (tmp_path / "schema.json").write_text(content)
    with pytest.raises(DataError, match=f"schema.json: .*{message}"):
        Schema.load(tmp_path / "schema.json")
