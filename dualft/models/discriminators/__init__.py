"""Cooperative discriminators (Holtzman et al. 2018). Importing this package registers them with the Auto classes."""

from transformers import AutoConfig, AutoModel

from dualft.models.discriminators.modeling_discriminators import (
    Discriminator,
    RelevanceDiscriminator,
    StyleDiscriminator,
)
from dualft.models.discriminators.modeling_entailment import EntailmentScorer
from dualft.models.discriminators.modeling_repetition import RepetitionDiscriminator

__all__ = [
    "DISCRIMINATOR_CLASSES",
    "Discriminator",
    "EntailmentScorer",
    "RelevanceDiscriminator",
    "RepetitionDiscriminator",
    "StyleDiscriminator",
]

DISCRIMINATOR_CLASSES: dict[str, type[Discriminator]] = {
    model_class.component_name: model_class
    for model_class in (RelevanceDiscriminator, StyleDiscriminator, RepetitionDiscriminator)
}

for _model_class in DISCRIMINATOR_CLASSES.values():
    AutoConfig.register(_model_class.config_class.model_type, _model_class.config_class)
    AutoModel.register(_model_class.config_class, _model_class)
