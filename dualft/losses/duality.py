"""The regularizer of dual supervised learning (thesis, section 4.1.1)."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from dualft.frames import Frame
from dualft.losses.objective import Cycle, LossTerms, disable_gradients
from dualft.protocols import Scorer

_MAX_CACHE_SIZE = 200_000


class DualityLoss(nn.Module):
    """weight * (log P(text) + log P(frame | text) - log P(frame) - log P(text | frame))^2 for each labeled pair.

    Args:
        text_marginal: A frozen model of P(text). The marginals' scores are cached per pair.
        frame_marginal: A frozen model of P(frame).
        weight: The multiplier of the loss.
    """

    def __init__(self, text_marginal: Scorer[Any, str], frame_marginal: Scorer[Any, Frame], weight: float) -> None:
        super().__init__()
        # The tuple keeps them from being registered as submodules, which would be trained and saved.
        self.marginals = (text_marginal, frame_marginal)
        self.weight = weight
        self._log_ratio_cache: dict[tuple[str, Frame], float] = {}

    def forward(self, cycles: Sequence[Cycle]) -> LossTerms:
        paired = {cycle.task: cycle for cycle in cycles if cycle.second is not None and cycle.targets is not None}
        if paired:
            nlu_cycle = paired["nlu"]
            nlg_cycle = paired["nlg"]
            pairs = list(zip(nlu_cycle.sources, nlg_cycle.sources, strict=True))
            yield "duality", self.compute_loss(pairs, nlu_cycle.forward_output.scores, nlg_cycle.forward_output.scores)

    def compute_loss(self, pairs: Sequence[tuple[str, Frame]], nlu_scores: Tensor, nlg_scores: Tensor) -> Tensor:
        """Compute the loss from the scores of any model family.

        Args:
            pairs: The (text, frame) pairs.
            nlu_scores: log P(frame | text) for each pair.
            nlg_scores: log P(text | frame) for each pair.

        Returns:
            The loss, summed over `pairs`.
        """
        log_ratios = nlu_scores.new_tensor(self._compute_marginal_log_ratios(pairs))
        return self.weight * (log_ratios + nlu_scores - nlg_scores).square().sum()

    def _compute_marginal_log_ratios(self, pairs: Sequence[tuple[str, Frame]]) -> list[float]:
        """Return log P(text) - log P(frame) for each pair."""
        cache = self._log_ratio_cache
        if len(cache) > _MAX_CACHE_SIZE:
            cache.clear()
        uncached_pairs = [pair for pair in pairs if pair not in cache]
        if uncached_pairs:
            text_marginal, frame_marginal = self.marginals
            with disable_gradients():
                text_scores = text_marginal.score([(frame, text) for text, frame in uncached_pairs]).cpu()
                frame_scores = frame_marginal.score(uncached_pairs).cpu()
            cache.update(zip(uncached_pairs, (text_scores - frame_scores).tolist(), strict=True))
        return [cache[pair] for pair in pairs]
