"""Training of a small model from scratch: a marginal model or a discriminator."""

import copy
import math
import tempfile
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from dualft.training.auxiliary_training_args import AuxiliaryTrainingArguments
from dualft.training.base_trainer import BaseTrainer

type LossFunction = Callable[[Any, Sequence[Any]], Tensor]
"""Computes the mean loss of a model on a batch of examples."""


def _collate_examples(examples: Sequence[object]) -> dict[str, list[object]]:
    return {"examples": list(examples)}


class AuxiliaryTrainer(BaseTrainer):
    """Keeps the weights with the lowest validation loss in memory: on a few hundred rows, these models soon overfit."""

    def __init__(
        self,
        model: PreTrainedModel,
        args: AuxiliaryTrainingArguments,
        loss_function: LossFunction,
        examples: Sequence[object],
        validation_examples: Sequence[object],
    ) -> None:
        super().__init__(
            model,
            args,
            data_collator=_collate_examples,
            train_dataset=examples,
            eval_dataset=list(validation_examples) or None,
        )
        self._loss_function = loss_function
        self._best_loss = math.inf
        self._best_state_dict: dict[str, Tensor] | None = None

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Tensor:
        return self._loss_function(model, inputs["examples"])

    @torch.no_grad()
    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        self.model.eval()
        total_loss = 0.0
        for batch in batched(self.eval_dataset, self.args.per_device_eval_batch_size):
            total_loss += len(batch) * float(self._loss_function(self.model, list(batch)))
        mean_loss = total_loss / len(self.eval_dataset)
        if mean_loss < self._best_loss:
            self._best_loss = mean_loss
            self._best_state_dict = copy.deepcopy(self.model.state_dict())
        metrics = {"eval_loss": mean_loss}
        self._report_evaluation(metrics)
        return metrics

    def restore_best_model(self) -> PreTrainedModel:
        """Return the model with its best weights and without autocast, so that it scores as it will after loading."""
        model = self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False, keep_torch_compile=False)
        if self._best_state_dict is not None:
            model.load_state_dict(self._best_state_dict)
        return model.eval()


def train_auxiliary_model[Model: PreTrainedModel](
    model: Model,
    loss_function: LossFunction,
    examples: Sequence[object],
    validation_examples: Sequence[object],
    args: AuxiliaryTrainingArguments,
) -> Model:
    """Train `model` and return it in evaluation mode. The default learning rate is `model.learning_rate`."""
    args = args.resolve_defaults(len(examples), model.learning_rate, has_validation=bool(validation_examples))
    # The Trainer creates `output_dir` even if it saves nothing.
    with tempfile.TemporaryDirectory() as temporary_directory:
        args.output_dir = temporary_directory
        trainer = AuxiliaryTrainer(model, args, loss_function, examples, validation_examples)
        trainer.train()
        if args.eval_strategy != "no":
            trainer.evaluate()
    return trainer.restore_best_model()
