"""A softmax over a sample of the vocabulary. For GPT-2, the full softmax takes a quarter of a training step."""

from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from dualft.models.causal.packing import IGNORE_INDEX, round_up_length
from dualft.models.causal.tokenization_causal import TokenizedExample

# The count of token `i` is smoothed by `_PRIOR_COUNT / (1 + i / _PRIOR_DECAY_ID)`: BPE orders its merges by frequency.
_PRIOR_COUNT = 0.5
_PRIOR_DECAY_ID = 2000


class VocabularySample(NamedTuple):
    """The part of the vocabulary that one batch computes logits for.

    Attributes:
        token_ids: `[sample_size]`, the rows of the output layer.
        logit_offsets: `[labels, sample_size]`, the importance correction to add to the logits.
        labels: `[labels]`, the labels as indices into `token_ids`.
    """

    token_ids: Tensor
    logit_offsets: Tensor
    labels: Tensor


class SampledSoftmax:
    """Estimates the softmax denominator without bias from a sample of the vocabulary (Horvitz and Thompson 1952).

    The tokens of a sequence, which the model is likeliest to confuse with its labels, always count. Any other token
    counts if the step sampled it, divided by its inclusion probability. The loss of a sequence depends on the step but
    not on the other sequences, so it is the same under gradient accumulation and on several devices.

    Args:
        examples: The sequences from which token frequencies are counted. Frequent tokens are always included.
        required_token_ids: Further tokens that every sample includes.
        vocabulary_size: The size of the output layer.
        sample_size: The expected number of sampled tokens.
    """

    def __init__(
        self,
        examples: Iterable[TokenizedExample],
        required_token_ids: Sequence[int],
        vocabulary_size: int,
        sample_size: int,
    ) -> None:
        token_ids: list[int] = []
        for example in examples:
            token_ids += example.tokens
        counts = torch.tensor(token_ids).bincount(minlength=vocabulary_size)
        prior_counts = _PRIOR_COUNT / (1 + torch.arange(vocabulary_size) / _PRIOR_DECAY_ID)
        weights = (counts + prior_counts).double()

        # Find the scale at which `min(scale * weights, 1)` sums to `sample_size`. If the `k` largest are clipped,
        # it is `(sample_size - k) / tail_sums[k]`.
        tail_sums = weights.sort().values.cumsum(0).flip(0)
        scale = ((sample_size - torch.arange(sample_size)) / tail_sums[:sample_size]).max()
        self._inclusion_probabilities = (scale * weights).clamp(max=1)
        self._inclusion_probabilities[list(required_token_ids)] = 1

    def sample_vocabulary(
        self, sequence_token_ids: Tensor, example_indices: Tensor, labels: Tensor, seed: str
    ) -> VocabularySample:
        """Draw a systematic sample for a batch of `CausalDataCollator`, on the device of `labels`."""
        device = labels.device
        sequence_token_ids = sequence_token_ids.cpu()
        labels = labels.cpu()
        # A token is sampled if its interval on the randomly shifted cumulative axis contains an integer.
        interval_ends = self._inclusion_probabilities.cumsum(0) + Random(seed).random()
        interval_starts = interval_ends - self._inclusion_probabilities
        is_sampled = interval_ends.floor() > interval_starts.floor()
        token_ids = is_sampled.index_fill(0, sequence_token_ids.flatten(), True).nonzero()[:, 0]

        # [sequences, tokens]. Tokens that are present only because another sequence has them are masked out.
        offsets = torch.where(is_sampled, -self._inclusion_probabilities.log(), -torch.inf)[token_ids].float()
        offsets = offsets.repeat(len(sequence_token_ids), 1)
        offsets.scatter_(1, torch.searchsorted(token_ids, sequence_token_ids), 0)
        sampled_labels = torch.searchsorted(token_ids, labels).masked_fill_(labels == IGNORE_INDEX, IGNORE_INDEX)

        padding = (0, round_up_length(len(token_ids)) - len(token_ids))
        return VocabularySample(
            token_ids=pad(token_ids, padding).to(device),
            logit_offsets=pad(offsets, padding, value=-torch.inf).to(device)[example_indices],
            labels=sampled_labels.to(device),
        )
