"""The callbacks that dualft's trainers install."""

import ctypes
import os
import platform
from typing import Any, Self

import psutil
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from dualft._compat import get_trainable_token_parameters
from dualft.errors import OptionError
from dualft.training.datasets import EpochSeededDataset
from dualft.training.sharding import get_local_rows

# The parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# By default, glibc raises the mmap threshold up to 32 MB, and trims at twice that.
_DEFAULT_MMAP_THRESHOLD = 32 * 2**20
_MAX_THRESHOLD = 2**31 - 1
# The heap is trimmed once the process has grown by both of these amounts.
_MAX_GROWTH_FRACTION = 0.15
_MAX_GROWTH_BYTES = 512 * 2**20
# oneDNN and torch each cache up to 1,024 compiled kernels, one per shape. They fragment the heap, and a step uses only
# a few. These environment variables are read at the first matrix product in bfloat16.
_KERNEL_CACHE_CAPACITIES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32", "LRU_CACHE_CAPACITY": "1"}


class DatasetEpochCallback(TrainerCallback):
    """Passes the epoch to an `EpochSeededDataset`. accelerate calls a dataset's `set_epoch` only in some setups."""

    def on_epoch_begin(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        train_dataloader: DataLoader[Any],
        **kwargs: Any,
    ) -> None:
        if isinstance(train_dataloader.dataset, EpochSeededDataset):
            train_dataloader.dataset.select_epoch(int(state.epoch or 0))


class DivergenceCallback(TrainerCallback):
    """Stops a run whose weights are not finite, before they are validated or replace a checkpoint."""

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **kwargs: Any
    ) -> None:
        if control.should_evaluate or control.should_save or control.should_training_stop:
            self.on_epoch_end(args, state, control, model)

    @torch.no_grad()
    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **kwargs: Any
    ) -> None:
        for parameter in model.parameters():
            local_shard = parameter.to_local() if hasattr(parameter, "to_local") else parameter
            if parameter.requires_grad and not local_shard.sum(dtype=torch.float32).isfinite():
                raise OptionError(
                    f"training diverged: the weights are not finite at step {state.global_step}, and were not saved. "
                    f"Lower learning_rate, which is {args.learning_rate}."
                )


class EmbeddingLearningRateCallback(TrainerCallback):
    """Multiplies the learning rate of the embeddings of `token_ids` by `factor`.

    An optimizer has one learning rate per matrix. Its update is linear in that rate, so the callback scales the update
    of these rows after each step.
    """

    def __init__(self, model: PreTrainedModel, token_ids: list[int], factor: float) -> None:
        self.model = model
        self.token_ids = torch.tensor(token_ids)
        self.factor = factor
        self._snapshots: list[tuple[Tensor, Tensor, Tensor]] = []

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self._snapshots = [(table, indices, table[indices]) for table, indices in self._get_local_embedding_rows()]

    def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        for table, indices, previous_rows in self._snapshots:
            table[indices] = previous_rows.lerp(table[indices], self.factor)

    def _get_local_embedding_rows(self) -> list[tuple[Tensor, Tensor]]:
        """Return this process's shard of each embedding table, with the indices of the rows to scale."""
        peft_tables = get_trainable_token_parameters(self.model)
        if peft_tables:  # peft keeps the trainable rows in separate tables.
            return [get_local_rows(table, torch.arange(len(table))) for table in peft_tables]
        tables = {self.model.get_input_embeddings().weight, self.model.get_output_embeddings().weight}
        return [get_local_rows(table, self.token_ids) for table in tables]


class MallocTuningCallback(TrainerCallback):
    """Makes glibc keep freed memory for the next step, inside the callback's `with` block.

    By default, glibc maps each large tensor anew, and the page faults take a third of the training time on a CPU.
    Batches of varying shapes fragment the heap, so the free pages are returned to the system whenever the process has
    grown well beyond what one step requires.
    """

    def __init__(self, enabled: bool = True) -> None:
        self._libc = ctypes.CDLL(None) if enabled and platform.libc_ver()[0] == "glibc" else None
        self._step_count = 0
        self._baseline_bytes: int | None = None

    def __enter__(self) -> Self:
        if self._libc is not None:
            for name, capacity in _KERNEL_CACHE_CAPACITIES.items():
                os.environ.setdefault(name, capacity)
        self._set_thresholds(_MAX_THRESHOLD, _MAX_THRESHOLD)
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._set_thresholds(_DEFAULT_MMAP_THRESHOLD, 2 * _DEFAULT_MMAP_THRESHOLD)

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self._step_count += 1
        resident_bytes = psutil.Process().memory_info().rss
        # The baseline is measured again after the second step, because the first runs without optimizer state.
        if self._baseline_bytes is None or self._step_count == 2:
            self._baseline_bytes = resident_bytes
            return
        max_growth = max(_MAX_GROWTH_FRACTION * self._baseline_bytes, _MAX_GROWTH_BYTES)
        if resident_bytes - self._baseline_bytes > max_growth:
            self._trim_heap()

    def _set_thresholds(self, mmap_threshold: int, trim_threshold: int) -> None:
        if self._libc is not None:
            self._libc.mallopt(_M_MMAP_THRESHOLD, mmap_threshold)
            self._libc.mallopt(_M_TRIM_THRESHOLD, trim_threshold)
        self._trim_heap()

    def _trim_heap(self) -> None:
        if self._libc is not None:
            self._libc.malloc_trim(0)
        self._baseline_bytes = None
