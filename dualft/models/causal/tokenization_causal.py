"""Tokenization for a causal LM: the layout of its sequences, and the tokens that are added to its vocabulary."""

from typing import NamedTuple

import torch
from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from dualft.errors import CheckpointError
from dualft.frames import Frame, Row
from dualft.frames.spans import convert_label_to_words
from dualft.generation import FrameTokenizer, TokenIds
from dualft.models.causal.configuration_causal import CausalSettings

TASK_MARKERS = {"nlu": "<NLU>", "nlg": "<NLG>"}
# The text from whose embeddings the embedding of a marker is initialized.
_MARKER_INIT_TEXTS = {"<NLU>": "meaning :", "<NLG>": "sentence :"}
# The noise in a new embedding, relative to the standard deviation of the embeddings that it is initialized from.
_INIT_NOISE_SCALE = 0.1


class TokenizedExample(NamedTuple):
    """A sequence whose tokens from `first_label_index` on are scored."""

    tokens: TokenIds
    first_label_index: int


class SequenceEncoder:
    """Builds the prompts and the training sequences of both tasks.

    The layout depends on `settings.scheme`. The tokenizer's BOS token, if it has one, comes first.

        de:  utterance <NLU> frame <EOS>           frame <NLG> utterance <EOS>
        co:  <NLG> utterance <NLU> frame <EOS>     <NLU> frame <NLG> utterance <EOS>

    Only `encode_training_example` applies `settings.style`; the other methods expect text that is already styled.

    Args:
        tokenizer: A fast tokenizer, extended by `extend_vocabulary`.
        settings: The sequence format.

    Example:
        >>> encoder = SequenceEncoder(tokenizer, CausalSettings(scheme="de"))
        >>> tokens, first_label_index = encoder.encode_nlu_example("to Oslo", Frame.parse("[flight; to: Oslo;]"))
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: CausalSettings) -> None:
        self.settings = settings
        self.base_tokenizer = get_base_tokenizer(tokenizer)
        self.eos_token_id: int = tokenizer.eos_token_id
        self.bos_token_ids: TokenIds = tuple(tokenizer("").input_ids)
        added_vocabulary = tokenizer.get_added_vocab()
        self._marker_ids = {
            task: added_vocabulary[marker] for task, marker in TASK_MARKERS.items() if marker in added_vocabulary
        }
        # Some base vocabularies encode the text of a control token as that token, even without the added tokens.
        self._control_token_ids = {self.eos_token_id, *self.bos_token_ids, *self._marker_ids.values()}
        self.special_token_ids = sorted({*self._control_token_ids, *tokenizer.all_special_ids})
        self._line_break_length = len(self.base_tokenizer.encode("\n").ids)
        label_token_ids = added_vocabulary if settings.label_tokens else {}
        self.frame_tokenizer = FrameTokenizer(self.encode_continuation, label_token_ids)

    def _encode_text(self, text: str, skip_count: int = 0) -> TokenIds:
        """Encode `text`, and drop the first `skip_count` tokens and all control tokens."""
        tokens = self.base_tokenizer.encode(text).ids[skip_count:]
        return tuple(token for token in tokens if token not in self._control_token_ids)

    def encode_continuation(self, text: str) -> TokenIds:
        """Encode `text` in the middle of a sequence."""
        # The line break absorbs the space that some tokenizers prepend to any input.
        return self._encode_text("\n" + text, skip_count=self._line_break_length)

    def encode_sentence(self, text: str) -> TokenIds:
        """Encode an utterance that follows a marker."""
        return self.encode_continuation(" " + " ".join(text.split()))

    def encode_with_bos(self, text: str) -> TokenIds:
        """Encode `text` at the start of a sequence."""
        return (*self.bos_token_ids, *self._encode_text(text))

    def encode_nlu_prompt(self, text: str) -> TokenIds:
        """Encode the tokens that precede the frame of `text`."""
        if self.settings.scheme == "co":
            return (*self.bos_token_ids, self._marker_ids["nlg"], *self.encode_sentence(text), self._marker_ids["nlu"])
        return (*self.encode_with_bos(text), self._marker_ids["nlu"])

    def encode_nlg_prompt(self, frame: Frame) -> TokenIds:
        """Encode the tokens that precede an utterance for `frame`."""
        frame_tokens = self.frame_tokenizer.encode_frame(frame)
        if self.settings.scheme == "co":
            return (*self.bos_token_ids, self._marker_ids["nlu"], *frame_tokens, self._marker_ids["nlg"])
        return (*self.bos_token_ids, *frame_tokens, self._marker_ids["nlg"])

    def encode_nlu_example(self, text: str, frame: Frame) -> TokenizedExample:
        """Encode the sequence whose score is log P(frame | text)."""
        prompt = self.encode_nlu_prompt(text)
        return TokenizedExample((*prompt, *self.frame_tokenizer.encode_frame(frame), self.eos_token_id), len(prompt))

    def encode_nlg_example(self, frame: Frame, text: str) -> TokenizedExample:
        """Encode the sequence whose score is log P(text | frame)."""
        prompt = self.encode_nlg_prompt(frame)
        return TokenizedExample((*prompt, *self.encode_sentence(text), self.eos_token_id), len(prompt))

    def label_whole_sequence(self, tokens: TokenIds) -> TokenizedExample:
        """Label every token after the first marker. With Co-Training, a prompt's score is then log P(source)."""
        return TokenizedExample(tokens, len(self.bos_token_ids) + 1)

    def get_prompt_length(self, task: str, tokens: TokenIds) -> int:
        """Return the length of the prompt in a sequence for `task`."""
        return tokens.index(self._marker_ids[task]) + 1

    def encode_training_example(self, task: str, row: Row, order: list[int] | None = None) -> TokenizedExample:
        """Encode a row for one task.

        Co-Training also labels the source, unless it is a permuted frame: P(frame) would be divided among the orders.

        Args:
            task: `"nlu"` or `"nlg"`.
            row: The utterance and its frame.
            order: A permutation of the slots in the NLG prompt. By default they are in utterance order.

        Returns:
            The sequence and the index of its first label.
        """
        styled_text, frame = self.settings.style.apply_to_row(row)
        frame = frame.sorted_by_position()
        source_frame = frame
        if order is not None:
            source_frame = Frame(frame.intent, [frame.slots[index] for index in order])
        if task == "nlu":
            example = self.encode_nlu_example(styled_text, frame)
        else:
            example = self.encode_nlg_example(source_frame, row.text)
        if self.settings.scheme == "co" and source_frame == frame:
            return self.label_whole_sequence(example.tokens)
        return example


def get_base_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """Return `tokenizer` without its added tokens, so that `<NLU>` or a label in a user's text stays plain text."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise CheckpointError(
            f"the tokenizer of {tokenizer.name_or_path} is not backed by the `tokenizers` library. "
            "Choose a model that has a fast tokenizer."
        )
    backend_tokenizer = tokenizer.backend_tokenizer
    base_tokenizer = Tokenizer(backend_tokenizer.model)
    for component_name in ("normalizer", "pre_tokenizer", "decoder"):
        component = getattr(backend_tokenizer, component_name)
        if component is not None:
            setattr(base_tokenizer, component_name, component)
    return base_tokenizer


def extend_vocabulary(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, labels: list[str]) -> list[int]:
    """Add a token and an embedding for every task marker and label that lacks one, and return the ids of all."""
    base_tokenizer = get_base_tokenizer(tokenizer)
    _configure_special_tokens(model, tokenizer)
    # A byte-level decoder corrupts an added token such as `[café`. Such labels keep their base encoding.
    decoder = base_tokenizer.decoder
    if decoder is not None:
        labels = [label for label in labels if decoder.decode([label]) == label]

    previous_vocabulary = tokenizer.get_vocab()
    markers = [AddedToken(marker, lstrip=True, normalized=False, special=True) for marker in TASK_MARKERS.values()]
    tokenizer.add_tokens(markers, special_tokens=True)
    tokenizer.add_tokens([AddedToken(label, normalized=False) for label in labels])
    token_texts = [*TASK_MARKERS.values(), *labels]
    token_ids = dict(zip(token_texts, tokenizer.convert_tokens_to_ids(token_texts), strict=True))

    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    source_ids_by_token = {
        token_id: base_tokenizer.encode(_get_init_text(text)).ids
        for text, token_id in token_ids.items()
        if text not in previous_vocabulary
    }
    _initialize_embeddings(model, source_ids_by_token)
    return list(token_ids.values())


def _configure_special_tokens(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Make `tokenizer` prepend BOS and pad on the left, and copy its special token ids to the model's configs."""
    if tokenizer.eos_token is None:
        raise CheckpointError(
            f"the tokenizer of {tokenizer.name_or_path} has no `eos_token`. Set one, or choose another model."
        )
    # A model uses its first position as an attention sink, which represents the word at that position poorly.
    bos_token_ids = [] if tokenizer.bos_token is None else [tokenizer.bos_token_id]
    if tokenizer("").input_ids != bos_token_ids:
        tokenizer.add_eos_token = False
        tokenizer.add_bos_token = bool(bos_token_ids)
    if not tokenizer.pad_token:
        tokenizer.pad_token = tokenizer.eos_token
    tokenizer.padding_side = "left"
    for config in (model.config, model.generation_config):
        config.bos_token_id = tokenizer.bos_token_id
        config.eos_token_id = tokenizer.eos_token_id
        config.pad_token_id = tokenizer.pad_token_id


def _get_init_text(token_text: str) -> str:
    """Return the words that initialize an added token, such as `; toloc city name` for `; toloc.cityName:`."""
    if token_text in _MARKER_INIT_TEXTS:
        return _MARKER_INIT_TEXTS[token_text]
    return f"{token_text[0]} {convert_label_to_words(token_text)}".strip().lower()


@torch.no_grad()
def _initialize_embeddings(model: PreTrainedModel, source_ids_by_token: dict[int, list[int]]) -> None:
    """Set every new row to the mean of its source rows, plus noise that separates labels with the same words."""
    weights = [model.get_input_embeddings().weight]
    output_weight = model.get_output_embeddings().weight
    if output_weight is not weights[0]:
        weights.append(output_weight)
    for weight in weights:
        for token_id, source_ids in source_ids_by_token.items():
            source_rows = weight[source_ids] if source_ids else weight[[0]]
            noise = _INIT_NOISE_SCALE * source_rows.std() * torch.randn_like(source_rows[0])
            weight[token_id] = source_rows.mean(0) + noise
