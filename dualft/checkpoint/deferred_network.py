"""A causal language model whose weights are read when it is first used.

Loading maps the weights file into memory and validates its header, which reads no weights. The mapping refers to the
file that was opened, so a later save in the directory, which renames another file over it, has no effect on it.
"""

from __future__ import annotations

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import PreTrainedModel

from dualft.checkpoint.file_resolution import fetch_file, wrap_load_errors
from dualft.checkpoint.layout import WEIGHTS_FILE
from dualft.checkpoint.pretrained import LOADING_LOCK, disable_progress_bars, load_network, load_network_from_tensors
from dualft.errors import CheckpointError
from dualft.models.causal import CausalLMRunner


class DeferredNetwork:
    """The memory-mapped weights of a causal LM, which `load` converts to a float32 network once. It is thread-safe.

    Args:
        name: A directory or a Hub id.
        weights_path: The local path of its weights file.
        **options: Keyword arguments of transformers' `from_pretrained`.
    """

    def __init__(self, name: str, weights_path: Path, **options: Any) -> None:
        with wrap_load_errors(name):
            self._weights_path = weights_path.resolve()
            self._file_status = self._weights_path.stat()
            self._tensors = load_file(weights_path)
            stored_dtype = max(self._tensors.values(), key=torch.numel).dtype
        # In the dtype of the file, transformers validates the names and shapes of the tensors without copying them.
        with disable_progress_bars():
            self.architecture = load_network(name, **options | {"dtype": stored_dtype})
        self._device = self.architecture.device
        self._is_loaded = False

    @property
    def device(self) -> torch.device:
        """The device that the network is on, or will be loaded onto."""
        return self.architecture.device if self._is_loaded else self._device

    def to(self, device: str | torch.device) -> None:
        """Move the network or, if it is not loaded yet, set the device that it will be loaded onto."""
        with LOADING_LOCK:
            if self._is_loaded:
                self.architecture.to(device)
            else:
                # A tensor's device has the index that "cuda" omits.
                self._device = torch.empty(0, device=device).device

    def load(self) -> PreTrainedModel:
        """Return the network, reading its weights on the first call."""
        if not self._is_loaded:
            with LOADING_LOCK, torch.inference_mode(False):
                if not self._is_loaded:
                    self._read_weights()
        return self.architecture

    def _read_weights(self) -> None:
        self._check_file_is_unmodified()
        network = load_network_from_tensors(self.architecture, self._tensors).to(self._device)
        self._check_file_is_unmodified()
        self.architecture = network
        self._tensors = {}
        self._is_loaded = True

    def _check_file_is_unmodified(self) -> None:
        """Raise `CheckpointError` if the mapped file was overwritten in place, as `cp` does, rather than replaced."""
        with suppress(FileNotFoundError):
            status = self._weights_path.stat()
            expected = self._file_status
            is_modified = (status.st_size, status.st_mtime_ns) != (expected.st_size, expected.st_mtime_ns)
            if status.st_ino == expected.st_ino and is_modified:
                raise CheckpointError(
                    f"{self._weights_path} was overwritten after the model was loaded. Load the model again."
                )

    def __getstate__(self) -> dict[str, Any]:
        """Load the network first, so that a copy does not depend on the file."""
        self.load()
        return copy.copy(vars(self))


class DeferredCausalLMRunner(CausalLMRunner):
    """A `CausalLMRunner` that loads its network when `model` is first accessed."""

    def __init__(self, network: DeferredNetwork, reduced_precision: bool) -> None:
        super().__init__(network.architecture, reduced_precision)
        self._network = network

    @property
    def model(self) -> PreTrainedModel:
        return self._network.load()

    @model.setter
    def model(self, architecture: PreTrainedModel) -> None:
        """Ignore the assignment in `CausalLMRunner.__init__`."""


class NetworkAttribute:
    """The descriptor of a model's `network`. It accepts a `DeferredNetwork` too, and loads it when it is read."""

    def __get__(self, instance: object, owner: type | None = None) -> PreTrainedModel:
        if instance is None:
            raise AttributeError("network")  # So that the dataclass field has no default.
        network = vars(instance)["network"]
        return network.load() if isinstance(network, DeferredNetwork) else network

    def __set__(self, instance: object, network: PreTrainedModel | DeferredNetwork) -> None:
        vars(instance)["network"] = network


def defer_causal_lm(name: str, **options: Any) -> PreTrainedModel | DeferredNetwork:
    """Defer loading a causal LM, unless it is sharded or `options` set its placement, dtype or quantization."""
    with wrap_load_errors(name):
        weights_path = fetch_file(name, WEIGHTS_FILE, **options)
    has_default_dtype = options.get("dtype") in (None, "auto", "float32", torch.float32)
    is_customized = any(options.get(key) is not None for key in ("device_map", "quantization_config", "torch_dtype"))
    if weights_path is None or is_customized or not has_default_dtype:
        return load_network(name, **options)
    return DeferredNetwork(name, weights_path, **options)
