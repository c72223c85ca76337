"""The discriminator base class, and the convolutional discriminators of style and relevance."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import Any, ClassVar, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import normalize

from dualft.frames import Frame
from dualft.frames.sentences import normalize_typography
from dualft.models.discriminators.configuration_discriminators import DiscriminatorConfig, RelevanceConfig, StyleConfig
from dualft.models.modeling_utils import FromScratchModel, pad_sequences
from dualft.protocols import PrefixScorer

_SCORING_BATCH_SIZE = 64
_KERNEL_SIZE = 3
_MAX_CONTEXT_TOKENS = 128

# The recurrent state after a prefix. The first dimension of each tensor is the batch.
type DiscriminatorState = tuple[Tensor, ...]


class Discriminator(FromScratchModel):
    """A small causal network that scores a continuation after each token. The context is a string or a frame.

    Because it is causal, one forward pass trains it on every prefix, and each search step processes one token. Its
    token embeddings are a frozen, low-dimensional projection of the generator's.

    Attributes:
        component_name: The model's name in options, and the name of its directory in a checkpoint.
        uses_sampled_negatives: Whether its negative examples are samples of the generator. Otherwise they are the
            real continuations of other contexts.
        learning_rate: The default learning rate for this architecture.
    """

    component_name: ClassVar[str]
    uses_sampled_negatives: ClassVar[bool] = True
    learning_rate: ClassVar[float] = 2e-3
    main_input_name = "pairs"

    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__(config)
        self.padding_index = config.vocab_size
        # The last row is zeros, for padding.
        self.embedding_matrix = nn.Buffer(torch.zeros(config.vocab_size + 1, config.embedding_size))

    @classmethod
    def from_embeddings(cls, embeddings: Tensor, tokenizer: Tokenizer, **settings: Any) -> Self:
        """Create an untrained discriminator for a generator.

        Args:
            embeddings: The generator's input embeddings. They are centered, projected and scaled to unit length.
            tokenizer: The generator's tokenizer.
            **settings: Config fields.

        Returns:
            The discriminator, on the CPU.
        """
        vectors = normalize(embeddings.detach().float().cpu()[: tokenizer.get_vocab_size()])
        vectors -= vectors.mean(dim=0)
        config = cls.config_class(tokenizer=tokenizer.to_str(), vocab_size=len(vectors), **settings)
        config.embedding_size = min(config.embedding_size, vectors.shape[1])
        model = cls(config)
        projection = cls._build_projection(vectors, config.embedding_size)
        model.embedding_matrix[: model.padding_index] = normalize(vectors @ projection)
        return model

    def build_initial_state(self, context_ids: Sequence[Sequence[int]]) -> DiscriminatorState:
        """Return the state before the first token of each context's continuation."""
        raise NotImplementedError

    def decode_step(self, state: DiscriminatorState, token_ids: Tensor) -> tuple[Tensor, DiscriminatorState]:
        """Return the score after each of `token_ids` (batch_size, length), and the state after the last one."""
        raise NotImplementedError

    def forward(self, pairs: Sequence[tuple[str | Frame, str]]) -> tuple[Tensor, Tensor]:
        """Return the score of every prefix of each target (batch_size, max_length), and the targets' lengths."""
        device = self.embedding_matrix.device
        unique_sources = list(dict.fromkeys(source for source, _ in pairs))
        source_to_index = {source: index for index, source in enumerate(unique_sources)}
        source_indices = torch.tensor([source_to_index[source] for source, _ in pairs], device=device)
        source_state = self.build_initial_state(self._tokenize(unique_sources))
        state = tuple(tensor[source_indices] for tensor in source_state)

        target_ids = self._tokenize([target for _, target in pairs])
        scores, _ = self.decode_step(state, pad_sequences(target_ids, device, self.padding_index))
        lengths = torch.tensor([len(token_ids) for token_ids in target_ids], device=device)
        return scores, lengths

    def score(self, pairs: Sequence[tuple[str | Frame, str]]) -> Tensor:
        """Return the score of the whole target of each (context, target) pair."""
        if not pairs:
            return self.embedding_matrix.new_zeros(0)
        final_scores = []
        for batch in batched(pairs, _SCORING_BATCH_SIZE):
            prefix_scores, lengths = self(batch)
            final_scores.append(prefix_scores.gather(1, lengths[:, None] - 1)[:, 0])
        return torch.cat(final_scores)

    def create_prefix_scorer(self, sources: Sequence[str]) -> PrefixScorer:
        """Create the stateful function that scores the hypotheses of one search, one token per call."""
        state = self.build_initial_state(self._tokenize(sources))
        # Maps each (source index, token ids) of the previous call to its row in `state`.
        state_rows: dict[tuple[int, tuple[int, ...]], int] = {(index, ()): index for index in range(len(sources))}

        def score_prefixes(prefixes: Sequence[tuple[int, tuple[int, ...]]]) -> list[float]:
            nonlocal state, state_rows
            steps = [(state_rows[source_index, token_ids[:-1]], token_ids[-1]) for source_index, token_ids in prefixes]
            parent_rows, last_token_ids = torch.tensor(steps, device=self.embedding_matrix.device).T
            parent_state = tuple(tensor.index_select(0, parent_rows) for tensor in state)
            scores, state = self.decode_step(parent_state, last_token_ids[:, None])
            state_rows = {prefix: row for row, prefix in enumerate(prefixes)}
            return scores[:, 0].tolist()

        return score_prefixes

    @staticmethod
    def _build_projection(vectors: Tensor, num_components: int) -> Tensor:
        """Return the leading principal components of `vectors`: (vector_size, num_components)."""
        _, eigenvectors = torch.linalg.eigh(vectors.T @ vectors)
        return eigenvectors[:, -num_components:]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.from_str(self.config.tokenizer)

    def _tokenize(self, inputs: Sequence[str | Frame]) -> list[list[int]]:
        """Return the token ids of each input. An input without tokens gets one padding token."""
        texts = [" " + normalize_typography(str(text_or_frame)) for text_or_frame in inputs]
        encodings = self._tokenizer.encode_batch_fast(texts)
        return [encoding.ids if encoding.ids else [self.padding_index] for encoding in encodings]


class ConvolutionalDiscriminator(Discriminator):
    """Base class that encodes text with a causal convolution and max-pooling over time.

    The state starts with the last `_KERNEL_SIZE - 1` token ids and the running maximum of each filter.
    """

    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__(config)
        self.dropout = nn.Dropout(config.dropout)
        self.filters = nn.Linear(_KERNEL_SIZE * config.embedding_size, config.hidden_size)
        self.output = nn.Linear(config.hidden_size, 1, bias=False)
        self.post_init()

    def _build_empty_state(self, batch_size: int) -> DiscriminatorState:
        previous_ids = torch.full(
            (batch_size, _KERNEL_SIZE - 1), self.padding_index, device=self.embedding_matrix.device
        )
        # A running maximum that starts at zero includes the ReLU.
        pooled_features = self.embedding_matrix.new_zeros(batch_size, self.config.hidden_size)
        return previous_ids, pooled_features

    def _convolve(self, token_ids: Tensor) -> Tensor:
        """Apply the filters to each window of `token_ids`: (batch_size, length - _KERNEL_SIZE + 1, hidden_size)."""
        windows = token_ids.unfold(1, _KERNEL_SIZE, 1)
        return self.filters(self.embedding_matrix[windows].flatten(2) * self.config.embedding_size**0.5)

    def _encode_prefixes(self, state: DiscriminatorState, token_ids: Tensor) -> tuple[Tensor, DiscriminatorState]:
        """Return the pooled features of each prefix (batch_size, length, hidden_size), and the next state."""
        previous_ids, pooled_features, *subclass_state = state
        extended_ids = torch.cat([previous_ids, token_ids], dim=1)
        features = self._convolve(extended_ids).cummax(dim=1).values.maximum(pooled_features[:, None])
        next_state = (extended_ids[:, -(_KERNEL_SIZE - 1) :], features[:, -1], *subclass_state)
        return features, next_state

    def _score_features(self, features: Tensor) -> Tensor:
        """Apply the output layer. Dropout acts on its weights, so all prefixes of a text lose the same filters."""
        weights = self.dropout(self.output.weight.expand(len(features), -1))
        return (features @ weights[..., None])[..., 0]


class StyleDiscriminator(ConvolutionalDiscriminator):
    """Scores how human the wording is, regardless of the context: w . encode(continuation)."""

    config_class = StyleConfig
    component_name = "style"

    def build_initial_state(self, context_ids: Sequence[Sequence[int]]) -> DiscriminatorState:
        return self._build_empty_state(len(context_ids))

    def decode_step(self, state: DiscriminatorState, token_ids: Tensor) -> tuple[Tensor, DiscriminatorState]:
        features, next_state = self._encode_prefixes(state, token_ids)
        return self._score_features(features), next_state


class RelevanceDiscriminator(ConvolutionalDiscriminator):
    """Scores how well a continuation matches its context: w . (encode(context) * encode(continuation)).

    Both texts use the same encoder. The last tensor of the state is the encoded context.
    """

    config_class = RelevanceConfig
    component_name = "relevance"
    uses_sampled_negatives = False

    def build_initial_state(self, context_ids: Sequence[Sequence[int]]) -> DiscriminatorState:
        previous_ids, pooled_features = self._build_empty_state(len(context_ids))
        truncated_ids = [token_ids[-_MAX_CONTEXT_TOKENS:] for token_ids in context_ids]
        padded_ids = pad_sequences(truncated_ids, previous_ids.device, self.padding_index)
        features = self._convolve(torch.cat([previous_ids, padded_ids], dim=1))
        features = features.masked_fill((padded_ids == self.padding_index)[..., None], 0)
        context_features = features.max(dim=1).values.relu()
        return previous_ids, pooled_features, context_features

    def decode_step(self, state: DiscriminatorState, token_ids: Tensor) -> tuple[Tensor, DiscriminatorState]:
        features, next_state = self._encode_prefixes(state, token_ids)
        context_features = state[-1]
        return self._score_features(features * context_features[:, None]), next_state
