"""`Frame` and `Slot`: the structured meaning of an utterance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

from dualft.errors import InputError
from dualft.frames.notation import escape_intent, escape_value, format_label_parts, parse_notation
from dualft.frames.value_types import DUCKLING_EXTRACTOR

_OPTIONAL_STRING_FIELDS = ("value", "role", "group", "normalized")
_EXAMPLE_SLOT_JSON = '{"name": "city", "value": "Paris"}'


@dataclass(frozen=True, slots=True)
class Slot:
    """One argument of a frame, such as `city: Paris`.

    Slots are immutable and hashable. Equality ignores `start`, `end` and `normalized`. An empty string in an optional
    field is stored as None, because frame notation does not distinguish the two.

    Args:
        name: The slot type, such as `"city"`.
        value: A substring of the utterance (a span value) or a category (a closed-set value). None for a valueless
            slot, such as the requested slot in "which city?".
        start: For a span value, the offset of its first character in the utterance.
        end: For a span value, the offset after its last character.
        role: Distinguishes slots of one type by function, such as `"from"` and `"to"`.
        group: An identifier shared by related slots, such as the size and the topping of one pizza.
        normalized: The canonical form of `value`, such as `"New York"` for `"NYC"`.

    Raises:
        InputError: If `name` is empty, a field has the wrong type, or only one of `start` and `end` is set.

    Example:
        ```python
        >>> slot = Slot("city", "Paris", start=7, end=12, role="to")
        >>> str(slot), slot.span
        ('city@to: Paris', (7, 12))

        ```
    """

    name: str
    value: str | None = None
    start: int | None = field(default=None, compare=False)
    end: int | None = field(default=None, compare=False)
    role: str | None = None
    group: str | None = None
    normalized: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        _validate_optional_string(self.name, "a slot's name")
        if not self.name:
            raise InputError(f"a slot requires a non-empty name, but got name={self.name!r}")
        for field_name in _OPTIONAL_STRING_FIELDS:
            field_value = getattr(self, field_name)
            if field_value is None:
                continue
            _validate_optional_string(field_value, f"a slot's {field_name}")
            if not field_value:
                object.__setattr__(self, field_name, None)
        if self.start is None and self.end is None:
            return
        # `isinstance` would accept booleans.
        if type(self.start) is not int or type(self.end) is not int:
            raise InputError(
                f"slot {self.name!r}: start and end must both be integers or both be null, but got "
                f"{type(self.start).__name__} and {type(self.end).__name__}"
            )

    @property
    def span(self) -> tuple[int, int] | None:
        """`(start, end)`, or None if the slot has no offsets."""
        if self.start is None or self.end is None:
            return None
        return self.start, self.end

    @property
    def label(self) -> str:
        """`name@role#group` in frame notation, without the parts that are None."""
        return "".join(format_label_parts(self.name, self.role, self.group))

    @property
    def sort_key(self) -> tuple[str, str, str, str]:
        """The key of `Frame.sorted_by_name`: (name, role, group, value)."""
        return self.name, self.role or "", self.group or "", self.value or ""

    @property
    def position_sort_key(self) -> tuple[bool, int, tuple[str, str, str, str]]:
        """The key of `Frame.sorted_by_position`."""
        return self.span is None, self.start or 0, self.sort_key

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.label}:"
        return f"{self.label}: {escape_value(self.value)}"

    def to_dict(self) -> dict[str, Any]:
        """Return the slot as a JSON object. `role`, `group` and `normalized` are omitted if they are None."""
        required_fields = {"name": self.name, "value": self.value, "start": self.start, "end": self.end}
        optional_fields = {"role": self.role, "group": self.group, "normalized": self.normalized}
        return required_fields | {key: value for key, value in optional_fields.items() if value is not None}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Create a slot from a JSON object.

        Args:
            fields: The constructor's arguments. Other keys are ignored, and numbers and booleans in string fields are
                converted to strings. `normalized` is dropped if `value_type` is set, as in a pipeline's output: a
                typed value is derived from `value` and the reference time, so it must not become a synonym.

        Returns:
            The slot.

        Raises:
            InputError: If `fields` does not describe a valid slot.
        """
        if not isinstance(fields, Mapping) or "name" not in fields:
            raise InputError(f'each slot must be an object with a "name", such as {_EXAMPLE_SLOT_JSON}')
        strings = {key: _convert_scalar_to_string(fields.get(key)) for key in ("name", *_OPTIONAL_STRING_FIELDS)}
        if fields.get("value_type"):
            strings["normalized"] = None
        start = _convert_offset_to_int(fields.get("start"))
        end = _convert_offset_to_int(fields.get("end"))
        return cls(start=start, end=end, **strings)


@dataclass(frozen=True, slots=True, init=False)
class Frame:
    """The meaning of an utterance: the output of NLU and the input of NLG.

    Frames are immutable and hashable. `str(frame)` returns frame notation, `[intent; name@role#group: value;]`, which
    `Frame.parse` reads. `==` depends on the order of the slots, and `matches` does not.

    Args:
        intent: The purpose of the utterance, such as `"book_flight"`. None for data without intents.
        slots: The arguments of the intent. A slot name may occur more than once.

    Raises:
        InputError: If an argument has the wrong type.

    Example:
        ```python
        >>> frame = Frame("order", [Slot("size", "large"), Slot("topping", "olives")])
        >>> str(frame)
        '[order; size: large; topping: olives;]'
        >>> frame.matches(Frame.parse("[order; topping: olives; size: large]"))
        True

        ```
    """

    intent: str | None
    slots: tuple[Slot, ...]

    def __init__(self, intent: str | None = None, slots: Iterable[Slot] = ()) -> None:
        _validate_optional_string(intent, "an intent")
        object.__setattr__(self, "intent", intent or None)
        object.__setattr__(self, "slots", tuple(slots))
        for slot in self.slots:
            if not isinstance(slot, Slot):
                raise InputError(f"a frame's slots must be Slot objects, not {type(slot).__name__}")

    def __str__(self) -> str:
        entries = [f"{slot};" for slot in self.slots]
        if self.intent is not None:
            entries.insert(0, f"{escape_intent(self.intent)};")
        return "[" + " ".join(entries) + "]"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse frame notation. `Frame.parse(str(frame)) == frame` holds for every frame.

        Args:
            text: A string such as `"[order; size: large;]"`. The last semicolon is optional.

        Returns:
            The frame. Its slots have no offsets, which the notation does not include.

        Raises:
            FrameSyntaxError: If `text` is malformed. The error has the position of the invalid character.
            InputError: If `text` is not a string.
        """
        if not isinstance(text, str):
            raise InputError(f"a frame must be text such as '[intent; slot: value;]', not {type(text).__name__}")
        intent, parsed_slots = parse_notation(text)
        return cls(intent, (Slot(slot.name, slot.value, role=slot.role, group=slot.group) for slot in parsed_slots))

    def to_dict(self) -> dict[str, Any]:
        """Return the frame as a JSON object with the keys `intent` and `slots`. Offsets are included."""
        return {"intent": self.intent, "slots": [slot.to_dict() for slot in self.slots]}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Create a frame from a JSON object.

        Args:
            fields: An object with `intent` and `slots`, as `to_dict` returns it, or with frame notation under `frame`.
                If both are present, `slots` takes precedence. Other keys are ignored, and so are the slots of a
                pipeline's output whose `extractor` is `"duckling"`, which are not part of the model's frame.

        Returns:
            The frame.

        Raises:
            InputError: If `fields` does not describe a valid frame.
        """
        notation = fields.get("frame")
        intent = fields.get("intent")
        slot_dicts = fields.get("slots")
        if notation is not None and slot_dicts is None:
            frame = cls.parse(notation)
            if intent and intent != frame.intent:
                raise InputError(f"the intent {intent!r} disagrees with the frame {frame}; remove one of the two")
            return frame

        if "intent" not in fields and "slots" not in fields:
            raise InputError('expected the keys "intent" and "slots", or the key "frame"')
        if slot_dicts is None:
            slot_dicts = []
        if not isinstance(slot_dicts, list | tuple):
            raise InputError(f'"slots" must be a list such as [{_EXAMPLE_SLOT_JSON}], not {type(slot_dicts).__name__}')
        if notation and "intent" not in fields:
            intent = cls.parse(notation).intent
        slots = [Slot.from_dict(slot_dict) for slot_dict in slot_dicts if not _is_duckling_slot(slot_dict)]
        return cls(_convert_scalar_to_string(intent), slots)

    def matches(self, other: Frame) -> bool:
        """Return whether `other` has the same intent and slots in any order. Frame accuracy uses this comparison."""
        return self.intent == other.intent and Counter(self.slots) == Counter(other.slots)

    def sorted_by_name(self) -> Frame:
        """Return a copy with the slots in alphabetical order, which reveals nothing about the word order."""
        return Frame(self.intent, sorted(self.slots, key=lambda slot: slot.sort_key))

    def sorted_by_position(self) -> Frame:
        """Return a copy in a parser's output order: span slots from left to right, then the other slots by name."""
        return Frame(self.intent, sorted(self.slots, key=lambda slot: slot.position_sort_key))


def _is_duckling_slot(slot_dict: object) -> bool:
    return isinstance(slot_dict, Mapping) and slot_dict.get("extractor") == DUCKLING_EXTRACTOR


def _validate_optional_string(value: object, description: str) -> None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"{description} must be text, not {type(value).__name__}")


def _convert_scalar_to_string(value: Any) -> Any:
    """Convert a number or a boolean, which JSON and YAML files leave unquoted. Return other values unchanged."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value)
    return value


def _convert_offset_to_int(value: Any) -> Any:
    """Convert a NumPy integer, or 7.0 from a pandas column with nulls, to `int`. Return other values unchanged."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
