"""The parser of the tagger pair: a `TagDecoder` on embeddings that are trained from scratch (thesis, section 6.2.2)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dualft.frames.spans import Span, lowercase_preserving_offsets
from dualft.models.gru.configuration_gru import GruConfig
from dualft.models.gru.modeling_base import BidirectionalGru, GruPreTrainedModel
from dualft.models.gru.tokenization_gru import SubwordVocabulary
from dualft.models.modeling_direction import convert_lengths_to_mask
from dualft.models.tagging.modeling_tag_decoder import EncodedUtterances, TagDecoder
from dualft.models.tokenization_subword import WORD_START_MARKER, mark_word_starts

_WORD_SHAPE_PREDICATES = (str.isdigit, str.istitle, str.isupper)


class UnitEmbedding(nn.Module):
    """Embeds a unit as the sum of its features: its subwords, its word shape and, if frequent, its lowercase form.

    In training, each feature and then each whole unit is dropped with probability `config.word_dropout`.
    """

    def __init__(self, config: GruConfig, vocabulary: SubwordVocabulary) -> None:
        super().__init__()
        self.config = config
        self.vocabulary = vocabulary
        # The rows of `feature_embedding` are the subwords, then the word shapes, then the frequent words.
        first_word_id = vocabulary.size + len(_WORD_SHAPE_PREDICATES)
        self._word_ids = {word: word_id for word_id, word in enumerate(config.words, first_word_id)}
        self.feature_embedding = nn.EmbeddingBag(first_word_id + len(config.words), config.embedding_size, mode="sum")

    def forward(self, unit_sequences: Sequence[Sequence[str]]) -> Tensor:
        """Embed each text's units, as `mark_word_starts` returns them: [batch, units, embedding], padded with zeros."""
        max_length = max(1, *map(len, unit_sequences))
        feature_ids: list[int] = []
        feature_weights: list[float] = []
        offsets = []
        for units in unit_sequences:
            for unit in units:
                subword_ids = self.vocabulary.encode_unit(unit)
                word_feature_ids = self._get_word_feature_ids(unit.removeprefix(WORD_START_MARKER))
                offsets.append(len(feature_ids))
                feature_ids += (*subword_ids, *word_feature_ids)
                # The scale keeps the variance of the subwords' sum independent of their number.
                feature_weights += [len(subword_ids) ** -0.5] * len(subword_ids)
                feature_weights += [1.0] * len(word_feature_ids)
            # An empty bag embeds as zeros.
            offsets += [len(feature_ids)] * (max_length - len(units))

        device = self.feature_embedding.weight.device
        weights = self.feature_embedding.weight.new_tensor(feature_weights)
        embeddings = self.feature_embedding(
            torch.tensor(feature_ids, dtype=torch.long, device=device),
            torch.tensor(offsets, dtype=torch.long, device=device),
            self._drop_rows(weights[:, None])[:, 0],
        )
        return self._drop_rows(embeddings).view(len(unit_sequences), max_length, -1)

    def _get_word_feature_ids(self, unit: str) -> list[int]:
        """Return the ids of the word shapes of `unit`, and of its lowercase form if that is a frequent word."""
        shapes = enumerate(_WORD_SHAPE_PREDICATES, self.vocabulary.size)
        feature_ids = [shape_id for shape_id, has_shape in shapes if has_shape(unit)]
        word_id = self._word_ids.get(lowercase_preserving_offsets(unit))
        if word_id is not None:
            feature_ids.append(word_id)
        return feature_ids

    def _drop_rows(self, values: Tensor) -> Tensor:
        """In training, zero each row with probability `config.word_dropout`, without rescaling the others."""
        if not self.training or not self.config.word_dropout:
            return values
        keep_mask = torch.rand(len(values), 1, device=values.device) >= self.config.word_dropout
        return values * keep_mask


class Tagger(GruPreTrainedModel, TagDecoder):
    """A GRU parser that predicts an IOB tag per word, and classifies the intent and the closed-set slots.

    With `config.encoder_layers` above 0, a unit's vector is the state of a bidirectional GRU, and the utterance's
    vector is the maximum of those states. With 0, as in the thesis, the decoder reads the embeddings directly.

    Args:
        config: The configuration of a pair with `pair="tagger"`.

    Example:
        ```python
        parser = GruPair.from_pretrained("out/small").nlu
        parser(["Fly to Oslo."]).outputs
        ```
    """

    base_model_prefix = "nlu"

    def __init__(self, config: GruConfig) -> None:
        super().__init__(config)
        self.unit_embedding = UnitEmbedding(config, self.vocabulary)
        self.encoder = nn.ModuleList()
        input_size = config.embedding_size
        for _ in range(config.encoder_layers):
            self.encoder.append(BidirectionalGru(input_size, config.hidden_size))
            input_size = config.hidden_size
        self.add_decoder_layers(input_size, is_contextual=config.encoder_layers > 0)
        self.post_init()

    def encode(self, texts: Sequence[str], units: Sequence[Sequence[Span]]) -> EncodedUtterances:
        unit_sequences = list(map(mark_word_starts, texts, units))
        states = self.dropout(self.unit_embedding(unit_sequences))
        lengths = torch.tensor([len(spans) for spans in units], device=states.device)
        for layer in self.encoder:
            states = self.dropout(layer(states, lengths))
        mask = convert_lengths_to_mask(lengths, states.shape[1])
        # Padding is set to -1, the lower bound of a GRU's state.
        pooled = states.where(mask[..., None], -1).amax(1)
        return EncodedUtterances(states.new_zeros(len(texts), self.gru.hidden_size), states, lengths, pooled)
