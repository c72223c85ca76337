import random

import pytest
from seqeval.metrics import f1_score, precision_score, recall_score

from dualft.errors import InputError
from dualft.frames import Frame, Slot, frame_from_iob
from dualft.frames.spans import find_word_spans
from dualft.metrics import understanding_scores

TAGS = ["O", "O", "B-from", "I-from", "B-to", "I-to", "B-day"]


def convert_tags_to_frame(tags):
    # All words are identical, so only the offsets distinguish two slots.
    text = "w " * len(tags)
    return frame_from_iob(text, find_word_spans(text), tags)


def corrupt_tags(rng, tags, probability):
    return [rng.choice(TAGS) if rng.random() < probability else tag for tag in tags]


@pytest.mark.parametrize("seed", range(20))
def test_slot_scores_match_seqeval(seed):
    rng = random.Random(seed)
    gold_tags = [rng.choices(TAGS, k=rng.randint(1, 12)) for _ in range(40)]
    predicted_tags = [corrupt_tags(rng, tags, probability=seed / 20) for tags in gold_tags]
    gold_frames = [convert_tags_to_frame(tags) for tags in gold_tags]
    predicted_frames = [convert_tags_to_frame(tags) for tags in predicted_tags]

    scores = understanding_scores(gold_frames, predicted_frames)
    assert scores["slot_precision"] == pytest.approx(100 * precision_score(gold_tags, predicted_tags))
    assert scores["slot_recall"] == pytest.approx(100 * recall_score(gold_tags, predicted_tags))
    assert scores["slot_f1"] == pytest.approx(100 * f1_score(gold_tags, predicted_tags))


def test_understanding_scores_count_missing_prediction_as_incorrect():
    gold = ["[a; x: 1; y: 2]", "[b; x: 1; x: 1]", "[a; z:]", "[a]"]
    predicted = [Frame.parse("[a; y: 2; x: 1]"), Frame.parse("[b; x: 1]"), None, Frame.parse("[b; y: 3]")]
    assert understanding_scores(list(map(Frame.parse, gold)), predicted) == pytest.approx(
        {"intent_accuracy": 50, "slot_precision": 75, "slot_recall": 60, "slot_f1": 200 / 3, "frame_accuracy": 25}
    )


@pytest.mark.parametrize(
    ("gold", "predicted", "expected_f1"),
    [
        ([Slot("c", "SF", 0, 2)], [Slot("c", "SF", 5, 7)], 0),
        ([Slot("c", "SF", 0, 2)], [Slot("c", "SF")], 100),
        ([Slot("c", "SF")], [Slot("c", "SF", 0, 2)], 100),
        ([Slot("c", "SF"), Slot("c", "SF", 0, 2)], [Slot("c", "SF", 0, 2), Slot("c", "SF", 5, 7)], 100),
        ([Slot("c", "SF", 0, 2, role="to")], [Slot("c", "SF", 0, 2, role="from")], 0),
        ([Slot("c", "SF", 0, 2, group="1")], [Slot("c", "SF", 0, 2, group="2")], 0),
        ([Slot("c", "SF")], [], 0),
        ([], [], None),
    ],
)
def test_slot_f1_compares_offsets_role_and_group(gold, predicted, expected_f1):
    scores = understanding_scores([Frame(None, gold)], [Frame(None, predicted)])
    assert (scores["slot_f1"], scores["intent_accuracy"]) == (expected_f1, None)


def test_understanding_scores_are_none_for_empty_input():
    assert set(understanding_scores([], []).values()) == {None}


def test_understanding_scores_rejects_lists_of_different_lengths():
    with pytest.raises(InputError, match="`gold` has 1 frames and `predicted` has 0"):
        understanding_scores([Frame("a")], [])
