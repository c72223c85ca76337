import pytest

from dualft.errors import InputError
from dualft.frames import Frame, Row, Slot


def test_slot_equality_ignores_offsets_and_normalized():
    assert {Slot("a", "b", 0, 1, normalized="c")} == {Slot("a", "b")}
    assert Slot("a", "") == Slot("a")
    assert Slot("a") != Slot("a", role="r")


def test_matches_ignores_order_but_counts_duplicates():
    assert Frame.parse("[a: 1; b: 2]").matches(Frame.parse("[b: 2; a: 1]"))
    assert not Frame.parse("[a: 1; a: 1]").matches(Frame.parse("[a: 1]"))


def test_frame_sorts_slots_by_name_and_by_position():
    frame = Frame(None, [Slot("d", "x"), Slot("b", "y", 5, 6), Slot("a"), Slot("c", "z", 0, 1)])
    assert [slot.name for slot in frame.sorted_by_name().slots] == list("abcd")
    assert [slot.name for slot in frame.sorted_by_position().slots] == list("cbad")


def test_row_round_trips_through_dict():
    slot = {"name": "to", "value": "NYC", "start": 3, "end": 6, "role": "r", "normalized": "New York"}
    fields = {"text": "to NYC", "intent": None, "slots": [slot], "task": "nlg"}
    row = Row.from_dict(fields)
    assert row.to_dict() == fields
    assert row.supports_task("nlg")
    assert not row.supports_task("nlu")


def test_slot_from_dict_converts_numbers_and_booleans():
    slot = Slot.from_dict({"name": "n", "value": 2, "start": 0.0, "end": 1.0, "normalized": True})
    assert slot.to_dict() == {"name": "n", "value": "2", "start": 0, "end": 1, "normalized": "true"}


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Slot(""), "requires a non-empty name"),
        (lambda: Slot("a", 3), "must be text"),
        (lambda: Slot("a", "b", 0), "both"),
        (lambda: Frame("a", ["b"]), "Slot objects"),
        (lambda: Frame.parse(None), "must be text"),
        (lambda: Frame.from_dict({"intent": "a", "frame": "[b]"}), "disagrees"),
        (lambda: Frame.from_dict({"slots": {"a": "b"}}), "must be a list"),
        (lambda: Row(" ", Frame()), "empty"),
        (lambda: Row("hi", Frame(), "both"), "task"),
        (lambda: Row("hi", Frame(None, [Slot("a", "i", -1, 2)])), "not its value"),
        (lambda: Row("hi", Frame(None, [Slot("a", "hi", 0, 9)])), "not its value"),
    ],
)
def test_constructors_reject_invalid_arguments(construct, message):
    with pytest.raises(InputError, match=message):
        construct()
