"""Fitting of the count models that tuning and calibration require."""

from collections.abc import Mapping, Sequence
from typing import Any

from dualft.checkpoint.modeling_dual import DualModel
from dualft.errors import DataError
from dualft.frames import Row
from dualft.models.marginals.modeling_counts import COUNT_MODEL_CLASSES, CountModel
from dualft.training.model_metadata import covers_previous_training_data


def _is_count_free(previous_model: DualModel | None) -> bool:
    """Return whether the model descends from a public checkpoint, whose training rows can no longer be counted."""
    return previous_model is not None and not previous_model.fingerprints.is_complete


def _get_initial_counts(rows: Sequence[Row], previous_model: DualModel | None) -> Mapping[str, Any] | None:
    """Return the count models to extend with `rows`, or `None` if those of the previous rows are unavailable."""
    if _is_count_free(previous_model):
        return None
    if previous_model is None or "nlu" not in previous_model.tasks:
        return {}
    if covers_previous_training_data(previous_model.fingerprints, rows):
        return {}
    return previous_model.marginal_models or None


def check_tunable(tasks: Sequence[str], previous_model: DualModel | None, rows: Sequence[Row]) -> None:
    """Raise `DataError` if training `previous_model` further on `rows` would give a parser that cannot be tuned."""
    if "nlu" in tasks and not _is_count_free(previous_model) and _get_initial_counts(rows, previous_model) is None:
        raise DataError(
            "tuning requires count models, which the base checkpoint lacks, and the training data omits most of the "
            "rows that it was trained on: add those rows with --data, run `dualft tune` on the base checkpoint first, "
            "or pass --no_tuning"
        )


def build_count_models(rows: Sequence[Row], previous_model: DualModel | None) -> dict[str, CountModel]:
    """Fit the count models, by name. They extend those of `previous_model`, unless `rows` cover its training data.

    The result is empty if neither its counts nor its rows are available: counts of the new rows alone would make
    everything that the previous model learned look out of scope.
    """
    initial_counts = _get_initial_counts(rows, previous_model)
    if initial_counts is None:
        return {}
    count_models = {}
    for model_class in COUNT_MODEL_CLASSES:
        task = "nlg" if model_class.target_type == "text" else "nlu"
        task_rows = [row for row in rows if row.supports_task(task)]
        name = model_class.component_name
        count_models[name] = model_class.from_rows(task_rows, initial_counts.get(name))
    return count_models
