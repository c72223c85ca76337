"""Detection of mislabeled rows, by comparing the dual score of each row's frame with those of alternative frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualft.frames import Frame, Row, Schema
from dualft.frames.faithfulness import align_frame_to_text
from dualft.frames.schema import collect_label_names
from dualft.inference.tuned_settings import DEFAULT_RERANKING_WEIGHT
from dualft.metrics.nlu import find_slot_errors
from dualft.protocols import Candidate, Scorer, SearchOptions, get_validation_error
from dualft.reranking.reranker import compute_dual_score
from dualft.reranking.scorers import MeanScorer, score_without_grad

if TYPE_CHECKING:
    from dualft.checkpoint.modeling_dual import DualModel

# The issue score at which an alternative frame ties with the labeled frame.
MISLABELED_SCORE_THRESHOLD = 0.5
# The out-of-fold model proposes several frames, so that even a confident label has an alternative to compare with.
_OUT_OF_FOLD_NUM_BEAMS = 4
# The log-probability margin that maps to an issue score of 0.75.
_MARGIN_SCALE = 5.0


@dataclass(frozen=True)
class LabelIssue:
    """The audit result for one row.

    Args:
        index: The index of the row in the audited data.
        row: The row, with its labeled frame.
        score: A ranking score from 0 to 1, not a probability. Above 0.5, `suggested` explains the utterance
            better than the labeled frame does.
        suggested: The best alternative frame if `score` is above 0.5, and the labeled frame otherwise.
        reason: How the suggested frame differs from the labeled one, or why there is no suggestion.
    """

    index: int
    row: Row
    score: float
    suggested: Frame
    reason: str

    @property
    def is_likely_mislabeled(self) -> bool:
        return self.score > MISLABELED_SCORE_THRESHOLD

    def to_dict(self) -> dict[str, Any]:
        """Serialize as one output line of `dualft audit`."""
        return {
            "index": self.index,
            "score": round(self.score, 6),
            "text": self.row.text,
            "frame": str(self.row.frame),
            "suggested": str(self.suggested),
            "reason": self.reason,
            "suggested_row": Row(self.row.text, self.suggested).to_dict(),
            "origin": self.row.origin,
        }


def _describe_differences(labeled_frame: Frame, suggested_frame: Frame) -> list[str]:
    """Describe each error of `labeled_frame`, assuming that `suggested_frame` is correct."""
    differences = []
    if labeled_frame.intent != suggested_frame.intent:
        differences.append(f"the intent reads as {suggested_frame.intent}, not {labeled_frame.intent}")

    removed_slots, added_slots = find_slot_errors(labeled_frame, suggested_frame)
    for slot in removed_slots:
        same_value_slots = [added_slot for added_slot in added_slots if added_slot.value == slot.value]
        same_label_slots = [added_slot for added_slot in added_slots if added_slot.label == slot.label]
        if same_value_slots:
            differences.append(f"{slot.value!r} reads as {same_value_slots[0].label}, not {slot.label}")
            added_slots.remove(same_value_slots[0])
        elif same_label_slots:
            differences.append(f"{slot.label} reads as {same_label_slots[0].value!r}, not {slot.value!r}")
            added_slots.remove(same_label_slots[0])
        else:
            differences.append(f"the text does not say {slot}")
    differences.extend(f"the label lacks {slot}" for slot in added_slots)
    return differences


def _describe_agreement(nlu_margin: float, nlg_margin: float) -> str:
    """Name the directions that prefer the suggested frame. At least one margin is positive."""
    if nlu_margin > 0 and nlg_margin > 0:
        return "both directions agree"
    return "by understanding alone" if nlu_margin > 0 else "by generation alone"


def _build_label_issue(index: int, row: Row, frames: Sequence[Frame], score_terms: np.ndarray) -> LabelIssue:
    """Compare the labeled frame, `frames[0]`, with the best other frame. `score_terms` has shape [3, len(frames)]."""
    if len(frames) == 1:
        return LabelIssue(index, row, 0.0, row.frame, "no other frame is possible")

    # A margin is the difference in log-probability from the labeled frame.
    forward_margins, backward_margins, marginal_margins = score_terms - score_terms[:, :1]
    alpha = DEFAULT_RERANKING_WEIGHT
    beta = DEFAULT_RERANKING_WEIGHT
    dual_margins = compute_dual_score(alpha, beta, forward_margins, backward_margins, marginal_margins)
    best_index = 1 + int(dual_margins[1:].argmax())
    best_margin = float(dual_margins[best_index])
    # The softsign function maps the margin to (0, 1), and a margin of 0 to 0.5.
    score = 0.5 + 0.5 * best_margin / (abs(best_margin) + _MARGIN_SCALE)
    if score <= MISLABELED_SCORE_THRESHOLD:
        return LabelIssue(index, row, score, row.frame, "no frame explains the text better")

    suggested_frame = frames[best_index]
    differences = "; ".join(_describe_differences(row.frame, suggested_frame))
    agreement = _describe_agreement(
        nlu_margin=forward_margins[best_index],
        nlg_margin=backward_margins[best_index] + beta * marginal_margins[best_index],
    )
    return LabelIssue(index, row, score, suggested_frame, f"{differences} ({agreement})")


def _compute_mean_scores[Source, Target](
    scorers: Sequence[Scorer[Source, Target] | None], pairs: Sequence[tuple[Source, Target]]
) -> np.ndarray:
    """Average the log-probabilities of the distinct `scorers` that are not `None`. Without any, return zeros."""
    distinct_scorers = [scorer for scorer in dict.fromkeys(scorers) if scorer is not None]
    mean_scorer = MeanScorer(*distinct_scorers) if distinct_scorers else None
    return score_without_grad(mean_scorer, pairs)


def _compute_score_terms(
    model: DualModel, out_of_fold_model: DualModel, pairs: Sequence[tuple[str, Frame]]
) -> np.ndarray:
    """Return log P(frame | text), log P(text | frame) and log P(frame) of each pair, with shape [3, len(pairs)]."""
    count_models = out_of_fold_model.marginals
    reversed_pairs = [(frame, text) for text, frame in pairs]
    # A frame raises P(text | frame) by copying spans of the text, and the marginal offsets that gain. Closed-set slots
    # copy nothing, so they are excluded from the marginal.
    span_only_pairs = []
    for text, frame in pairs:
        span_slots = [slot for slot in frame.slots if model.schema.is_span(slot)]
        span_only_pairs.append((text, Frame(frame.intent, span_slots)))

    forward_scores = _compute_mean_scores([model.nlu, out_of_fold_model.nlu], pairs)
    backward_scores = _compute_mean_scores([model.nlg, count_models.get("template_counts")], reversed_pairs)
    marginal_scores = _compute_mean_scores([count_models.get("frame_counts")], span_only_pairs)
    return np.stack([forward_scores, backward_scores, marginal_scores])


def _get_skip_reason(model: DualModel, out_of_fold_model: DualModel, row: Row) -> str | None:
    """Return why `row` cannot be audited, or `None` if it can."""
    for parser in (model.nlu, out_of_fold_model.nlu):
        assert parser is not None
        error = get_validation_error(parser, row.text)
        if error is not None:
            return error
    if collect_label_names([row.frame]) & model.generation_only_labels:
        return "the parser was not trained on these labels"
    return None


def _collect_candidate_frames(schema: Schema, row: Row, candidates: Sequence[Candidate[Frame]]) -> list[Frame]:
    """Return the labeled frame, aligned to the utterance, followed by the distinct candidates that differ from it."""
    labeled_frame = align_frame_to_text(schema, row.frame, row.text)
    alternative_frames = [
        candidate.target
        for candidate in candidates
        if not candidate.target.matches(labeled_frame) and not candidate.target.matches(row.frame)
    ]
    return [labeled_frame, *dict.fromkeys(alternative_frames)]


def find_label_issues(model: DualModel, out_of_fold_model: DualModel, rows: Mapping[int, Row]) -> list[LabelIssue]:
    """Score how likely each row is to be mislabeled.

    Both models propose and score frames. Count models memorize their training rows, so only those of
    `out_of_fold_model` are used.

    Args:
        model: The model under audit. It must have a parser.
        out_of_fold_model: A model with a parser that was not trained on `rows`. It can be `model` itself.
        rows: The rows to audit, by their index in the data.

    Returns:
        One `LabelIssue` for each row, in no particular order. A row that cannot be audited scores 0, and a row with a
        label that is not in the schema scores 1.
    """
    assert model.nlu is not None and out_of_fold_model.nlu is not None
    issues = []
    auditable_rows = {}
    for index, row in rows.items():
        skip_reason = _get_skip_reason(model, out_of_fold_model, row)
        if skip_reason is None:
            auditable_rows[index] = row
        else:
            issues.append(LabelIssue(index, row, 0.0, row.frame, f"not checked: {skip_reason}"))

    texts = [row.text for row in auditable_rows.values()]
    out_of_fold_beams = out_of_fold_model.nlu.propose(texts, SearchOptions(num_beams=_OUT_OF_FOLD_NUM_BEAMS))
    model_beams = out_of_fold_beams if out_of_fold_model is model else model.nlu.propose(texts, SearchOptions())

    frames_by_index = {}
    pairs: list[tuple[str, Frame]] = []
    for index, model_beam, out_of_fold_beam in zip(auditable_rows, model_beams, out_of_fold_beams, strict=True):
        row = rows[index]
        schema_error = get_validation_error(model.schema, row.frame)
        if schema_error is not None:
            issues.append(LabelIssue(index, row, 1.0, model_beam[0].target, schema_error))
            continue
        frames = _collect_candidate_frames(model.schema, row, [*model_beam, *out_of_fold_beam])
        frames_by_index[index] = frames
        pairs.extend((row.text, frame) for frame in frames)

    score_terms = _compute_score_terms(model, out_of_fold_model, pairs)
    start = 0
    for index, frames in frames_by_index.items():
        end = start + len(frames)
        issues.append(_build_label_issue(index, rows[index], frames, score_terms[:, start:end]))
        start = end
    return issues
