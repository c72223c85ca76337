"""The count models, against explicit arithmetic."""

import math

import pytest
from safetensors.torch import load_file

from dualft import Frame, Schema, load_data
from dualft.frames import Row
from dualft.models.marginals import FrameCountModel, TemplateCountModel, TextCountModel
from dualft.models.marginals.modeling_counts import DraftFramePredictor
from tests.testing_utils import make_toy_rows

ROWS = load_data(make_toy_rows(100)).rows
parametrize_count_models = pytest.mark.parametrize("model_class", [TextCountModel, FrameCountModel, TemplateCountModel])


def interpolate(symbol_count, distinct_count, total_count, backoff_probability):
    """Apply one level of Kneser-Ney smoothing to a symbol that occurs in the context."""
    discount = 0.75
    return (symbol_count - discount + discount * distinct_count * backoff_probability) / total_count


def test_text_counts_match_the_kneser_ney_formula():
    model = TextCountModel.from_rows([Row(text, Frame()) for text in ("a", "a", "b")])
    unknown_probability = math.exp(-14)
    # Lower orders count distinct contexts: one each for "a" and "b", and two for the end of the utterance.
    word_unigram = interpolate(1, 3, 4, unknown_probability)
    word_bigram = interpolate(1, 2, 2, word_unigram)
    word_trigram = interpolate(2, 2, 3, word_bigram)
    end_unigram = interpolate(2, 3, 4, unknown_probability)
    end_bigram = interpolate(1, 1, 1, end_unigram)
    end_trigram = interpolate(2, 1, 2, end_bigram)
    expected = math.log(word_trigram * end_trigram)
    assert model.log_probabilities(["a", " A! "]).tolist() == pytest.approx([expected, expected])


@parametrize_count_models
def test_incremental_counting_equals_counting_all_rows(model_class):
    expected = model_class.from_rows(ROWS)
    incremental = model_class.from_rows(ROWS[:30], previous_model=model_class.from_rows(ROWS[30:]))
    assert incremental.keys.tolist() == expected.keys.tolist()
    assert incremental.counts.tolist() == expected.counts.tolist()


@parametrize_count_models
def test_score_does_not_depend_on_previously_scored_targets(model_class):
    targets = model_class.get_targets(load_data(make_toy_rows(30, seed=1)).rows)
    expected = [model_class.from_rows(ROWS[:20]).log_probabilities([target]).item() for target in targets]
    previous_model = model_class.from_rows(ROWS[:10])
    previous_model.log_probabilities(targets)
    model = model_class.from_rows(ROWS[10:20], previous_model)
    assert model.log_probabilities(targets * 2).tolist() == expected * 2


def test_template_score_ignores_values_but_penalizes_swapped_and_missing_slots():
    pairs = [
        (Frame.parse("[flight; from: Oslo; to: Rome;]"), "Fly from Oslo to Rome."),
        (Frame.parse("[flight; to: Ulan Bator; from: Lima;]"), "fly from lima to Ulan Bator"),
        (Frame.parse("[flight; to: Oslo; from: Rome;]"), "Fly from Oslo to Rome."),
        (Frame.parse("[flight; from: Oslo; to: Rome; to: Lima;]"), "Fly from Oslo to Rome."),
    ]
    seen_values, unseen_values, swapped_slots, missing_slot = TemplateCountModel.from_rows(ROWS).score(pairs).tolist()
    assert seen_values == unseen_values
    assert seen_values > max(swapped_slots, missing_slot) + 5


@pytest.mark.parametrize(("origin", "destination"), [("Oslo", "Rome"), ("Ulan Bator", "San Marino")])
def test_draft_predictor_finds_seen_and_unseen_values(origin, destination):
    rows = load_data([{"text": "Fly from Oslo to Rome.", "frame": "[flight; from: Oslo; to: Rome;]"}]).rows
    schema = Schema.from_dict({"intents": ["alarm", "flight"], "slots": {"from": {"span": True}, "to": {"span": True}}})
    predict = DraftFramePredictor(schema, FrameCountModel.from_rows(rows), TemplateCountModel.from_rows(rows))
    assert str(predict(f"Fly from {origin} to {destination}.")) == f"[flight; from: {origin}; to: {destination};]"


def test_saved_model_contains_no_plain_training_text(tmp_path):
    FrameCountModel.from_rows(ROWS).save_pretrained(tmp_path)
    assert set(load_file(tmp_path / "model.safetensors")) == {"keys", "counts"}
    assert not any(b"boston" in path.read_bytes().lower() for path in tmp_path.iterdir())
