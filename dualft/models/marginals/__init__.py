"""Marginal models: P(utterance) or P(frame). Importing this package registers them with the Auto classes."""

from transformers import AutoConfig, AutoModel

from dualft.models.marginals.modeling_counts import (
    COUNT_MODEL_CLASSES,
    FrameCountModel,
    TemplateCountModel,
    TextCountModel,
)
from dualft.models.marginals.modeling_labels import IndependentLabelModel, MadeModel
from dualft.models.marginals.modeling_marginal import MarginalModel
from dualft.models.marginals.modeling_subword import MaskedFrameModel, RnnLanguageModel

__all__ = [
    "MARGINAL_CLASSES",
    "FrameCountModel",
    "IndependentLabelModel",
    "MadeModel",
    "MarginalModel",
    "MaskedFrameModel",
    "RnnLanguageModel",
    "TemplateCountModel",
    "TextCountModel",
]

MARGINAL_CLASSES: dict[str, type[MarginalModel]] = {
    model_class.component_name: model_class
    for model_class in (*COUNT_MODEL_CLASSES, RnnLanguageModel, MadeModel, IndependentLabelModel, MaskedFrameModel)
}

for _model_class in MARGINAL_CLASSES.values():
    AutoConfig.register(_model_class.config_class.model_type, _model_class.config_class)
    AutoModel.register(_model_class.config_class, _model_class)
