"""The NLU metrics as an `evaluate` module."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import datasets
import evaluate

from dualft.errors import InputError
from dualft.frames import Frame
from dualft.metrics.nlu import compute_nlu_statistics

type FrameInput = Frame | str | Mapping[str, Any]

_INPUTS_DESCRIPTION = """
Args:
    predictions: The predicted frames. Each is a `Frame`, a string in frame notation, a dict such as the pipeline
        returns, or None for a missing prediction.
    references: The gold frames, in the same formats except None.
    intervals: Whether to also return the 95% bootstrap interval of each score.

Returns:
    intent_accuracy, slot_precision, slot_recall, slot_f1 and frame_accuracy, from 0 to 100.
"""


class DualNlu(evaluate.Metric):
    """Intent accuracy, slot precision, recall and F1, and frame accuracy."""

    def _info(self) -> evaluate.MetricInfo:
        string_feature = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Intent accuracy, slot precision, recall and F1, and frame accuracy, from 0 to 100.",
            citation="",
            inputs_description=_INPUTS_DESCRIPTION,
            features=datasets.Features(predictions=string_feature, references=string_feature),
        )

    def add(self, *, prediction: FrameInput | None, reference: FrameInput) -> None:
        """Add one predicted frame with its gold frame."""
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(self, *, predictions: Iterable[FrameInput | None], references: Iterable[FrameInput]) -> None:
        """Add predicted frames with their gold frames."""
        super().add_batch(
            predictions=[
                json.dumps(None) if prediction is None else _serialize_frame(prediction, "predictions")
                for prediction in predictions
            ],
            references=[_serialize_frame(reference, "references") for reference in references],
        )

    def _compute(
        self, predictions: Sequence[str], references: Sequence[str], intervals: bool = False
    ) -> dict[str, Any]:
        predicted_dicts = [json.loads(prediction) for prediction in predictions]
        predicted_frames = [None if fields is None else Frame.from_dict(fields) for fields in predicted_dicts]
        gold_frames = [Frame.from_dict(json.loads(reference)) for reference in references]
        statistics = compute_nlu_statistics(gold_frames, predicted_frames)
        results: dict[str, Any] = dict(statistics.compute_scores())
        if intervals:
            results["intervals"] = statistics.compute_intervals()
        return results


def _serialize_frame(frame: FrameInput, parameter_name: str) -> str:
    """Serialize a frame for the Arrow table of `evaluate`. JSON preserves the offsets that frame notation omits."""
    if isinstance(frame, str):
        frame = Frame.parse(frame)
    elif isinstance(frame, Mapping):
        frame = Frame.from_dict(frame)
    elif not isinstance(frame, Frame):
        raise InputError(f"{parameter_name} must contain Frame objects, strings or dicts, not {type(frame).__name__}")
    return json.dumps(frame.to_dict())
