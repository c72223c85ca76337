"""Compare guided search with the same language model's beam search, nucleus sampling and the real text.

    python -m benchmarks.cooperative out/writer --data prose/ [--split validation] [--contexts 100]

The contexts are from the chapters that training held out. Texts and times are saved in --output_dir, so a second call
resumes the first. The systems alternate every few contexts, so that they run under the same load.
"""

import json
import math
import time
from itertools import pairwise
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline, set_seed

from benchmarks.utils import create_argument_parser, print_table
from dualft.checkpoint.pretrained import load_entailment_model
from dualft.data import subsample_evenly
from dualft.data.text_corpus import build_passage_pairs, load_text_corpus
from dualft.frames.sentences import SENTENCES_PER_PASSAGE, find_sentence_ends, split_sentences
from dualft.frames.spans import tokenize_words
from dualft.models.causal.continuation import ContinuationGenerator
from dualft.reranking.scorers import score_without_grad

BATCH_SIZE = 10
MAX_NEW_TOKENS = 250
TOP_P = 0.9
PIPELINE_OPTIONS = {
    "beam": {"rerank": False},
    "guided": {"weights": {"entailment": 0}},
    "guided_with_entailment": {},
}
SYSTEMS = (*PIPELINE_OPTIONS, "nucleus")
METRIC_COLUMNS = [
    "Repeated trigrams, %",
    "Including the context, %",
    "Words",
    "Distinct words",
    "Contradictions, %",
    "Perplexity",
    "Seconds per context",
]


def sample_nucleus(generator, contexts):
    """Sample with `generate`. As in the other systems, line breaks and special tokens are suppressed."""
    tokenizer = generator.tokenizer
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.padding_side = "left"
    subwords = tokenizer.batch_decode([[token_id] for token_id in range(len(tokenizer))])
    line_break_ids = [token_id for token_id, subword in enumerate(subwords) if "\n" in subword]
    inputs = tokenizer(contexts, return_tensors="pt", padding=True).to(generator.device)
    prompt_length = inputs.input_ids.shape[1]

    def decode_continuations(token_ids):
        return tokenizer.batch_decode(token_ids[:, prompt_length:], skip_special_tokens=True)

    def has_enough_sentences(token_ids, scores):
        sentence_counts = [len(find_sentence_ends(text)) for text in decode_continuations(token_ids)]
        return token_ids.new_tensor(sentence_counts) >= SENTENCES_PER_PASSAGE

    output_ids = generator.model.generate(
        **inputs,
        do_sample=True,
        top_p=TOP_P,
        top_k=0,
        suppress_tokens=line_break_ids + tokenizer.all_special_ids,
        max_new_tokens=MAX_NEW_TOKENS,
        stopping_criteria=[has_enough_sentences],
        pad_token_id=tokenizer.pad_token_id,
    )
    return [" ".join(split_sentences(text)[:SENTENCES_PER_PASSAGE]) for text in decode_continuations(output_ids)]


def generate_continuations(generator, system, contexts):
    if system == "nucleus":
        return sample_nucleus(generator, contexts)
    return [output["generated_text"] for output in generator(contexts, **PIPELINE_OPTIONS[system])]


def run_systems(generator, systems, contexts, cache_path):
    """Return `{system: {"texts": ..., "seconds": ...}}`, generating only the texts that `cache_path` lacks."""
    results = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    generator("Warm up.", sentences=1)
    for start in range(0, len(contexts), BATCH_SIZE):
        for system in systems:
            result = results.setdefault(system, {"texts": [], "seconds": 0})
            if len(result["texts"]) > start:
                continue
            set_seed(start)
            start_time = time.perf_counter()
            result["texts"] += generate_continuations(generator, system, contexts[start : start + BATCH_SIZE])
            result["seconds"] += time.perf_counter() - start_time
            cache_path.write_text(json.dumps(results, indent=1))
    return {system: results[system] for system in systems}


def extract_words(text):
    """Return the lower-cased words of `text`, without punctuation."""
    return [word.lower() for word in tokenize_words(text) if word.isalnum()]


def extract_trigrams(text):
    words = extract_words(text)
    return list(zip(words, words[1:], words[2:], strict=False))


def compute_repetition_rate(contexts, texts):
    """Return the percentage of word trigrams that occur earlier in the same text or in its context."""
    repeated_count = 0
    total_count = 0
    for context, text in zip(contexts, texts, strict=True):
        trigrams = extract_trigrams(text)
        new_trigrams = set(trigrams) - set(extract_trigrams(context))
        repeated_count += len(trigrams) - len(new_trigrams)
        total_count += len(trigrams)
    return 100 * repeated_count / total_count


def compute_contradiction_rate(nli_model, contexts, texts):
    """Return the percentage of sentences that `nli_model` classifies as contradicting the previous sentence."""
    sentence_pairs = []
    for context, text in zip(contexts, texts, strict=True):
        sentence_pairs += pairwise(split_sentences(context)[-1:] + split_sentences(text))
    label_ids = nli_model.predict_probabilities(sentence_pairs).argmax(1)
    is_contradiction = label_ids == nli_model.labels["contradiction"]
    return 100 * is_contradiction.float().mean().item()


def compute_perplexities(model_name, contexts, texts_by_system):
    """Return the perplexity of each system's texts. They are scored in one call, which encodes each context once."""
    language_model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    scorer = ContinuationGenerator(language_model, AutoTokenizer.from_pretrained(model_name))
    pairs = []
    for texts in texts_by_system.values():
        pairs += zip(contexts, texts, strict=True)
    log_probabilities = score_without_grad(scorer, pairs).reshape(len(texts_by_system), -1).sum(1)

    perplexities = {}
    for (system, texts), log_probability in zip(texts_by_system.items(), log_probabilities, strict=True):
        token_count = sum(len(scorer.sequence_encoder.encode_sentence(text)) for text in texts)
        perplexities[system] = math.exp(-log_probability / token_count)
    return perplexities


def parse_arguments(argv):
    parser = create_argument_parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--contexts", dest="num_contexts", type=int, default=100)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--judge", default="cross-encoder/nli-MiniLM2-L6-H768", help="an NLI model")
    parser.add_argument("--other_model", default="HuggingFaceTB/SmolLM2-135M", help="a causal LM for the perplexity")
    parser.add_argument("--output_dir", type=Path, default=Path("out/cooperative"))
    return parser.parse_args(argv)


def main(argv=None):
    args = parse_arguments(argv)
    chapters = load_text_corpus(args.data)[args.split]
    passage_pairs = subsample_evenly(build_passage_pairs(chapters), args.num_contexts)
    contexts = [context for context, _ in passage_pairs]

    args.output_dir.mkdir(parents=True, exist_ok=True)
    cache_path = args.output_dir / f"{Path(args.model).name}-{args.split}-{len(contexts)}.json"
    results = run_systems(pipeline("cooperative-generation", model=args.model), args.systems, contexts, cache_path)
    results["real"] = {"texts": [continuation for _, continuation in passage_pairs], "seconds": math.nan}

    texts_by_system = {system: result["texts"] for system, result in results.items()}
    perplexities = compute_perplexities(args.other_model, contexts, texts_by_system)
    nli_model = load_entailment_model(args.judge)
    empty_contexts = [""] * len(contexts)
    table_rows = []
    for system, texts in texts_by_system.items():
        words = []
        for text in texts:
            words += extract_words(text)
        cells = [
            system,
            f"{compute_repetition_rate(empty_contexts, texts):.1f}",
            f"{compute_repetition_rate(contexts, texts):.1f}",
            f"{len(words):,}",
            f"{len(set(words)):,}",
            f"{compute_contradiction_rate(nli_model, contexts, texts):.1f}",
            f"{perplexities[system]:.1f}",
            f"{results[system]['seconds'] / len(contexts):.1f}",
        ]
        table_rows.append(cells)
    print_table([f"{len(contexts)} contexts", *METRIC_COLUMNS], table_rows)


if __name__ == "__main__":
    main()
