"""Reader for `datasets` objects and Hub dataset IDs. `ClassLabel` values are converted to their names."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dualft.data.dataset import resolve_split_name
from dualft.data.load_context import LoadContext
from dualft.data.readers.records import RecordReader

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

_DEFAULT_SOURCE_NAME = "dataset"
_MAX_DATASET_ID_LENGTH = 249
_DATASET_ID_PATTERN = re.compile(r"(?P<owner>\w[\w.-]*)/[\w.-]+(:[\w.-]+)?")
_DATA_FILE_PATTERN = re.compile(r".*\.(jsonl?|[ct]sv|ya?ml|conll|txt)", re.IGNORECASE)


def is_dataset(source: object) -> bool:
    """Check the type without the slow import of `datasets`, which a caller who has a dataset has already imported."""
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(source, datasets.Dataset | datasets.IterableDataset)


def is_dataset_id(source: str) -> bool:
    """Return whether `source` has the form `owner/name` or `owner/name:config`, and is not a mistyped path."""
    match = _DATASET_ID_PATTERN.fullmatch(source)
    if match is None or len(source) > _MAX_DATASET_ID_LENGTH:
        return False
    return not _DATA_FILE_PATTERN.fullmatch(source) and not Path(match["owner"]).exists()


def read_hub_dataset(dataset_id: str, context: LoadContext) -> None:
    """Download the dataset `owner/name` or `owner/name:config`, and add its rows to `context`."""
    repository_id, _, config_name = dataset_id.partition(":")
    try:
        import datasets

        dataset_dict = datasets.load_dataset(repository_id, config_name or None)
    except Exception as error:  # The library and its HTTP client raise many unrelated types.
        message = f"no such file or directory, and loading it as a Hub dataset (ID[:CONFIG]) failed: {error}"
        context.add_error(dataset_id, message)
    else:
        read_dataset_dict(dataset_dict, context, source_name=dataset_id)


def read_dataset_dict(
    dataset_dict: Mapping[object, Dataset | IterableDataset],
    context: LoadContext,
    source_name: str = _DEFAULT_SOURCE_NAME,
) -> None:
    """Read the training, validation and test splits and skip the others. If it has none of those, read every split."""
    selected_keys = [key for key in dataset_dict if resolve_split_name(str(key))]
    if not selected_keys:
        selected_keys = list(dataset_dict)
    skipped_keys = [str(key) for key in dataset_dict if key not in selected_keys]
    context.warn_about_items(source_name, "splits not used", skipped_keys)
    for key in selected_keys:
        _read_rows(dataset_dict[key], f"{source_name}/{key}", resolve_split_name(str(key)), context)


def read_dataset(dataset: Dataset | IterableDataset, context: LoadContext) -> None:
    """Add the rows of `dataset` to `context`, in the split that `dataset.split` names."""
    _read_rows(dataset, _DEFAULT_SOURCE_NAME, resolve_split_name(str(dataset.split)), context)


def _read_rows(dataset: Dataset | IterableDataset, source_name: str, split: str | None, context: LoadContext) -> None:
    record_reader = RecordReader(source_name, context)
    # A streaming dataset may not know its columns in advance.
    if dataset.column_names:
        column_names = record_reader.select_columns(dataset.column_names)
        if column_names is None:
            return
        # Dropping the other columns avoids decoding audio and images.
        dataset = dataset.select_columns(column_names)
    features = dataset.features or {}
    context.default_split = split
    for row_number, record in enumerate(dataset.with_format(None), 1):
        decoded_record = {name: decode_class_labels(value, features.get(name)) for name, value in record.items()}
        record_reader.add_record(row_number, decoded_record)
    context.default_split = None


def decode_class_labels(value: object, feature: object) -> object:
    """Replace `ClassLabel` indices with names, recursively. The index -1 of an unlabeled row becomes `""`."""
    if isinstance(value, list):
        item_feature = getattr(feature, "feature", None)
        return [decode_class_labels(item, item_feature) for item in value]
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: decode_class_labels(item, feature.get(key)) for key, item in value.items()}
    class_names = getattr(feature, "names", None)
    if isinstance(value, int) and class_names:
        return class_names[value] if 0 <= value < len(class_names) else ""
    return value
