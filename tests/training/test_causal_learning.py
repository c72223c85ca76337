"""Tiny causal language models learn the toy language in both directions."""

from itertools import product
from pathlib import Path

import pytest
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from dualft import Frame, Schema, load_data
from dualft.errors import DataError
from tests.testing_utils import (
    CITIES,
    compute_frame_accuracy,
    make_causal_trainer,
    make_toy_rows,
    save_tiny_causal_lm,
    train_causal_model,
)

HELD_OUT_ROWS = make_toy_rows(50, seed=1)
HOTEL_ROWS = [{"text": f"A bed in {city}.", "frame": f"[hotel; place: {city};]"} for city in CITIES]
RASA_DATA = """
nlu:
- intent: fly
  examples: |
    - from [Rome]{"entity": "city", "role": "from"} to [NYC]{"entity": "city", "role": "to", "value": "New York"}
    - from [Oslo]{"entity": "city", "role": "from"} to [Paris]{"entity": "city", "role": "to"}
- intent: pizza
  examples: |
    - [ham]{"entity": "top", "group": "1"} and [egg]{"entity": "top", "group": "2"}
    - [big]{"entity": "size", "group": "1"} pizza
- synonym: Christiania
  examples: |
    - oslo
"""


def generate_with_transformers(directory, prompt):
    tokenizer = AutoTokenizer.from_pretrained(directory)
    inputs = tokenizer(prompt, return_tensors="pt")
    output_ids = AutoModelForCausalLM.from_pretrained(directory).generate(**inputs)
    return tokenizer.decode(output_ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True).strip()


def load_input_embeddings(directory):
    return AutoModelForCausalLM.from_pretrained(directory).get_input_embeddings().weight


def test_default_model_learns_both_directions(nlu, nlg):
    assert compute_frame_accuracy(nlu, HELD_OUT_ROWS) >= 0.95
    generations = nlg([row.frame for row in load_data(HELD_OUT_ROWS).rows])
    assert sum(generation["faithful"] for generation in generations) >= 45


@pytest.mark.parametrize(
    ("prompt", "expected_continuation"),
    [
        ("Fly from Rome to Las Vegas. <NLU>", "[flight; from: Rome; to: Las Vegas;]"),
        ("[alarm; time: 6:45;] <NLG>", "Wake me at 6:45."),
    ],
)
def test_transformers_generate_continues_with_the_frame_or_sentence(checkpoint_dir, prompt, expected_continuation):
    assert generate_with_transformers(checkpoint_dir, prompt) == expected_continuation


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings"), [("llama", {"scheme": "co"}), ("gpt2", {"no_label_tokens": True}), ("bloom", {})], ids=str
)
def test_other_architectures_and_schemes_learn(get_base_model, tmp_path, family, settings):
    train_causal_model(get_base_model(family), tmp_path, make_toy_rows(400), num_train_epochs=15, **settings)
    assert compute_frame_accuracy(pipeline("dual-nlu", model=tmp_path), HELD_OUT_ROWS) >= 0.8
    assert pipeline("dual-nlg", model=tmp_path)("[lights; state: off;]")["generated_text"] == "Make it dark."
    has_label_tokens = "[flight" in AutoTokenizer.from_pretrained(tmp_path).get_vocab()
    assert has_label_tokens == ("no_label_tokens" not in settings)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True])
def test_further_training_learns_new_labels_and_keeps_the_old_ones(checkpoint_dir, tmp_path, lora):
    train_causal_model(checkpoint_dir, tmp_path, HOTEL_ROWS * 8 + make_toy_rows(100), num_train_epochs=15, lora=lora)
    nlu = pipeline("dual-nlu", model=tmp_path)
    assert compute_frame_accuracy(nlu, HOTEL_ROWS) >= 0.85
    assert compute_frame_accuracy(nlu, HELD_OUT_ROWS) >= 0.8
    old_vocabulary = AutoTokenizer.from_pretrained(checkpoint_dir).get_vocab()
    new_vocabulary = AutoTokenizer.from_pretrained(tmp_path).get_vocab()
    assert old_vocabulary.items() <= new_vocabulary.items()
    assert set(new_vocabulary) - set(old_vocabulary) == {"[hotel", "; place:"}


def test_adding_labels_preserves_the_old_embeddings_and_intents(checkpoint_dir, tmp_path):
    make_causal_trainer(checkpoint_dir, tmp_path, HOTEL_ROWS).save_model()
    old_embeddings = load_input_embeddings(checkpoint_dir)
    assert load_input_embeddings(tmp_path)[: len(old_embeddings)].equal(old_embeddings)
    assert set(Schema.load(tmp_path / "schema.json").intents) == {"hotel", *(row["intent"] for row in HELD_OUT_ROWS)}


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_lora_model_is_saved_merged_with_a_small_adapter_beside_it(get_base_model, tmp_path, family):
    base_directory = get_base_model(family)
    settings = {"lora": True, "lora_rank": 2, "max_steps": 10, "no_tuning": True, "save_float32": True}
    trainer = make_causal_trainer(base_directory, tmp_path, make_toy_rows(40), **settings)
    trainer.train()
    trainer.save_model()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    merged_model = AutoModelForCausalLM.from_pretrained(tmp_path)
    base_model = AutoModelForCausalLM.from_pretrained(base_directory)
    base_size = base_model.config.vocab_size
    assert merged_model.get_input_embeddings().weight[:base_size].equal(base_model.get_input_embeddings().weight)
    assert merged_model.get_output_embeddings().weight[:base_size].equal(base_model.get_output_embeddings().weight)

    adapter_directory = tmp_path / "adapter"
    base_model.resize_token_embeddings(len(tokenizer))
    inputs = tokenizer("Fly to Oslo. <NLU>[flight; to: Oslo;]", return_tensors="pt")
    for model in (trainer.model.eval(), PeftModel.from_pretrained(base_model, adapter_directory)):
        assert model(**inputs).logits.allclose(merged_model(**inputs).logits, atol=1e-4)
    assert base_directory not in (adapter_directory / "adapter_config.json").read_text()
    adapter_size = (adapter_directory / "adapter_model.safetensors").stat().st_size
    assert adapter_size < (tmp_path / "model.safetensors").stat().st_size / 10


@pytest.mark.slow
def test_lowercase_model_handles_capitals_and_punctuation(get_base_model, tmp_path):
    city_pairs = list(product([city.lower() for city in CITIES], repeat=2))
    rows = [
        {"text": f"fly from {origin} to {destination}", "frame": f"[flight; from: {origin}; to: {destination};]"}
        for origin, destination in city_pairs
        if origin != destination
    ]
    rows += [{"text": f"will it rain in {city}", "frame": f"[weather; city: {city};]"} for city, _ in city_pairs]
    train_causal_model(get_base_model(), tmp_path, rows, num_train_epochs=50)
    nlu = pipeline("dual-nlu", model=tmp_path)
    text = '  FLY, from "St. Louis"  to LAS   Vegas?!'
    parse = nlu(text)
    spans = [(slot["name"], text[slot["start"] : slot["end"]]) for slot in parse["slots"]]
    assert spans == [("from", "St. Louis"), ("to", "LAS   Vegas")]
    assert parse["confidence"] == nlu("fly from st. louis to las vegas")["confidence"]
    generation = pipeline("dual-nlg", model=tmp_path)("[weather; city: New York;]")
    assert generation["generated_text"] == "will it rain in New York"


@pytest.mark.slow
def test_roles_groups_and_synonyms_reach_the_output(get_base_model, tmp_path):
    (tmp_path / "nlu.yml").write_text(RASA_DATA)
    directory = train_causal_model(get_base_model(), tmp_path / "out", tmp_path / "nlu.yml", max_steps=150)
    nlu = pipeline("dual-nlu", model=directory)
    slots = nlu("from Oslo to NYC")["slots"]
    assert [(slot["role"], slot["normalized"]) for slot in slots] == [("from", "Christiania"), ("to", "New York")]
    assert nlu("ham and egg")["frame"] == "[pizza; top#1: ham; top#2: egg;]"
    assert pipeline("dual-nlg", model=directory)("[pizza; size#3: big;]")["generated_text"]


@pytest.mark.slow
def test_validation_reports_the_frame_accuracy_of_the_greedy_pipeline(get_base_model, tmp_path):
    validation_rows = load_data([*HELD_OUT_ROWS, HOTEL_ROWS[0]]).rows
    settings = {"num_train_epochs": 6, "load_best_model_at_end": True, "no_tuning": True}
    trainer = make_causal_trainer(get_base_model(), tmp_path, make_toy_rows(200), validation_rows, **settings)
    trainer.train()
    accuracies = [entry["eval_frame_accuracy"] for entry in trainer.state.log_history if "eval_frame_accuracy" in entry]
    nlu = pipeline("dual-nlu", model=trainer.model, tokenizer=trainer.processing_class, rerank=False)
    correct_count = sum(row.frame.matches(Frame.parse(nlu(row.text)["frame"])) for row in validation_rows)
    assert accuracies[0] < max(accuracies) == pytest.approx(100 * correct_count / len(validation_rows))
    assert trainer.validation_scores["frame_accuracy"] == max(accuracies) < 100


def test_explicit_schema_is_saved_and_enforced(get_base_model, tmp_path):
    slots = {"to": {"span": True}, "seat": {"values": ["aisle"]}}
    schema = Schema.from_dict({"intents": ["flight", "train"], "slots": slots})
    row = {"text": "Fly to Oslo.", "frame": "[flight; to: Oslo;]"}
    make_causal_trainer(get_base_model(), tmp_path, [row], schema=schema).save_model()
    saved_schema = Schema.load(tmp_path / "schema.json")
    assert (saved_schema.intents, saved_schema.slots) == (schema.intents, schema.slots)
    assert saved_schema.intent_slots == {"flight": ("to",)}
    with pytest.raises(DataError, match=r"unknown intent 'flihgt'; did you mean 'flight'"):
        make_causal_trainer(get_base_model(), tmp_path, [row, {"text": "Fly.", "intent": "flihgt"}], schema=schema)


def test_too_long_row_is_reported_and_not_truncated(get_base_model, tmp_path):
    rows = [*make_toy_rows(10), {"text": "Fly " * 200, "intent": "flight"}]
    with pytest.raises(DataError, match=r"11.*utterance is too long"):
        make_causal_trainer(get_base_model(), tmp_path, rows)


def test_metadata_files_contain_no_path_or_training_text(checkpoint_dir, get_base_model):
    for file_name in ("README.md", "config.json", "dualft.json", "seen.json", "tokenizer_config.json"):
        content = Path(checkpoint_dir, file_name).read_text()
        assert get_base_model() not in content
        assert "Vegas" not in content


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_bfloat16_validation_uses_the_current_lora_weights(tmp_path, family):
    base_directory = save_tiny_causal_lm(tmp_path / "base", family, hidden_size=256, num_hidden_layers=1)
    settings = {"lora": True, "bf16": None, "max_steps": 40, "eval_strategy": "no", "tasks": ["nlu"], "no_tuning": True}
    trainer = make_causal_trainer(base_directory, tmp_path / "out", make_toy_rows(100), HELD_OUT_ROWS[:20], **settings)
    initial_accuracy = trainer.evaluate()["eval_intent_accuracy"]
    trainer.train()
    assert initial_accuracy < 50 < trainer.evaluate()["eval_intent_accuracy"]
