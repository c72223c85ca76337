"""A single causal language model that both parses utterances and generates them."""

from dualft.models.causal.configuration_causal import CausalSettings
from dualft.models.causal.modeling_causal import CausalGenerator, CausalParser, SourceMarginalScorer
from dualft.models.causal.runner import CausalLMRunner
from dualft.models.causal.tokenization_causal import SequenceEncoder
from dualft.models.causal.verifier import CausalVerifier

__all__ = [
    "CausalGenerator",
    "CausalLMRunner",
    "CausalParser",
    "CausalSettings",
    "CausalVerifier",
    "SequenceEncoder",
    "SourceMarginalScorer",
]
