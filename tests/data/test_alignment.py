from dualft.data import load_data
from dualft.frames import Frame, Schema, Slot
from dualft.frames.faithfulness import find_missing_slots

TOWN_PAIRS = [(f"go to Town{index}", f"[to: Town{index}]") for index in range(30)]


def load_rows(pairs):
    return load_data({"text": text, "frame": frame} for text, frame in pairs).rows


def test_values_align_to_whole_words_from_left_to_right():
    (row,) = load_rows([("late from LA via la to la", "[a: la; b: la; c: la]")])
    assert [(slot.value, slot.start) for slot in row.frame.slots] == [("la", 17), ("la", 23), ("LA", 10)]


def test_slot_with_frequently_reworded_values_is_closed():
    rows = load_rows([("it is Cheap", "[price: cheap]"), ("a bargain", "[price: cheap]"), ("dear", "[price: dear]")])
    slots = [row.frame.slots[0] for row in rows]
    assert [(slot.value, slot.span) for slot in slots] == [("cheap", None), ("cheap", None), ("dear", None)]


def test_boolean_slot_is_closed_even_if_value_occurs_in_text():
    (row,) = load_rows([("no kids", "[kids: no]")])
    assert row.frame.slots[0].span is None


def test_recurring_marker_value_keeps_slot_open():
    marker_pairs = [("anywhere", "[to: dont_care]")] * 20
    slot_spec = Schema.learn(load_rows(TOWN_PAIRS + marker_pairs)).slots["to"]
    assert slot_spec.span is True
    assert slot_spec.values == ("dont_care",)


def test_value_misspelled_in_one_text_remains_span_value():
    schema = Schema.learn(load_rows([*TOWN_PAIRS, *TOWN_PAIRS, ("go to Twon3", "[to: Town3]")]))
    assert find_missing_slots(schema, Frame.parse("[to: Town3]"), "go home") == [Slot("to", "Town3")]


def test_slot_kind_is_inferred_from_all_splits():
    records = [
        {"text": "cheap", "frame": "[price: cheap]", "split": "test"},
        {"text": "dear", "frame": "[price: high]"},
    ]
    (test_row,) = load_data(records, "test")
    assert test_row.frame.slots[0].span is None


def test_slot_with_null_offsets_is_not_aligned():
    slot = {"name": "size", "value": "large", "start": None, "end": None}
    (row,) = load_data([{"text": "a large one", "slots": [slot]}]).rows
    assert row.to_dict()["slots"] == [slot]
