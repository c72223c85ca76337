import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualft.errors import FrameSyntaxError
from dualft.frames import Frame, Slot

SPECIAL_CHARACTERS = st.sampled_from("\\;:[]@# \t\n\rnr\u00a0\u2028\x1c")
STRINGS = st.text(SPECIAL_CHARACTERS | st.characters(), min_size=1, max_size=6)
OPTIONAL_STRINGS = st.none() | STRINGS
SLOTS = st.builds(Slot, STRINGS, OPTIONAL_STRINGS, role=OPTIONAL_STRINGS, group=OPTIONAL_STRINGS)
FRAMES = st.builds(Frame, OPTIONAL_STRINGS, st.lists(SLOTS, max_size=3))
deterministic_settings = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@deterministic_settings
@given(FRAMES)
def test_frame_round_trips_through_notation_and_dict(frame):
    assert Frame.parse(str(frame)) == frame
    assert "\n" not in str(frame)
    assert Frame.from_dict(frame.to_dict()) == frame


@deterministic_settings
@given(st.text(SPECIAL_CHARACTERS, max_size=12))
def test_parse_returns_frame_or_raises_syntax_error_for_any_text(content):
    text = f"[{content}]"
    try:
        frame = Frame.parse(text)
    except FrameSyntaxError as error:
        assert 0 <= error.position <= len(text)
    else:
        assert Frame.parse(str(frame)) == frame


@pytest.mark.parametrize(
    ("text", "frame"),
    [
        ("[]", Frame()),
        ("[a#b;]", Frame("a#b")),
        ("[name: Moss; area:;]", Frame(None, [Slot("name", "Moss"), Slot("area")])),
        ("[a; city@from#1: SF;]", Frame("a", [Slot("city", "SF", role="from", group="1")])),
        (r"[a; time: 06:42; b\@: c\; d;]", Frame("a", [Slot("time", "06:42"), Slot("b@", "c; d")])),
    ],
)
def test_str_and_parse_match_expected_notation(text, frame):
    assert str(frame) == text
    assert Frame.parse(text) == frame


def test_parse_accepts_extra_whitespace_and_missing_last_semicolon():
    assert Frame.parse(" [ a ; b : c d ] ") == Frame("a", [Slot("b", "c d")])


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ("", 0),
        ("a;]", 0),
        ("[a;", 3),
        ("[a; b;]", 5),
        ("[a; : c]", 4),
        ("[a; b: [c]]", 7),
        ("[a] x", 4),
        ("[b@: c]", 3),
    ],
)
def test_parse_reports_error_position(text, position):
    with pytest.raises(FrameSyntaxError, match=f"position {position}:"):
        Frame.parse(text)
