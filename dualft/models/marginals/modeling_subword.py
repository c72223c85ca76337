"""Marginal models that score text with a GRU over subwords: a language model and a masked frame model."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from dualft.frames import Frame, Row
from dualft.frames.spans import normalize_text
from dualft.models.marginals.configuration_marginals import (
    MaskedFrameConfig,
    RnnLanguageModelConfig,
    SubwordMarginalConfig,
)
from dualft.models.marginals.modeling_marginal import NeuralMarginalModel
from dualft.models.modeling_utils import pad_sequences
from dualft.models.tokenization_subword import (
    BOS_TOKEN_ID,
    EOS_TOKEN_ID,
    PAD_TOKEN_ID,
    build_subword_tokenizer,
    encode_texts,
    train_subword_vocabulary,
)

_UNKNOWN_LABEL_ID = 0


class SubwordDecoder(nn.Module):
    """Computes log P(subwords) = sum over i of log P(subword i | previous subwords, context), including EOS."""

    def __init__(self, config: SubwordMarginalConfig, vocab_size: int, num_layers: int, context_size: int = 0) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, config.embedding_size)
        self.dropout = nn.Dropout(config.dropout)
        self.gru = nn.GRU(config.embedding_size + context_size, config.hidden_size, num_layers, batch_first=True)
        self.head = nn.Linear(config.hidden_size, vocab_size)

    def forward(self, sequences: Sequence[Sequence[int]], context: Tensor | None = None) -> Tensor:
        """Score `sequences` of token ids without BOS or EOS, given a `context` of shape (batch_size, context_size)."""
        delimited_sequences = [[BOS_TOKEN_ID, *sequence, EOS_TOKEN_ID] for sequence in sequences]
        token_ids = pad_sequences(delimited_sequences, self.head.weight.device)
        inputs = self.embedding(token_ids[:, :-1])
        labels = token_ids[:, 1:]
        if context is not None:
            repeated_context = context[:, None].expand(-1, inputs.shape[1], -1)
            inputs = torch.cat([inputs, repeated_context], dim=-1)
        hidden_states, _ = self.gru(self.dropout(inputs))

        label_mask = labels != PAD_TOKEN_ID
        logits = self.head(self.dropout(hidden_states[label_mask]))
        losses = cross_entropy(logits.float(), labels[label_mask], reduction="none")
        padded_losses = losses.new_zeros(label_mask.shape).masked_scatter(label_mask, losses)
        return -padded_losses.sum(dim=1)


class SubwordMarginalModel(NeuralMarginalModel):
    """Base class that builds a tokenizer from the config, and also saves it for `AutoTokenizer`."""

    subword_decoder: SubwordDecoder

    def __init__(self, config: SubwordMarginalConfig) -> None:
        super().__init__(config)
        self.tokenizer = build_subword_tokenizer(config.pieces)

    def save_pretrained(self, save_directory: str | Path, is_main_process: bool = True, **kwargs: Any) -> None:
        if is_main_process:
            self.tokenizer.save_pretrained(save_directory)
        super().save_pretrained(save_directory, is_main_process, **kwargs)


class RnnLanguageModel(SubwordMarginalModel):
    """Models P(utterance) with a GRU language model over subwords."""

    config_class = RnnLanguageModelConfig
    component_name = "rnn"
    target_type = "text"

    def __init__(self, config: RnnLanguageModelConfig) -> None:
        super().__init__(config)
        self.subword_decoder = SubwordDecoder(config, len(self.tokenizer), config.num_hidden_layers)
        self.post_init()

    @classmethod
    def from_rows(cls, rows: Sequence[Row], **settings: Any) -> Self:
        config = cls._build_config(settings)
        if not config.pieces:
            config.pieces = train_subword_vocabulary(cls.get_targets(rows), config.max_pieces)
        return cls(config).eval()

    def _score_batch(self, targets: Sequence[str]) -> Tensor:
        return self.subword_decoder(encode_texts(self.tokenizer, targets))


class _FrameEntry(NamedTuple):
    """The intent or one slot of a frame. The format of `label` is stored in `MaskedFrameConfig.labels`."""

    label: str
    value: str


def _collect_entries(frames: Iterable[Frame]) -> list[_FrameEntry]:
    """List each frame's intent entry, which exists even if it has no intent, followed by its slot entries."""
    entries = []
    for frame in frames:
        entries.append(_FrameEntry(f"intent {frame.intent or ''}", ""))
        for slot in frame.slots:
            entries.append(_FrameEntry(f"slot {slot.label}", normalize_text(slot.value or "")))
    return entries


class MaskedFrameModel(SubwordMarginalModel):
    """Scores a frame by masking each of its entries (the intent and the slots) in turn.

    score = sum over entries of log P(label | other entries) + log P(value | label, other entries)

    This is a pseudo-likelihood: each factor is a probability, but their product is not normalized over frames. All
    labels that did not occur in training share one class.
    """

    config_class = MaskedFrameConfig
    component_name = "masked"
    target_type = "frame"

    def __init__(self, config: MaskedFrameConfig) -> None:
        super().__init__(config)
        self._label_ids = {label: index for index, label in enumerate(config.labels, start=_UNKNOWN_LABEL_ID + 1)}
        num_labels = len(config.labels) + 1
        hidden_size = config.hidden_size
        self.label_embedding = nn.Embedding(num_labels, config.embedding_size)
        self.entry_encoder = nn.LSTM(config.embedding_size, hidden_size // 2, batch_first=True, bidirectional=True)
        self.mask_embedding = nn.Embedding(1, hidden_size)
        encoder_layer = nn.TransformerEncoderLayer(
            d_model=hidden_size,
            nhead=config.num_attention_heads,
            dim_feedforward=config.intermediate_size,
            dropout=config.dropout,
            batch_first=True,
            norm_first=True,
        )
        self.encoder = nn.TransformerEncoder(
            encoder_layer, config.num_hidden_layers, norm=nn.LayerNorm(hidden_size), enable_nested_tensor=False
        )
        self.label_head = nn.Linear(hidden_size, num_labels)
        self.subword_decoder = SubwordDecoder(
            config, len(self.tokenizer), num_layers=1, context_size=hidden_size + config.embedding_size
        )
        self.post_init()

    @classmethod
    def from_rows(cls, rows: Sequence[Row], **settings: Any) -> Self:
        config = cls._build_config(settings)
        entries = _collect_entries(cls.get_targets(rows))
        if not config.labels:
            config.labels = sorted({entry.label for entry in entries})
        if not config.pieces:
            config.pieces = train_subword_vocabulary([entry.value for entry in entries], config.max_pieces)
        return cls(config).eval()

    def _score_batch(self, targets: Sequence[Frame]) -> Tensor:
        entries = _collect_entries(targets)
        entry_counts = [1 + len(frame.slots) for frame in targets]
        label_ids = torch.tensor(
            [self._label_ids.get(entry.label, _UNKNOWN_LABEL_ID) for entry in entries], device=self.device
        )
        value_ids = encode_texts(self.tokenizer, [entry.value for entry in entries])
        contexts = self._encode_masked_contexts(self._embed_entries(label_ids, value_ids), entry_counts)

        # An intent or a slot without a value has an empty value, to which training soon assigns probability 1.
        value_scores = self.subword_decoder(value_ids, torch.cat([contexts, self.label_embedding(label_ids)], dim=1))
        label_losses = cross_entropy(self.label_head(contexts).float(), label_ids, reduction="none")
        entry_scores = value_scores - label_losses
        return torch.stack([frame_scores.sum() for frame_scores in entry_scores.split(entry_counts)])

    def _embed_entries(self, label_ids: Tensor, value_ids: Sequence[Sequence[int]]) -> Tensor:
        """Return the BiLSTM's final states over each entry's label and value: (num_entries, hidden_size)."""
        value_embeddings = self.subword_decoder.embedding(pad_sequences(value_ids, self.device))
        inputs = torch.cat([self.label_embedding(label_ids)[:, None], value_embeddings], dim=1)
        lengths = torch.tensor([1 + len(token_ids) for token_ids in value_ids])
        packed_inputs = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
        _, (final_states, _) = self.entry_encoder(packed_inputs)
        return torch.cat(final_states.unbind(dim=0), dim=1)

    def _encode_masked_contexts(self, entry_embeddings: Tensor, entry_counts: list[int]) -> Tensor:
        """Encode a copy of its frame for each entry, with that entry masked.

        Returns the Transformer's output at each masked position: (num_entries, hidden_size).
        """
        frame_embeddings = pad_sequence(list(entry_embeddings.split(entry_counts)), batch_first=True)
        positions = torch.arange(max(entry_counts), device=self.device)
        attention_mask = positions < torch.tensor(entry_counts, device=self.device)[:, None]
        frame_indices, entry_positions = attention_mask.nonzero(as_tuple=True)
        is_masked = positions == entry_positions[:, None]  # (num_entries, max_entry_count)
        inputs = torch.where(is_masked[..., None], self.mask_embedding.weight, frame_embeddings[frame_indices])
        hidden_states = self.encoder(inputs, src_key_padding_mask=~attention_mask[frame_indices])
        return hidden_states[is_masked]
