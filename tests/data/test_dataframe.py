import numpy as np
import pytest

from dualft.data import load_data
from dualft.errors import DataError

pd = pytest.importorskip("pandas")


def test_dataframe_loads_like_its_csv_file(write_file):
    path = write_file("rows.csv", "Text,intent,frame,split\nhi,greet,,\nto Oslo,,[fly; to: Oslo],test\n")
    data = load_data(pd.read_csv(path))
    assert [row.to_dict() for row in data.rows] == [row.to_dict() for row in load_data(path).rows]
    assert [str(row.frame) for row in data.rows] == ["[greet;]", "[fly; to: Oslo;]"]
    assert data.row_splits == ["train", "test"]


def test_numpy_cells_and_split_mappings_are_read():
    table = pd.DataFrame({"tokens": [np.array(["to", "Oslo"])], "tags": [np.array(["O", "B-to"])], "label": [3]})
    assert str(load_data({"test": table}, "test")[0].frame) == "[3; to: Oslo;]"


@pytest.mark.parametrize(
    ("column_names", "rows", "expected_message"),
    [
        (["text", "intent"], [["hi", "greet"], ["bye", np.nan]], "DataFrame:2: the intent is empty"),
        (["text", "intent"], [[None, "greet"]], "DataFrame:1: the utterance is empty"),
        (["demo", "atis"], [["hi", "greet"]], "expected the columns .* found demo, atis"),
        (["text", "intent", "intent"], [["hi", "a", "b"]], "two columns are named 'intent'"),
        (["text", "intent"], [], "the dataset is empty"),
    ],
)
def test_invalid_dataframe_is_rejected(column_names, rows, expected_message):
    with pytest.raises(DataError, match=expected_message):
        load_data(pd.DataFrame(rows, columns=column_names))


def test_numpy_offsets_and_integer_labels_with_missing_values_are_read():
    slot = {"name": "city", "value": "Rome", "start": np.int64(3), "end": np.int64(7)}
    table = pd.DataFrame({"text": ["to Rome", "to Rome!"], "intent": [1, None], "slots": [[slot], [slot]]})
    frames = [row.frame for row in load_data(table).rows]
    assert [(frame.intent, frame.slots[0].span) for frame in frames] == [("1", (3, 7)), (None, (3, 7))]
