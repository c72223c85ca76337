"""A lower bound on the mutual information between frames and sentences (thesis, chapter 6)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from dualft.losses.objective import Cycle, LossTerms
from dualft.protocols import GeneratorOutput, SoftTargets

MUTUAL_INFORMATION_LEVELS = ("word", "sentence")


class MutualInformationLoss(nn.Module):
    """-weight * (log d(x, y) + log(1 - d(x, y')) / 2 + log(1 - d(x', y)) / 2), the bound of equation 6.1.

    The critic is d(x, y) = sigmoid(x W y), where x is the generator's frame embedding and y is a distribution over
    tokens. x' and y' come from other rows of the batch, chosen at random. The primal cycle pairs a frame with the
    generated tokens, and the dual cycle pairs a predicted frame with the real tokens.

    Args:
        hidden_size: Size of the frame embedding.
        vocab_size: Size of the generator's vocabulary.
        level: `"word"` takes y at each position and averages the losses. `"sentence"` takes the mean of y.
        weight: The multiplier of the loss.
    """

    def __init__(self, hidden_size: int, vocab_size: int, level: str, weight: float) -> None:
        super().__init__()
        self.level = level
        self.weight = weight
        self.critic = nn.Parameter(torch.zeros(hidden_size, vocab_size))

    def forward(self, cycles: Sequence[Cycle]) -> LossTerms:
        for cycle in cycles:
            # A single row has no negative pair.
            if cycle.second is None or len(cycle.sources) < 2:
                continue
            if cycle.task == "nlg":
                output = cast(GeneratorOutput, cycle.forward_output)
                tokens = output.distribution
            else:
                output = cast(GeneratorOutput, cycle.reconstruction_output)
                tokens = output.target_one_hot
            yield "mutual_information", self.compute_loss(output.frame_embedding, tokens)

    def compute_loss(self, frame_embeddings: Tensor, tokens: SoftTargets) -> Tensor:
        """Return the loss summed over the rows, each with one positive and two negative pairs."""
        shift = int(torch.randint(1, len(frame_embeddings), ()))
        logits, position_weights = self.compute_logits(frame_embeddings, tokens, (0, shift, -shift))
        positive_losses = softplus(-logits[..., :1])
        negative_losses = softplus(logits[..., 1:]).mean(-1, keepdim=True)
        return self.weight * ((positive_losses + negative_losses) * position_weights).sum()

    def compute_logits(
        self, frame_embeddings: Tensor, tokens: SoftTargets, shifts: Sequence[int] = (0,)
    ) -> tuple[Tensor, Tensor]:
        """Compute x W y, pairing row i of `tokens` with row i - shift of `frame_embeddings` for each of `shifts`.

        Returns:
            The logits, [batch, length, shifts], and each position's weight within its row, [batch, length, 1].
            At the sentence level, the length is 1.
        """
        assert tokens.mask is not None
        token_logits = frame_embeddings @ self.critic
        shifted_token_logits = torch.stack([token_logits.roll(shift, 0) for shift in shifts], dim=-1)
        logits = (tokens.weights @ shifted_token_logits).float()
        position_weights = (tokens.mask / tokens.mask.sum(1, keepdim=True))[..., None]
        if self.level == "word":
            return logits, position_weights
        return (logits * position_weights).sum(1, keepdim=True), position_weights.sum(1, keepdim=True)
