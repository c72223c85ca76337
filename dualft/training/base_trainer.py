"""`BaseTrainer`: the base of every trainer in dualft."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import Trainer

from dualft.errors import OptionError
from dualft.training.base_training_args import BaseTrainingArguments
from dualft.training.callbacks import DatasetEpochCallback, DivergenceCallback

OPTIMIZER_FIELDS = ("optim", "optim_args", "optim_target_modules")
_SCHEDULER_FIELDS = ("lr_scheduler_type", "lr_scheduler_kwargs")
_DATALOADER_FIELDS = (
    "dataloader_num_workers",
    "dataloader_persistent_workers",
    "dataloader_prefetch_factor",
    "dataloader_multiprocessing_context",
)
_CONSTRUCTOR_FIELDS = ("report_to", "log_level", "log_level_replica", "torch_compile_backend", "accelerator_config")


@contextmanager
def wrap_argument_errors(args: BaseTrainingArguments, *names: str) -> Iterator[None]:
    """Convert a library's rejection of the fields `names` into an `OptionError` that lists the non-default ones."""
    try:
        yield
    except (ValueError, TypeError, KeyError, RuntimeError, ImportError) as error:
        changed_names = ", ".join(name for name in names if args.is_changed(name))
        reason = " ".join(str(error).split())
        raise OptionError(f"cannot train with {changed_names or 'these training arguments'}: {reason}") from error


class BaseTrainer(Trainer):
    """A `transformers.Trainer` that reports invalid arguments and divergence as an `OptionError`."""

    args: BaseTrainingArguments

    def __init__(self, model: nn.Module, args: BaseTrainingArguments, **kwargs: Any) -> None:
        with wrap_argument_errors(args, *_CONSTRUCTOR_FIELDS):
            super().__init__(model, args, **kwargs)
        self.add_callback(DatasetEpochCallback)
        self.add_callback(DivergenceCallback)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        with wrap_argument_errors(self.args, *OPTIMIZER_FIELDS):
            return super().create_optimizer(*args, **kwargs)

    def create_scheduler(self, *args: Any, **kwargs: Any) -> torch.optim.lr_scheduler.LRScheduler:
        with wrap_argument_errors(self.args, *_SCHEDULER_FIELDS):
            return super().create_scheduler(*args, **kwargs)

    def get_train_dataloader(self) -> DataLoader[Any]:
        with wrap_argument_errors(self.args, *_DATALOADER_FIELDS):
            dataloader = super().get_train_dataloader()
        if len(dataloader) == 0:
            raise OptionError(
                f"dataloader_drop_last leaves no batch of the {len(self.train_dataset)} training examples. "
                f"Lower per_device_train_batch_size, which is {self.args.train_batch_size}."
            )
        return dataloader

    def floating_point_ops(self, inputs: dict[str, Tensor | Any]) -> int:
        """Return 0 for a batch without `input_ids`, because the Trainer's estimate is for Transformers."""
        if "input_ids" not in inputs:
            return 0
        return super().floating_point_ops(inputs)

    def _report_evaluation(self, metrics: dict[str, float]) -> None:
        """Log `metrics` and pass them to the callbacks, as `Trainer.evaluate` does."""
        self.log(dict(metrics))
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
