"""The selection of a cascade's margin and weights, by arithmetic on score terms that are computed once."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from dualft.frames import Row
from dualft.inference.tuned_settings import WEIGHT_GRID, CascadeSettings, RerankingSettings
from dualft.metrics.nlu import compute_nlu_statistics
from dualft.protocols import SearchOptions
from dualft.reranking.cascade import (
    CAUSAL_TERMS,
    DRAFT_TERM,
    FORWARD_TERM,
    GENERATOR_TERM,
    NUM_TERMS,
    PRIOR_MARGIN,
    CascadeParser,
    CascadeWeights,
    ScoredDrafts,
)
from dualft.training.weight_search import build_smoothing_kernel

MARGIN_GRID = tuple(sorted({0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, PRIOR_MARGIN}))
# The axes are `uses_generator`, `tagger_weight`, `alpha` and `beta`.
_WEIGHT_GRID_SHAPE = (2, *[len(WEIGHT_GRID)] * 3)

# The next five are in rows. A verification is worth its time if at least this fraction of them corrects a frame.
FORWARD_VERIFICATION_COST = 0.03
# The backward sequences of a shortlist share no utterance prefix, so they take about twice as long.
BACKWARD_VERIFICATION_COST = 2 * FORWARD_VERIFICATION_COST
# The penalties for departing from the priors: per nat, per unit of squared distance, and for the other backward model.
MARGIN_PENALTY = 1.25
WEIGHT_PENALTY = 20.0
GENERATOR_PENALTY = 1.5
# The drafter's scores include the bonuses of the schema's rules, which validation rows rarely exercise.
MIN_DRAFT_WEIGHT = 0.25


def score_all_terms(cascade: CascadeParser, texts: Sequence[str], options: SearchOptions) -> list[ScoredDrafts]:
    """Draft the frames of `texts`, and compute every term that the model has for those within `cascade.margin`."""
    is_term_required = np.ones(NUM_TERMS, dtype=bool)
    is_term_required[GENERATOR_TERM] = cascade.has_generator
    return cascade.score_drafts(texts, cascade.propose_drafts(texts, options), is_term_required)


def compute_metric_grid(
    rows: Sequence[Row], all_scored: Sequence[ScoredDrafts], term_weights: np.ndarray, margin: float, metric: str
) -> np.ndarray:
    """Return the metric `[points]` at `margin`, for each point of `term_weights`, `[points, NUM_TERMS]`."""
    sizes = [scored.get_shortlist_size(margin) for scored in all_scored]
    reference_frames = []
    draft_frames = []
    for row, scored, size in zip(rows, all_scored, sizes, strict=True):
        reference_frames += [row.frame] * size
        draft_frames += [draft.target for draft in scored.drafts[:size]]
    statistics = compute_nlu_statistics(reference_frames, draft_frames)

    sums = np.zeros((len(term_weights), statistics.row_statistics.shape[1]))
    offset = 0
    for scored, size in zip(all_scored, sizes, strict=True):
        best_indices = 0 if size == 1 else (term_weights @ scored.score_terms[:, :size]).argmax(1)
        sums += statistics.row_statistics[offset + best_indices]
        offset += size
    return np.array([statistics.compute_from_sums(point_sums)[metric] or 0.0 for point_sums in sums.tolist()])


def count_ambiguous(all_scored: Sequence[ScoredDrafts], margin: float) -> int:
    """Count the utterances that are rescored at `margin`."""
    return sum(1 for scored in all_scored if scored.get_shortlist_size(margin) > 1)


def select_cascade_settings(
    cascade: CascadeParser, marginal: str, rows: Sequence[Row], all_scored: Sequence[ScoredDrafts], metric: str
) -> RerankingSettings:
    """Select the margin and weights with the highest utility, which is measured in rows:

        smoothed metric - cost of the verifications - penalty for the distance from the priors

    The cost selects the smallest margin and the cheapest terms that keep nearly all of the gain. The first two terms
    grow with the number of rows and the penalty does not, so few rows cannot move the settings far from the priors.
    """
    points = []
    for uses_generator, tagger_weight, alpha, beta in product((False, True), WEIGHT_GRID, WEIGHT_GRID, WEIGHT_GRID):
        points.append(CascadeWeights(tagger_weight, alpha, beta, uses_generator))
    term_weights = np.array([cascade.compute_term_weights(point) for point in points])
    verification_costs = np.where(term_weights[:, FORWARD_TERM] > 0, FORWARD_VERIFICATION_COST, 0.0)
    verification_costs += np.where(term_weights[:, GENERATOR_TERM] > 0, BACKWARD_VERIFICATION_COST, 0.0)
    penalties = np.array([_compute_weight_penalty(point) for point in points])
    penalties[term_weights[:, DRAFT_TERM] < MIN_DRAFT_WEIGHT] = np.inf

    grids = []
    utilities = []
    for margin in MARGIN_GRID:
        grid = compute_metric_grid(rows, all_scored, term_weights, margin, metric).reshape(_WEIGHT_GRID_SHAPE)
        smoothed_row_counts = _smooth_grid(grid).ravel() * len(rows) / 100
        costs = verification_costs * count_ambiguous(all_scored, margin)
        utilities.append(smoothed_row_counts - costs - penalties - MARGIN_PENALTY * abs(margin - PRIOR_MARGIN))
        grids.append(grid)
    margin_index, point_index = divmod(int(np.argmax(utilities)), len(points))

    margin = MARGIN_GRID[margin_index]
    weights = points[point_index]
    verified_count = count_ambiguous(all_scored, margin) if term_weights[point_index, CAUSAL_TERMS].any() else 0
    verified_share = round(100 * verified_count / len(rows), 3)
    alpha_beta_grid = grids[margin_index][int(weights.uses_generator), WEIGHT_GRID.index(weights.tagger_weight)]
    return RerankingSettings(
        marginal=marginal,
        alpha=weights.alpha,
        beta=weights.beta,
        rerank=margin > 0,
        metric=metric,
        row_count=len(rows),
        baseline_score=round(float(grids[0].flat[0]), 3),  # At margin 0, every point is the drafter alone.
        grid=alpha_beta_grid.round(3).tolist(),
        cascade=CascadeSettings(margin, weights.tagger_weight, weights.uses_generator, verified_share),
    )


def _compute_weight_penalty(weights: CascadeWeights) -> float:
    prior = CascadeWeights()
    squared_distance = (
        (weights.tagger_weight - prior.tagger_weight) ** 2
        + (weights.alpha - prior.alpha) ** 2
        + (weights.beta - prior.beta) ** 2
    )
    generator_penalty = 0.0 if weights.uses_generator == prior.uses_generator else GENERATOR_PENALTY
    return WEIGHT_PENALTY * squared_distance + generator_penalty


def _smooth_grid(grid: np.ndarray) -> np.ndarray:
    """Smooth the three numeric axes of `grid`, whose raw maximum is mostly noise."""
    kernel = build_smoothing_kernel()
    return np.einsum("gijk,ti,aj,bk->gtab", grid, kernel, kernel, kernel, optimize=True)
