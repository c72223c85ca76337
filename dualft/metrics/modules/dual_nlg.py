"""The NLG metrics as an `evaluate` module."""

from collections.abc import Iterable, Sequence
from typing import Any

import datasets
import evaluate

from dualft.errors import InputError
from dualft.frames import Frame, Schema
from dualft.frames.faithfulness import find_missing_slots
from dualft.metrics.bootstrap import compute_all_intervals, compute_all_scores
from dualft.metrics.nlg import compute_overlap_statistics, compute_slot_error_statistics, get_sacrebleu_signatures

_INPUTS_DESCRIPTION = """
Args:
    predictions: The generated sentences.
    references: For each prediction, one reference or a list of references.
    frames: Optionally, the `Frame` of each prediction, for the slot error rate.
    schema: The `Schema` that determines which values are span values. Required with `frames`.
    intervals: Whether to also return the 95% bootstrap interval of each score.

Returns:
    bleu, chrf, rouge1, rouge2, rougeL and slot_error_rate, from 0 to 100, and the sacrebleu signatures.
"""


class DualNlg(evaluate.Metric):
    """Corpus BLEU, chrF, ROUGE and slot error rate."""

    def _info(self) -> evaluate.MetricInfo:
        string_feature = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Corpus BLEU, chrF, ROUGE-1, ROUGE-2, ROUGE-L and slot error rate, from 0 to 100.",
            citation="",
            inputs_description=_INPUTS_DESCRIPTION,
            features=datasets.Features(predictions=string_feature, references=datasets.List(string_feature)),
        )

    def add(self, *, prediction: str, reference: str | Iterable[str]) -> None:
        """Add one generated sentence with its reference or references."""
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(self, *, predictions: Iterable[str], references: Iterable[str | Iterable[str]]) -> None:
        """Add generated sentences, each with its reference or references."""
        super().add_batch(
            predictions=[_validate_string(prediction, "predictions") for prediction in predictions],
            references=[_convert_to_reference_list(reference) for reference in references],
        )

    def _compute(
        self,
        predictions: Sequence[str],
        references: Sequence[list[str]],
        frames: Sequence[Frame] | None = None,
        schema: Schema | None = None,
        intervals: bool = False,
    ) -> dict[str, Any]:
        all_statistics = compute_overlap_statistics(predictions, references)
        if frames is not None:
            if schema is None:
                raise InputError("`frames` requires `schema`, but got `schema=None`; pass the model's schema")
            slot_counts = []
            for frame, prediction in zip(frames, predictions, strict=True):
                span_slots = [slot for slot in frame.slots if schema.is_span(slot)]
                missing_slots = find_missing_slots(schema, frame, prediction)
                slot_counts.append((len(missing_slots), len(span_slots)))
            all_statistics.append(compute_slot_error_statistics(slot_counts))
        results: dict[str, Any] = {"slot_error_rate": None}
        results.update(compute_all_scores(all_statistics))
        results.update(get_sacrebleu_signatures(references))
        if intervals:
            results["intervals"] = compute_all_intervals(all_statistics)
        return results


def _convert_to_reference_list(references: str | Iterable[str]) -> list[str]:
    """Return the references of one prediction as a list."""
    if isinstance(references, str) or not isinstance(references, Iterable):
        return [_validate_string(references, "references")]
    return [_validate_string(reference, "references") for reference in references]


def _validate_string(value: object, parameter_name: str) -> str:
    """Return `value` if it is a string. Arrow would silently convert a value of another type to its `str`."""
    if not isinstance(value, str):
        raise InputError(f"{parameter_name} must contain strings, not {type(value).__name__}")
    return value
