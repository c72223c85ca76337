"""Base classes of the marginal models, which estimate P(utterance) or P(frame)."""

from collections.abc import Sequence
from itertools import batched
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from dualft.errors import OptionError
from dualft.frames import Row
from dualft.models.modeling_utils import FromScratchModel
from dualft.models.repository import PrivatePushModel

_SCORING_BATCH_SIZE = 128
_BASE_CONFIG_FIELDS = frozenset(PreTrainedConfig.__dataclass_fields__)


class MarginalModel(PrivatePushModel):
    """A Scorer that ignores the source of each pair. It takes strings or frames, so its config holds its vocabulary.

    Attributes:
        component_name: The model's name in options, and the name of its directory in a checkpoint.
        target_type: What it scores: "text", "frame", or "pair" for (frame, text).

    Example:
        >>> model = TextCountModel.from_rows(load_data("demo").rows)
        >>> scores = model.log_probabilities(["Set an alarm for 7."])
    """

    component_name: ClassVar[str]
    target_type: ClassVar[str]

    @classmethod
    def from_rows(cls, rows: Sequence[Row], **settings: Any) -> Self:
        """Create a model for a training set.

        Args:
            rows: The training rows, from which the vocabulary is built.
            **settings: Config fields.

        Returns:
            The model in evaluation mode. A count model is fitted, but a neural model still has to be trained.
        """
        raise NotImplementedError

    @classmethod
    def get_targets(cls, rows: Sequence[Row]) -> list[Any]:
        """Return the side of each row that this model scores."""
        if cls.target_type == "text":
            return [row.text for row in rows]
        return [row.frame for row in rows]

    def log_probabilities(self, targets: Sequence[Any]) -> Tensor:
        """Score utterances or frames.

        Args:
            targets: Strings or `Frame` objects, according to `target_type`.

        Returns:
            A tensor with one finite log-probability per target. It does not depend on the other targets.
        """
        raise NotImplementedError

    def score(self, pairs: Sequence[tuple[Any, Any]]) -> Tensor:
        """Return the log-probability of the target of each (source, target) pair."""
        return self.log_probabilities([target for _, target in pairs])


class NeuralMarginalModel(MarginalModel, FromScratchModel):
    """A marginal model that `Trainer` can train. Its input is a list of strings or frames.

    Attributes:
        learning_rate: The default learning rate for this architecture.
    """

    main_input_name = "targets"
    learning_rate: ClassVar[float] = 1e-3

    def forward(self, targets: Sequence[Any]) -> dict[str, Tensor]:
        """Return the mean negative log-likelihood of `targets` under the key "loss"."""
        return {"loss": -self.log_probabilities(targets).mean()}

    def log_probabilities(self, targets: Sequence[Any]) -> Tensor:
        if len(targets) == 0:
            return torch.zeros(0, device=self.device)
        return torch.cat([self._score_batch(list(batch)) for batch in batched(targets, _SCORING_BATCH_SIZE)])

    def _score_batch(self, targets: Sequence[Any]) -> Tensor:
        """Return the log-probabilities of a non-empty batch, in one forward pass."""
        raise NotImplementedError

    @classmethod
    def _build_config(cls, settings: dict[str, Any]) -> PreTrainedConfig:
        """Build the config, rejecting unknown `settings`. `PreTrainedConfig` would silently store a misspelled one."""
        valid_names = [name for name in cls.config_class.__dataclass_fields__ if name not in _BASE_CONFIG_FIELDS]
        unknown_names = sorted(set(settings) - set(valid_names))
        if unknown_names:
            raise OptionError(
                f"the {cls.component_name} marginal has no setting {unknown_names[0]}. "
                f"Its settings are {', '.join(valid_names)}."
            )
        return cls.config_class(**settings)
