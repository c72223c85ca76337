"""NLG metrics: BLEU, chrF, ROUGE, slot error rate and parse-back rate."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

import regex

from dualft._compat import compute_sacrebleu_score, extract_sacrebleu_statistics
from dualft.errors import InputError
from dualft.metrics.bootstrap import Scores, SufficientStatistics, compute_all_scores, compute_percentage

if TYPE_CHECKING:
    from sacrebleu import BLEU, CHRF

ROUGE_METRIC_NAMES = ("rouge1", "rouge2", "rougeL")
OVERLAP_METRIC_NAMES = ("bleu", "chrf", *ROUGE_METRIC_NAMES)

# One list of references per sentence. The lists can differ in length.
type References = Sequence[Sequence[str]]

# A letter that Unicode allows a line break next to without a space (Chinese, Japanese, Thai), or wide punctuation.
_UNSPACED_CHARACTER = regex.compile(
    r"[[\p{L}&&[\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{Tibetan}]][\p{P}&&[\p{ea=F}\p{ea=W}]]]\p{M}*", regex.V1
)
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
# sacrebleu's value of `num_refs` for a variable number of references.
_VARIABLE_REFERENCE_COUNT = -1


def generation_scores(sentences: Sequence[str], references: References) -> Scores:
    """Compute corpus-level overlap metrics for generated sentences.

    BLEU is case-insensitive and uses the 13a tokenizer, like the scorer of the E2E challenge. ROUGE is the mean F1
    against each sentence's best reference. In scripts without spaces, both treat each character as a word.

    Args:
        sentences: The generated sentences.
        references: For each sentence, a list of one or more references.

    Returns:
        A dict with the keys `bleu`, `chrf`, `rouge1`, `rouge2` and `rougeL`, and values from 0 to 100.

    Raises:
        InputError: If `sentences` is empty, the lengths differ, or an item of `references` is empty or a string.

    Example:
        ```python
        >>> generation_scores(["fly me to Rome"], [["fly me to Oslo", "a flight to Rome"]])["rouge1"]
        75.0

        ```
    """
    return compute_all_scores(compute_overlap_statistics(sentences, references))


def compute_overlap_statistics(sentences: Sequence[str], references: References) -> list[SufficientStatistics]:
    """Compute the statistics of BLEU, chrF and ROUGE."""
    if isinstance(sentences, str):
        raise InputError("`sentences` must be a list of strings, not one string")
    if len(sentences) == 0:
        raise InputError("`sentences` is empty; pass at least one sentence with its references")
    if len(sentences) != len(references):
        raise InputError(
            f"`sentences` has {len(sentences)} items and `references` has {len(references)}; pass one list of "
            "references per sentence"
        )
    for index, sentence_references in enumerate(references):
        if isinstance(sentence_references, str) or len(sentence_references) == 0:
            raise InputError(f"`references[{index}]` must be a non-empty list of strings")
    return [
        compute_bleu_statistics(sentences, references),
        _compute_sacrebleu_statistics("chrf", _create_chrf_metric(), sentences, references),
        _compute_rouge_statistics(sentences, references),
    ]


def compute_bleu_statistics(
    sentences: Sequence[str], references: References, name: str = "bleu", effective_order: bool = False
) -> SufficientStatistics:
    """Count n-grams for BLEU. Sentence BLEU requires `effective_order`, or a sentence under four tokens scores 0."""
    segmented_sentences = [_segment_unspaced_scripts(sentence) for sentence in sentences]
    segmented_references = []
    for sentence_references in references:
        segmented_references.append([_segment_unspaced_scripts(reference) for reference in sentence_references])
    metric = _create_bleu_metric(effective_order)
    return _compute_sacrebleu_statistics(name, metric, segmented_sentences, segmented_references)


def compute_sentence_overlaps(sentences: Sequence[str], references: Sequence[str]) -> list[float]:
    """Return each sentence's mean of BLEU, ROUGE-1, ROUGE-2 and ROUGE-L against its single reference, from 0 to 1."""
    reference_lists = [[reference] for reference in references]
    bleu = compute_bleu_statistics(sentences, reference_lists, effective_order=True)
    rouge = _compute_rouge_statistics(sentences, reference_lists)
    overlaps = []
    for bleu_row, rouge_row in zip(bleu.row_statistics.tolist(), rouge.row_statistics.tolist(), strict=True):
        scores = bleu.compute_from_sums(bleu_row) | rouge.compute_from_sums(rouge_row)
        total_percentage = sum(score for score in scores.values() if score is not None)
        overlaps.append(total_percentage / (100 * len(scores)))
    return overlaps


def compute_slot_error_statistics(slot_counts: Sequence[tuple[int, int]]) -> SufficientStatistics:
    """Compute the statistics of the slot error rate from each sentence's (missing, total) number of span values."""
    return SufficientStatistics(slot_counts, lambda sums: {"slot_error_rate": compute_percentage(*sums)})


def compute_parse_back_statistics(round_trip_results: Sequence[bool | None]) -> SufficientStatistics:
    """Compute the statistics of the rate at which sentences parse back to their frames. None means not parsed."""
    row_statistics = [(bool(result), result is not None) for result in round_trip_results]
    return SufficientStatistics(row_statistics, lambda sums: {"parse_back_rate": compute_percentage(*sums)})


def get_sacrebleu_signatures(references: References) -> dict[str, str]:
    """Return the BLEU and chrF signatures. That of BLEU has `unspaced:char` if characters were scored as words."""
    reference_counts = {len(sentence_references) for sentence_references in references}
    reference_count = min(reference_counts) if len(reference_counts) == 1 else _VARIABLE_REFERENCE_COUNT
    bleu = _create_bleu_metric()
    bleu.num_refs = reference_count
    chrf = _create_chrf_metric()
    chrf.num_refs = reference_count
    bleu_signature = bleu.get_signature()
    if any(_UNSPACED_CHARACTER.search(reference) for reference in chain.from_iterable(references)):
        bleu_signature.update("unspaced", "char")
    return {"bleu_signature": str(bleu_signature), "chrf_signature": str(chrf.get_signature())}


def _segment_unspaced_scripts(text: str) -> str:
    """Surround each character of a script without spaces with spaces, so that it is scored as a word."""
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", text)


def _create_bleu_metric(effective_order: bool = False) -> BLEU:
    from sacrebleu import BLEU

    return BLEU(lowercase=True, tokenize="13a", force=True, effective_order=effective_order)


def _create_chrf_metric() -> CHRF:
    from sacrebleu import CHRF

    return CHRF()


def _compute_sacrebleu_statistics(
    name: str, metric: BLEU | CHRF, sentences: Sequence[str], references: References
) -> SufficientStatistics:
    """Compute the per-sentence n-gram counts of a sacrebleu metric."""
    row_statistics = [
        extract_sacrebleu_statistics(metric, sentence, sentence_references)
        for sentence, sentence_references in zip(sentences, references, strict=True)
    ]

    def compute_from_sums(sums: list[float]) -> Scores:
        # Floating-point error makes a perfect BLEU score 100.00000000000004.
        return {name: min(compute_sacrebleu_score(metric, sums), 100.0)}

    return SufficientStatistics(row_statistics, compute_from_sums)


class _UnicodeRougeTokenizer:
    """Matches the default tokenizer of rouge_score on ASCII text, and keeps the non-ASCII letters that it drops."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(_segment_unspaced_scripts(text).lower())


def _compute_rouge_statistics(sentences: Sequence[str], references: References) -> SufficientStatistics:
    """Compute the statistics of the mean F1 against each sentence's best reference."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGE_METRIC_NAMES, tokenizer=_UnicodeRougeTokenizer())
    row_statistics = []
    for sentence, sentence_references in zip(sentences, references, strict=True):
        best_scores = scorer.score_multi(sentence_references, sentence)
        f1_scores = [best_scores[name].fmeasure for name in ROUGE_METRIC_NAMES]
        # The first column counts the sentences.
        row_statistics.append([1, *f1_scores])
    return SufficientStatistics(row_statistics, _compute_rouge_from_sums)


def _compute_rouge_from_sums(sums: list[float]) -> Scores:
    sentence_count, *f1_sums = sums
    return {
        name: compute_percentage(f1_sum, sentence_count)
        for name, f1_sum in zip(ROUGE_METRIC_NAMES, f1_sums, strict=True)
    }
