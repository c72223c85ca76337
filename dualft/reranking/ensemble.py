"""`ParserEnsemble`: combines the parser of a causal LM with the encoder tagger."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dualft.frames import Frame
from dualft.protocols import Candidate, Conditional, SearchOptions
from dualft.reranking.scorers import flatten_to_pairs, score_without_grad, sort_by_score

if TYPE_CHECKING:
    from torch import Tensor

_TAGGER_WEIGHT = 0.6
# The tagger's search is cheap, so it has this width for any `num_beams`, and this margin when `num_beams` is 1.
_TAGGER_NUM_BEAMS = 10
_TAGGER_MARGIN = 4.0

type Parses = list[Candidate[Frame]]
type ScoreTable = dict[tuple[str, Frame], float]


class ParserEnsemble:
    """Ranks the union of two beams by (1 - w) * log P_parser + w * log P_tagger.

    The scores of a source are normalized so that their total probability is the mean of the two beams' totals.

    Args:
        parser: The parser of the causal LM. It is the expensive model, so it does not score frames that the tagger
            puts outside the search margin, except for its own best frame.
        tagger: The parser of the encoder tagger. It is not used if `SearchOptions.checked` is False.
    """

    def __init__(self, parser: Conditional[str, Frame], tagger: Conditional[str, Frame]) -> None:
        self.parser = parser
        self.tagger = tagger

    def check(self, source: str) -> None:
        self.parser.check(source)

    def score(self, pairs: Sequence[tuple[str, Frame]]) -> Tensor:
        return self.parser.score(pairs).lerp(self.tagger.score(pairs), _TAGGER_WEIGHT)

    def propose(self, sources: Sequence[str], options: SearchOptions) -> list[Parses]:
        parser_beams = self.parser.propose(sources, options)
        if not options.checked:
            return parser_beams
        margin = options.margin if options.num_beams > 1 else _TAGGER_MARGIN
        tagger_beams = self.tagger.propose(sources, replace(options, num_beams=_TAGGER_NUM_BEAMS, margin=margin))
        tagger_scores = self._compute_tagger_scores(sources, parser_beams, tagger_beams)

        pools = []
        for text, parser_beam, tagger_beam in zip(sources, parser_beams, tagger_beams, strict=True):
            pools.append(_merge_beams(text, parser_beam, tagger_beam, tagger_scores, margin))
        # Normalization fixes the score of a pool's only frame, so the parser does not have to score it.
        pairs = flatten_to_pairs(sources, [pool if len(pool) > 1 else [] for pool in pools])
        parser_scores = dict(zip(pairs, score_without_grad(self.parser, pairs), strict=True))

        results = []
        for text, pool, parser_beam, tagger_beam in zip(sources, pools, parser_beams, tagger_beams, strict=True):
            pool_pairs = [(text, candidate.target) for candidate in pool]
            score_terms = np.array([(parser_scores.get(pair, 0), tagger_scores[pair]) for pair in pool_pairs])
            scores = score_terms @ (1 - _TAGGER_WEIGHT, _TAGGER_WEIGHT)
            beam_scores = [candidate.score for candidate in (*parser_beam, *tagger_beam)]
            log_mean_total = np.logaddexp.reduce(beam_scores) - np.log(2)
            scores += log_mean_total - np.logaddexp.reduce(scores)
            rescored = [replace(candidate, score=score) for candidate, score in zip(pool, scores.tolist(), strict=True)]
            results.append(sort_by_score(rescored)[: options.num_beams])
        return results

    def _compute_tagger_scores(
        self, texts: Sequence[str], parser_beams: Sequence[Parses], tagger_beams: Sequence[Parses]
    ) -> ScoreTable:
        """Return the tagger's score of every frame in either beam, reusing the scores of its own search."""
        scores: ScoreTable = {}
        for text, beam in zip(texts, tagger_beams, strict=True):
            for candidate in beam:
                scores[text, candidate.target] = candidate.score
        unscored_pairs = [pair for pair in flatten_to_pairs(texts, parser_beams) if pair not in scores]
        scores.update(zip(unscored_pairs, score_without_grad(self.tagger, unscored_pairs), strict=True))
        return scores


def _merge_beams(
    text: str, parser_beam: Parses, tagger_beam: Parses, tagger_scores: ScoreTable, margin: float
) -> Parses:
    """Return the parser's best frame, and the frames of both beams that are within `margin` of the tagger's best."""
    # For a frame in both beams, the tagger's candidate supplies the offsets and slot scores.
    candidates = {candidate.target: candidate for candidate in (*parser_beam, *tagger_beam)}
    min_score = tagger_beam[0].score - margin
    best_parser_frame = parser_beam[0].target
    return [
        candidate
        for frame, candidate in candidates.items()
        if frame == best_parser_frame or tagger_scores[text, frame] >= min_score
    ]
