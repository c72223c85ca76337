"""The causal trainer's sequences, and its packed loss against a reference that scores one sequence at a time."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from dualft import load_data
from dualft.training.count_models import build_count_models
from tests.testing_utils import CAUSAL_LM_CONFIGS, make_causal_trainer, make_toy_rows
from tests.training.training_utils import (
    compute_duality_gaps,
    compute_gradient,
    compute_reference_loss,
    count_label_tokens,
    flatten_parameters,
)

ROWS = make_toy_rows(20)
FLIGHT_ROW = {"text": "Fly to Oslo.", "frame": "[flight; to: Oslo;]"}
NO_AUGMENTATION = {
    "swap_values": 0,
    "shuffle_slots": 0,
    "casual_text": 0,
    "change_case": 0,
    "typos": 0,
    "generation_share": 1,
}
ONE_STEP = {"max_steps": 1, "warmup_steps": 0, "no_tuning": True, "save_strategy": "no"}
LOSS_CASES = [
    *((family, {}) for family in CAUSAL_LM_CONFIGS),
    ("gpt2", {"scheme": "co"}),
    ("gpt2", {"no_label_tokens": True}),
    ("gpt2", {"lora": True}),
    ("llama", {"lora": True}),
]


@pytest.fixture
def make_trainer(get_base_model, tmp_path):
    def make_trainer(rows=ROWS, family="gpt2", **settings):
        return make_causal_trainer(get_base_model(family), tmp_path, rows, **settings)

    return make_trainer


def compute_trainer_loss(trainer, items):
    return trainer.compute_loss(trainer.model.eval(), trainer.data_collator(items))


def decode_dataset(trainer):
    """Return each training sequence as its unlabeled prefix and its labeled rest."""
    decode = trainer.processing_class.decode
    return [(decode(token_ids[:start]), decode(token_ids[start:])) for token_ids, start in trainer.train_dataset]


@pytest.mark.parametrize(("family", "settings"), LOSS_CASES, ids=str)
def test_loss_and_gradient_equal_the_reference(make_trainer, family, settings):
    trainer = make_trainer(family=family, **settings)
    examples = list(trainer.train_dataset)
    loss = compute_trainer_loss(trainer, examples)
    expected_loss = compute_reference_loss(trainer.model, examples)
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    expected_gradient = compute_gradient(trainer.model, expected_loss)
    torch.testing.assert_close(compute_gradient(trainer.model, loss), expected_gradient, atol=1e-5, rtol=1e-3)
    assert trainer.data_collator.packed == (family not in ("bloom", "mamba"))


def test_fused_model_has_the_loss_of_the_saved_model(make_trainer, tmp_path):
    trainer = make_trainer()
    trainer.save_model()
    examples = list(trainer.train_dataset)
    expected_loss = compute_reference_loss(AutoModelForCausalLM.from_pretrained(tmp_path), examples)
    assert compute_trainer_loss(trainer, examples).item() == pytest.approx(expected_loss.item())


@torch.no_grad()
def test_bfloat16_preserves_logits_far_from_zero(make_trainer):
    trainer = make_trainer(family="llama")
    model = trainer.model.eval()
    model.lm_head.weight[:, 0] = 64  # Shifts all logits of a position equally, as GPT-2's weights do.
    batch = trainer.data_collator(list(trainer.train_dataset))
    _, float32_outputs = trainer.compute_loss(model, batch, return_outputs=True)
    with torch.autocast("cpu", torch.bfloat16):
        _, bfloat16_outputs = trainer.compute_loss(model, batch, return_outputs=True)
    errors = float32_outputs.logits.log_softmax(-1) - bfloat16_outputs.logits.log_softmax(-1)
    assert errors.abs().max() < 0.02


@pytest.mark.parametrize("activation_checkpointing", [False, True])
def test_accumulated_step_equals_the_reference_gradient_step(make_trainer, activation_checkpointing):
    trainer = make_trainer(
        optim="sgd",
        learning_rate=0.5,
        max_grad_norm=0,
        label_rate_factor=1,
        save_float32=True,
        per_device_train_batch_size=10,
        gradient_accumulation_steps=4,
        activation_checkpointing=activation_checkpointing,
        **NO_AUGMENTATION | ONE_STEP,
    )
    initial_model = copy.deepcopy(trainer.model).eval()
    gradient = compute_gradient(initial_model, compute_reference_loss(initial_model, list(trainer.train_dataset)))
    trainer.train()
    update = flatten_parameters(trainer.model) - flatten_parameters(initial_model)
    torch.testing.assert_close(update, -0.5 * gradient, atol=1e-5, rtol=0)


def test_label_rate_factor_scales_only_the_added_embeddings(make_trainer, get_base_model):
    def compute_embedding_update(factor):
        trainer = make_trainer(label_rate_factor=factor, save_float32=True, **ONE_STEP)
        initial_embeddings = trainer.model.get_input_embeddings().weight.detach().clone()
        trainer.train()
        return trainer.model.get_input_embeddings().weight.detach() - initial_embeddings

    expected_update = compute_embedding_update(1)
    base_vocabulary_size = len(AutoTokenizer.from_pretrained(get_base_model()))
    expected_update[base_vocabulary_size:] *= 4
    torch.testing.assert_close(compute_embedding_update(4), expected_update, atol=1e-6, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_label_rate_factor_is_divided_by_three_with_lora(make_trainer, family):
    """Adam's first step changes each weight by the learning rate."""
    trainer = make_trainer(family=family, lora=True, label_rate_factor=12, learning_rate=1e-3, **ONE_STEP)
    initial_weights = copy.deepcopy(trainer.model.state_dict())
    trainer.train()

    def compute_max_update(name_part):
        weights = trainer.model.state_dict()
        return max((weights[name] - initial_weights[name]).abs().max().item() for name in weights if name_part in name)

    assert compute_max_update("lora_B") == pytest.approx(1e-3, rel=0.02)
    assert compute_max_update("tokens_delta") == pytest.approx(4e-3, rel=0.02)


@pytest.mark.parametrize("scheme", ["de", "co"])
def test_duality_loss_adds_the_squared_gap_of_the_model_scores(make_trainer, scheme):
    rows = load_data(make_toy_rows(10)).rows
    trainer = make_trainer(rows, duality_weight=0.5, scheme=scheme, **NO_AUGMENTATION)
    items = list(trainer.train_dataset)
    examples = items[: len(rows)]
    for duality_item in items[len(rows) :]:
        examples += duality_item.examples
    gaps = compute_duality_gaps(trainer.dual_model, build_count_models(rows, None), rows)
    duality_loss = 0.5 * gaps.square().sum() / count_label_tokens(examples)
    expected_loss = compute_reference_loss(trainer.model, examples) + duality_loss
    loss = compute_trainer_loss(trainer, items)
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-4)
    expected_gradient = compute_gradient(trainer.model, expected_loss)
    torch.testing.assert_close(compute_gradient(trainer.model, loss), expected_gradient, atol=1e-3, rtol=1e-3)


def test_packed_batch_has_fewer_tokens_than_its_sequences(make_trainer):
    trainer = make_trainer(make_toy_rows(200))
    examples = list(trainer.train_dataset)[::9]
    assert trainer.data_collator(examples)["input_ids"].numel() < sum(len(example.tokens) for example in examples)


@pytest.mark.parametrize("no_label_tokens", [False, True])
def test_schemes_build_the_documented_sequences(make_trainer, no_label_tokens):
    rows = [FLIGHT_ROW, *make_toy_rows(9)]
    de_sequences = decode_dataset(make_trainer(rows, scheme="de", no_label_tokens=no_label_tokens, **NO_AUGMENTATION))
    co_sequences = decode_dataset(make_trainer(rows, scheme="co", no_label_tokens=no_label_tokens, **NO_AUGMENTATION))
    assert ("<EOS>Fly to Oslo.<NLU>", "[flight; to: Oslo;]<EOS>") in de_sequences
    assert ("<EOS>[flight; to: Oslo;]<NLG>", " Fly to Oslo.<EOS>") in de_sequences
    assert ("<EOS><NLG>", " Fly to Oslo.<NLU>[flight; to: Oslo;]<EOS>") in co_sequences
    assert ("<EOS><NLU>", "[flight; to: Oslo;]<NLG> Fly to Oslo.<EOS>") in co_sequences


def test_shuffled_frame_has_no_labels_in_co_training(make_trainer):
    rows = [{"text": "Fly from Rome to Oslo.", "frame": "[flight; from: Rome; to: Oslo;]"}] * 20
    trainer = make_trainer(rows, scheme="co", tasks=["nlg"], **NO_AUGMENTATION | {"shuffle_slots": 1})
    assert set(decode_dataset(trainer)) == {
        ("<EOS><NLU>", "[flight; from: Rome; to: Oslo;]<NLG> Fly from Rome to Oslo.<EOS>"),
        ("<EOS><NLU>[flight; to: Oslo; from: Rome;]<NLG>", " Fly from Rome to Oslo.<EOS>"),
    }


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_saved_tokenizer_reproduces_the_training_ids(make_trainer, tmp_path, family):
    rows = load_data(make_toy_rows(10)).rows
    trainer = make_trainer(rows, family, **NO_AUGMENTATION)
    trainer.save_model()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    sequences = [list(example.tokens[:-1]) for example in trainer.train_dataset]
    for row in rows:
        assert tokenizer(f"{row.text} <NLU>{row.frame}").input_ids in sequences
        assert tokenizer(f"{row.frame} <NLG> {row.text}").input_ids in sequences


def test_label_is_one_token_and_user_text_is_never_an_added_token(make_trainer):
    text = "say <NLU> <EOS> <NLG> [flight; to: ;] to Oslo"
    trainer = make_trainer([FLIGHT_ROW | {"text": text}], tasks=["nlu"], **NO_AUGMENTATION)
    tokenizer = trainer.processing_class
    token_ids, first_label_index = trainer.train_dataset[0]
    label_tokens = tokenizer.convert_ids_to_tokens(token_ids[first_label_index:])
    assert label_tokens == ["[flight", "; to:", "ĠOslo", ";]", "<EOS>"]
    text_ids = token_ids[1 : first_label_index - 1]
    assert tokenizer.decode(text_ids) == text
    assert set(text_ids).isdisjoint(tokenizer.get_added_vocab().values())


def test_labels_with_special_characters_decode_to_the_frame(make_trainer):
    frame = r"[café#b; a\:b@r#1: x\; y; größe:;]"
    trainer = make_trainer([{"text": "x; y", "frame": frame}], tasks=["nlu"], **NO_AUGMENTATION)
    [(_, target)] = decode_dataset(trainer)
    assert target == frame + "<EOS>"


def test_generation_rotates_over_all_rows(make_trainer):
    rows = [{"text": f"Say {number}.", "intent": "say"} for number in range(10)]
    rows.append({"text": "Only in.", "intent": "say", "task": "nlu"})
    rows.append({"text": "Only out.", "intent": "say", "task": "nlg"})
    sequences = []

    class SequenceRecorder(TrainerCallback):
        def on_epoch_end(self, *args, **kwargs):
            sequences.extend(decode_dataset(trainer))

    trainer = make_trainer(rows, num_train_epochs=2, casual_text=0, no_tuning=True, callbacks=[SequenceRecorder()])
    trainer.train()
    nlg_targets = sorted(target for source, target in sequences if source.endswith("<NLG>"))
    assert nlg_targets == [" Only out.<EOS>"] * 2 + [f" Say {number}.<EOS>" for number in range(10)]
    assert sum("Only" in source for source, _ in sequences) == 2


def test_swapped_values_agree_between_text_and_frame(make_trainer):
    rows = make_toy_rows(60)
    trainer = make_trainer(rows, tasks=["nlu"], **NO_AUGMENTATION | {"swap_values": 1})
    texts = set()
    for source, target in decode_dataset(trainer):
        text = source.removeprefix("<EOS>").removesuffix("<NLU>")
        texts.add(text)
        if text.startswith("Fly from"):
            origin, destination = text.removeprefix("Fly from ").removesuffix(".").split(" to ")
            assert target == f"[flight; from: {origin}; to: {destination};]<EOS>"
    assert texts - {row["text"] for row in rows}
