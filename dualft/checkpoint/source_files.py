"""The files of a checkpoint that a loaded model does not hold: its model card and its unmerged LoRA adapter.

A save copies them from the source checkpoint, provided that they still describe the model.
"""

import shutil
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from dualft.checkpoint.file_resolution import fetch_file, has_saved_weights, wrap_load_errors
from dualft.checkpoint.layout import ADAPTER_FILES, MODEL_CARD_FILE, NETWORK_CONFIG_FILE
from dualft.checkpoint.serialization import load_committee_weights
from dualft.reranking.committee import Committee


def fetch_source_directory(name: str, **options: Any) -> Path | None:
    """Return the local directory of the checkpoint `name`. For a Hub id, download its card and adapter there."""
    with wrap_load_errors(name):
        for file_name in (MODEL_CARD_FILE, *ADAPTER_FILES):
            fetch_file(name, file_name, **options)
        config_path = fetch_file(name, NETWORK_CONFIG_FILE, **options)
    return None if config_path is None else config_path.parent.absolute()


def copy_source_files(source_directory: Path, directory: Path, network: PreTrainedModel, committee: Committee) -> None:
    """Copy the adapter if `network` has the source's weights, and the card if `committee` has its weights too."""
    # An adapter renames the layers that it changes, so `has_saved_weights` would skip them.
    if hasattr(network, "peft_config") or not has_saved_weights(source_directory, network.state_dict()):
        return
    file_names = list(ADAPTER_FILES)
    if load_committee_weights(str(source_directory)) == dict(committee.weights):
        file_names.append(MODEL_CARD_FILE)
    for file_name in file_names:
        if (source_directory / file_name).is_file():
            (directory / file_name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source_directory / file_name, directory / file_name)
