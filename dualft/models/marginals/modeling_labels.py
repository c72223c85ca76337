"""Marginal models that represent a frame as a set of labels (thesis 2.5.1): independent labels, and MADE."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from dualft.data.conversion import get_frame_labels
from dualft.errors import DataError
from dualft.frames import Frame, Row
from dualft.models.marginals.configuration_marginals import IndependentLabelConfig, LabelMarginalConfig, MadeConfig
from dualft.models.marginals.modeling_marginal import NeuralMarginalModel

_PSEUDO_COUNT = 0.5


def _compute_smoothed_log_odds(count: int, num_rows: int) -> float:
    return math.log((count + _PSEUDO_COUNT) / (num_rows - count + _PSEUDO_COUNT))


def _compute_bernoulli_log_probabilities(logits: Tensor, multi_hot: Tensor) -> Tensor:
    """Return the log-probability of each row of `multi_hot` (batch_size, num_labels). `logits` broadcasts to it."""
    losses = binary_cross_entropy_with_logits(logits.float().expand_as(multi_hot), multi_hot, reduction="none")
    return -losses.sum(dim=1)


class LabelMarginalModel(NeuralMarginalModel):
    """Base class: log P(frame) = log P(its subset of `config.labels`) - `unknown_penalty` * number of other labels.

    The default penalty, log(2 * num_rows + 1), is the negative smoothed log-odds of a label that occurs in no row.
    """

    target_type = "frame"

    def __init__(self, config: LabelMarginalConfig) -> None:
        super().__init__(config)
        self._label_to_index = {label: index for index, label in enumerate(config.labels)}
        self.log_odds = nn.Parameter(torch.zeros(len(config.labels)))

    @classmethod
    def from_rows(cls, rows: Sequence[Row], **settings: Any) -> Self:
        config = cls._build_config(settings)
        label_counts: Counter[str] = Counter()
        for row in rows:
            label_counts.update(get_frame_labels(row.frame))
        if not config.labels:
            labels_by_frequency = sorted(label_counts, key=lambda label: (-label_counts[label], label))
            config.labels = sorted(labels_by_frequency[: config.max_labels])
        if not config.labels:
            raise DataError(
                f"the {cls.component_name} marginal requires at least one intent or slot, "
                f"but the {len(rows)} training rows have none. Train it on labeled rows."
            )
        if config.unknown_penalty is None:
            config.unknown_penalty = -_compute_smoothed_log_odds(0, len(rows))

        model = cls(config).eval()
        # From a zero bias, Adam would need thousands of steps only to learn that most labels are rare.
        log_odds = [_compute_smoothed_log_odds(label_counts[label], len(rows)) for label in config.labels]
        with torch.no_grad():
            model.log_odds.copy_(torch.tensor(log_odds))
        return model

    def _encode_frames(self, frames: Sequence[Frame]) -> tuple[Tensor, Tensor]:
        """Return the `to_multilabel` encoding (batch_size, num_labels), and each frame's number of unknown labels."""
        multi_hot = torch.zeros(len(frames), len(self._label_to_index))
        unknown_counts = []
        for frame_index, frame in enumerate(frames):
            labels = get_frame_labels(frame)
            label_indices = [self._label_to_index[label] for label in labels if label in self._label_to_index]
            multi_hot[frame_index, label_indices] = 1
            unknown_counts.append(len(labels) - len(label_indices))
        return multi_hot.to(self.device), torch.tensor(unknown_counts, device=self.device)

    def _score_label_sets(self, multi_hot: Tensor) -> Tensor:
        """Return the log-probability of each row of `multi_hot`, normalized over all subsets of the labels."""
        raise NotImplementedError

    def _score_batch(self, targets: Sequence[Frame]) -> Tensor:
        multi_hot, unknown_counts = self._encode_frames(targets)
        penalty = 0.0 if self.config.unknown_penalty is None else self.config.unknown_penalty
        return self._score_label_sets(multi_hot) - unknown_counts * penalty


class IndependentLabelModel(LabelMarginalModel):
    """Models labels as independent: P(x) = product over d of P(x_d). This is `MadeModel` without its network."""

    config_class = IndependentLabelConfig
    component_name = "independent"

    def __init__(self, config: IndependentLabelConfig) -> None:
        super().__init__(config)
        self.post_init()

    def _score_label_sets(self, multi_hot: Tensor) -> Tensor:
        return _compute_bernoulli_log_probabilities(self.log_odds, multi_hot)


class MadeModel(LabelMarginalModel):
    """A masked autoencoder for distribution estimation (MADE).

    P(x) = mean over masks of the product over d of P(x_d | the labels before d in that mask's ordering)

    Each mask defines a normalized distribution, so their mixture is normalized too. The masks share their weights.
    """

    config_class = MadeConfig
    component_name = "made"
    learning_rate = 3e-4

    def __init__(self, config: MadeConfig) -> None:
        super().__init__(config)
        num_labels = len(config.labels)
        self.encoder = nn.Linear(num_labels, config.hidden_size)
        self.decoder = nn.Linear(config.hidden_size, num_labels, bias=False)
        # A hidden unit cannot distinguish a masked label from an absent one, so a bias identifies the active mask.
        self.mask_bias = nn.Parameter(torch.zeros(config.num_masks, config.hidden_size))
        # The numbers m(k) of the thesis, which determine the masks. They are saved with the weights.
        label_ranks = torch.rand(config.num_masks, num_labels).argsort(dim=1)
        hidden_ranks = torch.randint(max(1, num_labels - 1), (config.num_masks, config.hidden_size))
        self.register_buffer("label_ranks", label_ranks)
        self.register_buffer("hidden_ranks", hidden_ranks)
        self.post_init()

    def forward(self, targets: Sequence[Frame]) -> dict[str, Tensor]:
        """Return the loss under one random mask. In expectation, it is an upper bound of the mixture's loss."""
        multi_hot, _ = self._encode_frames(targets)
        mask_index = int(torch.randint(self.config.num_masks, ()))
        return {"loss": -self._score_with_mask(multi_hot, mask_index).mean()}

    def _score_label_sets(self, multi_hot: Tensor) -> Tensor:
        scores = [self._score_with_mask(multi_hot, mask_index) for mask_index in range(self.config.num_masks)]
        return torch.stack(scores).logsumexp(dim=0) - math.log(self.config.num_masks)

    def _score_with_mask(self, multi_hot: Tensor, mask_index: int) -> Tensor:
        # (hidden_size, num_labels). A hidden unit predicts exactly the labels that it does not read.
        encoder_mask = self.hidden_ranks[mask_index, :, None] >= self.label_ranks[mask_index]
        decoder_mask = ~encoder_mask.T
        encoder_weight = self.encoder.weight * encoder_mask
        encoder_bias = self.encoder.bias + self.mask_bias[mask_index]
        hidden_states = linear(multi_hot.to(self.dtype), encoder_weight, encoder_bias).relu()
        logits = linear(hidden_states, self.decoder.weight * decoder_mask, self.log_odds)
        return _compute_bernoulli_log_probabilities(logits, multi_hot)
