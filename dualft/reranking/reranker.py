"""`DualReranker`: dual inference, which reranks candidates with the opposite direction (thesis, chapter 7)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dualft.errors import FrameSyntaxError, InputError
from dualft.frames import Frame
from dualft.protocols import Candidate, Conditional, Scorer, SearchOptions
from dualft.reranking.option_checks import validate_fraction, validate_number, validate_search_options
from dualft.reranking.scorers import flatten_to_pairs, score_without_grad, sort_by_score

if TYPE_CHECKING:
    from torch import Tensor


def compute_dual_score(alpha: Any, beta: Any, forward: Any, backward: Any, marginal: Any) -> Any:
    """Return alpha * forward + (1 - alpha) * (backward + beta * marginal), for numbers, arrays or tensors.

    `forward` is log P(y|x), `backward` is log P(x|y), and `marginal` is log P(y) - log P(x).
    """
    return alpha * forward + (1 - alpha) * (backward + beta * marginal)


@dataclass(frozen=True)
class ScoredCandidates[Target]:
    """The candidates of one source with their score terms, so that any weights can be applied without a model call.

    Args:
        candidates: All candidates, by descending forward score.
        score_terms: The forward, backward and marginal log-probabilities of the leading candidates, which are the
            only ones that are reranked. Shape (3, num_rescored).
    """

    candidates: Sequence[Candidate[Target]]
    score_terms: np.ndarray

    @property
    def rescored_candidates(self) -> Sequence[Candidate[Target]]:
        return self.candidates[: self.score_terms.shape[1]]

    def rerank(self, alpha: float, beta: float) -> list[Candidate[Target]]:
        """Redistribute the total forward probability of the rescored candidates by the softmax of their dual scores."""
        num_rescored = len(self.rescored_candidates)
        if num_rescored == 1:
            return list(self.candidates)
        scores = compute_dual_score(alpha, beta, *self.score_terms)
        forward_scores = self.score_terms[0]
        scores += np.logaddexp.reduce(forward_scores) - np.logaddexp.reduce(scores)
        reranked = [
            replace(candidate, score=score)
            for candidate, score in zip(self.rescored_candidates, scores.tolist(), strict=True)
        ]
        return sort_by_score([*reranked, *self.candidates[num_rescored:]])


class DualReranker[Source, Target]:
    """Ranks the targets y of a source x, for NLU or NLG, by the dual score:

        alpha * log P(y|x) + (1 - alpha) * (log P(x|y) + beta * log P(y) - beta * log P(x))

    Each model is a `Scorer`: an object whose `score(pairs)` returns one log-probability per (source, target) pair.
    A model that is None contributes 0.

    Args:
        forward: The model of P(y|x). If it is a `Conditional`, the reranker is one too and supports `propose`.
        backward: The model of P(x|y).
        marginal: The model of P(y).
        source_marginal: The model of P(x). It changes the scores, but not the ranking.
        alpha: The weight of the forward model, from 0 to 1.
        beta: The weight of the marginals, from 0 to 1.
        margin: In `propose`, only candidates within this log-probability of the best one are rescored.

    Raises:
        OptionError: `alpha`, `beta` or `margin` is out of range.

    Example:
        >>> model = load_model("out/atis")
        >>> reranker = DualReranker(model.nlu, model.nlg, model.marginals["frame_counts"], alpha=0.6, beta=0.7)
        >>> frames = ["[atis_flight; fromloc.city_name: denver;]", "[atis_flight; toloc.city_name: denver;]"]
        >>> (ranked,) = reranker.rerank(["fly to denver"], [frames])
        >>> best_frame = ranked[0].target
    """

    def __init__(
        self,
        forward: Scorer[Source, Target],
        backward: Scorer[Target, Source] | None,
        marginal: Scorer[Source, Target] | None = None,
        source_marginal: Scorer[Target, Source] | None = None,
        *,
        alpha: float = 0.5,
        beta: float = 0.5,
        margin: float = math.inf,
    ) -> None:
        # Only `check` and `propose` require more than a Scorer.
        self.forward = cast("Conditional[Source, Target]", forward)
        self.backward = backward
        self.marginal = marginal
        self.source_marginal = source_marginal
        self.alpha = validate_fraction("alpha", alpha)
        self.beta = validate_fraction("beta", beta)
        self.margin = validate_number("margin", margin, 0, math.inf)

    def check(self, source: Source) -> None:
        """Raise `InputError` if the forward model does not accept `source`."""
        self.forward.check(source)

    def score(self, pairs: Sequence[tuple[Source, Target]]) -> Tensor:
        """Return the differentiable dual score of each (source, target) pair, on the CPU."""
        reversed_pairs = [(target, source) for source, target in pairs]
        marginal_scores = _score_on_cpu(self.marginal, pairs) - _score_on_cpu(self.source_marginal, reversed_pairs)
        forward_scores = _score_on_cpu(self.forward, pairs)
        backward_scores = _score_on_cpu(self.backward, reversed_pairs)
        return compute_dual_score(self.alpha, self.beta, forward_scores, backward_scores, marginal_scores)

    def rerank(
        self, sources: Sequence[Source], candidates: Sequence[Iterable[Target | Candidate[Target] | str]]
    ) -> list[list[Candidate[Target]]]:
        """Rank candidates that the caller supplies.

        Args:
            sources: Utterances or `Frame` objects.
            candidates: One list for each source. The candidates of an utterance may be frames in text notation.
                Duplicates and malformed frames are dropped.

        Returns:
            The candidates of each source with their dual scores, best first.

        Raises:
            InputError: `sources` and `candidates` differ in length or have the wrong types.
        """
        if isinstance(sources, str | Frame):
            raise InputError(f"`sources` must be a list, but has type {type(sources).__name__}. Pass `[source]`.")
        if len(sources) != len(candidates):
            raise InputError(
                f"`candidates` must contain one list per source, but got {len(candidates)} for {len(sources)} sources."
            )
        target_lists = []
        pairs: list[tuple[Source, Target]] = []
        for source, source_candidates in zip(sources, candidates, strict=True):
            targets = _convert_to_targets(source, source_candidates)
            target_lists.append(targets)
            pairs.extend((source, target) for target in targets)

        scores = iter(score_without_grad(self, pairs).tolist())
        rankings = []
        for targets in target_lists:
            rankings.append(sort_by_score(Candidate(target, next(scores)) for target in targets))
        return rankings

    def propose(self, sources: Sequence[Source], options: SearchOptions) -> list[list[Candidate[Target]]]:
        """Search with the forward model, and rerank its candidates.

        Args:
            sources: Utterances or `Frame` objects.
            options: The options of the forward model's search.

        Returns:
            The candidates of each source, best first. Their scores are log-probabilities with the same total as the
            forward model's.
        """
        beams = self.forward.propose(sources, validate_search_options(options))
        return [scored.rerank(self.alpha, self.beta) for scored in self.score_candidates(sources, beams)]

    def score_candidates(
        self, sources: Sequence[Source], beams: Sequence[Sequence[Candidate[Target]]]
    ) -> list[ScoredCandidates[Target]]:
        """Compute the score terms of the forward model's `beams`, in one batch.

        If only one candidate of a source is within `margin`, no model is called for it and its other terms are 0.
        """
        sorted_beams = [sort_by_score(beam) for beam in beams]
        leading_beams = [self._select_within_margin(beam) for beam in sorted_beams]
        pairs = flatten_to_pairs(sources, [leading if len(leading) > 1 else [] for leading in leading_beams])
        backward_scores = score_without_grad(self.backward, [(target, source) for source, target in pairs])
        marginal_scores = score_without_grad(self.marginal, pairs)

        results = []
        start = 0
        for beam, leading in zip(sorted_beams, leading_beams, strict=True):
            score_terms = np.zeros((3, len(leading)))
            score_terms[0] = [candidate.score for candidate in leading]
            if len(leading) > 1:
                end = start + len(leading)
                score_terms[1] = backward_scores[start:end] + [candidate.rule_bonus for candidate in leading]
                score_terms[2] = marginal_scores[start:end]
                start = end
            results.append(ScoredCandidates(beam, score_terms))
        return results

    def _select_within_margin(self, sorted_beam: list[Candidate[Target]]) -> list[Candidate[Target]]:
        return [candidate for candidate in sorted_beam if candidate.score >= sorted_beam[0].score - self.margin]


def _score_on_cpu[Source, Target](
    scorer: Scorer[Source, Target] | None, pairs: Sequence[tuple[Source, Target]]
) -> Tensor | int:
    if scorer is None:
        return 0
    return scorer.score(pairs).cpu()


def _parse_frame_or_none(text: str) -> Frame | None:
    try:
        return Frame.parse(text)
    except FrameSyntaxError:
        return None


def _convert_to_targets(source: object, candidates: Iterable[object]) -> list[Any]:
    """Return the distinct, well-formed targets in `candidates`: sentences for a frame, or frames for an utterance."""
    if isinstance(candidates, str | Frame):
        raise InputError(
            f"`candidates` must contain one list per source, but contains type {type(candidates).__name__}."
        )
    if not isinstance(source, str | Frame):
        raise InputError(f"`sources` must contain strings or Frames, but contains type {type(source).__name__}.")

    allowed_types = (str,) if isinstance(source, Frame) else (str, Frame)
    targets = []
    for candidate in candidates:
        target = candidate.target if isinstance(candidate, Candidate) else candidate
        if not isinstance(target, allowed_types):
            raise InputError(
                f"`candidates` contains type {type(target).__name__} for a source of type {type(source).__name__}. "
                "Pass strings for a Frame, and Frames or frame strings for an utterance."
            )
        if isinstance(source, str) and isinstance(target, str):
            target = _parse_frame_or_none(target)
        if target is not None:
            targets.append(target)

    if not targets and isinstance(source, str) and _parse_frame_or_none(source) is not None:
        raise InputError(
            f"the source {source!r} is a string, so it is treated as an utterance. "
            "To rank the sentences of a frame, pass `Frame.parse(source)`."
        )
    return list(dict.fromkeys(targets))
