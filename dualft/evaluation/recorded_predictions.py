"""The parses of held-out rows from before the last pass, after which the model can no longer be scored on them.

A record has offsets in place of span values, so it contains no text. Restoring it requires the utterance.
"""

from collections.abc import Mapping
from typing import Any

from dualft.evaluation.predictions import NluPrediction
from dualft.frames import Frame, Schema

_REFUSAL_MESSAGE = "the model refused this utterance"


def redact_prediction(prediction: NluPrediction) -> dict[str, Any]:
    """Serialize `prediction` without any part of its utterance."""
    if prediction.frame is None:
        return {"error": _REFUSAL_MESSAGE}
    record = prediction.to_dict()
    del record["frame"]
    for slot in record["slots"]:
        slot.pop("normalized", None)
        if slot["start"] is not None:
            del slot["value"]
    return record


def restore_prediction(record: Mapping[str, Any], text: str, schema: Schema) -> NluPrediction:
    """Invert `redact_prediction` for the utterance `text`."""
    if "error" in record:
        return NluPrediction.from_dict(record)
    slots = [
        slot if "value" in slot else slot | {"value": text[slot["start"] : slot["end"]]} for slot in record["slots"]
    ]
    frame = Frame.from_dict({**record, "slots": slots})
    normalized_frame = Frame(frame.intent, [schema.normalize(slot) for slot in frame.slots])
    return NluPrediction.from_dict({**record, **normalized_frame.to_dict()})
