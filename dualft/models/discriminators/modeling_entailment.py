"""`EntailmentScorer`: uses a pretrained NLI model to penalize a sentence that repeats or contradicts an earlier one."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched, chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from dualft.errors import CheckpointError
from dualft.frames import Frame
from dualft.frames.sentences import normalize_typography, split_sentences
from dualft.models.kernels import create_inference_copy, select_matmul_dtype
from dualft.reranking.committee import LastSentenceScorer

_BATCH_SIZE = 16
_MAX_PAIR_TOKENS = 192
# RoBERTa models count two reserved positions in `max_position_embeddings`.
_NUM_RESERVED_POSITIONS = 2


class EntailmentScorer(LastSentenceScorer):
    """Scores a target by the minimum of P(neutral | earlier sentence, last sentence), or 1 without an earlier sentence.

    Args:
        model: A sequence classifier for natural language inference (NLI).
        tokenizer: Its tokenizer.

    Raises:
        CheckpointError: `model` has no label named "neutral".
    """

    component_name = "entailment"

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model = model.eval()
        self.tokenizer = tokenizer
        self.labels = {label.lower(): int(index) for index, label in model.config.id2label.items()}
        if "neutral" not in self.labels:
            raise CheckpointError(
                f"entailment requires an NLI model with a label named neutral, but the config of {model.name_or_path} "
                f"has {', '.join(self.labels)}"
            )

    def __getstate__(self) -> dict[str, Any]:
        """Omit the inference copy, whose kernels cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_inference_model"}

    @cached_property
    def _inference_model(self) -> PreTrainedModel:
        with torch.inference_mode(False):
            return create_inference_copy(self.model, select_matmul_dtype(self.model, reduced_precision=True))

    @torch.no_grad()
    def predict_probabilities(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        """Classify (premise, hypothesis) pairs. Returns shape (num_pairs, num_labels), with `labels` as the columns."""
        max_length = _MAX_PAIR_TOKENS
        # Models with relative positions have no such limit.
        max_positions = getattr(self.model.config, "max_position_embeddings", None)
        if max_positions is not None:
            max_length = min(max_length, max_positions - _NUM_RESERVED_POSITIONS)

        probabilities = torch.zeros(len(pairs), len(self.labels), device=self.model.device)
        # Batches of similar lengths need less padding.
        lengths = [len(premise) + len(hypothesis) for premise, hypothesis in pairs]
        sorted_indices = sorted(range(len(pairs)), key=lengths.__getitem__)
        for indices in batched(sorted_indices, _BATCH_SIZE):
            inputs = self.tokenizer(
                [pairs[index] for index in indices],
                padding=True,
                truncation=True,
                max_length=max_length,
                split_special_tokens=True,
                return_tensors="pt",
            )
            logits = self._inference_model(**inputs.to(probabilities.device)).logits
            probabilities[list(indices)] = logits.float().softmax(dim=-1)
        return probabilities

    def score(self, pairs: Sequence[tuple[str | Frame, str]]) -> Tensor:
        """Score the last sentence of each target against its earlier sentences and those of the context."""
        sentence_pair_lists = [_build_sentence_pairs(source, target) for source, target in pairs]
        unique_pairs = list(dict.fromkeys(chain.from_iterable(sentence_pair_lists)))
        neutral_probabilities = self.predict_probabilities(unique_pairs)[:, self.labels["neutral"]].tolist()
        pair_to_probability = dict(zip(unique_pairs, neutral_probabilities, strict=True))
        scores = []
        for sentence_pairs in sentence_pair_lists:
            scores.append(min((pair_to_probability[pair] for pair in sentence_pairs), default=1.0))
        return torch.tensor(scores)

    def to(self, device: torch.device | str) -> Self:
        """Move the model to `device`, and discard its cached inference copy."""
        self.model.to(device)
        vars(self).pop("_inference_model", None)
        return self

    def save_pretrained(self, save_directory: str | Path) -> None:
        self.model.save_pretrained(save_directory)
        self.tokenizer.save_pretrained(save_directory)


def _build_sentence_pairs(source: str | Frame, target: str) -> list[tuple[str, str]]:
    """Pair each earlier sentence with the last sentence of `target`. A frame as `source` contributes no sentences."""
    target_sentences = split_sentences(normalize_typography(target))
    if not target_sentences:
        return []
    source_sentences = split_sentences(normalize_typography(source)) if isinstance(source, str) else []
    earlier_sentences = [*source_sentences, *target_sentences[:-1]]
    return [(premise, target_sentences[-1]) for premise in earlier_sentences]
