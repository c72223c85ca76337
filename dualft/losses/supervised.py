"""The supervised negative log-likelihood (thesis, equation 5.1)."""

from collections.abc import Sequence

from torch import nn

from dualft.losses.objective import Cycle, LossTerms


class SupervisedLoss(nn.Module):
    """-log P(target | source) of the labeled rows, with one term per task."""

    def forward(self, cycles: Sequence[Cycle]) -> LossTerms:
        for cycle in cycles:
            if cycle.targets is not None:
                yield cycle.task, -cycle.forward_output.scores.sum()
