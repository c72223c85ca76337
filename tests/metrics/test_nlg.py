import csv
import os
import random
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from statistics import mean

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from dualft.errors import InputError
from dualft.metrics import generation_scores
from dualft.metrics.nlg import compute_bleu_statistics, compute_sentence_overlaps, get_sacrebleu_signatures

WORDS = ["The", "the", "pub", "is", "near", "5-star", "it's", "cheap,", "food.", "7am"]


def sample_sentence(rng, word_count, vocabulary=WORDS):
    return " ".join(rng.choices(vocabulary, k=word_count))


def read_data_rows(relative_path, delimiter=","):
    """Read a table in `DUALFT_DATA`, without its header."""
    with Path(os.environ["DUALFT_DATA"], relative_path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))[1:]


def test_generation_scores_match_libraries_with_variable_reference_count():
    rng = random.Random(0)
    sentences = [sample_sentence(rng, rng.randint(0, 12)) for _ in range(60)]
    references = []
    for _ in sentences:
        reference_count = rng.randint(1, 4)
        references.append([sample_sentence(rng, 9) for _ in range(reference_count)])

    reference_streams = list(zip_longest(*references))
    bleu = sacrebleu.BLEU(lowercase=True)
    expected = {
        "bleu": bleu.corpus_score(sentences, reference_streams).score,
        "chrf": sacrebleu.corpus_chrf(sentences, reference_streams).score,
    }
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"])
    rouge_scores = list(map(scorer.score_multi, references, sentences))
    for name in scorer.rouge_types:
        expected[name] = 100 * mean(scores[name].fmeasure for scores in rouge_scores)

    assert generation_scores(sentences, references) == pytest.approx(expected)
    assert get_sacrebleu_signatures(references)["bleu_signature"] == str(bleu.get_signature())


def test_generation_scores_tokenize_chinese_by_character():
    sentence = "明天北京会下雨吗？"
    reference = "今天北京会下雨吗？"
    scores = generation_scores([sentence], [[reference]])
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu([sentence], [[reference]], tokenize="zh").score)
    assert (scores["rouge1"], scores["rouge2"]) == pytest.approx((100 * 7 / 8, 100 * 6 / 7))
    assert "unspaced:char" in get_sacrebleu_signatures([[reference]])["bleu_signature"]


@pytest.mark.parametrize(
    ("sentence", "reference"),
    [("schön Tag", "schän Tag"), ("привет мир", "привет дом"), ("नमस्ते दुनिया", "नमस्ते दिन"), ("あめ", "あさ")],
)
def test_rouge_keeps_non_ascii_letters(sentence, reference):
    assert generation_scores([sentence], [[reference]])["rouge1"] == pytest.approx(50)


@pytest.mark.parametrize("references", [[[]], ["a bare string"]])
def test_generation_scores_reject_empty_or_string_reference_list(references):
    with pytest.raises(InputError, match="references"):
        generation_scores(["a"], references)


@pytest.mark.skipif(not os.environ.get("DUALFT_DATA"), reason="DUALFT_DATA is not set to the public data directory")
@pytest.mark.parametrize(("system", "published_bleu"), [("tgen", 65.93), ("slug", 66.19)])
def test_bleu_matches_published_e2e_challenge_results(system, published_bleu):
    references_by_frame = defaultdict(list)
    for frame, reference in read_data_rows("e2e/testset_w_refs.csv"):
        references_by_frame[frame].append(reference)
    outputs = read_data_rows(f"e2e-outputs/{system}.tsv", delimiter="\t")
    sentences = [sentence for _, sentence in outputs]
    references = [references_by_frame[frame] for frame, _ in outputs]
    scores = compute_bleu_statistics(sentences, references).compute_scores()
    assert scores["bleu"] == pytest.approx(published_bleu, abs=0.01)


def test_sentence_overlaps_match_sacrebleu_sentence_bleu():
    rng = random.Random(0)
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"])
    for word_count in [1, 2, 3, 4, 5, 6] * 5:
        sentence = sample_sentence(rng, word_count, WORDS[:5])
        reference = sample_sentence(rng, 3, WORDS[:5])
        bleu = sacrebleu.sentence_bleu(sentence, [reference], lowercase=True).score / 100
        rouge = [score.fmeasure for score in scorer.score(reference, sentence).values()]
        assert compute_sentence_overlaps([sentence], [reference]) == pytest.approx([mean([bleu, *rouge])])
    assert compute_sentence_overlaps(["thank you"], ["thank you"]) == pytest.approx([1])


@pytest.mark.parametrize("sentences", ["ab", ["a"]])
def test_generation_scores_rejects_string_or_wrong_number_of_sentences(sentences):
    with pytest.raises(InputError, match="`sentences`"):
        generation_scores(sentences, [["a"], ["b"]])


def test_generation_scores_accepts_numpy_arrays():
    sentences = ["fly me to Rome", "wake me up"]
    references = [["fly me to Oslo", "to Rome"], ["wake me", "get me up"]]
    assert generation_scores(np.array(sentences), np.array(references)) == generation_scores(sentences, references)
