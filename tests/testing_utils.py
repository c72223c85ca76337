"""A toy language, and tiny untrained models that can learn it in seconds."""

import json
import random
import re
import string
from itertools import cycle, islice

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, BertTokenizer, PreTrainedTokenizerFast

from dualft import DualTrainer, DualTrainingArguments, Frame, load_data

CITIES = ["Boston", "Denver", "Las Vegas", "New York", "Oslo", "Rome", "St. Louis", "Paris"]
TOY_SLOT_VALUES = {
    "from": CITIES,
    "to": CITIES,
    "city": CITIES,
    "time": ["6:45", "7", "noon"],
    "top": ["ham", "egg", "feta"],
}
# Each template is an intent, a text with slot placeholders, and the slots that have no span in the text.
TOY_TEMPLATES = [
    ("flight", "Fly from {from} to {to}.", []),
    ("flight", "To {to} from {from}, please!", []),
    ("flight", "Fly to {to}.", []),
    ("weather", "Will it rain in {city}?", []),
    ("weather", "{city} forecast", []),
    ("alarm", "Wake me at {time}.", []),
    ("lights", "Let there be light.", [{"name": "state", "value": "on"}]),
    ("lights", "Make it dark.", [{"name": "state", "value": "off"}]),
    ("request", "Which area is it in?", [{"name": "area", "value": None}]),
    ("pizza", "A pizza with {top} {top}.", []),
]
TINY_MODEL_SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 256}
_DECODER_SIZES = {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
CAUSAL_LM_CONFIGS = {
    "gpt2": {},
    "llama": _DECODER_SIZES | {"tie_word_embeddings": False},
    "gemma2": _DECODER_SIZES | {"final_logit_softcapping": 2.0},
    "phi": {"intermediate_size": 128},
    "bloom": {},
    "mamba": {"state_size": 4},
}
QUIET_CPU_SETTINGS = {"disable_tqdm": True, "logging_strategy": "no", "bf16": False, "use_cpu": True}


def make_toy_row(intent, template, implicit_slots, choose_value):
    """Fill each `{name}` in `template` with `choose_value(name)`, and return the row as a dict."""
    text = ""
    slots = []
    # The segments alternate between literal text and slot names.
    for index, segment in enumerate(re.split(r"[{}]", template)):
        if index % 2 == 0:
            text += segment
            continue
        value = choose_value(segment)
        slots.append({"name": segment, "value": value, "start": len(text), "end": len(text) + len(value)})
        text += value
    slots += [slot | {"start": None, "end": None} for slot in implicit_slots]
    return {"text": text, "intent": intent, "slots": slots}


def make_toy_rows(count, seed=0):
    """Return `count` rows as dicts, cycling through the templates with random slot values."""
    rng = random.Random(seed)

    def choose_value(slot_name):
        return rng.choice(TOY_SLOT_VALUES[slot_name])

    return [make_toy_row(*template, choose_value) for template in islice(cycle(TOY_TEMPLATES), count)]


def write_rows(path, rows):
    """Write dicts to `path` as JSON lines, and return `path`."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def make_tokenizer(sentencepiece_style=False):
    """Train a BPE tokenizer: byte-level like GPT-2's, or with Llama's space marker and separate BOS token."""
    toy_texts = [row["text"] for row in make_toy_rows(200)]
    corpus = list(toy_texts)
    corpus += [" " + text for text in toy_texts]
    corpus += [" " + text.lower() for text in toy_texts]
    # These give tokens that span several punctuation marks, as real vocabularies have.
    corpus += [").", "()."] * 50

    tokenizer = Tokenizer(models.BPE())
    if sentencepiece_style:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [*string.ascii_letters, *string.digits, *string.punctuation, "\n"]
        special_tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        special_tokens = {"bos_token": "<EOS>", "eos_token": "<EOS>"}
    trainer = trainers.BpeTrainer(
        special_tokens=sorted(set(special_tokens.values())), initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special_tokens)


def _make_character_tokenizer():
    """Create a BERT tokenizer whose subwords are single characters, so that most words have several."""
    corpus = "".join(row["text"].lower() for row in make_toy_rows(200))
    characters = sorted(set(corpus) - {" "})
    subwords = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters]
    subwords += ["##" + character for character in characters]
    return BertTokenizer(vocab={subword: index for index, subword in enumerate(subwords)})


def save_tiny_causal_lm(directory, family="gpt2", **sizes):
    """Save an untrained causal LM and its tokenizer, and return the directory. `sizes` override config fields."""
    tokenizer = make_tokenizer(sentencepiece_style=family == "llama")
    token_ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config_fields = TINY_MODEL_SIZES | CAUSAL_LM_CONFIGS[family] | token_ids | sizes
    config = AutoConfig.for_model(family, vocab_size=len(tokenizer), **config_fields)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def save_tiny_encoder(directory, family="bert", **sizes):
    """Save an untrained encoder and its tokenizer, and return the directory. `sizes` override config fields."""
    tokenizer = _make_character_tokenizer() if family == "bert" else make_tokenizer()
    config_fields = TINY_MODEL_SIZES | sizes
    config = AutoConfig.for_model(family, vocab_size=len(tokenizer), intermediate_size=128, **config_fields)
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def make_causal_trainer(
    model, output_directory, rows, validation=None, callbacks=(), schema=None, unlabeled=(), **settings
):
    """Create a trainer for a causal LM. `settings` are fields of `DualTrainingArguments`."""
    settings = QUIET_CPU_SETTINGS | settings
    return DualTrainer(
        model,
        DualTrainingArguments(output_dir=str(output_directory), **settings),
        train_dataset=rows,
        eval_dataset=validation,
        unlabeled=unlabeled,
        schema=schema,
        callbacks=callbacks,
    )


def train_causal_model(model, output_directory, rows, **settings):
    """Train and save a causal LM, and return its directory."""
    trainer = make_causal_trainer(model, output_directory, rows, **settings)
    trainer.train()
    trainer.save_model()
    return str(output_directory)


def compute_frame_accuracy(nlu, rows):
    """Return the fraction of `rows` whose frame the pipeline `nlu` predicts exactly, including offsets."""
    rows = load_data(rows).rows
    correct_count = 0
    for row, output in zip(rows, nlu([row.text for row in rows]), strict=True):
        if row.frame.to_dict() == Frame.from_dict(output).to_dict():
            correct_count += 1
    return correct_count / len(rows)
