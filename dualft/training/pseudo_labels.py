"""Pseudo-labeling: parse unlabeled utterances into training rows, for self-training and distillation."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from itertools import batched

from dualft.distributed import SINGLE_PROCESS, DistributedContext
from dualft.errors import CheckpointError
from dualft.frames import Frame, Row
from dualft.inference.builders import build_calibrated_parser, build_nlu_inference, build_reranked_nlu_inference
from dualft.inference.components import InferenceModel
from dualft.inference.options import InferenceOptions
from dualft.inference.rule_parser import apply_rules
from dualft.protocols import Candidate, get_validation_error
from dualft.reranking.reranker import compute_dual_score

logger = logging.getLogger(__name__)

_MIN_STRICT_CONFIDENCE = 0.3
_MIN_IN_SCOPE_CONFIDENCE = 0.03
# Backward scores within this many nats are tied. A tagger drafts variants that those scores hardly distinguish, such
# as a value with and without the period after it, and the noise between them is no evidence against the best parse.
_BACKWARD_TIE_TOLERANCE = 0.1
_LABELING_BATCH_SIZE = 1024


def generate_pseudo_labels(
    model: InferenceModel,
    texts: Sequence[str],
    strict: bool = True,
    distributed_context: DistributedContext = SINGLE_PROCESS,
) -> list[Row]:
    """Parse unlabeled utterances into training rows.

    Args:
        model: A tuned model.
        texts: The utterances. Those that the model refuses as input are skipped.
        strict: Whether to keep only the confident parses that the generation direction confirms. Otherwise, only
            the utterances that are clearly out of scope are dropped.
        distributed_context: The processes among which the utterances are divided.

    Returns:
        The kept rows, marked as generated.

    Raises:
        CheckpointError: If the model has no tuned parser.
    """
    if model.nlu is None or "reranked" not in model.tuned_settings.calibrations:
        raise CheckpointError("labeling utterances requires a tuned parser: see `dualft tune`")
    predict_frames = partial(_predict_confirmed_frames if strict else _predict_in_scope_frames, model)
    rows = []
    parsed_count = 0
    for batch in batched(texts, _LABELING_BATCH_SIZE):
        valid_texts = [text for text in batch if not get_validation_error(model.nlu, text)]
        frames = distributed_context.map_and_gather(lambda shard: predict_frames(shard) if shard else [], valid_texts)
        for text, frame in zip(valid_texts, frames, strict=True):
            if frame is not None and (model.nlg is None or not get_validation_error(model.nlg, frame)):
                rows.append(Row(text, frame, generated=True))
        parsed_count += len(batch)
        logger.info("Parsed %d of %d unlabeled utterances, and kept %d.", parsed_count, len(texts), len(rows))
    return rows


def _predict_in_scope_frames(model: InferenceModel, texts: Sequence[str]) -> list[Frame | None]:
    best_parses = [candidates[0] for candidates in build_nlu_inference(model, InferenceOptions())(texts)]
    return [
        parse.target if _get_label_confidence(model, parse) >= _MIN_IN_SCOPE_CONFIDENCE else None
        for parse in best_parses
    ]


def _get_label_confidence(model: InferenceModel, parse: Candidate[Frame]) -> float:
    """Return the confidence of `parse` as a label. The more certain an off-topic intent, the lower its frame's."""
    detector = model.tuned_settings.scope_detector
    intent = parse.target.intent
    if detector is not None and intent in detector.out_of_scope_intents:
        return parse.intent_confidences[intent]
    return math.exp(parse.score)


def _predict_confirmed_frames(model: InferenceModel, texts: Sequence[str]) -> list[Frame | None]:
    """Return each text's frame if it is confident, and ranks or ties first by P(utterance | frame) P(frame) alone."""
    options = InferenceOptions(alpha=model.tuned_settings.nlu.alpha)
    inference = build_reranked_nlu_inference(model, options)
    reranker = inference.reranker
    assert reranker is not None and model.nlu is not None
    beams = apply_rules(model.nlu, model.schema, options).propose(texts, inference.search_options)
    scored_candidates = reranker.score_candidates(texts, beams)
    reranked_parses = [scored.rerank(reranker.alpha, reranker.beta) for scored in scored_candidates]
    calibration = model.tuned_settings.calibrations["reranked"]
    parser = build_calibrated_parser(model, model.nlu, calibration)

    frames: list[Frame | None] = []
    for scored, candidates in zip(scored_candidates, parser.calibrate(texts, reranked_parses), strict=True):
        best_parse = candidates[0]
        backward_scores = compute_dual_score(0, reranker.beta, *scored.score_terms)
        min_score = backward_scores.max() - _BACKWARD_TIE_TOLERANCE
        is_confirmed = any(
            candidate.target == best_parse.target and score >= min_score
            for candidate, score in zip(scored.rescored_candidates, backward_scores, strict=True)
        )
        is_confident = _get_label_confidence(model, best_parse) >= _MIN_STRICT_CONFIDENCE
        frames.append(best_parse.target if is_confident and is_confirmed else None)
    return frames
