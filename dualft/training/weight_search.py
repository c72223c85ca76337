"""The grid search for the weights of a `DualReranker`, on score terms that are computed once (thesis 7.2.4)."""

from collections.abc import Sequence

import numpy as np

from dualft.frames import Frame, Row
from dualft.inference.tuned_settings import (
    DEFAULT_ALPHA_WITH_TAGGER,
    DEFAULT_RERANKING_WEIGHT,
    WEIGHT_GRID,
    RerankingSettings,
)
from dualft.metrics.bootstrap import SufficientStatistics
from dualft.metrics.nlu import compute_nlu_statistics
from dualft.reranking.reranker import ScoredCandidates, compute_dual_score

# The standard deviation of the Gaussian kernel that smooths the grid.
_SMOOTHING_BANDWIDTH = 0.1
# A gain of at most this many rows may be due to chance.
_MIN_GAIN_ROW_COUNT = 2
# The penalty for departing from the default weights, in rows per unit of squared distance.
_DISTANCE_PENALTY = 5.0


def get_default_alpha(has_tagger: bool) -> float:
    """Return the weight of the forward model that applies without evidence from validation rows."""
    return DEFAULT_ALPHA_WITH_TAGGER if has_tagger else DEFAULT_RERANKING_WEIGHT


def build_smoothing_kernel() -> np.ndarray:
    """Return the matrix that smooths one axis of a grid over `WEIGHT_GRID`. Each row sums to 1."""
    weights = np.array(WEIGHT_GRID)
    kernel = np.exp(-0.5 * ((weights[:, None] - weights) / _SMOOTHING_BANDWIDTH) ** 2)
    return kernel / kernel.sum(1, keepdims=True)


def select_reranking_weights(
    marginal: str, metric: str, row_count: int, baseline_score: float, grid: np.ndarray, has_tagger: bool = False
) -> RerankingSettings:
    """Select alpha and beta from `grid`, the metric at each `[alpha, beta]` of `WEIGHT_GRID`.

    The maximum of the raw grid is mostly noise, so this takes the maximum of the smoothed grid. The fewer the rows,
    the closer it stays to the default weights. Reranking is enabled only if that point beats `baseline_score` or,
    for a parser with a tagger, beats it by more than `_MIN_GAIN_ROW_COUNT` rows.
    """
    weights = np.array(WEIGHT_GRID)
    points_per_row = 100 / row_count
    kernel = build_smoothing_kernel()
    alpha_distances = weights[:, None] - get_default_alpha(has_tagger)
    beta_distances = weights - DEFAULT_RERANKING_WEIGHT
    penalties = _DISTANCE_PENALTY * points_per_row * (alpha_distances**2 + beta_distances**2)
    objective = kernel @ grid @ kernel.T - penalties

    # The small constants absorb rounding errors.
    is_significant = grid > baseline_score + _MIN_GAIN_ROW_COUNT * points_per_row + 1e-3
    is_improvement = is_significant if has_tagger else grid > baseline_score + 1e-9
    # Prefer an improvement that is significant or within one row of the maximum.
    is_near_maximum = objective >= objective.max() - points_per_row
    is_preferred = is_improvement & (is_near_maximum | is_significant)
    if is_preferred.any():
        objective = np.where(is_preferred, objective, -np.inf)
    alpha_index, beta_index = np.unravel_index(objective.argmax(), grid.shape)
    return RerankingSettings(
        marginal=marginal,
        alpha=WEIGHT_GRID[alpha_index],
        beta=WEIGHT_GRID[beta_index],
        rerank=bool(is_improvement[alpha_index, beta_index]),
        metric=metric,
        row_count=row_count,
        baseline_score=round(float(baseline_score), 3),
        grid=grid.round(3).tolist(),
    )


def compute_reranking_grid[Target](
    scored_candidates: Sequence[ScoredCandidates[Target]], statistics: SufficientStatistics, metric: str
) -> np.ndarray:
    """Return the metric at each `[alpha, beta]`. `statistics` has one row per rescored candidate, in order."""
    alphas = np.array(WEIGHT_GRID)[:, None, None]
    betas = np.array(WEIGHT_GRID)[:, None]
    best_indices_by_source = []
    offset = 0
    for scored in scored_candidates:
        dual_scores = compute_dual_score(alphas, betas, *scored.score_terms)  # [alpha, beta, candidates]
        best_indices_by_source.append(offset + dual_scores.argmax(-1))
        offset += len(scored.rescored_candidates)
    best_indices = np.stack(best_indices_by_source, axis=-1)  # [alpha, beta, sources]

    grid = np.zeros(best_indices.shape[:2])
    for point in np.ndindex(grid.shape):
        sums = statistics.row_statistics[best_indices[point]].sum(0)
        grid[point] = statistics.compute_from_sums(sums.tolist())[metric] or 0.0
    return grid


def fit_nlu_reranking_settings(
    marginal: str,
    rows: Sequence[Row],
    scored_candidates: Sequence[ScoredCandidates[Frame]],
    metric: str,
    baseline_score: float,
    has_tagger: bool = False,
) -> RerankingSettings:
    """Select the parser's weights from the scored candidates of each of `rows`."""
    reference_frames = []
    candidate_frames = []
    for row, scored in zip(rows, scored_candidates, strict=True):
        for candidate in scored.rescored_candidates:
            reference_frames.append(row.frame)
            candidate_frames.append(candidate.target)
    grid = compute_reranking_grid(scored_candidates, compute_nlu_statistics(reference_frames, candidate_frames), metric)
    return select_reranking_weights(marginal, metric, len(rows), baseline_score, grid, has_tagger)
