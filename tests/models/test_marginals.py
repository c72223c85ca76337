"""Tests that every marginal model passes, followed by tests of individual architectures."""

import itertools
import math
import os
import subprocess
import sys
from functools import cache

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

from dualft import Frame, Slot, load_data
from dualft.data import label_set, to_multilabel
from dualft.errors import OptionError
from dualft.frames import Row
from dualft.models.marginals import MARGINAL_CLASSES
from dualft.models.tokenization_subword import (
    BOS_TOKEN_ID,
    EOS_TOKEN_ID,
    PAD_TOKEN_ID,
    build_subword_tokenizer,
    encode_texts,
    train_subword_vocabulary,
)
from tests.marginal_utils import TINY_MARGINAL_CONFIGS, train_tiny_marginal
from tests.mock_hub import REPO_ID, TOKEN
from tests.testing_utils import make_toy_rows

TRAIN_ROWS = load_data(make_toy_rows(200)).rows
HELD_OUT_ROWS = load_data(make_toy_rows(20, seed=1)).rows
LONE_SURROGATE = "\ud800"
EDGE_CASE_TEXTS = ["", " ", "北京 🙂\n\0", "</s><pad> <s><unk><0x41>", LONE_SURROGATE, "word " * 60]
EDGE_CASE_FRAMES = [
    Frame(),
    Frame("unseen", [Slot("of"), Slot("to", "Oslo", role="last", group="2")]),
    Frame(None, [Slot("to", text) for text in EDGE_CASE_TEXTS]),
]
MARGINAL_NAMES = [name for name, model_class in MARGINAL_CLASSES.items() if model_class.target_type != "pair"]
NEURAL_MARGINAL_NAMES = ["rnn", "made", "independent", "masked"]
LABEL_MARGINAL_NAMES = ["made", "independent"]


@cache
@torch.enable_grad()
def get_trained_model(name):
    return train_tiny_marginal(name, TRAIN_ROWS)


def get_test_targets(model):
    edge_cases = EDGE_CASE_TEXTS if model.target_type == "text" else EDGE_CASE_FRAMES
    return model.get_targets(HELD_OUT_ROWS) + edge_cases


@torch.no_grad()
def score_targets(model, targets):
    return model.score([(None, target) for target in targets])


def score_frames(model, *frame_texts):
    return score_targets(model, [Frame.parse(frame_text) for frame_text in frame_texts])


def save_and_reload(model, directory):
    model.save_pretrained(directory)
    return AutoModel.from_pretrained(directory)


def build_rows(*frame_texts):
    return [Row("text", Frame.parse(frame_text)) for frame_text in frame_texts]


@pytest.mark.parametrize("name", MARGINAL_NAMES)
def test_scores_are_finite_deterministic_and_independent_of_the_batch(name):
    model = get_trained_model(name)
    targets = get_test_targets(model)
    scores = score_targets(model, targets)
    assert scores.isfinite().all()
    assert (scores <= 0).all()
    assert torch.equal(scores, score_targets(model, targets))
    unbatched_scores = torch.cat([score_targets(model, [target]) for target in targets])
    assert_close(scores, unbatched_scores, atol=1e-4, rtol=1e-4)
    # 140 targets exceed the model's internal batch size.
    assert_close(scores[:20].repeat(7), score_targets(model, targets[:20] * 7), atol=1e-4, rtol=1e-4)
    assert score_targets(model, []).shape == (0,)


@pytest.mark.parametrize("name", MARGINAL_NAMES)
def test_auto_model_reloads_the_same_model(name, tmp_path):
    model = get_trained_model(name)
    targets = get_test_targets(model)
    reloaded = save_and_reload(model, tmp_path)
    assert type(reloaded) is MARGINAL_CLASSES[name]
    assert_close(score_targets(reloaded, targets), score_targets(model, targets))
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", MARGINAL_NAMES)
def test_real_targets_score_higher_than_corrupted_targets(name):
    def corrupt(target):
        if isinstance(target, str):
            return " ".join(reversed(target.split()))
        return Frame(target.intent, [Slot(slot.name, "ham noon") for slot in target.slots])

    model = get_trained_model(name)
    targets = model.get_targets(HELD_OUT_ROWS)
    corrupted_targets = [corrupt(target) for target in targets]
    assert (score_targets(model, targets) > score_targets(model, corrupted_targets)).all()


@pytest.mark.parametrize("name", MARGINAL_NAMES)
@pytest.mark.parametrize("row", [{"text": "去北京", "frame": "[去; 城市: 北京;]"}, {"text": "a", "frame": "[a;]"}])
def test_from_rows_accepts_a_single_row(name, row):
    model = MARGINAL_CLASSES[name].from_rows(load_data([row]).rows, **TINY_MARGINAL_CONFIGS.get(name, {}))
    assert score_targets(model, get_test_targets(model)).isfinite().all()


@pytest.mark.parametrize("name", NEURAL_MARGINAL_NAMES)
def test_every_parameter_receives_a_finite_gradient(name):
    model = get_trained_model(name)
    total_score = model.log_probabilities(get_test_targets(model)).sum()
    gradients = torch.autograd.grad(total_score, list(model.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("name", NEURAL_MARGINAL_NAMES)
def test_from_rows_rejects_a_misspelled_setting(name):
    with pytest.raises(OptionError, match="no setting hiden_size"):
        MARGINAL_CLASSES[name].from_rows(TRAIN_ROWS, hiden_size=8)


@pytest.mark.parametrize("name", ["made", "masked"])
def test_frame_score_ignores_slot_order_and_penalizes_a_mismatched_intent(name):
    original, reordered, mismatched = score_frames(
        get_trained_model(name),
        "[flight; from: Oslo; to: Rome;]",
        "[flight; to: rome; from: Oslo;]",
        "[alarm; from: Oslo; to: Rome;]",
    )
    assert_close(original, reordered)
    assert original > mismatched + 1


@pytest.mark.parametrize(
    ("frame", "mismatched_frame"),
    [("[alarm; time: noon;]", "[alarm; time: Oslo;]"), ("[weather; city: Oslo;]", "[weather; city: noon;]")],
)
def test_masked_model_penalizes_the_value_of_another_slot(frame, mismatched_frame):
    score, mismatched_score = score_frames(get_trained_model("masked"), frame, mismatched_frame)
    assert score > mismatched_score + 1


@pytest.mark.parametrize("name", LABEL_MARGINAL_NAMES)
def test_probabilities_sum_to_one_over_all_label_subsets(name, tmp_path):
    rows = build_rows("[a: 1; b: 1;]", "[c: 1;]", "[a: 2; c: 1; d:;]") * 10
    slots = Frame.parse("[a: 1; a: 2; b: 1; c: 1; d:;]").slots
    frames = []
    for size in range(len(slots) + 1):
        frames.extend(Frame(None, subset) for subset in itertools.combinations(slots, size))

    untrained = MARGINAL_CLASSES[name].from_rows(rows)
    trained = train_tiny_marginal(name, rows, max_steps=20)
    assert trained.config.labels == label_set(rows)
    assert len({tuple(to_multilabel(frame, trained.config.labels)) for frame in frames}) == 2**5
    for model in (untrained, trained, save_and_reload(trained, tmp_path)):
        assert score_targets(model, frames).exp().sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "expected_probabilities", "tolerance"), [("made", [0.5, 0], 0.1), ("independent", [1 / 16, 1 / 16], 0.01)]
)
def test_only_made_learns_a_correlation_between_labels(name, expected_probabilities, tolerance):
    rows = build_rows("[food: French; price: high;]", "[food: fast; price: low;]") * 10
    model = train_tiny_marginal(name, rows)
    probabilities = score_frames(model, "[food: French; price: high;]", "[food: French; price: low;]").exp()
    assert probabilities.tolist() == pytest.approx(expected_probabilities, abs=tolerance)


@pytest.mark.parametrize("name", LABEL_MARGINAL_NAMES)
def test_each_unknown_label_subtracts_the_penalty(name):
    rows = build_rows("[z; b: 1;]", "[z; b: 1;]", "[z; a: 1;]")
    model = MARGINAL_CLASSES[name].from_rows(rows, max_labels=2)
    assert model.config.labels == ["b: 1", "z"]
    score, score_with_two_unknown_labels = score_frames(model, "[z;]", "[z; a: 1; never: seen;]")
    assert score - score_with_two_unknown_labels == pytest.approx(2 * math.log(2 * len(rows) + 1), abs=1e-5)


@torch.no_grad()
def test_rnn_score_matches_a_stepwise_computation():
    model = get_trained_model("rnn")
    decoder = model.subword_decoder
    text = "Fly to 北."
    token_ids = [BOS_TOKEN_ID, *model.tokenizer(text)["input_ids"], EOS_TOKEN_ID]
    hidden_state = None
    expected_score = 0
    for previous_id, token_id in itertools.pairwise(token_ids):
        output, hidden_state = decoder.gru(decoder.embedding.weight[previous_id][None], hidden_state)
        expected_score += decoder.head(output[0]).log_softmax(dim=0)[token_id]
    assert_close(score_targets(model, [text])[0], expected_score)


def test_tokenizer_round_trips_any_text_without_special_tokens(tmp_path):
    model = get_trained_model("rnn")
    model.save_pretrained(tmp_path)
    texts = [text for text in EDGE_CASE_TEXTS if text != LONE_SURROGATE] + ["  Fly  to Oslo . "]
    reloaded_tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert encode_texts(reloaded_tokenizer, texts) == encode_texts(model.tokenizer, texts)
    assert reloaded_tokenizer.tokenize("Fly to Oslo") == ["▁Fly", "▁to", "▁Oslo"]

    # The training texts of this tokenizer contain the strings of the special tokens.
    edge_case_tokenizer = build_subword_tokenizer(train_subword_vocabulary(texts * 9, 99))
    special_ids = [PAD_TOKEN_ID, BOS_TOKEN_ID, EOS_TOKEN_ID]
    for tokenizer in (reloaded_tokenizer, edge_case_tokenizer):
        assert [tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id] == special_ids
        for text, token_ids in zip(texts, encode_texts(tokenizer, texts), strict=True):
            assert tokenizer.decode(token_ids) == text
            assert set(token_ids).isdisjoint(special_ids)


def test_vocabulary_keeps_every_character_beyond_its_target_size():
    characters = [chr(0x4E00 + index) for index in range(300)]
    vocabulary = train_subword_vocabulary(["".join(characters) * 20], 50)
    assert set(vocabulary) >= set(characters)


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["dualft, transformers", "transformers, dualft"])
def test_auto_model_loads_from_the_hub_in_either_import_order(imports, hub, tmp_path):
    model = get_trained_model("rnn")
    model.save_pretrained(tmp_path / "rnn")
    files = {f"rnn/{path.name}": path.read_bytes() for path in (tmp_path / "rnn").iterdir()}
    hub.create_repository(REPO_ID, private=True, files=files)
    script = f"""
import {imports}
options = dict(subfolder="rnn", token="{TOKEN}")
transformers.AutoConfig.from_pretrained("{REPO_ID}", **options)
print(transformers.AutoModel.from_pretrained("{REPO_ID}", **options).score([(None, "Fly to Oslo.")]).item())
"""
    environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "home")}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == pytest.approx(score_targets(model, ["Fly to Oslo."]).item(), abs=1e-4)
