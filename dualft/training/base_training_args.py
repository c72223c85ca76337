"""`BaseTrainingArguments`: `transformers.TrainingArguments` with validation that raises `OptionError`."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from transformers import SchedulerType, TrainingArguments

from dualft.errors import OptionError
from dualft.models.modeling_utils import resolve_device

# The learning rate schedules that read a validation metric.
METRIC_SCHEDULERS = (SchedulerType.REDUCE_ON_PLATEAU, SchedulerType.GREEDY)
STEP_INTERVAL_HELP = "A number of steps or, if below 1, a fraction of all steps."

_MAX_SEED = 2**32 - 1
_COMPILE_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

_NO_LOGITS_REASON = "validation computes its metrics without gathering logits"
_NO_COLUMNS_REASON = "batches are built from rows, not from columns"
_EVAL_PRECISION_REASON = "validation runs in the precision of training; set bf16"
_NO_LIGER_REASON = "the loss is computed from the logits of the labeled positions only"
_UNSUPPORTED_FIELDS = {
    "bf16_full_eval": _EVAL_PRECISION_REASON,
    "fp16_full_eval": _EVAL_PRECISION_REASON,
    "eval_do_concat_batches": _NO_LOGITS_REASON,
    "eval_use_gather_object": _NO_LOGITS_REASON,
    "eval_accumulation_steps": _NO_LOGITS_REASON,
    "include_for_metrics": _NO_LOGITS_REASON,
    "batch_eval_metrics": _NO_LOGITS_REASON,
    "label_names": _NO_COLUMNS_REASON,
    "length_column_name": _NO_COLUMNS_REASON,
    "use_liger_kernel": _NO_LIGER_REASON,
    "liger_kernel_config": _NO_LIGER_REASON,
    "use_cache": "training reads no key-value cache",
    "neftune_noise_alpha": "its noise is scaled for a padded batch of a Transformer; set dropout",
    "parallelism_config": "only data parallelism and fsdp are supported",
    "enable_jit_checkpoint": "a terminated run would be saved as a finished one; lower save_steps",
    "hub_always_push": "only a finished model is pushed",
    "do_predict": "run `dualft evaluate` on the saved model",
}


def argument_field(default: Any, description: str, **metadata: Any) -> Any:
    """Declare a dataclass field with a help text. `HfArgumentParser` passes `metadata` to argparse."""
    return field(default=default, metadata={"help": description, **metadata})


@dataclass
class BaseTrainingArguments(TrainingArguments):
    """The base of all of dualft's training arguments.

    Every field of `TrainingArguments` either keeps its meaning or raises an `OptionError` when it is set.
    `unsupported_fields` maps each field of the second kind to the reason.
    """

    unsupported_fields: ClassVar[dict[str, str]] = _UNSUPPORTED_FIELDS

    # Declared here because transformers 5.17 has only `gradient_checkpointing`, which later releases deprecate.
    activation_checkpointing: bool | None = field(
        default=None,
        metadata={"help": "Recompute activations in the backward pass, to save memory.", "nargs": "?", "const": True},
    )

    def __post_init__(self) -> None:
        self.use_cpu: bool = self.use_cpu or resolve_device().type == "cpu"
        self._validate_fields()
        self._set_dependent_defaults()
        if self.activation_checkpointing is not None:
            self.gradient_checkpointing: bool | None = self.activation_checkpointing
        self._changed_fields = {name for name in self.__dataclass_fields__ if self._differs_from_default(name)}
        try:
            super().__post_init__()
        except (ValueError, TypeError) as error:
            raise OptionError(str(error)) from error
        self.activation_checkpointing = bool(self.gradient_checkpointing)

    @property
    def n_gpu(self) -> int:
        """At most 1, because DataParallel would split a packed batch. For several GPUs, use `accelerate launch`."""
        return min(1, super().n_gpu)

    @property
    def sampling_seed(self) -> int:
        """The seed of the order and the augmentation of the training examples."""
        return self.seed if self.data_seed is None else self.data_seed

    @property
    def total_train_batch_size(self) -> int:
        """The number of examples in one optimizer step, over all processes and accumulation steps."""
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def get_field_values(self, *names: str) -> dict[str, Any]:
        """Return the values of the fields `names`, by name."""
        return {name: getattr(self, name) for name in names}

    def is_changed(self, name: str) -> bool:
        """Return whether the field `name` had a non-default value before transformers normalized it."""
        return name in self._changed_fields

    def check_without_validation(self) -> None:
        """Raise `OptionError` if a field requires validation rows."""
        requires_validation = {
            "load_best_model_at_end": self.load_best_model_at_end,
            "save_strategy": self.save_strategy == "best",
            "eval_on_start": self.eval_on_start,
            "lr_scheduler_type": self.lr_scheduler_type in METRIC_SCHEDULERS,
        }
        for name, is_required in requires_validation.items():
            if is_required:
                value = getattr(self, name)
                raise OptionError(
                    f"{name}={getattr(value, 'value', value)} requires validation rows, but there are none. "
                    f"Add a validation split, or leave {name} at its default."
                )

    def _differs_from_default(self, name: str) -> bool:
        """Return whether a field is set. 0 and False count only against a numeric or boolean default."""
        if name not in self.__dataclass_fields__:
            return False
        value = getattr(self, name, None)
        default = self.__dataclass_fields__[name].default
        if value is None or value == default:
            return False
        return bool(value) or isinstance(default, int | float)

    def _set_dependent_defaults(self) -> None:
        """Set the defaults that depend on the device or on other fields."""

    def _validate_fields(self) -> None:
        """Raise `OptionError` for the first field that is unsupported or invalid."""
        for name, reason in self.unsupported_fields.items():
            if self._differs_from_default(name):
                raise OptionError(f"{name} is not supported: {reason}")
        for name in ("seed", "data_seed"):
            seed = getattr(self, name)
            if seed is not None and not 0 <= seed <= _MAX_SEED:
                raise OptionError(f"{name} must be from 0 to {_MAX_SEED}, not {seed}")
        if self.train_sampling_strategy not in ("random", "sequential"):
            raise OptionError(
                f"train_sampling_strategy must be random or sequential, not {self.train_sampling_strategy!r}: "
                "dualft arranges its batches itself"
            )
        if self.hub_strategy in ("checkpoint", "all_checkpoints"):
            raise OptionError(
                f"hub_strategy must be end or every_save, not {self.hub_strategy!r}: only a finished model is pushed"
            )
        if self.fp16 and self.use_cpu:
            raise OptionError("fp16 requires a GPU; on a CPU, set bf16")
        if self.torch_compile_mode not in _COMPILE_MODES:
            raise OptionError(f"torch_compile_mode must be one of {_COMPILE_MODES}, not {self.torch_compile_mode!r}")
        self._validate_numeric_fields()

    def _validate_numeric_fields(self) -> None:
        if self.max_steps == 0:
            raise OptionError("max_steps must be above 0, or -1 to train for num_train_epochs, not 0")
        for name in ("adam_beta1", "adam_beta2"):
            if not 0 <= getattr(self, name) < 1:
                raise OptionError(f"{name} must be at least 0 and below 1, not {getattr(self, name)}")
        self._validate_fractions("label_smoothing_factor")
        self._validate_positive(
            "num_train_epochs",
            "per_device_train_batch_size",
            "per_device_eval_batch_size",
            "gradient_accumulation_steps",
            "adam_epsilon",
            "dataloader_prefetch_factor",
            "ddp_timeout",
            "ddp_bucket_cap_mb",
        )
        finite_fields = ("learning_rate", "weight_decay", "warmup_steps", "logging_steps", "eval_steps", "save_steps")
        self._validate_non_negative(
            "max_grad_norm", "save_total_limit", "dataloader_num_workers", "eval_delay", *finite_fields
        )
        for name in (*finite_fields, "num_train_epochs", "adam_epsilon"):
            if getattr(self, name) == math.inf:
                raise OptionError(f"{name} must be finite, not inf")

    # The comparisons below are negated so that NaN fails them.

    def _validate_fractions(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if not 0 <= value <= 1:
                raise OptionError(f"{name} must be from 0 to 1, not {value}")

    def _validate_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise OptionError(f"{name} must be above 0, not {value}")

    def _validate_non_negative(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not value >= 0:
                raise OptionError(f"{name} must not be negative, but is {value}")
