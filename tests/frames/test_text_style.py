import pytest

from dualft import Slot, load_data
from dualft.frames.text_style import TextStyle

UNCASED_UNPUNCTUATED_STYLE = TextStyle(cased=False, punctuated=False, marked_words=frozenset({"st."}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Fly to\tSt. Louis.\n", "fly to st. louis"),
        ("(St.), OK?!", "st. ok"),
        ("Boston,Denver—or - Rome...please", "boston denver or rome please"),
        ("I’d pay .5, -3 or 1,000 at 6:45.", "i'd pay .5 -3 or 1,000 at 6:45"),
        ("İzmir", "izmir"),
        ("北京，上海。", "北京 上海"),
        ("???", "???"),
    ],
)
def test_apply_removes_case_and_punctuation(text, expected):
    assert UNCASED_UNPUNCTUATED_STYLE.apply(text).text == expected


@pytest.mark.parametrize(
    ("text", "styled_value", "expected"),
    [
        ("Play (500) Days of Summer!", "500 days of summer", "(500) Days of Summer"),
        ("Play Help (Live).", "help live", "Help (Live)"),
        ('Play "Help", (now)', "help", "Help"),
        ("To Washington,  DC?", "washington dc", "Washington,  DC"),
    ],
)
def test_restore_slot_returns_original_characters(text, styled_value, expected):
    styled_text = UNCASED_UNPUNCTUATED_STYLE.apply(text)
    start = styled_text.text.index(styled_value)
    slot = styled_text.restore_slot(Slot("s", styled_value, start, start + len(styled_value)))
    assert slot.value == expected
    assert text[slot.start : slot.end] == expected


def test_from_rows_infers_style_of_training_data():
    def infer_style(*texts):
        records = [{"text": text, "frame": "[fly; to: st. louis;]"} for text in texts]
        return TextStyle.from_rows(load_data(records).rows)

    assert infer_style("to st. louis", "st. louis please") == UNCASED_UNPUNCTUATED_STYLE
    assert infer_style("To st. louis", "st. louis please").cased
    assert infer_style("to st. louis", "st. louis, please").punctuated
