"""Translation of a whole date, time or duration to English, with the vocabulary of dateparser's 200 languages."""

import re

_MAX_TEXT_LENGTH = 100
_RELATIVE_PERIOD = re.compile(r"in 1 (week|month|year)|([01]) (week|month|year) ago")


def translate_time_expression(text: str, language: str) -> str | None:
    """Return `text` in English, or None if one of its words is not part of the language's date vocabulary.

    dateparser's own parser is not used, because it ignores parts that it cannot interpret.
    """
    from dateparser.conf import settings
    from dateparser.data import language_order
    from dateparser.languages.loader import default_loader

    if len(text) > _MAX_TEXT_LENGTH or language not in language_order:
        return None
    locale = default_loader.get_locale(language)
    if not locale.is_applicable(text, settings=settings):
        return None
    # The German preposition `am` is left untranslated.
    translation = " ".join(locale.translate(text, settings=settings).split()).removeprefix("am ")
    # `next week` and `in a week` have the same translation. The period contains the date, so it is true for both.
    period = _RELATIVE_PERIOD.fullmatch(translation)
    if period and not any(character.isdecimal() for character in text):
        direction = {None: "next", "0": "this", "1": "last"}[period[2]]
        return f"{direction} {period[1] or period[3]}"
    # The translation omits the preposition of a bare hour.
    return re.sub(r"(day|day ago) (\d\d?)$", r"\1 at \2", translation)
