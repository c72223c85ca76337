"""`select_evaluation_rows`."""

from dataclasses import replace

import pytest

from dualft.checkpoint.fingerprints import TrainingFingerprints
from dualft.data import DatasetSplits, load_data, make_splits
from dualft.errors import DataError
from dualft.evaluation import select_evaluation_rows
from dualft.frames import Frame, Row
from tests.evaluation.fakes import make_rows_and_predictions

ROWS, _ = make_rows_and_predictions(intent_count=4, row_count=100)
UNSPLIT_DATA = DatasetSplits((None, row) for row in ROWS)
SPLIT_DATA = make_splits(UNSPLIT_DATA)
TRAINING_FINGERPRINTS = TrainingFingerprints.from_rows(SPLIT_DATA["train"])
# These belong to a model that was trained on other data, which overlaps with `ROWS` only slightly.
OTHER_FINGERPRINTS = TrainingFingerprints.from_rows(ROWS[:10])


def select_rows(data, fingerprints, split=None):
    rows, _ = select_evaluation_rows(data, fingerprints, split)
    return rows


def test_unsplit_training_data_is_split_as_in_training():
    assert select_rows(UNSPLIT_DATA, TRAINING_FINGERPRINTS) == SPLIT_DATA["test"]
    assert select_rows(UNSPLIT_DATA, TRAINING_FINGERPRINTS, "validation") == SPLIT_DATA["validation"]
    assert select_rows(UNSPLIT_DATA, TRAINING_FINGERPRINTS, "all") == ROWS


@pytest.mark.parametrize("split", [None, "test"])
def test_unsplit_new_data_is_used_whole(split):
    selection = select_evaluation_rows(UNSPLIT_DATA, OTHER_FINGERPRINTS, split)
    assert selection == (ROWS, "all 100 rows, since there is no test split")


def test_existing_test_split_is_the_default():
    selection = select_evaluation_rows(SPLIT_DATA, OTHER_FINGERPRINTS)
    assert selection == (SPLIT_DATA["test"], "the 12 rows of the test split")


def test_validation_split_replaces_missing_test_split_only_by_default():
    data = load_data({"train": SPLIT_DATA["train"], "validation": SPLIT_DATA["validation"]})
    assert select_rows(data, TRAINING_FINGERPRINTS) == SPLIT_DATA["validation"]
    with pytest.raises(DataError, match=r"--split test: .* train, validation, all"):
        select_rows(data, TRAINING_FINGERPRINTS, "test")


def test_training_data_too_small_to_split_is_used_whole():
    data = DatasetSplits((None, row) for row in ROWS[:10])
    rows, description = select_evaluation_rows(data, TrainingFingerprints.from_rows(ROWS[:10]))
    assert rows == ROWS[:10]
    assert "too few" in description


def test_single_test_split_used_for_training_yields_its_held_out_rows():
    data = load_data({"test": [Row(f"row {index}", Frame("a")) for index in range(100)]})
    training_splits = make_splits(data)
    fingerprints = TrainingFingerprints.from_rows(training_splits["train"])
    assert select_rows(data, fingerprints) == training_splits["test"]
    assert select_rows(data, fingerprints, "test") == data.rows
    assert select_rows(data, TrainingFingerprints()) == data.rows


@pytest.mark.parametrize("fingerprinted_row_count", [0, 10])
def test_incomplete_fingerprints_require_explicit_split(fingerprinted_row_count):
    fingerprints = replace(TrainingFingerprints.from_rows(ROWS[:fingerprinted_row_count]), is_complete=False)
    with pytest.raises(DataError, match="--split all"):
        select_rows(UNSPLIT_DATA, fingerprints)
    assert select_rows(UNSPLIT_DATA, fingerprints, "all") == ROWS
    assert select_rows(SPLIT_DATA, fingerprints) == SPLIT_DATA["test"]
