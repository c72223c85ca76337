"""`MarginalTrainingArguments`: the arguments for training a marginal model."""

from dataclasses import dataclass
from typing import ClassVar

from dualft.training.auxiliary_training_args import MIN_DEFAULT_STEPS, AuxiliaryTrainingArguments
from dualft.training.base_training_args import argument_field


@dataclass
class MarginalTrainingArguments(AuxiliaryTrainingArguments):
    """Arguments for training a model of utterances alone or of frames alone. The defaults are those of the thesis.

    Every field of `transformers.TrainingArguments` either keeps its meaning or raises an `OptionError` with the reason.

    Args:
        num_train_epochs: The default is 10, or as many epochs as make 300 steps if that is more.
        learning_rate: The default is 1e-3, or 3e-4 for MADE.
        overwrite_output_dir: Whether `dualft marginals` replaces the marginals of the same types in `output_dir`.

    Example:
        >>> train_marginal("rnn", rows, args=MarginalTrainingArguments(max_steps=100))
    """

    default_epochs: ClassVar[int] = 10
    unsupported_fields: ClassVar[dict[str, str]] = AuxiliaryTrainingArguments.unsupported_fields | {
        "push_to_hub": "call push_to_hub on the loaded model, which pushes privately"
    }

    overwrite_output_dir: bool = argument_field(
        False, "Replace the marginals of these types that output_dir already holds."
    )
    num_train_epochs: float | None = argument_field(
        None, f"Default: {default_epochs}, or enough for {MIN_DEFAULT_STEPS} steps."
    )
    learning_rate: float | None = argument_field(None, "Default: 1e-3, or 3e-4 for MADE.")
