"""The pairwise ranking loss of a discriminator: -log sigmoid(s(source, real) - s(source, distractor))."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# Targets are truncated, since a batch is padded to its longest one and longer prefixes add little training signal.
_MAX_CHARACTERS = 1500
_MAX_TRAINING_PREFIX_CHARACTERS = 400

RankingTriplet = tuple[Any, str, str]
"""A source, its real target, and a distractor."""

PrefixScoringModel = Callable[[Sequence[tuple[Any, str]]], tuple[Tensor, Tensor]]
"""Maps (source, target) pairs to the score of each target prefix, [pairs, length], and the targets' lengths."""


def compute_score_margins(
    scorer: PrefixScoringModel,
    triplets: Sequence[RankingTriplet],
    full_sequence: bool,
    max_prefix_characters: int = _MAX_CHARACTERS,
) -> tuple[Tensor, Tensor]:
    """Compute s(source, real) - s(source, distractor).

    Args:
        scorer: The discriminator.
        triplets: The examples.
        full_sequence: Whether to compare complete targets, as reranking does, which gives one position. Otherwise
            prefixes of equal length are compared, as beam search does, at each position that both targets have.
        max_prefix_characters: The length to which targets are truncated, unless `full_sequence` is set.

    Returns:
        The margins, [triplets, positions], and each triplet's number of valid positions.
    """
    max_characters = _MAX_CHARACTERS if full_sequence else max_prefix_characters
    pairs = []
    for source, real_target, distractor in triplets:
        pairs += [(source, real_target[:max_characters]), (source, distractor[:max_characters])]
    scores, lengths = scorer(pairs)
    if full_sequence:
        scores = scores.gather(1, lengths[:, None] - 1)
        lengths = torch.ones_like(lengths)
    return scores[::2] - scores[1::2], lengths[::2].minimum(lengths[1::2])


def compute_ranking_loss(scorer: PrefixScoringModel, triplets: Sequence[RankingTriplet], full_sequence: bool) -> Tensor:
    """Return -log sigmoid(margin), averaged over each triplet's positions and then over `triplets`."""
    margins, lengths = compute_score_margins(scorer, triplets, full_sequence, _MAX_TRAINING_PREFIX_CHARACTERS)
    mask = torch.arange(margins.shape[1], device=margins.device) < lengths[:, None]
    return -((logsigmoid(margins) * mask).sum(1) / lengths).mean()
