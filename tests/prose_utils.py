"""A toy book, a language model that repeats itself, and an untrained NLI model."""

import random
import textwrap

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from tests.testing_utils import save_tiny_causal_lm, save_tiny_encoder

BOOK_CITIES = ["Boston", "Denver", "Oslo", "Rome", "Paris"]
SENTENCE_TEMPLATES = [
    "Fly to {}.",
    "Will it rain in {}?",
    "To {}, please!",
    "Wake me at noon.",
    "Let there be light.",
    "A pizza with ham.",
    "Which area is it in?",
    "New York forecast.",
    "Las Vegas egg feta.",
    "Make it dark.",
]
PROSE_CONTEXT = "Fly to Oslo. Wake me at noon. Will it rain in Oslo? A pizza with ham. To Oslo, please!"
FAST_DISCRIMINATOR_FLAGS = ["--max_steps=2", "--max_samples=8", "--mixture_steps=1", "--disable_tqdm=true", "--use_cpu"]


def make_chapter(number, rounds=3):
    """Return the sentences of a chapter about one city: `rounds` repetitions of all templates, in one random order."""
    city = BOOK_CITIES[number // 2 % len(BOOK_CITIES)]
    templates = random.Random(number).sample(SENTENCE_TEMPLATES, len(SENTENCE_TEMPLATES))
    return [template.format(city) for template in templates * rounds]


def make_book_text(chapters=30):
    sections = []
    for number in range(chapters):
        paragraph = textwrap.fill(" ".join(make_chapter(number)), width=50)
        sections.append(f"Chapter {number + 1}\n\n{paragraph}\n\n\n")
    return "".join(sections)


def write_book(path):
    path.write_text(make_book_text(), encoding="utf-8")
    return path


def _sample_repetitive_texts(rng, num_texts=4, num_sentences=24):
    """Sample texts in which the last template is five times as frequent as any other."""
    weights = [1] * (len(SENTENCE_TEMPLATES) - 1) + [5]
    template_lists = [rng.choices(SENTENCE_TEMPLATES, weights, k=num_sentences) for _ in range(num_texts)]
    texts = []
    for templates in template_lists:
        texts.append(" ".join(template.format(rng.choice(BOOK_CITIES)) for template in templates))
    return texts


def save_repetitive_lm(directory, **sizes):
    """Save a tiny causal LM that has learned the book's sentences, with a strong bias toward the last template."""
    save_tiny_causal_lm(directory, **sizes)
    tokenizer = AutoTokenizer.from_pretrained(directory)
    model = AutoModelForCausalLM.from_pretrained(directory)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    rng = random.Random(0)
    for _ in range(150):
        sequences = tokenizer(_sample_repetitive_texts(rng)).input_ids
        input_ids = torch.tensor([sequence[:80] for sequence in sequences])
        model(input_ids, labels=input_ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(directory)
    return str(directory)


def save_tiny_nli_model(directory, labels=("entailment", "contradiction", "NEUTRAL")):
    """Save an untrained BERT classifier with the classes `labels`."""
    save_tiny_encoder(directory)
    config = AutoConfig.from_pretrained(directory, id2label=dict(enumerate(labels)), initializer_range=0.2)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(directory)
    return str(directory)
