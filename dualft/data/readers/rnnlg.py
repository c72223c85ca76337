"""Reader for RNNLG JSON: an array of `[act, reference, ...]`, with acts such as `inform(name='la mar';area)`."""

import re

from dualft.data.data_file import DataFile
from dualft.data.files import FileFormatError
from dualft.data.json_document import NumberedList
from dualft.data.load_context import LoadContext, RawRow, check_field_length
from dualft.data.readers.annotations import DIALOGUE_ACT_PATTERN
from dualft.errors import InputError, format_excerpt
from dualft.frames import Frame, Slot

# A quoted value may contain quotes and semicolons. It ends at a quote that precedes `;` or the end of the act.
_SLOT_PATTERN = re.compile(
    r"""(?P<name>[^=;]++)(?:=\s*+(?:(?P<quote>['"])(?P<quoted>.*?)(?P=quote)\s*+|(?P<unquoted>[^;]*+)))?(?:;|\Z)"""
)
# RNNLG writes `cheaply` as `cheap -ly`, and `children` as `child -s`.
_DETACHED_SUFFIX_PATTERN = re.compile(r"(?<!\S)(\S++) -(s|ly)\b")
_IRREGULAR_PLURALS = {"child": "children", "man": "men", "woman": "women", "person": "people", "foot": "feet"}


def can_read(file: DataFile) -> bool:
    """Return whether the file is an array whose first item starts with an act and a reference."""
    match file.json:
        case [[str(act), str(), *_], *_]:
            return bool(DIALOGUE_ACT_PATTERN.fullmatch(act))
    return False


def read_file(file: DataFile, context: LoadContext) -> None:
    """Add one row per item of the array to `context`."""
    items = file.json
    if not isinstance(items, NumberedList):
        raise FileFormatError(file.format_origin(1), "expected a list of [act, reference, ...] lists")
    for line_number, item in items.iter_numbered_items():
        context.add_row(file.format_origin(line_number), _parse_item, item)


def _parse_item(item: object) -> RawRow:
    match item:
        case [str(act), str(reference), *_]:
            check_field_length(act, "the act")
            return RawRow.without_offsets(_attach_suffixes(reference), _parse_act(act))
    raise InputError('expected ["act(slot=value)", "reference", ...]')


def _parse_act(act: str) -> Frame:
    act_match = DIALOGUE_ACT_PATTERN.fullmatch(act)
    if act_match is None:
        raise InputError(f"expected act(slot=value;...) but found {format_excerpt(act)}")
    slots_text = act_match[2].strip()
    slots = []
    position = 0
    while position < len(slots_text):
        slot_match = _SLOT_PATTERN.match(slots_text, position)
        if slot_match is None:
            raise InputError(f"expected slot=value at {format_excerpt(slots_text[position:])}")
        value = slot_match["quoted"] or slot_match["unquoted"] or ""
        slots.append(Slot(slot_match["name"].strip(), _attach_suffixes(value)))
        position = slot_match.end()
    return Frame(act_match[1], slots)


def _attach_suffixes(text: str) -> str:
    return _DETACHED_SUFFIX_PATTERN.sub(lambda match: _inflect_word(match[1], match[2]), text).strip()


def _inflect_word(stem: str, suffix: str) -> str:
    """Append `s` or `ly` with the spelling changes of English."""
    if suffix == "s" and stem in _IRREGULAR_PLURALS:
        return _IRREGULAR_PLURALS[stem]
    if re.search(r"[^aeiou\W]y\Z", stem):
        return stem[:-1] + ("ies" if suffix == "s" else "ily")
    if suffix == "s" and stem.endswith(("ss", "x", "ch", "sh")):
        return stem + "es"
    if suffix == "ly" and stem.endswith("ble"):
        return stem[:-1] + "y"
    return stem + suffix
