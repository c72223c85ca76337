import pytest

from dualft.data import group_references, label_set, load_data, to_iob, to_multilabel
from dualft.frames import Frame, Row


@pytest.fixture
def restaurant_rows():
    records = [
        {"text": "Old Moss is cheap.", "frame": "[name: Old Moss; price: cheap; kids: no]"},
        {"text": "Dear.", "frame": "[price: high]"},
    ]
    return load_data(records).rows


def test_group_references_ignores_slot_order_and_case():
    frame_by_text = {"a": "[x: moss; y: 2]", "b": "[x: 1]", "c": "[y: 2; x: Moss]", "d": "[y: 2; x: Moss]"}
    groups = group_references(Row(text, Frame.parse(frame)) for text, frame in frame_by_text.items())
    assert [(str(frame), texts) for frame, texts in groups] == [
        ("[y: 2; x: Moss;]", ["a", "c", "d"]),
        ("[x: 1;]", ["b"]),
    ]


def test_to_multilabel_encodes_frames_over_label_set(restaurant_rows):
    labels = label_set(restaurant_rows)
    assert labels == ["kids: no", "name: old moss", "price: cheap", "price: high"]
    assert [to_multilabel(row.frame, labels) for row in restaurant_rows] == [[1, 1, 1, 0], [0, 0, 0, 1]]


def test_to_iob_tags_open_and_closed_values_that_occur_in_text(restaurant_rows):
    words, tags = to_iob(restaurant_rows[0])
    assert words == ["Old", "Moss", "is", "cheap", "."]
    assert tags == ["B-name", "I-name", "O", "B-price", "O"]
