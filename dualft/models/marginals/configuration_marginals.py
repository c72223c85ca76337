"""Configurations of the marginal models. The field names are stored in config.json."""

from dataclasses import field

from transformers import PreTrainedConfig


class CountConfig(PreTrainedConfig):
    """Base configuration of the count models.

    Args:
        size: The number of entries in the count table.
    """

    size: int = 0


class TextCountConfig(CountConfig):
    model_type = "dualft_text_counts"


class FrameCountConfig(CountConfig):
    model_type = "dualft_frame_counts"


class TemplateCountConfig(CountConfig):
    model_type = "dualft_template_counts"


class LabelMarginalConfig(PreTrainedConfig):
    """Base configuration of the models that represent a frame as a set of labels.

    Args:
        labels: The modeled labels. If empty, `from_rows` selects the most frequent ones.
        max_labels: The maximum number of labels that `from_rows` selects.
        unknown_penalty: The log-probability that is subtracted for each label outside `labels`. If None, `from_rows`
            sets it to log(2 * num_rows + 1).
    """

    labels: list[str] = field(default_factory=list)
    max_labels: int = 1000
    unknown_penalty: float | None = None


class IndependentLabelConfig(LabelMarginalConfig):
    model_type = "dualft_independent"


class MadeConfig(LabelMarginalConfig):
    """Configuration of `MadeModel`.

    Args:
        hidden_size: The number of hidden units.
        num_masks: The number of label orderings in the mixture.
    """

    model_type = "dualft_made"

    hidden_size: int = 500
    num_masks: int = 10


class SubwordMarginalConfig(PreTrainedConfig):
    """Base configuration of the models that decode subwords with a GRU.

    Args:
        pieces: The subword vocabulary. If empty, `from_rows` trains one.
        max_pieces: The target size of that vocabulary.
        embedding_size: The size of a subword embedding.
        hidden_size: The size of the GRU's state.
        dropout: The dropout probability.
    """

    pieces: list[str] = field(default_factory=list)
    max_pieces: int = 1000
    embedding_size: int = 100
    hidden_size: int = 300
    dropout: float = 0.1


class RnnLanguageModelConfig(SubwordMarginalConfig):
    """Configuration of `RnnLanguageModel`.

    Args:
        num_hidden_layers: The number of GRU layers.
    """

    model_type = "dualft_rnn"

    num_hidden_layers: int = 2


class MaskedFrameConfig(SubwordMarginalConfig):
    """Configuration of `MaskedFrameModel`.

    Args:
        labels: The intent and slot labels. If empty, `from_rows` collects them.
        num_hidden_layers: The number of Transformer layers.
        num_attention_heads: The number of attention heads in each layer.
        intermediate_size: The size of the feed-forward layers.
    """

    model_type = "dualft_masked"

    labels: list[str] = field(default_factory=list)
    embedding_size: int = 50
    hidden_size: int = 200
    num_hidden_layers: int = 2
    num_attention_heads: int = 8
    intermediate_size: int = 400
