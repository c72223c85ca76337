"""Measure what each term of dual inference adds to NLU, and the quality of the confidence.

    python benchmarks/dual_inference.py out/snips --data snips [--marginals out/marginals] [--out_of_scope queries.txt]

Each variant gets its own alpha and beta from the validation split, as in `dualft tune`, and is then scored on
`--split`. The interval is that of its paired difference in frame accuracy from greedy search.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from dualft import DualReranker, load_data, load_model
from dualft.checkpoint.pretrained import load_marginal
from dualft.data import make_splits
from dualft.inference.builders import (
    RERANK_MARGIN,
    build_backward_scorer,
    build_calibrated_parser,
    build_reranked_nlu_inference,
)
from dualft.inference.components import InferenceComponents
from dualft.inference.options import InferenceOptions
from dualft.metrics.bootstrap import compute_paired_differences
from dualft.metrics.confidence import compute_auroc, compute_calibration_error
from dualft.metrics.nlu import compute_nlu_statistics, find_slot_errors
from dualft.protocols import SearchOptions
from dualft.reranking.scorers import CachedScorer
from dualft.training.weight_search import fit_nlu_reranking_settings

METRICS = ("intent_accuracy", "slot_f1", "frame_accuracy")


def print_table_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table_header(*cells):
    print_table_row(*cells)
    print_table_row(*["---"] * len(cells))


def format_score(score, num_decimals):
    return "-" if score is None else f"{score:.{num_decimals}f}"


def build_variants(model, marginals):
    """Return the backward scorer and the marginal of each variant, by name."""
    generator = CachedScorer(model.nlg)
    frame_counts = model.marginals["frame_counts"]
    mean_scorer = build_backward_scorer(replace(InferenceComponents.from_model(model), nlg=generator), "nlu")
    variants = {
        "generator only": (generator, None),
        "frame counts only": (None, frame_counts),
        "generator, frame counts": (generator, frame_counts),
        "template counts, frame counts": (model.marginals["template_counts"], frame_counts),
        "both backward models, no marginal": (mean_scorer, None),
        "both, frame counts (the default)": (mean_scorer, frame_counts),
    }
    return variants | {f"both, {name}": (mean_scorer, marginal) for name, marginal in marginals.items()}


def compute_statistics(rows, beams):
    return compute_nlu_statistics([row.frame for row in rows], [beam[0].target for beam in beams])


def print_variant(name, weights, statistics, greedy_statistics):
    scores = statistics.compute_scores()
    lower, upper = compute_paired_differences(greedy_statistics, statistics)["frame_accuracy"].interval
    score_cells = [format_score(scores[metric], 2) for metric in METRICS]
    print_table_row(name, weights, *score_cells, f"{lower:+.1f} to {upper:+.1f}")


def print_reranking_coverage(rows, scored_beams):
    """Print how often reranking has a choice, and the accuracy that an oracle would reach."""
    is_ambiguous = []
    contains_gold = []
    for row, scored_beam in zip(rows, scored_beams, strict=True):
        candidates = scored_beam.rescored_candidates
        is_ambiguous.append(len(candidates) > 1)
        contains_gold.append(any(candidate.target.matches(row.frame) for candidate in candidates))
    print(
        f"\n{np.mean(is_ambiguous):.1%} of rows have several candidates within the reranking margin. "
        f"The gold frame is within it for {np.mean(contains_gold):.1%}.\n"
    )


def report_ablation(model, validation_rows, rows, marginals):
    # Passing a weight enables reranking, and so selects its beam search.
    search_options = build_reranked_nlu_inference(model, InferenceOptions(alpha=0.5)).search_options
    validation_texts = [row.text for row in validation_rows]
    texts = [row.text for row in rows]
    validation_beams = model.nlu.propose(validation_texts, search_options)
    beams = validation_beams if rows == validation_rows else model.nlu.propose(texts, search_options)
    greedy_statistics = compute_statistics(rows, model.nlu.propose(texts, SearchOptions()))

    print_table_header("Variant", "Alpha, beta (validation accuracy)", "Intent", "Slot F1", "Frame", "Gain over greedy")
    print_variant("greedy", "", greedy_statistics, greedy_statistics)
    print_variant("beam", "", compute_statistics(rows, beams), greedy_statistics)
    for name, (backward, marginal) in build_variants(model, marginals).items():
        reranker = DualReranker(model.nlu, backward, marginal, margin=RERANK_MARGIN)
        scored_validation_beams = reranker.score_candidates(validation_texts, validation_beams)
        settings = fit_nlu_reranking_settings(
            name, validation_rows, scored_validation_beams, "frame_accuracy", baseline_score=0
        )
        scored_beams = reranker.score_candidates(texts, beams)
        reranked_beams = [scored_beam.rerank(settings.alpha, settings.beta) for scored_beam in scored_beams]
        weights = f"{settings.alpha}, {settings.beta} ({settings.reranked_score:.1f})"
        print_variant(name, weights, compute_statistics(rows, reranked_beams), greedy_statistics)
    # The margin applies to the forward score, so every variant rescores the same candidates.
    print_reranking_coverage(rows, scored_beams)


def predict_with_each_confidence(model, texts):
    """Return the best candidate of each text, for each definition of its score."""
    inference = build_reranked_nlu_inference(model, InferenceOptions(alpha=model.tuned_settings.nlu.alpha))
    reranker = inference.reranker
    beams = model.nlu.propose(texts, inference.search_options)
    scored_beams = reranker.score_candidates(texts, beams)
    reranked_beams = [scored_beam.rerank(reranker.alpha, reranker.beta) for scored_beam in scored_beams]

    forward_scored_candidates = []
    for beam, reranked_beam in zip(beams, reranked_beams, strict=True):
        best_frame = reranked_beam[0].target
        forward_scored_candidates.append(next(candidate for candidate in beam if candidate.target is best_frame))
    calibration = model.tuned_settings.calibrations["reranked"]
    calibrated_parser = build_calibrated_parser(model, model.nlu, calibration)
    calibrated_beams = calibrated_parser.calibrate(texts, reranked_beams)
    return {
        "forward probability, beam search": [beam[0] for beam in beams],
        "forward probability, reranked": forward_scored_candidates,
        "calibrated, reranked (the default)": [beam[0] for beam in calibrated_beams],
    }


def get_slot_confidences(rows, candidates):
    """Return the confidence of every predicted slot, and whether it is correct."""
    confidences = []
    is_correct = []
    for row, candidate in zip(rows, candidates, strict=True):
        _, spurious_slots = find_slot_errors(row.frame, candidate.target)
        for slot, score in zip(candidate.target.slots, candidate.slot_scores, strict=True):
            confidences.append(math.exp(score))
            is_correct.append(all(slot is not spurious_slot for spurious_slot in spurious_slots))
    return confidences, is_correct


def report_confidence(model, rows, out_of_scope_texts):
    texts = [row.text for row in rows] + out_of_scope_texts
    is_in_scope = np.arange(len(texts)) < len(rows)
    print_table_header(
        "Confidence", "Calibration error", "AUROC, own errors", "AUROC, out of scope", "Slots: error", "Slots: AUROC"
    )
    for name, candidates in predict_with_each_confidence(model, texts).items():
        all_confidences = np.exp([candidate.score for candidate in candidates])
        confidences = all_confidences[is_in_scope]
        predictions = candidates[: len(rows)]
        is_correct = np.array(
            [prediction.target.matches(row.frame) for prediction, row in zip(predictions, rows, strict=True)]
        )
        slot_confidences, is_slot_correct = get_slot_confidences(rows, predictions)
        scores = [
            compute_calibration_error(confidences, is_correct),
            compute_auroc(confidences, is_correct),
            compute_auroc(all_confidences, is_in_scope),
            compute_calibration_error(slot_confidences, is_slot_correct),
            compute_auroc(slot_confidences, is_slot_correct),
        ]
        print_table_row(name, *(format_score(score, 3) for score in scores))

    # The threshold applies to the last confidence, which is the calibrated one.
    confidences_by_group = {
        "correct parses": confidences[is_correct],
        "wrong parses": confidences[~is_correct],
        "out-of-scope queries": all_confidences[~is_in_scope],
    }
    print_rejection_rates(model.tuned_settings.threshold, confidences_by_group)


def print_rejection_rates(threshold, confidences_by_group):
    if threshold is None:
        print("\nThe model has no suggested threshold.")
        return
    rates = []
    for group, confidences in confidences_by_group.items():
        if len(confidences) > 0:
            rates.append(f"{np.mean(confidences < threshold.value):.1%} of {group}")
    print(f"\nThe suggested threshold, {threshold.value}, rejects {', '.join(rates)}.")


def load_frame_marginals(model, directory):
    """Return the frame marginals to compare with the frame counts: those in `directory`, and the model's own."""
    marginals = {}
    if directory is not None:
        for path in sorted(directory.iterdir()):
            marginal = load_marginal(str(path))
            if marginal.target_type == "frame" and marginal.component_name != "frame_counts":
                marginals[marginal.component_name] = marginal
    if "own_frame" in model.marginals:
        marginals["own_frame"] = model.marginals["own_frame"]
    return marginals


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--marginals", type=Path, help="the output directory of recipes/train_marginals.py")
    parser.add_argument("--out_of_scope", type=Path, help="a text file with one query a line")
    args = parser.parse_args(argv)
    model = load_model(args.model)
    splits = make_splits(load_data(args.data))
    out_of_scope_texts = [] if args.out_of_scope is None else args.out_of_scope.read_text().splitlines()
    report_ablation(model, splits["validation"], splits[args.split], load_frame_marginals(model, args.marginals))
    report_confidence(model, splits[args.split], out_of_scope_texts)


if __name__ == "__main__":
    main()
