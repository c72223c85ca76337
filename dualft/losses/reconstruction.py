"""The loss at the end of each cycle of joint dual learning (thesis, algorithm 1)."""

from collections.abc import Sequence

from torch import nn

from dualft.losses.objective import Cycle, LossTerms


class ReconstructionLoss(nn.Module):
    """-weight * log P(source | the first model's output), which requires no label.

    It trains a cycle's second model and, through a joint that is not discrete, also the first.

    Args:
        weight: The multiplier of the loss.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, cycles: Sequence[Cycle]) -> LossTerms:
        for cycle in cycles:
            if cycle.second is not None:
                name = "primal_cycle" if cycle.task == "nlg" else "dual_cycle"
                yield name, -self.weight * cycle.reconstruction_output.scores.sum()
