import json

import pytest

from dualft.data import load_data, make_splits
from dualft.data.inspection import find_data_issues
from dualft.errors import DataError
from dualft.frames import Frame, Row, Schema, Slot
from dualft.metrics.nlu import find_slot_errors


def build_records(value_count, use_count, missing_count):
    """Build `use_count` rows that cycle through the values. The last `missing_count` texts lack their value."""
    records = []
    for index in range(use_count):
        payee = f"Payee{index % value_count}"
        recipient = payee if index < use_count - missing_count else "my landlord"
        records.append({"text": f"send ${index + 1000} to {recipient}", "frame": f"[pay; payee: {payee};]"})
    return records


def learn_payee_spec(source):
    return Schema.learn(load_data(source).rows).slots["payee"]


@pytest.mark.parametrize(
    ("value_count", "use_count", "missing_count", "expected_open"),
    [
        (100, 100, 11, True),
        (100, 100, 30, True),
        (100, 500, 100, True),
        (30, 300, 45, True),
        (8, 8, 1, True),
        (8, 8, 6, False),
        (3, 3, 1, False),
        (8, 24, 4, False),
        (10, 100, 4, False),
        (25, 1000, 180, False),
        (60, 600, 600, False),
    ],
)
def test_kind_depends_on_distinct_value_count_and_is_logged(
    caplog, value_count, use_count, missing_count, expected_open
):
    assert learn_payee_spec(build_records(value_count, use_count, missing_count)).span is expected_open
    assert f"slot 'payee' is {'open' if expected_open else 'a closed set'}" in caplog.text


def test_small_set_of_mostly_reworded_values_is_closed_without_warning(caplog):
    assert not learn_payee_spec(build_records(4, 100, 60)).span
    assert not caplog.text


def test_one_row_with_offsets_opens_small_closed_set():
    slot = {"name": "payee", "value": "Zoe", "start": 4, "end": 7}
    rows = load_data([*build_records(8, 24, 4), {"text": "pay Zoe", "slots": [slot]}]).rows
    assert rows[0].frame.slots[0].span == (14, 20)


def test_row_objects_without_offsets_are_aligned_like_records():
    records = build_records(100, 100, 11)
    rows = load_data([Row(record["text"], Frame.parse(record["frame"])) for record in records]).rows
    assert Schema.learn(rows).slots["payee"].span
    assert [row.to_dict() for row in rows] == [row.to_dict() for row in load_data(records).rows]


def test_closed_slot_of_loaded_or_annotated_row_objects_stays_closed():
    closed_slot = Slot("payee", "Zoe")
    loaded_rows = load_data([Row("pay Zoe", Frame("pay", [closed_slot])).to_dict()]).rows
    assert not learn_payee_spec(loaded_rows).span
    assert not learn_payee_spec([Row("pay Zoe 5", Frame("pay", [closed_slot, Slot("amount", "5", 8, 9)]))]).span


@pytest.mark.parametrize("missing_count", [50, 100])
def test_ambiguous_slot_is_rejected(missing_count):
    with pytest.raises(DataError, match=rf"slot 'payee'.*100 distinct values.*rows:{101 - missing_count}\b.*offsets"):
        load_data(build_records(100, 100, missing_count))


@pytest.mark.parametrize(("start", "end", "expected_open"), [(4, 7, True), (None, None, False)])
def test_one_row_with_explicit_offsets_resolves_ambiguity(write_file, start, end, expected_open):
    lines = [f"{record['text']},{record['frame']}\n" for record in build_records(100, 100, 50)]
    slot = {"name": "payee", "value": "Zoe", "start": start, "end": end}
    explicit_row = json.dumps({"text": "pay Zoe", "intent": "pay", "slots": [slot]})
    spec = learn_payee_spec(
        [write_file("rows.csv", "text,frame\n" + "".join(lines)), write_file("extra.jsonl", explicit_row)]
    )
    assert spec.span is expected_open
    assert len(spec.values) == (0 if expected_open else 101)


def test_one_row_with_offsets_opens_large_closed_set():
    slot = {"name": "payee", "value": "Zoe", "start": 4, "end": 7}
    assert learn_payee_spec([*build_records(25, 1000, 180), {"text": "pay Zoe", "slots": [slot]}]).span


def test_reworded_values_stay_in_rows_but_not_in_schema():
    data = load_data(build_records(100, 100, 11))
    schema = Schema.learn(data.rows)
    assert schema.slots["payee"].values == ()
    reworded_frame = data.rows[-1].frame
    assert [(slot.value, slot.span) for slot in reworded_frame.slots] == [("Payee99", None)]
    schema.check(reworded_frame)
    assert find_slot_errors(reworded_frame, Frame("pay")) == ([Slot("payee", "Payee99")], [])
    case_counts = {issue.kind: len(issue.cases) for issue in find_data_issues(data)}
    assert case_counts["values_not_in_text"] == 11
    assert Schema.learn(load_data([row.to_dict() for row in data.rows]).rows) == schema


def test_rows_with_reworded_values_are_held_out_too():
    test_rows = make_splits(load_data(build_records(1000, 1000, 250)))["test"]
    reworded_rows = [row for row in test_rows if not row.frame.slots[0].span]
    assert len(reworded_rows) / len(test_rows) == pytest.approx(0.25, abs=0.1)
