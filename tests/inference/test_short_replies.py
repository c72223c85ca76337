"""Bare numbers and bare values are in scope for the intents that have such training rows."""

import pytest

from dualft import load_data, load_model
from dualft.inference.scope_detector import ScopeDetector
from dualft.training.scope_fitting import fit_scope_detector


def create_row(text, frame):
    return load_data([{"text": text, "frame": frame}]).rows[0]


@pytest.mark.parametrize(
    ("text", "frame", "expected"),
    [
        ("Chidinma!", "[inform; name: Chidinma;]", True),
        ("7", "[count;]", True),
        ("7", "[inform;]", False),
        ("Chidinma", "[inform;]", False),
        ("who is Chidinma", "[inform; name: Chidinma;]", False),
        ("Chidinma", "[pay; name: Chidinma;]", False),
    ],
)
def test_saved_detector_accepts_the_short_replies_of_its_training_intents(get_checkpoint, text, frame, expected):
    model = load_model(get_checkpoint("tagger"), "cpu")
    rows = [create_row("Bob.", "[inform; name: Bob;]"), create_row("12", "[count;]")]
    rows.append(create_row("pay Bob", "[pay; name: Bob;]"))
    detector = ScopeDetector.from_dict(fit_scope_detector(model, rows, [], frozenset()).to_dict())
    assert detector.accepts_short_reply(text, create_row(text, frame).frame) is expected
