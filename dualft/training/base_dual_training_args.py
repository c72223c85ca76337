"""`BaseDualTrainingArguments`: the fields that the causal and the GRU trainer share."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import torch
from transformers import IntervalStrategy

from dualft.errors import OptionError
from dualft.frames import TASKS
from dualft.models.modeling_utils import resolve_device, supports_bf16
from dualft.protocols import SearchOptions
from dualft.training.base_training_args import STEP_INTERVAL_HELP, BaseTrainingArguments, argument_field

# The metrics that validation reports beside the loss. The first is the default of `metric_for_best_model`.
VALIDATION_METRICS = ("frame_accuracy", "intent_accuracy", "slot_f1")
_DEFAULT_SAVE_STEPS = 200


def _is_enabled_by_launcher(plugin_name: str) -> bool:
    """Return whether `accelerate launch` enabled a plugin such as "FSDP"."""
    return os.environ.get(f"ACCELERATE_USE_{plugin_name}", "").lower() == "true"


@dataclass
class BaseDualTrainingArguments(BaseTrainingArguments):
    """The base of `DualTrainingArguments` and `GruTrainingArguments`.

    Subclasses list in `resume_invariant_fields` their fields that must not change when a run is resumed.

    Args:
        tasks: The directions to train: "nlu", "nlg" or both.
        shuffle_slots: The probability that an NLG example has its slots in a random order.
        swap_values: The probability that a row's span values are replaced by those of other rows with its intent.
        casual_text: The probability that an NLU example loses its capitals and punctuation.
        change_case: The probability that an NLU example is in upper or title case, if the model reads case.
        typos: The probability that an NLU example has a typo in one word.
        no_tuning: Whether to skip fitting count models, reranking weights and confidence after training.
        out_of_scope_intents: The intents whose rows are off-topic examples.
        save_float32: Whether to keep the trained causal LM and tagger in float32, rather than round them to float16.
        overwrite_output_dir: Whether to replace a model or an unfinished run in `output_dir`.
        bf16: The default is true where the hardware supports bfloat16.
        save_steps: By default, a checkpoint is written every 200 steps and removed once the model is saved.
    """

    resume_invariant_fields: ClassVar[tuple[str, ...]]

    tasks: list[str] = field(
        default_factory=lambda: list(TASKS), metadata={"help": "The directions to train.", "choices": TASKS}
    )
    shuffle_slots: float = argument_field(0.5, "The probability that an NLG example has its slots in a random order.")
    swap_values: float = argument_field(
        0.5, "The probability that a row's span values are replaced by those of other rows with its intent."
    )
    casual_text: float = argument_field(0.15, "The probability that an NLU example loses its capitals and punctuation.")
    change_case: float = argument_field(0.1, "The probability that an NLU example is in upper or title case.")
    typos: float = argument_field(0.15, "The probability that an NLU example has a typo in one word.")
    dropout: float = 0.0
    duality_weight: float = 0.0
    no_tuning: bool = argument_field(False, "Do not fit count models, reranking weights or confidence after training.")
    out_of_scope_intents: list[str] | None = argument_field(  # noqa: RUF009
        None,
        "The intents whose rows are off-topic examples. Default: out_of_scope, nlu_fallback, oos and off_topic.",
    )
    save_float32: bool = argument_field(
        False, "Save the causal LM and the tagger in float32 rather than float16, which doubles their size."
    )
    overwrite_output_dir: bool = argument_field(False, "Replace a model that output_dir already holds.")

    num_train_epochs: float | None = None
    per_device_eval_batch_size: int = argument_field(SearchOptions.batch_size, "The batch size, in sequences.")
    warmup_steps: float = argument_field(0.05, STEP_INTERVAL_HELP)
    adam_beta2: float = argument_field(0.98, "AdamW's beta2.")
    adam_epsilon: float = argument_field(
        1e-6, "AdamW's epsilon. A smaller value lets the embeddings of unseen words drift."
    )
    bf16: bool = argument_field(
        None, "Mixed precision. Default: on where the hardware supports bfloat16.", nargs="?", const=True
    )
    eval_strategy: str = argument_field(
        "steps", "When to validate, if there are validation rows.", choices=("no", "steps", "epoch")
    )
    eval_steps: float | None = argument_field(0.25, STEP_INTERVAL_HELP)
    logging_steps: float = argument_field(0.05, STEP_INTERVAL_HELP)
    save_steps: float | None = argument_field(
        None, f"Default: {_DEFAULT_SAVE_STEPS}, and the checkpoints are removed once the model is saved."
    )

    def __post_init__(self) -> None:
        self.tasks = [self.tasks] if isinstance(self.tasks, str) else list(dict.fromkeys(self.tasks))
        super().__post_init__()

    @property
    def uses_bf16(self) -> bool:
        """Whether bfloat16 mixed precision is on: by default, through `bf16`, or through the launcher."""
        return bool(self.mixed_precision == "bf16")

    @property
    def uses_fsdp(self) -> bool:
        """Whether FSDP is on, through `fsdp` or through the launcher."""
        return bool(self.fsdp) or _is_enabled_by_launcher("FSDP")

    @property
    def train_batch_size(self) -> int:
        """The batch size of one process, or 0 until `resolve_defaults` has chosen it."""
        return self.per_device_train_batch_size or 0

    def _validate_fields(self) -> None:
        if self.deepspeed or _is_enabled_by_launcher("DEEPSPEED"):
            raise OptionError("deepspeed is not supported: use fsdp to shard a model across GPUs")
        if self.include_num_input_tokens_seen == "non_padding":
            raise OptionError(
                "include_num_input_tokens_seen='non_padding' is not supported, because batches have no attention "
                "mask. Set it to 'all'."
            )
        if not self.tasks or not set(self.tasks) <= set(TASKS):
            raise OptionError(f"tasks must be 'nlu', 'nlg' or both, not {self.tasks!r}")
        super()._validate_fields()
        self._validate_fractions("shuffle_slots", "swap_values", "casual_text", "change_case", "typos", "dropout")
        self._validate_non_negative("duality_weight")
        is_public_push = self.push_to_hub and self.hub_private_repo is False
        if is_public_push and self.no_tuning and "nlu" in self.tasks:
            raise OptionError(
                "no_tuning is incompatible with hub_private_repo=False: a public parser must be calibrated"
            )
        if self.out_of_scope_intents is not None and self.no_tuning:
            raise OptionError(
                f"out_of_scope_intents={self.out_of_scope_intents} is incompatible with no_tuning, since tuning "
                "records them. Omit one of the two."
            )

    def _set_dependent_defaults(self) -> None:
        if self.bf16 is None:
            has_other_precision = self.fp16 or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
            device = torch.device("cpu") if self.use_cpu else resolve_device()
            self.bf16 = not has_other_precision and supports_bf16(device)
        if self.load_best_model_at_end or self.save_strategy == "best" or self.metric_for_best_model:
            self._resolve_metric_for_best_model()
        self._set_checkpoint_defaults()

    def _resolve_metric_for_best_model(self) -> None:
        metric_names = ["loss"]
        if "nlu" in self.tasks and not self.prediction_loss_only:
            metric_names = [*VALIDATION_METRICS, "loss"]
        self.metric_for_best_model: str = self.metric_for_best_model or metric_names[0]
        if self.metric_for_best_model.removeprefix("eval_") not in metric_names:
            raise OptionError(
                f"metric_for_best_model must be one of {', '.join(metric_names)}, not {self.metric_for_best_model!r}"
            )

    def _set_checkpoint_defaults(self) -> None:
        """Unless the user configures checkpoints, keep one, and only so that an interrupted run can be resumed."""
        is_configured = self.save_steps is not None or self.save_total_limit is not None
        self.has_temporary_checkpoints = self.save_strategy == "steps" and not is_configured
        if self.has_temporary_checkpoints:
            self.save_total_limit: int | None = 1
        if self.load_best_model_at_end and self.save_strategy == "steps":
            # Only a step that was both validated and saved can be the best.
            if self.save_steps is None:
                self.save_strategy: str = self.eval_strategy
                self.save_steps = self.eval_steps
            elif self.eval_steps and self.eval_steps < 1:
                self.eval_steps = self.save_steps
        self.save_steps = self.save_steps or _DEFAULT_SAVE_STEPS

    def _resolve_common_defaults(
        self, texts: Sequence[str], default_epochs: float, max_text_bytes: int, has_validation: bool
    ) -> Self:
        """Return a copy that by default trains for `default_epochs`, or fewer if they read over `max_text_bytes`."""
        resolved = copy.copy(self)
        if not has_validation:
            self.check_without_validation()
            resolved.eval_strategy = IntervalStrategy.NO
        if self.num_train_epochs is None:
            max_epochs = max_text_bytes // sum(len(text.encode()) for text in texts)
            resolved.num_train_epochs = max(1, min(round(default_epochs), max_epochs))
        return resolved
