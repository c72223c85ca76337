"""Scorers that look up their scores in tables."""

from typing import NamedTuple

import torch

from dualft import Frame
from dualft.protocols import Candidate

FRAME_A = Frame("a")
FRAME_B = Frame("b")
FRAME_C = Frame("c")
UNAMBIGUOUS_SOURCE = "unambiguous"


class TableScorer:
    """Scores a pair by whichever side is in `scores`, and records the pairs of each call."""

    def __init__(self, scores):
        self.scores = scores
        self.calls = []

    def score(self, pairs):
        self.calls.append(list(pairs))
        scores = [self.scores[target if target in self.scores else source] for source, target in pairs]
        return torch.tensor(scores, dtype=torch.float32)

    def propose(self, sources, options):
        """Propose every frame of the table, but only the first for `UNAMBIGUOUS_SOURCE`."""
        beam = [Candidate(frame, score) for frame, score in self.scores.items()]
        return [beam[:1] if source == UNAMBIGUOUS_SOURCE else beam for source in sources]


class DualScorers(NamedTuple):
    """The positional arguments of `DualReranker`."""

    forward: TableScorer
    backward: TableScorer
    marginal: TableScorer
    source_marginal: TableScorer


def make_table_scorers():
    return DualScorers(
        forward=TableScorer({FRAME_A: -1, FRAME_B: -2, FRAME_C: -9}),
        backward=TableScorer({FRAME_A: -8, FRAME_B: -3, FRAME_C: 0}),
        marginal=TableScorer({FRAME_A: -1, FRAME_B: -4, FRAME_C: -2}),
        source_marginal=TableScorer({"x": -6}),
    )
