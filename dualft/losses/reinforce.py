"""The REINFORCE loss and its rewards (thesis, equation 5.2 and section 5.1.3)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from dualft.losses.objective import Cycle, LossTerms, disable_gradients
from dualft.metrics.nlg import compute_sentence_overlaps
from dualft.metrics.nlu import compute_frame_f1
from dualft.protocols import Scorer

REWARD_POSITIONS = ("middle", "end")


class PolicySamples(NamedTuple):
    """The input of a `RewardFunction`. `samples`, `inputs` and `references` have one item per sample."""

    task: str  # the policy's task
    samples: Sequence[Any]  # frames or sentences
    inputs: Sequence[Any]  # what the policy was conditioned on
    references: Sequence[Any] | None  # the correct outputs, if known
    reverse_model: Scorer[Any, Any]  # the model of the opposite direction


class RewardFunction(Protocol):
    def __call__(self, batch: PolicySamples) -> Tensor | None:
        """Return one reward per sample, or None if this reward is undefined for `batch`."""


def compute_reconstruction_reward(batch: PolicySamples) -> Tensor:
    """Return log P(input | sample) under the model of the opposite direction."""
    return batch.reverse_model.score(list(zip(batch.samples, batch.inputs, strict=True)))


def compute_metric_reward(batch: PolicySamples) -> Tensor | None:
    """Return a frame's F1, or the mean of a sentence's BLEU, ROUGE-1, ROUGE-2 and ROUGE-L, from 0 to 1."""
    if batch.references is None:
        return None
    if batch.task == "nlg":
        return torch.tensor(compute_sentence_overlaps(batch.samples, batch.references))
    return torch.tensor(list(map(compute_frame_f1, batch.references, batch.samples)))


@dataclass(frozen=True)
class ScorerReward:
    """Rewards a sample with the score of (input, sample). With a marginal as the scorer, that is log P(sample).

    Args:
        scorers: The scorer for each task's policy.
    """

    scorers: Mapping[str, Scorer[Any, Any]]

    def __call__(self, batch: PolicySamples) -> Tensor:
        return self.scorers[batch.task].score(list(zip(batch.inputs, batch.samples, strict=True)))


def compute_reinforce_loss(log_probs: Tensor, rewards: Tensor) -> Tensor:
    """Return -(reward - baseline) * log P(sample), averaged over each row's samples and summed over the rows.

    Both inputs are [batch, samples]. A sample's baseline is the mean reward of the row's other samples, which keeps
    the gradient unbiased.
    """
    baselines = (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
    advantages = (rewards - baselines).detach()
    return -(advantages * log_probs).mean(1).sum()


class ReinforceLoss(nn.Module):
    """The policy gradient loss of one model of each cycle.

    Args:
        reward_function: The reward.
        position: `"middle"` makes a cycle's first model the policy. `"end"` makes its second model the policy,
            conditioned on the first model's output.
        weights: The multiplier of the loss, by the policy's task.
        num_samples: The number of samples per row, at least 2.
    """

    def __init__(
        self, reward_function: RewardFunction, position: str, weights: Mapping[str, float], num_samples: int
    ) -> None:
        super().__init__()
        self.reward_function = reward_function
        self.position = position
        self.weights = weights
        self.num_samples = num_samples

    def forward(self, cycles: Sequence[Cycle]) -> LossTerms:
        for cycle in cycles:
            if cycle.second is None:
                continue
            if self.position == "middle":
                task = cycle.task
                reverse_model = cycle.second
                inputs = cycle.sources
                references = cycle.targets
                output = cycle.first(cycle.sources, num_samples=self.num_samples)
            else:
                task = cycle.reverse_task
                reverse_model = cycle.first
                inputs = cycle.discrete_intermediate
                references = cycle.sources
                output = cycle.second(cycle.intermediate, num_samples=self.num_samples)
            if references is not None:
                references = self._repeat_per_sample(references)
            batch = PolicySamples(task, output.outputs, self._repeat_per_sample(inputs), references, reverse_model)
            with disable_gradients():
                rewards = self.reward_function(batch)
            if rewards is not None:
                log_probs = output.scores.view(-1, self.num_samples)
                loss = compute_reinforce_loss(log_probs, rewards.to(log_probs).view_as(log_probs))
                yield f"{task}_reinforce", self.weights[task] * loss

    def _repeat_per_sample[Item](self, items: Sequence[Item]) -> list[Item]:
        repeated_items = []
        for item in items:
            repeated_items += [item] * self.num_samples
        return repeated_items
