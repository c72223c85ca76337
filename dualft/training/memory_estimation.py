"""Estimation of a run's peak memory, so that a run that cannot fit is refused before any weight is loaded."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import psutil
import torch
from transformers import PreTrainedModel

from dualft.errors import OptionError
from dualft.frames import Row
from dualft.training.training_args import DualTrainingArguments

logger = logging.getLogger(__name__)

_GIGABYTE = 1e9
# The memory of Python with torch and transformers imported.
_LIBRARY_BYTES = 0.7e9
# The activations that are kept for the backward pass, per token, layer and hidden unit.
_ACTIVATION_BYTES_HALF_PRECISION = 55
_ACTIVATION_BYTES_FLOAT32 = 85
# With activation checkpointing, a layer keeps one in this many of those bytes.
_CHECKPOINTING_REDUCTION = 14
# With LoRA, the bytes per embedding parameter for peft's merged copy of the table and the gradients through it.
_LORA_EMBEDDING_BYTES = 12
# An utterance has about one token per four bytes, and its frame as many again.
_TEXT_BYTES_PER_TOKEN = 2
# A suggested configuration uses at most this fraction of the memory.
_MAX_SUGGESTED_USAGE = 0.85
_BATCH_DIVISORS = (1, 2, 4, 8)
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class _MemoryProfile:
    """The properties of a run that determine its memory."""

    parameter_count: int
    trainable_parameter_count: int
    embedding_parameter_count: int
    bytes_per_parameter: int
    num_layers: int
    hidden_size: int
    sequence_length: float
    batch_size: int
    num_shards: int
    uses_lora: bool
    uses_activation_checkpointing: bool
    uses_mixed_precision: bool
    uses_adam: bool

    def estimate_peak_bytes(self) -> float:
        """Return an estimate slightly below the measured peaks, so that no run that would fit is refused."""
        weight_bytes = self.bytes_per_parameter * self.parameter_count
        autocast_bytes = 0
        if self.uses_mixed_precision and self.bytes_per_parameter > 2:
            autocast_bytes = 2 * self.parameter_count
        activation_bytes = self._estimate_activation_bytes()

        if self.uses_lora:
            training_bytes = weight_bytes + _LORA_EMBEDDING_BYTES * self.embedding_parameter_count + activation_bytes
            if not self.uses_activation_checkpointing:
                training_bytes += autocast_bytes
            saving_bytes = 2 * weight_bytes  # Saving merges the adapters into a copy of the model.
            return _LIBRARY_BYTES + max(training_bytes, saving_bytes)

        tensors_per_parameter = 3 if self.uses_adam else 1  # The gradient, and Adam's two moments.
        optimizer_bytes = tensors_per_parameter * self.bytes_per_parameter * self.trainable_parameter_count
        sharded_bytes = (weight_bytes + optimizer_bytes) / self.num_shards
        return _LIBRARY_BYTES + sharded_bytes + autocast_bytes + activation_bytes

    def _estimate_activation_bytes(self) -> float:
        stored_layers: float = self.num_layers
        if self.uses_activation_checkpointing:
            stored_layers = 1 + self.num_layers / _CHECKPOINTING_REDUCTION
        bytes_per_unit = _ACTIVATION_BYTES_HALF_PRECISION if self.uses_mixed_precision else _ACTIVATION_BYTES_FLOAT32
        return self.batch_size * self.sequence_length * stored_layers * self.hidden_size * bytes_per_unit


def _build_memory_profile(model: PreTrainedModel, rows: Sequence[Row], args: DualTrainingArguments) -> _MemoryProfile:
    config = model.config.get_text_config()
    # A model on the meta device will be loaded in float32.
    dtype = torch.float32 if model.device.type == "meta" else model.dtype
    mean_text_bytes = sum(len(row.text.encode()) for row in rows) / len(rows)
    return _MemoryProfile(
        parameter_count=model.num_parameters(),
        trainable_parameter_count=model.num_parameters(only_trainable=True),
        embedding_parameter_count=model.get_input_embeddings().weight.numel(),
        bytes_per_parameter=dtype.itemsize,
        num_layers=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        sequence_length=mean_text_bytes / _TEXT_BYTES_PER_TOKEN,
        batch_size=min(args.train_batch_size, 2 * len(rows)),
        num_shards=args.world_size if args.uses_fsdp else 1,
        uses_lora=args.lora,
        uses_activation_checkpointing=bool(args.activation_checkpointing),
        uses_mixed_precision=args.uses_bf16 or args.fp16,
        uses_adam=args.optim in ("adamw_torch", "adamw_torch_fused"),
    )


def _get_total_memory(device: torch.device) -> float:
    """Return the bytes that one process can use at most. Memory in use counts, since other programs may release it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # The file does not exist, or contains "max".
            limits.append(int(Path(path).read_text()))
    return min(limits) / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _suggest_remedy(profile: _MemoryProfile, max_bytes: float, accumulation_steps: int) -> str:
    """Suggest flags with which the run fits in `max_bytes`, preferring those that do not change its result."""
    supports_lora = profile.num_shards == 1
    lora_choices = (profile.uses_lora, supports_lora)
    checkpointing_choices = (profile.uses_activation_checkpointing, True)
    divisors = [divisor for divisor in _BATCH_DIVISORS if profile.batch_size % divisor == 0]
    for uses_lora, uses_checkpointing, divisor in product(lora_choices, checkpointing_choices, divisors):
        batch_size = profile.batch_size // divisor
        candidate = replace(
            profile, uses_lora=uses_lora, uses_activation_checkpointing=uses_checkpointing, batch_size=batch_size
        )
        if candidate.estimate_peak_bytes() >= max_bytes:
            continue
        flags = []
        if uses_lora != profile.uses_lora:
            flags.append("--lora")
        if uses_checkpointing != profile.uses_activation_checkpointing:
            flags.append("--activation_checkpointing")
        if divisor > 1:
            flags.append(f"--per_device_train_batch_size {batch_size}")
            flags.append(f"--gradient_accumulation_steps {divisor * accumulation_steps}")
        return f"Pass {' '.join(flags)}"
    return "Choose a smaller --model"


def check_memory(model: PreTrainedModel, rows: Sequence[Row], args: DualTrainingArguments) -> None:
    """Raise `OptionError` if training `model`, which may be on the meta device, cannot fit in memory."""
    profile = _build_memory_profile(model, rows, args)
    required_bytes = profile.estimate_peak_bytes()
    total_bytes = args.memory_limit * _GIGABYTE if args.memory_limit else _get_total_memory(args.device)
    if required_bytes > total_bytes:
        remedy = _suggest_remedy(profile, _MAX_SUGGESTED_USAGE * total_bytes, args.gradient_accumulation_steps)
        raise OptionError(
            f"this run requires at least {required_bytes / _GIGABYTE:.1f} GB of memory, and has "
            f"{total_bytes / _GIGABYTE:.1f} GB. {remedy}. To try anyway, raise --memory_limit."
        )
    if args.device.type == "cpu":
        available_bytes = psutil.virtual_memory().available + psutil.Process().memory_info().rss
        if required_bytes > available_bytes:
            logger.warning(
                "This run requires %.1f GB of memory, but other programs leave only %.1f GB.",
                required_bytes / _GIGABYTE,
                available_bytes / _GIGABYTE,
            )
