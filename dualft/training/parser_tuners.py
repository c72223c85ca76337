"""The tuners of the two kinds of parser. Each runs the networks once, and can then fit any subset of the terms."""

from collections.abc import Sequence
from dataclasses import replace

from dualft.errors import OptionError
from dualft.frames import Frame, Row
from dualft.inference.builders import build_backward_scorer, build_drafter, build_nlu_inference
from dualft.inference.cascade_builder import build_cascade
from dualft.inference.components import InferenceComponents
from dualft.inference.options import InferenceOptions
from dualft.inference.tuned_settings import RerankingSettings
from dualft.metrics.nlu import compute_nlu_statistics
from dualft.protocols import Candidate, SearchOptions
from dualft.reranking.cascade import PRIOR_MARGIN, count_within_margin
from dualft.reranking.scorers import CachedScorer
from dualft.training.cascade_tuning import MARGIN_GRID, score_all_terms, select_cascade_settings
from dualft.training.weight_search import fit_nlu_reranking_settings

# Any alpha strictly between 0 and 1 makes the builders create a reranker that computes all score terms.
PLACEHOLDER_ALPHA = 0.5

type ParseLists = Sequence[list[Candidate[Frame]]]
# The keys are those of `TunedSettings.calibrations`.
type ParsesBySearch = dict[str, ParseLists]


class RerankerTuner:
    """Fits the weights of a `DualReranker` around the parser."""

    def __init__(self, model: InferenceComponents, rows: Sequence[Row], metric: str, options: InferenceOptions) -> None:
        self._rows = rows
        self._metric = metric
        self._texts = [row.text for row in rows]
        self._options = replace(options, alpha=PLACEHOLDER_ALPHA)
        self._generator = None if model.nlg is None else CachedScorer(model.nlg)
        parser = build_drafter(model, options)
        self._greedy_parses = parser.propose(self._texts, SearchOptions(checked=not options.unchecked))
        self._baseline_score = _compute_metric(rows, self._greedy_parses, metric)
        self._beams = self._greedy_parses
        if build_backward_scorer(model, "nlu") is not None:
            self._beams = parser.propose(self._texts, build_nlu_inference(model, self._options).search_options)

    def fit_weights(self, model: InferenceComponents) -> tuple[RerankingSettings, ParsesBySearch]:
        """Return the settings for the scorers that `model` has, and the parses of each search."""
        model = replace(model, nlg=self._generator)
        settings = model.tuned_settings.nlu
        if build_backward_scorer(model, "nlu") is None:
            return settings, {"plain": self._greedy_parses}
        reranker = build_nlu_inference(model, self._options).reranker
        assert reranker is not None
        all_scored = reranker.score_candidates(self._texts, self._beams)
        settings = fit_nlu_reranking_settings(
            settings.marginal, self._rows, all_scored, self._metric, self._baseline_score, model.has_tagger
        )
        reranked_parses = [scored.rerank(settings.alpha, settings.beta) for scored in all_scored]
        return settings, {"plain": self._greedy_parses, "reranked": reranked_parses}


class CascadeTuner:
    """Fits the margin and the weights of a `CascadeParser`. Nothing is decoded."""

    def __init__(self, model: InferenceComponents, rows: Sequence[Row], metric: str, options: InferenceOptions) -> None:
        self._rows = rows
        self._metric = metric
        self._options = options
        self._drafter = build_drafter(model, options)
        cascade = replace(build_cascade(model, self._drafter, options), margin=max(MARGIN_GRID))
        search_options = SearchOptions(batch_size=options.batch_size, margin=cascade.margin)
        self._all_scored = score_all_terms(cascade, [row.text for row in rows], search_options)
        self._best_drafts = [scored.drafts[:1] for scored in self._all_scored]
        _compute_metric(rows, self._best_drafts, metric)

    def fit_weights(self, model: InferenceComponents) -> tuple[RerankingSettings, ParsesBySearch]:
        """Return the settings for the scorers that `model` has, and the parses of each search."""
        cascade = build_cascade(model, self._drafter, self._options)
        marginal = model.tuned_settings.nlu.marginal
        settings = select_cascade_settings(cascade, marginal, self._rows, self._all_scored, self._metric)
        tuned = settings.cascade
        assert tuned is not None
        term_weights = cascade.compute_term_weights(settings.get_cascade_weights())
        # If rescoring is off, its calibration is for a caller who enables it.
        margin = tuned.margin if settings.rerank else PRIOR_MARGIN
        reranked_parses = []
        for scored in self._all_scored:
            # At inference, the drafter's search is pruned at the margin.
            pruned = replace(scored, drafts=scored.drafts[: count_within_margin(scored.drafts, margin)])
            reranked_parses.append(pruned.rerank(term_weights, margin))
        return settings, {"plain": self._best_drafts, "reranked": reranked_parses}


def _compute_metric(rows: Sequence[Row], parses: ParseLists, metric: str) -> float:
    """Return `metric` for the best of `parses`, or raise `OptionError` if it is undefined for `rows`."""
    best_frames = [candidates[0].target for candidates in parses]
    score = compute_nlu_statistics([row.frame for row in rows], best_frames).compute_scores()[metric]
    if score is None:
        raise OptionError(f"the metric {metric} does not apply to these rows. Choose another with --metric.")
    return score
