"""Sentence splitting and typography normalization for running text."""

import regex

# The number of sentences in a context, and in its continuation.
SENTENCES_PER_PASSAGE = 5

# Curly quotes are rare in the training data of language models, and each is encoded as several tokens.
_CURLY_TO_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u2039\u203a\u201c\u201d", "''''\"\"")

_ABBREVIATION = (
    r"(?i:Mr|Mrs|Ms|Messrs|Mme|Mlle|Dr|Prof|Rev|St|Mt|Capt|Col|Gen|Gov|Sen|Lt|Sgt|Jr|Sr|Fig|pp?|vs|cf|e\.g|i\.e)"
)
# Excludes the period after an abbreviation, after an initial other than `I`, and in `No. 5`.
_LATIN_TERMINATOR = rf"(?:[!?\u2026]|\.(?<!\b(?:{_ABBREVIATION}|[\p{{Lu}}--I])\.)(?!(?<=\bNo\.)\s\d))"
# The terminators of Chinese, Japanese, Hindi, Arabic, Urdu and Armenian require no space or capital after them.
_NON_LATIN_TERMINATORS = r"\u3002\uff01\uff1f\u0964\u061f\u06d4\u0589"
# Quotes, brackets, emphasis markers and citations such as `[12]`.
_CLOSING_PUNCTUATION = r"""(?:["'*\p{Pe}\p{Pf}]|\[\d{1,3}\]|\s\u00bb(?!\w))*+"""
_OPENING_PUNCTUATION = r"""["'*\p{Ps}\p{Pi}]*+"""
# Matches the first letter of a sentence. Group 1 is empty if the letter is lowercase.
_SENTENCE_INITIAL = regex.compile(r"(?:^|[.!?]\s)[^\w.!?]*+(?:(\p{Lu})|\p{Ll})")

_MIN_SENTENCES_FOR_CASE_DETECTION = 3
_MIN_CAPITALIZED_FRACTION = 0.25


def _compile_sentence_end_pattern(forbidden_initials: str) -> regex.Pattern[str]:
    """Compile a pattern for a sentence end, where the next sentence does not start with one of `forbidden_initials`.

    U+FFFD never starts a sentence: during generation it denotes a character whose bytes are still incomplete.
    """
    latin_end = rf"{_LATIN_TERMINATOR}{_CLOSING_PUNCTUATION}"
    latin_lookahead = rf"(?=\s++{_OPENING_PUNCTUATION}(?![.\ufffd{forbidden_initials}]))"
    non_latin_end = rf"[{_NON_LATIN_TERMINATORS}]{_CLOSING_PUNCTUATION}"
    non_latin_lookahead = rf"(?=\s*+[^\ufffd{_NON_LATIN_TERMINATORS}])"
    return regex.compile(f"{latin_end}{latin_lookahead}|{non_latin_end}{non_latin_lookahead}", regex.V1)


_CASED_SENTENCE_END = _compile_sentence_end_pattern(forbidden_initials=r"\p{Ll}")
_UNCASED_SENTENCE_END = _compile_sentence_end_pattern(forbidden_initials="")


def normalize_typography(text: str) -> str:
    """Replace curly quotes with straight quotes, and each run of whitespace with one space."""
    return " ".join(text.translate(_CURLY_TO_STRAIGHT_QUOTES).split())


def find_sentence_ends(text: str) -> list[int]:
    """Return the end offset of each sentence except the last.

    A boundary depends on the text after it: `"Why?" He left.` has two sentences, and `"Why?" he asked.` has one.
    """
    pattern = _CASED_SENTENCE_END if _has_capitalized_sentences(text) else _UNCASED_SENTENCE_END
    return [match.end() for match in pattern.finditer(text.rstrip())]


def split_sentences(text: str) -> list[str]:
    """Split `text` into non-empty sentences without surrounding whitespace."""
    sentences = []
    start = 0
    for end in [*find_sentence_ends(text), len(text)]:
        sentence = text[start:end].strip()
        if sentence:
            sentences.append(sentence)
        start = end
    return sentences


def _has_capitalized_sentences(text: str) -> bool:
    """Return whether the sentences of `text` start with a capital letter. `text` itself may start mid-sentence."""
    if text.islower():
        return False
    initials = _SENTENCE_INITIAL.findall(text)
    if len(initials) < _MIN_SENTENCES_FOR_CASE_DETECTION:
        return True
    capitals = [initial for initial in initials if initial]
    return len(capitals) >= _MIN_CAPITALIZED_FRACTION * len(initials)
