"""Training of marginal models: P(utterance) and P(frame)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import set_seed

from dualft.data import UnpairedData
from dualft.errors import DataError, OptionError
from dualft.frames import Frame, Row
from dualft.models.marginals import MARGINAL_CLASSES, MarginalModel
from dualft.models.marginals.modeling_marginal import NeuralMarginalModel
from dualft.training.auxiliary_trainer import train_auxiliary_model
from dualft.training.marginal_arguments import MarginalTrainingArguments


def train_marginal(
    kind: str,
    rows: Sequence[Row],
    validation: Sequence[Row] = (),
    args: MarginalTrainingArguments | None = None,
    **config_overrides: Any,
) -> MarginalModel:
    """Train a model of utterances alone or of frames alone. Nothing is saved.

    Args:
        kind: The model type, a key of `MARGINAL_CLASSES` such as "rnn", "made" or "frame_counts".
        rows: The training rows.
        validation: The rows on which the best weights of a neural model are selected.
        args: The training arguments of a neural model. Count models ignore them.
        **config_overrides: Fields of the model's config.

    Returns:
        The trained model, in evaluation mode.

    Raises:
        OptionError: If `kind` is unknown or `args` has another class.
        DataError: If `rows` is empty.

    Example:
        >>> data = load_data("demo")
        >>> train_marginal("rnn", data["train"], data["validation"]).save_pretrained("out/rnn")
    """
    if kind not in MARGINAL_CLASSES:
        raise OptionError(f"a marginal's kind must be one of {', '.join(MARGINAL_CLASSES)}, not {kind!r}")
    if not isinstance(args, MarginalTrainingArguments | None):
        raise OptionError(f"args must be MarginalTrainingArguments, not {type(args).__name__}")
    if not rows:
        raise DataError("there are no rows to train a marginal on")
    model_class = MARGINAL_CLASSES[kind]
    if not issubclass(model_class, NeuralMarginalModel):
        return model_class.from_rows(rows, **config_overrides).eval()

    if args is None:
        args = MarginalTrainingArguments()
    set_seed(args.seed)
    model = model_class.from_rows(rows, **config_overrides)
    return train_auxiliary_model(model, _compute_loss, model.get_targets(rows), model.get_targets(validation), args)


def _compute_loss(model: nn.Module, targets: Sequence[str | Frame]) -> Tensor:
    return model(targets)["loss"]


@torch.no_grad()
def compute_mean_log_probability(model: MarginalModel, rows: Sequence[Row]) -> float:
    """Return the mean natural log-probability per utterance or frame. The model is left in evaluation mode."""
    model.eval()
    return float(model.log_probabilities(model.get_targets(rows)).mean())


def build_marginal_rows(target_type: str, rows: Sequence[Row], unpaired: UnpairedData) -> list[Row]:
    """Extend `rows` with the unpaired items of `target_type`, "text" or "frame". The other side is a placeholder."""
    if target_type == "text":
        unpaired_rows = [Row(text, Frame()) for text in unpaired.texts]
    else:
        unpaired_rows = [Row(str(frame), frame) for frame in unpaired.frames]
    return [*rows, *unpaired_rows]
