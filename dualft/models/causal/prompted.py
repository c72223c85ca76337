"""Parsing and generation through a prompt template, with a causal LM that was not trained by dualft."""

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from dualft.errors import OptionError
from dualft.frames import Frame, Schema
from dualft.generation import TokenIds
from dualft.models.causal.configuration_causal import CausalSettings
from dualft.models.causal.modeling_causal import CausalGenerator, CausalParser
from dualft.models.causal.runner import CausalLMRunner
from dualft.models.causal.tokenization_causal import SequenceEncoder

SOURCE_PLACEHOLDER = "{source}"
# There is no training data, so this token count replaces that of the longest utterance in the length limit.
_ASSUMED_UTTERANCE_LENGTH = 32


class _TemplateSequenceEncoder(SequenceEncoder):
    """Builds prompts from a template. Special tokens are control tokens in the template, and text in the source."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str, end: str | None) -> None:
        super().__init__(tokenizer, CausalSettings(label_tokens=False, max_text_length=_ASSUMED_UTTERANCE_LENGTH))
        if template.count(SOURCE_PLACEHOLDER) != 1:
            raise OptionError(
                f"`template` must contain {SOURCE_PLACEHOLDER} exactly once, in place of the utterance or the "
                f"frame, but got `template={template!r}`."
            )
        prefix, suffix = template.split(SOURCE_PLACEHOLDER)
        # A trailing space is encoded as part of the token that follows it.
        self._source_prefix = " " if prefix.endswith(" ") else ""
        self._is_target_at_line_start = suffix.endswith("\n")
        self._prefix_tokens = tuple(tokenizer(prefix.removesuffix(" "), add_special_tokens=False).input_ids)
        self._suffix_tokens = tuple(tokenizer(suffix.removesuffix(" "), add_special_tokens=False).input_ids)
        if self._prefix_tokens[: len(self.bos_token_ids)] != self.bos_token_ids:
            self._prefix_tokens = self.bos_token_ids + self._prefix_tokens

        if end is not None:
            self.eos_token_id = self._encode_end_token(tokenizer, end)
        if self.eos_token_id is None:
            raise OptionError("the tokenizer has no `eos_token`, so `end` is required. For example, pass `end='\\n'`.")

    def _encode_end_token(self, tokenizer: PreTrainedTokenizerBase, end: str) -> int:
        added_vocabulary = tokenizer.get_added_vocab()
        if end in added_vocabulary:
            return added_vocabulary[end]
        tokens = self.encode_continuation(end)
        if len(tokens) != 1:
            raise OptionError(f"`end={end!r}` encodes to {len(tokens)} tokens. Pass a string that is one token.")
        return tokens[0]

    def _fill_template(self, source: str) -> TokenIds:
        return (*self._prefix_tokens, *self.encode_continuation(self._source_prefix + source), *self._suffix_tokens)

    def encode_sentence(self, text: str) -> TokenIds:
        if self._is_target_at_line_start:
            return self.encode_continuation(" ".join(text.split()))
        return super().encode_sentence(text)

    def encode_nlu_prompt(self, text: str) -> TokenIds:
        return self._fill_template(text)

    def encode_nlg_prompt(self, frame: Frame) -> TokenIds:
        return self._fill_template(str(frame))


class PromptedLM:
    """Creates a parser or a generator from any causal LM and a prompt template.

    The search is constrained as for a trained model: frames follow `schema`, and sentences contain their span values.

    Args:
        model: Any transformers causal LM. It is put in evaluation mode.
        tokenizer: Its fast tokenizer.
        schema: The intents and slots.
        end: The single token that ends a target, such as a line break. The default is the EOS token.

    Example:
        >>> generator = PromptedLM(model, tokenizer, schema).nlg("Meaning: {source} Sentence:")
        >>> (candidates,) = generator.propose([Frame.parse("[flight; to: Oslo;]")], SearchOptions(num_beams=4))
    """

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, schema: Schema, end: str | None = None
    ) -> None:
        self._runner = CausalLMRunner(model.eval())
        self._tokenizer = tokenizer
        self._schema = schema
        self._end = end

    def nlu(self, template: str) -> CausalParser:
        """Create a parser.

        Args:
            template: The prompt, with `{source}` in place of the utterance. The frame follows it.

        Returns:
            A `Conditional` for P(frame | utterance).

        Raises:
            OptionError: If `template` does not contain `{source}` exactly once, or `end` is not one token.
        """
        return CausalParser(self._runner, self._create_encoder(template), self._schema)

    def nlg(self, template: str) -> CausalGenerator:
        """Create a generator.

        Args:
            template: The prompt, with `{source}` in place of the frame's notation. The utterance follows it.

        Returns:
            A `Conditional` for P(utterance | frame).

        Raises:
            OptionError: If `template` does not contain `{source}` exactly once, or `end` is not one token.
        """
        return CausalGenerator(self._runner, self._create_encoder(template), self._schema)

    def _create_encoder(self, template: str) -> SequenceEncoder:
        return _TemplateSequenceEncoder(self._tokenizer, template, self._end)
