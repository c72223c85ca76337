from collections import Counter

import pytest

from dualft.data import folds, load_data, make_splits
from dualft.errors import DataError
from dualft.frames import Frame, Row, Slot

INTENT_COUNT = 4


def build_rows(row_count, prefix="row"):
    return [Row(f"{prefix} {index}", Frame(f"intent{index % INTENT_COUNT}")) for index in range(row_count)]


def get_split_by_text(rows):
    data = make_splits(load_data(rows))
    return {row.text: split for split, row in zip(data.row_splits, data.rows, strict=True)}


def count_rows_per_intent(rows):
    return list(Counter(row.frame.intent for row in rows).values())


def test_make_splits_stratifies_by_intent():
    data = make_splits(load_data(build_rows(400)))
    assert count_rows_per_intent(data["train"]) == [80] * INTENT_COUNT
    assert count_rows_per_intent(data["validation"]) == [10] * INTENT_COUNT
    assert count_rows_per_intent(data["test"]) == [10] * INTENT_COUNT
    assert "40 rows for validation and 40 rows for test" in data.notes[0]


def test_make_splits_ignores_row_order():
    rows = build_rows(400)
    assert get_split_by_text(rows[::-1]) == get_split_by_text(rows)


def test_make_splits_reassigns_few_rows_when_rows_are_added():
    old_splits = get_split_by_text(build_rows(1000))
    new_splits = get_split_by_text(build_rows(1100))
    reassigned_texts = [text for text, split in old_splits.items() if new_splits[text] != split]
    assert len(reassigned_texts) <= 20


def test_make_splits_keeps_duplicate_texts_in_same_split():
    split_by_text = get_split_by_text(build_rows(200) + build_rows(200, prefix=" ROW "))
    for index in range(200):
        assert split_by_text[f"row {index}"] == split_by_text[f" ROW  {index}"]


def test_make_splits_keeps_rare_labels_in_training():
    rare_intent_rows = [Row(f"rare {index}", Frame("rare")) for index in range(4)]
    rare_slot_rows = [Row(f"odd {index}", Frame("intent0", [Slot(f"slot{index}")])) for index in range(40)]
    rare_rows = rare_intent_rows + rare_slot_rows
    data = make_splits(load_data(build_rows(200) + rare_rows))
    assert set(rare_rows) <= set(data["train"])
    assert data.notes[-1].endswith(": rare.")


@pytest.mark.parametrize(
    ("existing_splits", "expected_sizes"),
    [
        (["train"], {"train": 160, "validation": 20, "test": 20}),
        (["test"], {"train": 160, "validation": 20, "test": 20}),
        (["train", "test"], {"train": 180, "validation": 20, "test": 200}),
        (["train", "validation"], {"train": 200, "validation": 200}),
        (["validation", "test"], {"train": 180, "validation": 20, "test": 200}),
    ],
)
def test_make_splits_creates_only_missing_splits(existing_splits, expected_sizes):
    data = make_splits(load_data({split: build_rows(200, prefix=split) for split in existing_splits}))
    assert {split: len(rows) for split, rows in data.items()} == expected_sizes
    reports_missing_train_split = any("are the training data" in note for note in data.notes)
    assert reports_missing_train_split == ("train" not in existing_splits)
    assert make_splits(data) == data


def test_make_splits_holds_out_nothing_from_small_dataset():
    data = make_splits(load_data(build_rows(30)))
    assert list(data) == ["train"]
    assert "too few" in data.notes[0]


def test_make_splits_holds_out_nothing_if_fractions_are_zero():
    assert list(make_splits(load_data(build_rows(200)), validation_share=0, test_share=0)) == ["train"]


def test_make_splits_caps_held_out_sizes():
    data = make_splits(load_data(build_rows(6000)), validation_share=0.4, test_share=0.4)
    assert len(data["validation"]) == 1000
    assert len(data["test"]) == 2000


@pytest.mark.parametrize("fraction", [-0.1, 0.9, float("nan")])
def test_make_splits_rejects_invalid_fraction(fraction):
    with pytest.raises(DataError, match=f"test_share={fraction}"):
        make_splits(load_data(build_rows(10)), test_share=fraction)


def test_folds_hold_out_each_row_once_except_last_row_of_label():
    common_rows = build_rows(100)
    all_rows = [*common_rows, Row("single", Frame("rare"))]
    held_out_counts = Counter()
    for training_rows, held_out_rows in folds(all_rows, 5):
        assert set(training_rows) == set(all_rows) - set(held_out_rows)
        assert count_rows_per_intent(held_out_rows) == [5] * INTENT_COUNT
        held_out_counts.update(held_out_rows)
    assert held_out_counts == Counter(common_rows)


@pytest.mark.parametrize("num_folds", [1, 101])
def test_folds_rejects_num_folds_out_of_range(num_folds):
    with pytest.raises(DataError, match=f"number of folds .* but got {num_folds}"):
        folds(build_rows(100), num_folds)


def test_created_splits_exclude_those_of_source():
    rows = [Row(f"text {index}", Frame("greet")) for index in range(100)]
    assert make_splits(load_data(rows)).created_splits == {"validation", "test"}
    assert make_splits(load_data({"train": rows[:90], "test": rows[90:]})).created_splits == {"validation"}
    assert not make_splits(load_data(rows[:10])).created_splits
