"""The default encoder, and the default epochs of a model with a tagger."""

import pytest
from transformers import BertTokenizer

from dualft import DualTrainingArguments, load_data
from dualft.errors import CheckpointError
from dualft.training import tagger_selection
from tests.testing_utils import make_causal_trainer, make_toy_rows

ENGLISH_VOCABULARY = ["[UNK]", "please", "book", "flight", "what", "weather", "tomorrow", "你", "好"]


@pytest.fixture
def english_encoder(tmp_path, monkeypatch):
    BertTokenizer(vocab={token: index for index, token in enumerate(ENGLISH_VOCABULARY)}).save_pretrained(tmp_path)
    monkeypatch.setattr(tagger_selection, "BASE_ENCODER", str(tmp_path))
    return str(tmp_path)


@pytest.mark.parametrize(
    ("text", "frame", "is_english"),
    [
        ("Please book a flight to Ouagadougou", "[fly; city: Ouagadougou;]", True),
        ("Book Ouagadougou", "[fly; city: Ouagadougou;]", True),
        ("please bookk a flight tomorrow, what weather?", "[fly;]", True),
        ("ok 7", "[affirm;]", True),
        ("Wie wird das Wetter morgen?", "[weather;]", False),
        ("Quel temps fera-t-il demain ?", "[weather;]", False),
        ("Добрый день", "[greet;]", False),
        ("你好", "[greet;]", False),
    ],
)
def test_text_in_another_language_gets_the_multilingual_encoder(english_encoder, text, frame, is_english):
    encoder_name = tagger_selection.choose_default_encoder(load_data([{"text": text, "frame": frame}]).rows)
    assert encoder_name == (english_encoder if is_english else tagger_selection.MULTILINGUAL_ENCODER)


def test_thousands_of_rows_get_the_small_encoder(english_encoder, monkeypatch):
    small_encoder = english_encoder + "/"
    monkeypatch.setattr(tagger_selection, "SMALL_ENCODER", small_encoder)
    rows = load_data([{"text": "book a flight", "intent": "fly"}]).rows
    assert tagger_selection.choose_default_encoder(rows * 1999) == english_encoder
    assert tagger_selection.choose_default_encoder(rows * 2000) == small_encoder


def test_default_tagger_requires_a_wide_model(get_base_model, encoder_dir, tmp_path, monkeypatch):
    def create_trainer():
        return make_causal_trainer(get_base_model(), tmp_path, make_toy_rows(100))

    monkeypatch.setattr(tagger_selection, "BASE_ENCODER", encoder_dir)
    monkeypatch.setattr(tagger_selection, "MULTILINGUAL_ENCODER", encoder_dir)
    untagged_trainer = create_trainer()
    assert untagged_trainer.tagger is None
    monkeypatch.setattr(tagger_selection, "_MIN_HIDDEN_SIZE_FOR_DEFAULT_TAGGER", 64)
    tagged_trainer = create_trainer()
    assert tagged_trainer.tagger is not None
    assert tagged_trainer.args.num_train_epochs < untagged_trainer.args.num_train_epochs

    monkeypatch.setattr(tagger_selection, "BASE_ENCODER", str(tmp_path / "absent" / "encoder"))
    with pytest.raises(CheckpointError, match=r"default tagger.*--tagger none"):
        create_trainer()


@pytest.mark.parametrize(
    ("row_count", "settings", "expected_epochs"),
    [(400, {}, (5, 20)), (10_000, {}, (1, 4)), (100_000, {}, (1, 2)), (400, {"num_train_epochs": 7}, (7, 14))],
)
def test_default_epochs_beside_a_tagger(tmp_path, row_count, settings, expected_epochs):
    args = DualTrainingArguments(output_dir=str(tmp_path), use_cpu=True, **settings)
    resolved = args.resolve_defaults(["hello"] * row_count, 768, has_validation=False, has_tagger=True)
    assert (resolved.num_train_epochs, resolved.tagger_epochs) == expected_epochs
