"""`RepetitionDiscriminator`: penalizes n-grams that resemble earlier ones."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from dualft.models.discriminators.configuration_discriminators import RepetitionConfig
from dualft.models.discriminators.modeling_discriminators import Discriminator, DiscriminatorState

# N-grams have from 2 to this many tokens. Unigrams separate samples from real text slightly better, but the search then
# offsets the penalty of its loops by avoiding common words.
_MAX_NGRAM_SIZE = 4
# Each n-gram is compared with the earlier ones within each of these distances.
_WINDOW_SIZES = (8, 32, 128)
_MAX_WINDOW_SIZE = max(_WINDOW_SIZES)
_NUM_FEATURES = (_MAX_NGRAM_SIZE - 1) * len(_WINDOW_SIZES)
# Some token in a large window is always somewhat similar. The exponent suppresses all but near-identical ones.
_SIMILARITY_EXPONENT = 4


class RepetitionDiscriminator(Discriminator):
    """An RNN over n-gram similarities. The score is the negative sum of its outputs.

    For each token, n-gram size and window size, the RNN reads the maximum similarity between the last n tokens and an
    earlier n-gram of the context or continuation. That similarity is the product of the tokens' cosine similarities.

    Its weights are non-negative and its units do not saturate, so more similarity always lowers the score. An
    unconstrained RNN learns surface features of the samples instead, and does not penalize the loops of a beam search.

    The state holds the token ids in the largest window, the similarities of the last `_MAX_NGRAM_SIZE - 1` tokens, the
    RNN's hidden state, and the score so far.
    """

    config_class = RepetitionConfig
    component_name = "repetition"
    learning_rate = 1e-2

    def __init__(self, config: RepetitionConfig) -> None:
        super().__init__(config)
        self.input = nn.Linear(_NUM_FEATURES, config.hidden_size)
        self.recurrent = nn.Linear(config.hidden_size, config.hidden_size, bias=False)
        self.output = nn.Linear(config.hidden_size, 1, bias=False)
        self.post_init()

    def build_initial_state(self, context_ids: Sequence[Sequence[int]]) -> DiscriminatorState:
        batch_size = len(context_ids)
        padding = [self.padding_index] * _MAX_WINDOW_SIZE
        windows = [[*padding, *token_ids][-_MAX_WINDOW_SIZE:] for token_ids in context_ids]
        window_ids = torch.tensor(windows, device=self.embedding_matrix.device)
        similarities = self.embedding_matrix.new_zeros(batch_size, _MAX_NGRAM_SIZE - 1, _MAX_WINDOW_SIZE)
        hidden_state = self.embedding_matrix.new_zeros(batch_size, self.config.hidden_size)
        score = self.embedding_matrix.new_zeros(batch_size, 1)
        return window_ids, similarities, hidden_state, score

    def decode_step(self, state: DiscriminatorState, token_ids: Tensor) -> tuple[Tensor, DiscriminatorState]:
        window_ids, previous_similarities, hidden_state, previous_score = state
        length = token_ids.shape[1]
        extended_ids = torch.cat([window_ids, token_ids], dim=1)
        similarities = torch.cat([previous_similarities, self._compute_token_similarities(extended_ids)], dim=1)
        hidden_states = self._run_rnn(_compute_ngram_features(similarities, length), hidden_state)
        penalties = hidden_states @ self.output.weight.abs()[0]
        scores = previous_score - penalties.cumsum(dim=1)
        next_state = (extended_ids[:, length:], similarities[:, length:], hidden_states[:, -1], scores[:, -1:])
        return scores, next_state

    @staticmethod
    def _build_projection(vectors: Tensor, num_components: int) -> Tensor:
        """Return a random projection, which preserves cosines. PCA would make all words of one class similar."""
        return torch.randn(vectors.shape[1], num_components)

    def _compute_token_similarities(self, extended_ids: Tensor) -> Tensor:
        """Compare each new token with the window before it, oldest first: (batch_size, length, _MAX_WINDOW_SIZE).

        `extended_ids` holds `_MAX_WINDOW_SIZE` previous tokens followed by `length` new ones.
        """
        embeddings = embedding(extended_ids, self.embedding_matrix)
        cosines = embeddings[:, _MAX_WINDOW_SIZE:] @ embeddings.transpose(1, 2)
        similarities = cosines.relu() ** _SIMILARITY_EXPONENT
        # A step of one row plus one column extracts the band in which row i starts at column i.
        band_step = extended_ids.shape[1] + 1
        return similarities.flatten(1).unfold(1, _MAX_WINDOW_SIZE, band_step)

    def _run_rnn(self, features: Tensor, hidden_state: Tensor) -> Tensor:
        """Return the hidden state after each step of `features`: (batch_size, length, hidden_size)."""
        inputs = linear(features, self.input.weight.abs(), self.input.bias)
        # Recurrent weights that sum to less than 1 keep the state bounded.
        recurrent_weight = self.recurrent.weight.abs().T
        recurrent_weight = recurrent_weight / (1 + recurrent_weight.sum(dim=0))
        hidden_states = []
        for step_input in inputs.unbind(dim=1):
            hidden_state = torch.addmm(step_input, hidden_state, recurrent_weight).relu()
            hidden_states.append(hidden_state)
        return torch.stack(hidden_states, dim=1)


def _compute_ngram_features(similarities: Tensor, length: int) -> Tensor:
    """Return the maximum n-gram similarity for each n-gram size and window size: (batch_size, length, _NUM_FEATURES).

    `similarities` has shape (batch_size, _MAX_NGRAM_SIZE - 1 + length, _MAX_WINDOW_SIZE).
    """
    # (batch_size, _MAX_NGRAM_SIZE, length, _MAX_WINDOW_SIZE). Index k of dimension 1 is the token k steps earlier.
    lagged_similarities = similarities.unfold(1, length, 1).transpose(2, 3).flip(1)
    ngram_similarities = lagged_similarities.cumprod(dim=1)[:, 1:]
    window_maxima = [ngram_similarities[..., -window_size:].amax(dim=-1) for window_size in _WINDOW_SIZES]
    return torch.stack(window_maxima, dim=-1).transpose(1, 2).flatten(2)
