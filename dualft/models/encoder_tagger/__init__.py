"""Slot taggers and intent classifiers on a pretrained encoder. Importing them registers them with the Auto classes."""

from transformers import AutoConfig, AutoModel

from dualft.models.encoder_tagger.configuration_encoder_tagger import CrfTaggerConfig, EncoderTaggerConfig
from dualft.models.encoder_tagger.modeling_base import BaseEncoderTagger
from dualft.models.encoder_tagger.modeling_crf_tagger import CrfTagger
from dualft.models.encoder_tagger.modeling_encoder_tagger import EncoderTagger
from dualft.models.encoder_tagger.tagger_parser import EncoderTaggerParser

__all__ = [
    "BaseEncoderTagger",
    "CrfTagger",
    "CrfTaggerConfig",
    "EncoderTagger",
    "EncoderTaggerConfig",
    "EncoderTaggerParser",
]

for _model_class in (CrfTagger, EncoderTagger):
    AutoConfig.register(_model_class.config_class.model_type, _model_class.config_class)
    AutoModel.register(_model_class.config_class, _model_class)
