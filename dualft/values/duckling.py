"""The replacement for Rasa's `DucklingEntityExtractor`: its configuration, its matches and its entity format."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dualft.errors import OptionError
from dualft.frames.value_types import DUCKLING_DIMENSIONS, DUCKLING_EXTRACTOR, ValueSettings, load_timezone
from dualft.values.context import ValueContext, load_conventions
from dualft.values.matches import ValueMatch
from dualft.values.recognition import find_values, match_value

logger = logging.getLogger(__name__)

_TYPE_BY_DIMENSION = {"amount-of-money": "amount", "phone-number": "phone"}
_COMPONENT_NAMES = ("DucklingEntityExtractor", "DucklingHTTPExtractor")


def get_value_type(dimension: str) -> str:
    """Return the name of the recognizer for a Duckling dimension."""
    return _TYPE_BY_DIMENSION.get(dimension, dimension)


def read_rasa_settings(config: Mapping[str, object], entity_names: Collection[str]) -> ValueSettings:
    """Read the settings for typed values from a Rasa project.

    Args:
        config: The content of `config.yml`, or an empty mapping.
        entity_names: The entities of the domain and of its slot mappings.

    Returns:
        The settings of the pipeline's Duckling components. Without one, the entities with Duckling's names are the
        `implied_dimensions`.

    Raises:
        OptionError: If a component's `timezone` or `dimensions` is invalid.

    Example:
        ```python
        >>> read_rasa_settings({}, ["city", "time"]).implied_dimensions
        ('time',)

        ```
    """
    pipeline = config.get("pipeline")
    components = [item for item in pipeline if _is_duckling_component(item)] if isinstance(pipeline, list) else []
    locale = _convert_locale(config.get("language"))
    if not components:
        return ValueSettings(locale, implied_dimensions=tuple(sorted({*entity_names} & {*DUCKLING_DIMENSIONS})))

    dimensions: set[str] = set()
    timezone = ""
    for component in components:
        # Rasa extracts every dimension by default.
        names = component.get("dimensions") or list(DUCKLING_DIMENSIONS)
        if not isinstance(names, list):
            raise OptionError(f"`dimensions` of {component['name']} must be a list, not {type(names).__name__}")
        for name in names:
            if name in DUCKLING_DIMENSIONS:
                dimensions.add(name)
            else:
                logger.warning("The Duckling dimension %r is not supported, and is not extracted.", name)
        locale = _convert_locale(component.get("locale")) or locale
        if component.get("timezone"):
            timezone = load_timezone(component["timezone"]).key
    return ValueSettings(locale, timezone, tuple(sorted(dimensions)))


def find_duckling_matches(
    text: str, dimensions: Collection[str], context: ValueContext, expected_slot: str | None = None
) -> list[tuple[str, ValueMatch]]:
    """Return `(dimension, match)` pairs from left to right. As in Duckling, a match inside a longer one is dropped.

    If `expected_slot` is a dimension and all of `text` is a value of it, as `7` is a time, that is the only match.
    """
    if expected_slot is not None and expected_slot in dimensions:
        answer = match_value(text, get_value_type(expected_slot), context)
        if answer is not None:
            return [(expected_slot, answer)]
    candidates = []
    for dimension in dimensions:
        candidates += [(dimension, match) for match in find_values(text, get_value_type(dimension), context)]
    candidates.sort(key=lambda candidate: (candidate[1].start, -candidate[1].end))
    selected: list[tuple[str, ValueMatch]] = []
    longest_span = (0, 0)
    for dimension, match in candidates:
        if match.end > longest_span[1]:
            longest_span = (match.start, match.end)
        if (match.start, match.end) == longest_span:
            selected.append((dimension, match))
    return selected


def build_duckling_entities(slots: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Convert the Duckling slots of a pipeline's output to the entities that Rasa's own component returns."""
    entities = []
    for slot in slots:
        if "additional_info" not in slot:
            continue
        info = slot["additional_info"]
        if info.get("type") == "interval":
            value = {bound: info.get(bound, {}).get("value") for bound in ("to", "from")}
        else:
            value = info["value"]
        entities.append(
            {
                "start": slot["start"],
                "end": slot["end"],
                "text": slot["value"],
                "value": value,
                "confidence": 1.0,
                "additional_info": info,
                "entity": slot["name"],
                "extractor": _COMPONENT_NAMES[0],
            }
        )
    return sorted(entities, key=lambda entity: entity["start"])


def select_model_slots[SlotDict: Mapping[str, Any]](slots: Sequence[SlotDict]) -> list[SlotDict]:
    """Return the model's slots, without those that a Duckling entity of the same name replaces.

    A slot with a role, a group or a synonym is kept, because Duckling's entity lacks that information.
    """
    duckling_slots = [slot for slot in slots if "additional_info" in slot]
    model_slots = []
    for slot in slots:
        if slot.get("extractor") == DUCKLING_EXTRACTOR:
            continue
        has_synonym = "normalized" in slot and "value_type" not in slot
        is_replaceable = slot["start"] is not None and not (has_synonym or "role" in slot or "group" in slot)
        if not is_replaceable or not any(_is_same_entity(slot, other) for other in duckling_slots):
            model_slots.append(slot)
    return model_slots


def _is_same_entity(slot: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return slot["name"] == other["name"] and slot["start"] < other["end"] and other["start"] < slot["end"]


def _is_duckling_component(component: object) -> bool:
    return isinstance(component, Mapping) and str(component.get("name")).endswith(_COMPONENT_NAMES)


def _convert_locale(value: object) -> str:
    """Return the most specific valid form of Rasa's `en-US`, `en_EN` or `en_core_web_md`, or ""."""
    if not isinstance(value, str):
        return ""
    language, _, region = value.replace("-", "_").partition("_")
    for locale in (f"{language.lower()}_{region.upper()}", language.lower()):
        with suppress(OptionError):
            load_conventions(locale)
            return locale
    return ""
