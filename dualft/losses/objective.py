"""The training objective of a GRU pair: a sum of losses that share the forward passes of one step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from dualft.errors import OptionError
from dualft.frames import TASKS, Frame, Row
from dualft.protocols import DirectionOutput, SoftTargets, TrainableDirection

# A joint is the connection between the two models of a cycle (thesis, section 5.1.4).
JOINT_TYPES = ("discrete", "straight_through", "distribution")

type Direction = TrainableDirection[Any, Any]
"""A parser or a generator."""

type LossTerms = Iterator[tuple[str, Tensor]]
"""Named loss terms, each summed over the rows of a batch. Terms with the same name are added."""


def resolve_joint_type(argument_name: str, joint: str | None, first: Direction, second: Direction) -> str:
    """Validate the joint from `first` to `second`. None selects `"distribution"` if possible, else `"discrete"`."""
    supports_soft_joint = first.soft_output_type is not None and first.soft_output_type == second.soft_input_type
    if joint is None:
        return "distribution" if supports_soft_joint else "discrete"
    if joint not in JOINT_TYPES:
        raise OptionError(f"`{argument_name}` must be one of {', '.join(JOINT_TYPES)}, but got {joint!r}.")
    if joint != "discrete" and not supports_soft_joint:
        raise OptionError(
            f"`{argument_name}={joint!r}` requires models that exchange probability distributions, but these exchange "
            f"only discrete frames and sentences. Set `{argument_name}='discrete'` or `pair='multilabel'`."
        )
    return joint


@contextmanager
def disable_gradients() -> Iterator[None]:
    """Act as `torch.no_grad()`, but remain safe inside an autocast region that later computes gradients."""
    try:
        with torch.no_grad():
            yield
    finally:
        # Autocast would reuse the weights that it cast in this block, through which no gradient flows.
        torch.clear_autocast_cache()


@dataclass(frozen=True)
class Cycle:
    """The passes from `sources` through one model and back through the other (thesis, algorithm 1).

    The primal cycle starts from frames (`task="nlg"`), and the dual cycle from utterances (`task="nlu"`). Each pass is
    cached, so it runs at most once however many losses use it.

    Args:
        task: The task of `first`.
        first: The model that reads `sources`.
        second: The model of the opposite direction. None for rows that train only one direction.
        sources: Utterances or frames.
        targets: The labels of `sources`. None for unpaired data.
        joint: One of `JOINT_TYPES`.
        augmented_sources: What `first` reads instead of `sources`. `second` still reconstructs `sources`.
    """

    task: str
    first: Direction
    second: Direction | None
    sources: Sequence[Any]
    targets: Sequence[Any] | None = None
    joint: str = "discrete"
    augmented_sources: Sequence[Any] | None = None

    @property
    def reverse_task(self) -> str:
        """The task of `second`."""
        return "nlg" if self.task == "nlu" else "nlu"

    @property
    def _inputs(self) -> Sequence[Any]:
        return self.sources if self.augmented_sources is None else self.augmented_sources

    @cached_property
    def forward_output(self) -> DirectionOutput[Any]:
        """The output of `first`: teacher-forced if there are `targets`, otherwise greedy."""
        return self.first(self._inputs, self.targets)

    @cached_property
    def predictions(self) -> list[Any]:
        """The frames or sentences that `first` decodes greedily."""
        if self.targets is None and self.joint != "discrete":
            return self.forward_output.outputs
        with disable_gradients():
            return self.first(self._inputs).outputs

    @cached_property
    def intermediate(self) -> Sequence[Any] | SoftTargets:
        """The input of `second`.

        A straight-through joint has the value of the argmax and the gradient of the distribution.
        """
        if self.joint == "discrete":
            return self.predictions
        distribution = self.forward_output.distribution
        if self.joint == "distribution":
            return distribution
        zero_with_gradient = distribution.weights - distribution.weights.detach()
        return replace(distribution, weights=self.forward_output.argmax_one_hot.weights + zero_with_gradient)

    @property
    def discrete_intermediate(self) -> Sequence[Any]:
        """The frames or sentences that `intermediate` represents. A teacher-forced soft joint represents `targets`."""
        if self.joint == "discrete" or self.targets is None:
            return self.predictions
        return self.targets

    @cached_property
    def reconstruction_output(self) -> DirectionOutput[Any]:
        """The output of `second` for `intermediate`, teacher-forced with `sources`."""
        assert self.second is not None
        return self.second(self.intermediate, self.sources)


@dataclass(frozen=True)
class TrainingExample:
    """A labeled row with its augmentation for each direction.

    Args:
        row: The row.
        nlu_row: The parser's version of `row`, which may have lost its casing and punctuation.
        nlg_frame: The generator's version of the frame, whose slots may be shuffled.
    """

    row: Row
    nlu_row: Row
    nlg_frame: Frame

    def get_source_and_target(self, task: str) -> tuple[Any, Any, Any]:
        """Return the original source, the augmented source and the target of `task`."""
        if task == "nlu":
            return self.row.text, self.nlu_row.text, self.nlu_row.frame
        return self.row.frame, self.nlg_frame, self.row.text


@dataclass(frozen=True)
class TrainingBatch:
    """The input of a `TrainingObjective`.

    Args:
        examples: The labeled rows.
        texts: Unpaired utterances.
        frames: Unpaired frames.
        progress: The fraction of the run's steps that are complete.
    """

    examples: Sequence[TrainingExample]
    texts: Sequence[str] = ()
    frames: Sequence[Frame] = ()
    progress: float = 1.0


class TrainingObjective(nn.Module):
    """A sum of losses, each a module that maps a batch's `Cycle`s to `LossTerms`.

    Args:
        losses: Each loss, with the `TrainingBatch.progress` from which it applies.
        joints: For each task, the joint that carries its model's output. By default both are discrete.
    """

    def __init__(self, losses: Sequence[tuple[nn.Module, float]], joints: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.losses = nn.ModuleList(loss for loss, _ in losses)
        self.start_fractions = [start_fraction for _, start_fraction in losses]
        self.joints = dict.fromkeys(TASKS, "discrete") if joints is None else joints

    def forward(
        self,
        nlu: TrainableDirection[str, Frame] | None,
        nlg: TrainableDirection[Frame, str] | None,
        batch: TrainingBatch,
    ) -> dict[str, Tensor]:
        """Return the loss terms by name, each summed over the rows of `batch`."""
        cycles = self._build_cycles("nlu", nlu, nlg, batch) + self._build_cycles("nlg", nlg, nlu, batch)
        terms: dict[str, Tensor] = {}
        for loss, start_fraction in zip(self.losses, self.start_fractions, strict=True):
            if batch.progress < start_fraction:
                continue
            for name, term in loss(cycles):
                terms[name] = terms[name] + term if name in terms else term
        return terms

    def _build_cycles(
        self, task: str, first: Direction | None, second: Direction | None, batch: TrainingBatch
    ) -> list[Cycle]:
        """Return one cycle each for the rows of both tasks, the rows of `task` alone, and the unpaired sources."""
        if first is None:
            return []
        joint = self.joints[task]
        cycles = []
        for row_task, reverse_model in ((None, second), (task, None)):
            examples = [example for example in batch.examples if example.row.task == row_task]
            if examples:
                triples = [example.get_source_and_target(task) for example in examples]
                sources, augmented_sources, targets = zip(*triples, strict=True)
                cycles.append(Cycle(task, first, reverse_model, sources, targets, joint, augmented_sources))
        unpaired_sources = batch.texts if task == "nlu" else batch.frames
        if unpaired_sources:
            cycles.append(Cycle(task, first, second, unpaired_sources, joint=joint))
        return cycles
