"""The autoregressive tagger that checkpoints of formats 1 and 2 contain."""

from collections.abc import Sequence

from dualft.frames.spans import Span
from dualft.models.encoder_tagger.configuration_encoder_tagger import EncoderTaggerConfig
from dualft.models.encoder_tagger.modeling_base import AxisLabels, BaseEncoderTagger
from dualft.models.tagging.modeling_tag_decoder import EncodedUtterances, TagDecoder


class EncoderTagger(TagDecoder, BaseEncoderTagger):
    """A `TagDecoder` on a pretrained encoder. Its weights cannot be converted to those of a `CrfTagger`."""

    config_class = EncoderTaggerConfig

    def add_output_layers(self) -> None:
        self.add_decoder_layers(self.config.hidden_size, is_contextual=True)

    def encode(self, texts: Sequence[str], units: Sequence[Sequence[Span]]) -> EncodedUtterances:
        states = self.encode_units(texts, units)
        return EncodedUtterances(states.unit_states.new_zeros(len(texts), self.gru.hidden_size), *states)

    def _get_axis_labels(self) -> dict[str, AxisLabels]:
        return super()._get_axis_labels() | {"tag_embedding.weight": (self.tags.names,)}
