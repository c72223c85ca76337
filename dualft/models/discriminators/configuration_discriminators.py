"""Configurations of the discriminators. The field names are stored in config.json."""

from transformers import PreTrainedConfig


class DiscriminatorConfig(PreTrainedConfig):
    """Base configuration of the discriminators.

    Args:
        tokenizer: The generator's tokenizer as JSON. It is in the config because the model takes strings.
        vocab_size: The number of tokens, without the padding token.
        embedding_size: The size of the frozen token embeddings.
        hidden_size: The number of convolution filters, or of recurrent units for the repetition discriminator.
        dropout: The dropout probability of the convolution filters.
    """

    tokenizer: str = ""
    vocab_size: int = 1
    embedding_size: int = 128
    hidden_size: int = 256
    dropout: float = 0.2


class StyleConfig(DiscriminatorConfig):
    model_type = "dualft_style"


class RelevanceConfig(DiscriminatorConfig):
    model_type = "dualft_relevance"


class RepetitionConfig(DiscriminatorConfig):
    model_type = "dualft_repetition"

    embedding_size: int = 48
    hidden_size: int = 16
