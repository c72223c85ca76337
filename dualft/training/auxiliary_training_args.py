"""`AuxiliaryTrainingArguments`: the base of the arguments for marginal models and discriminators."""

import copy
import math
from dataclasses import dataclass
from typing import ClassVar, Self

from transformers import IntervalStrategy

from dualft.errors import OptionError
from dualft.training.base_training_args import STEP_INTERVAL_HELP, BaseTrainingArguments, argument_field

# A run with the default number of epochs takes at least this many steps.
MIN_DEFAULT_STEPS = 300

_NO_CHECKPOINTS_REASON = "these models train in minutes, and write no checkpoints"
_BEST_MODEL_REASON = "the best weights are those with the lowest validation loss"
_NO_SHARDING_REASON = "each process requires the whole model"
_SMALL_MODEL_REASON = "the models are too small to benefit from it"
_UNSUPPORTED_FIELDS = {
    "resume_from_checkpoint": _NO_CHECKPOINTS_REASON,
    "save_steps": _NO_CHECKPOINTS_REASON,
    "save_total_limit": _NO_CHECKPOINTS_REASON,
    "save_only_model": _NO_CHECKPOINTS_REASON,
    "ignore_data_skip": _NO_CHECKPOINTS_REASON,
    "restore_callback_states_from_checkpoint": _NO_CHECKPOINTS_REASON,
    "load_best_model_at_end": "the best weights are always kept, unless eval_strategy is no",
    "metric_for_best_model": _BEST_MODEL_REASON,
    "greater_is_better": _BEST_MODEL_REASON,
    "include_num_input_tokens_seen": "batches have no input_ids to count",
    "label_smoothing_factor": "the model computes its own loss",
    "fsdp": _NO_SHARDING_REASON,
    "deepspeed": _NO_SHARDING_REASON,
    "activation_checkpointing": _SMALL_MODEL_REASON,
    "gradient_checkpointing": _SMALL_MODEL_REASON,
}


@dataclass
class AuxiliaryTrainingArguments(BaseTrainingArguments):
    """Arguments for a small model that trains from scratch, without checkpoints. Subclasses set `default_epochs`."""

    default_epochs: ClassVar[int]
    unsupported_fields: ClassVar[dict[str, str]] = BaseTrainingArguments.unsupported_fields | _UNSUPPORTED_FIELDS

    overwrite_output_dir: bool = argument_field(False, "Replace the model that output_dir already holds.")
    num_train_epochs: float | None = None
    learning_rate: float | None = None
    lr_scheduler_type: str = argument_field("constant", "The learning rate schedule.")
    per_device_train_batch_size: int = argument_field(48, "The batch size, in rows.")
    per_device_eval_batch_size: int | None = argument_field(None, "Default: per_device_train_batch_size.")
    eval_strategy: str = argument_field(
        "steps", "When to validate. The best weights are kept.", choices=("no", "steps", "epoch")
    )
    eval_steps: float | None = argument_field(0.1, STEP_INTERVAL_HELP)
    logging_steps: float = argument_field(0.1, STEP_INTERVAL_HELP)
    save_strategy: str = argument_field("no", f"Must be no: {_NO_CHECKPOINTS_REASON}.")

    def _validate_fields(self) -> None:
        if self.save_strategy != "no":
            raise OptionError(f"save_strategy must be no, not {self.save_strategy!r}: {_NO_CHECKPOINTS_REASON}")
        super()._validate_fields()

    def resolve_defaults(self, row_count: int, default_learning_rate: float, has_validation: bool) -> Self:
        """Return a copy in which the fields that are `None` have their values for `row_count` training rows."""
        resolved = copy.copy(self)
        resolved.push_to_hub = False  # The Trainer would push its temporary directory.
        if not has_validation:
            self.check_without_validation()
            resolved.eval_strategy = IntervalStrategy.NO
        if self.per_device_eval_batch_size is None:
            resolved.per_device_eval_batch_size = self.per_device_train_batch_size
        if self.num_train_epochs is None:
            steps_per_epoch = math.ceil(row_count / self.total_train_batch_size)
            resolved.num_train_epochs = max(self.default_epochs, math.ceil(MIN_DEFAULT_STEPS / steps_per_epoch))
        if self.learning_rate is None:
            resolved.learning_rate = default_learning_rate
        return resolved
