"""The data collators of the causal and GRU trainers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dualft.losses.objective import TrainingBatch
from dualft.models.causal.packing import collate_examples
from dualft.models.causal.tokenization_causal import TokenizedExample
from dualft.training.datasets import DualityExample, GruDatasetItem

# The keys that `CausalDataCollator` adds for the loss. They are not inputs of the model.
LOSS_INPUT_KEYS = ("sequence_token_ids", "duality_pairs", "duality_indices")


@dataclass(frozen=True)
class CausalDataCollator:
    """Collates the items of a `CausalLMDataset`.

    A batch has the keys of `collate_examples`, whose `labels` are already shifted, and:

    - `sequence_token_ids`: `[sequences, max_length]`, each sequence padded with its first token.
    - `duality_pairs`: the (utterance, frame) pair of each `DualityExample`, if the batch has any.
    - `duality_indices`: for each label, the conditional log-probability that it contributes to: `2i + 1` for
      log P(frame | utterance) of pair `i`, `2i + 2` for log P(utterance | frame), and 0 for none.

    Args:
        dtype: The dtype of the attention mask.
        packed: Whether to pack the sequences into one prefix tree instead of padding them.
    """

    dtype: torch.dtype
    packed: bool

    def __call__(self, items: Sequence[TokenizedExample | DualityExample]) -> dict[str, Any]:
        duality_items = [item for item in items if isinstance(item, DualityExample)]
        examples: list[TokenizedExample] = []
        for item in duality_items:
            examples += item.examples
        examples += [item for item in items if isinstance(item, TokenizedExample)]

        batch = collate_examples(examples, self.dtype, self.packed)
        batch["sequence_token_ids"] = _pad_with_first_token(examples)
        if duality_items:
            batch["duality_pairs"] = [item.pair for item in duality_items]
            batch["duality_indices"] = _build_duality_indices(duality_items, len(batch["labels"]))
        return batch


def _pad_with_first_token(examples: Sequence[TokenizedExample]) -> Tensor:
    max_length = max(len(example.tokens) for example in examples)
    padded_sequences = []
    for example in examples:
        padding = example.tokens[:1] * (max_length - len(example.tokens))
        padded_sequences.append([*example.tokens, *padding])
    return torch.tensor(padded_sequences)


def _build_duality_indices(items: Sequence[DualityExample], label_count: int) -> Tensor:
    """Build `duality_indices` for a batch that starts with the sequences of `items`."""
    indices = []
    sequence_number = 0
    for item in items:
        for example, prompt_length in zip(item.examples, item.prompt_lengths, strict=True):
            sequence_number += 1
            for position in range(example.first_label_index, len(example.tokens)):
                # Under Co-Training the prompt has labels too, which are no part of the conditional probability.
                indices.append(sequence_number if position >= prompt_length else 0)
    return torch.tensor(indices + [0] * (label_count - len(indices)))


def collate_gru_examples(items: Sequence[GruDatasetItem]) -> dict[str, TrainingBatch]:
    """Collate the items of a `GruDataset`. The models tokenize and pad their own inputs."""
    examples = [item.example for item in items]
    texts = [item.text for item in items if item.text is not None]
    frames = [item.frame for item in items if item.frame is not None]
    return {"batch": TrainingBatch(examples, texts, frames)}
