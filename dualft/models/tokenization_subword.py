"""The subword vocabulary of the small models: trained by sentencepiece, and applied by a transformers tokenizer."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from dualft.frames.spans import Span, find_unit_spans

PAD_TOKEN_ID = 0
BOS_TOKEN_ID = 1
EOS_TOKEN_ID = 2
WORD_START_MARKER = "▁"

# In the order of their ids.
_SPECIAL_TOKENS = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
_BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))
_RESERVED_TOKENS = (*_SPECIAL_TOKENS.values(), *_BYTE_TOKENS)
# sentencepiece skips a text of more than 4,192 bytes, and fails if no text remains.
_MAX_UNIT_CHARACTERS = 1000


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON allows but which have no UTF-8 bytes to fall back on."""
    return text.encode(errors="replace").decode()


def mark_word_starts(text: str, spans: Iterable[Span]) -> list[str]:
    """Return the units of `text` at `spans`, with `WORD_START_MARKER` before every unit that starts a word."""
    units = []
    for start, end in spans:
        is_word_start = not text[start - 1 : start].strip()
        prefix = WORD_START_MARKER if is_word_start else ""
        units.append(prefix + text[start:end])
    return units


def train_subword_vocabulary(texts: Iterable[str], vocab_size: int) -> list[str]:
    """Learn up to `vocab_size` byte-pair subwords, and return them in merge order.

    Every character is kept, even if that exceeds `vocab_size`. No subword crosses a unit boundary, so a span of units
    is a span of subwords.
    """
    unit_counts = Counter[str]()
    for text in map(_replace_surrogates, texts):
        units = mark_word_starts(text, find_unit_spans(text))
        unit_counts.update(unit[:_MAX_UNIT_CHARACTERS] for unit in units)
    if not unit_counts:
        return [WORD_START_MARKER]

    tsv_lines = [f"{unit}\t{count}" for unit, count in unit_counts.items()]
    character_count = len({WORD_START_MARKER}.union(*tsv_lines))
    model_buffer = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(tsv_lines),
        model_writer=model_buffer,
        input_format="tsv",
        add_dummy_prefix=False,
        model_type="bpe",
        # Id 0 is `<unk>`, which byte fallback replaces.
        vocab_size=1 + max(vocab_size, character_count),
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    processor = SentencePieceProcessor(model_proto=model_buffer.getvalue())
    subwords = map(processor.id_to_piece, range(1, len(processor)))
    return [subword for subword in subwords if subword not in _RESERVED_TOKENS]


def build_subword_tokenizer(subwords: Sequence[str]) -> PreTrainedTokenizerFast:
    """Build a BPE tokenizer with byte fallback. No text encodes to PAD, BOS or EOS, because no merge produces them."""
    subword_set = set(subwords)
    merges = []
    for subword in subwords:
        for split_index in range(1, len(subword)):
            pair = (subword[:split_index], subword[split_index:])
            if subword_set.issuperset(pair):
                merges.append(pair)
    vocabulary = {token: token_id for token_id, token in enumerate((*_RESERVED_TOKENS, *subwords))}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(WORD_START_MARKER), normalizers.Replace(" ", WORD_START_MARKER)]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Split(WORD_START_MARKER, "merged_with_next")
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace(WORD_START_MARKER, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, split_special_tokens=True, **_SPECIAL_TOKENS)


def encode_texts(tokenizer: PreTrainedTokenizerFast, texts: Sequence[str]) -> list[list[int]]:
    """Return the token ids of every text, without BOS or EOS."""
    if not texts:
        return []
    return tokenizer([_replace_surrogates(text) for text in texts])["input_ids"]
