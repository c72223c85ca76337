"""The encoder tagger that is trained beside a causal language model."""

import math
import shutil
from pathlib import Path

import pytest
import torch
from transformers import pipeline

from dualft import Frame, Schema, load_data, load_model
from dualft.checkpoint.pretrained import create_encoder_tagger
from dualft.errors import CheckpointError, OptionError
from dualft.frames.spans import find_unit_spans
from dualft.models.encoder_tagger import EncoderTaggerParser
from dualft.protocols import Candidate, SearchOptions
from dualft.reranking.ensemble import ParserEnsemble
from tests.testing_utils import (
    CITIES,
    compute_frame_accuracy,
    make_causal_trainer,
    make_toy_rows,
    save_tiny_encoder,
    train_causal_model,
)
from tests.training.training_utils import load_weights

ROWS = make_toy_rows(40)
TEXTS = [row["text"] for row in ROWS]
SCHEMA = Schema.learn(load_data(ROWS).rows)


def create_tagger_for_rows(encoder_directory, rows):
    return create_encoder_tagger(encoder_directory, Schema.learn(load_data(rows).rows))


@torch.no_grad()
def compute_intent_scores(tagger, texts):
    """Return the log-probability of each [text, intent]."""
    beams = tagger.search_frames(texts, SCHEMA, SearchOptions())
    return torch.tensor([list(beam[0].encoding.intent_scores.values()) for beam in beams])


def load_tagger_parser(directory):
    model = load_model(directory, "cpu")
    return EncoderTaggerParser(model.tagger, model.schema, model.config.settings.style, False)


class FixedParser:
    """Proposes the one-letter intents in `proposed_intents`, and scores intents with fixed probabilities."""

    def __init__(self, proposed_intents, **probabilities):
        self.proposed_frames = [Frame(intent) for intent in proposed_intents]
        self.scores = {Frame(intent): math.log(probability) for intent, probability in probabilities.items()}

    def score(self, pairs):
        return torch.tensor([self.scores[frame] for _, frame in pairs])

    def propose(self, sources, options):
        candidates = [Candidate(frame, self.scores[frame]) for frame in self.proposed_frames]
        return [list(candidates) for _ in sources]


@pytest.mark.slow
def test_tagger_halves_the_errors_of_an_undertrained_model(get_base_model, encoder_dir, tmp_path):
    def compute_error_rate(directory, **settings):
        rows = make_toy_rows(400)
        train_causal_model(get_base_model(), directory, rows, num_train_epochs=3, no_tuning=True, **settings)
        return 1 - compute_frame_accuracy(pipeline("dual-nlu", model=directory), make_toy_rows(50, seed=1))

    error_rate_with_tagger = compute_error_rate(tmp_path / "tagged", tagger=encoder_dir, tagger_epochs=12)
    assert error_rate_with_tagger < compute_error_rate(tmp_path / "untagged") / 2
    assert not any(encoder_dir.encode() in path.read_bytes() for path in (tmp_path / "tagged").rglob("*.*"))


def test_ensemble_scores_the_frames_of_both_parsers():
    ensemble = ParserEnsemble(FixedParser("ab", a=0.5, b=0.3, c=0.1), FixedParser("cb", a=0.02, b=0.3, c=0.4))
    [candidates] = ensemble.propose(["text"], SearchOptions(3))
    assert [candidate.target.intent for candidate in candidates] == ["b", "c", "a"]
    geometric_means = [0.3, 0.1**0.4 * 0.4**0.6, 0.5**0.4 * 0.02**0.6]
    mean_proposed_mass = (0.8 + 0.7) / 2
    expected_probabilities = [mean_proposed_mass * mean / sum(geometric_means) for mean in geometric_means]
    assert [math.exp(candidate.score) for candidate in candidates] == pytest.approx(expected_probabilities)
    assert ensemble.propose(["text"], SearchOptions(1)) == [candidates[:1]]


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet"])
def test_word_gets_the_state_of_its_first_subword_in_any_window(tmp_path, family):
    tagger = create_encoder_tagger(save_tiny_encoder(tmp_path, family, max_position_embeddings=20), SCHEMA).eval()
    text = "fly to Oslo, " * 9 + "Rome"
    spans = find_unit_spans(text)
    word_states = tagger.encode_units(["a", text, text], [[(0, 1)], spans, spans]).unit_states
    encoding = tagger.tokenizer.encode(" " + text)
    assert encoding.overflowing
    windows = [encoding, *encoding.overflowing]
    expected_states = []
    for start, _ in spans:
        window = next(window for window in windows if window.char_to_token(start + 1) is not None)
        hidden_states = tagger.backbone(torch.tensor([window.ids]))[0]
        expected_states.append(hidden_states[0, window.char_to_token(start + 1)])
    torch.testing.assert_close(word_states[1:], torch.stack(expected_states).expand(2, -1, -1), atol=1e-4, rtol=0)


def test_untrained_tagger_predicts_an_intent_from_its_name(encoder_dir):
    texts_by_intent = {"bookHotel": "book hotel", "get_weather": "get weather", "FLIGHT": "flight"}
    tagger = create_tagger_for_rows(encoder_dir, [{"text": "hello", "intent": intent} for intent in texts_by_intent])
    assert compute_intent_scores(tagger, list(texts_by_intent.values())).argmax(1).tolist() == [
        tagger.config.intents.index(intent) for intent in texts_by_intent
    ]


def test_untrained_tagger_prefers_the_tag_of_a_slot_name(encoder_dir):
    names = ["departure_city", "time", "topping"]
    slots = [{"name": name, "value": "x", "start": 0, "end": 1} for name in names]
    tagger = create_tagger_for_rows(encoder_dir, [{"text": "x", "intent": "ask", "slots": [slot]} for slot in slots])
    name_vectors = tagger.encode_units([name.replace("_", " ") for name in names], [[]] * len(names)).pooled
    tag_count = 2 * len(names)
    tag_weights = tagger.head.weight[-tag_count:, -name_vectors.shape[1] :]
    logits = (name_vectors - name_vectors.mean(0)) @ tag_weights.T
    assert [tagger.tags.names[index - tag_count] for index in logits.argmax(1)] == [f"B-{name}" for name in names]


def test_indistinguishable_intent_names_give_no_initial_preference(encoder_dir):
    intents = ("a_b", "a.b", "A-B", "aB")
    tagger = create_tagger_for_rows(encoder_dir, [{"text": "hello", "intent": intent} for intent in intents])
    frames = [Frame(intent) for intent in intents]
    torch.testing.assert_close(tagger(["a b"] * 4, frames).scores, tagger(["Oslo"] * 4, frames).scores)


def test_masking_replaces_its_fraction_of_subwords_only_in_training(encoder_dir):
    tagger = create_encoder_tagger(encoder_dir, SCHEMA)
    tagger.mask_probability = 0.2
    encoder_inputs = []
    tagger.backbone.register_forward_pre_hook(
        lambda module, args, kwargs: encoder_inputs.append(kwargs["input_ids"]), with_kwargs=True
    )
    torch.manual_seed(0)
    tagger.eval()(TEXTS, [Frame()] * len(TEXTS))
    tagger.train()(TEXTS, [Frame()] * len(TEXTS))
    eval_ids, training_ids = encoder_inputs
    mask_token_id = tagger.tokenizer.token_to_id("[MASK]")
    is_subword = eval_ids > mask_token_id
    is_changed = training_ids != eval_ids
    assert training_ids[is_changed].unique().tolist() == [mask_token_id]
    assert not is_changed[~is_subword].any()
    assert is_changed.sum() / is_subword.sum() == pytest.approx(0.2, abs=0.05)


def test_special_tokens_and_unknown_characters_are_parsed_as_text(get_checkpoint):
    parser = load_tagger_parser(get_checkpoint("tagged"))
    assert all(parser.propose(["[SEP]", "\u200b", "\x00 Oslo \ufffd"], SearchOptions(2)))
    for tagger in (parser._parser.model, parser._inference_parser.model):
        assert tagger.tokenizer.encode("a [SEP] b").tokens.count("[SEP]") == 1


def test_further_training_keeps_the_tagger_unless_it_is_disabled(get_checkpoint, tmp_path):
    checkpoint = get_checkpoint("tagged")

    def train_further(name, rows, **settings):
        settings |= {"max_steps": 3, "no_tuning": True, "save_strategy": "no"}
        return train_causal_model(checkpoint, tmp_path / name, rows, **settings)

    def compute_max_tagger_update(directory):
        old_weights = load_weights(Path(checkpoint, "parts", "tagger"))
        new_weights = load_weights(Path(directory, "parts", "tagger"))
        return max((weight.float() - new_weights[name].float()).abs().max() for name, weight in old_weights.items())

    assert 0 < compute_max_tagger_update(train_further("default", ROWS)) < 0.02
    nlg_rows = [*ROWS, {"text": "Bye!", "intent": "bye"}]
    assert compute_max_tagger_update(train_further("nlg", nlg_rows, tasks=["nlg"])) == 0
    assert not load_model(train_further("disabled", ROWS, tagger="None")).has_tagger


def test_new_labels_preserve_the_ranking_of_the_old_ones(get_checkpoint, tmp_path):
    """A softmax over more labels divides the probability of each old label by the same factor."""
    new_label_rows = [
        {"text": f"A bed in {city}.", "frame": f"[bed; breakfast: yes; accommodation: {city};]"}
        for city in ("Oslo", "Rome")
    ]
    old_tagger = load_model(get_checkpoint("tagged"), "cpu").tagger
    new_tagger = make_causal_trainer(get_checkpoint("tagged"), tmp_path, [*ROWS, *new_label_rows]).tagger
    old_scores = compute_intent_scores(old_tagger, TEXTS)
    new_scores = compute_intent_scores(new_tagger, TEXTS)
    old_columns = [new_tagger.config.intents.index(intent) for intent in old_tagger.config.intents]
    assert new_scores.shape[1] == len(old_columns) + 1
    torch.testing.assert_close(new_scores[:, old_columns].log_softmax(-1), old_scores, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_further_training_teaches_the_tagger_new_labels(get_checkpoint, tmp_path):
    hotel_rows = [{"text": f"A bed in {city}.", "frame": f"[bed; accommodation: {city};]"} for city in CITIES]
    settings = {"num_train_epochs": 0.02, "tagger_epochs": 10, "no_tuning": True}
    train_causal_model(get_checkpoint("tagged"), tmp_path, hotel_rows * 4 + make_toy_rows(100), **settings)
    parser = load_tagger_parser(tmp_path)
    for rows in (load_data(hotel_rows).rows, load_data(make_toy_rows(50, seed=1)).rows):
        parses = parser.propose([row.text for row in rows], SearchOptions(1))
        correct_count = sum(row.frame.matches(parse[0].target) for row, parse in zip(rows, parses, strict=True))
        assert correct_count >= 0.85 * len(rows)


def test_invalid_tagger_is_refused_before_training(get_base_model, encoder_dir, tmp_path):
    with pytest.raises(CheckpointError, match="no such "):
        make_causal_trainer(get_base_model(), tmp_path, ROWS, tagger=str(tmp_path / "absent"))
    with pytest.raises(CheckpointError, match="requires a text encoder"):
        make_causal_trainer(get_base_model(), tmp_path, ROWS, tagger=get_base_model())
    with pytest.raises(OptionError, match="requires 'nlu' in tasks"):
        make_causal_trainer(get_base_model(), tmp_path, ROWS, tagger=encoder_dir, tasks=["nlg"])


def test_checkpoint_without_its_tagger_weights_is_refused(get_checkpoint, tmp_path):
    directory = shutil.copytree(get_checkpoint("tagged"), tmp_path / "damaged")
    (directory / "parts" / "tagger" / "model.safetensors").unlink()
    with pytest.raises(CheckpointError, match="cannot load"):
        load_model(directory)
