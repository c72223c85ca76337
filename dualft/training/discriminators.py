"""Training of discriminators, which rank real targets above negatives, and fitting of their mixture weights."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, cycle, islice
from random import Random
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers import set_seed

from dualft.errors import DataError
from dualft.losses.ranking import RankingTriplet, compute_ranking_loss, compute_score_margins
from dualft.models.discriminators import DISCRIMINATOR_CLASSES, Discriminator
from dualft.protocols import Conditional, SearchOptions
from dualft.reranking.committee import Committee, DiscriminatorReranker
from dualft.reranking.scorers import score_without_grad
from dualft.training.auxiliary_trainer import train_auxiliary_model
from dualft.training.auxiliary_training_args import MIN_DEFAULT_STEPS, AuxiliaryTrainingArguments
from dualft.training.base_training_args import argument_field

logger = logging.getLogger(__name__)

# The samples of one source share the encoding of that source, so the second costs less than the first.
_SAMPLES_PER_SOURCE = 2
# The sources alternate between these temperatures. Samples at the lower one have the errors of beam search.
_SAMPLING_TEMPERATURES = (1.0, 0.7)
_EVAL_BATCH_SIZE = 64
# In log space, a mixture weight's learning rate grows by the first value times the product of its last two
# gradients, and decays by the second.
_LEARNING_RATE_GAIN = 0.8
_LEARNING_RATE_DECAY = 0.15
_MIN_GRADIENT_SCALE = 1e-9

type SourceTargetPair = tuple[Any, str]

type TripletGenerator = Callable[[Committee, Sequence[SourceTargetPair]], Sequence[RankingTriplet]]
"""Extends (source, reference) pairs with the target that is generated under a committee."""


@dataclass
class DiscriminatorTrainingArguments(AuxiliaryTrainingArguments):
    """Arguments for training discriminators. They apply to each discriminator separately."""

    default_epochs: ClassVar[int] = 3

    num_train_epochs: float | None = argument_field(
        None, f"Default: {default_epochs}, or enough for {MIN_DEFAULT_STEPS} steps."
    )
    learning_rate: float | None = argument_field(None, "Default: 2e-3, or 1e-2 for the repetition discriminator.")
    lr_scheduler_type: str = argument_field("linear", "The learning rate schedule.")
    per_device_train_batch_size: int = argument_field(32, "The batch size, in pairs of a real and a negative target.")


def sample_negative_triplets(
    generator: Conditional[Any, str], pairs: Sequence[SourceTargetPair], seed: int
) -> list[RankingTriplet]:
    """Return (source, target, negative) triplets whose negatives are samples of `generator` other than the target."""
    triplets = []
    for offset, temperature in enumerate(_SAMPLING_TEMPERATURES):
        selected_pairs = pairs[offset :: len(_SAMPLING_TEMPERATURES)]
        sources = [source for source, _ in selected_pairs]
        options = SearchOptions(_SAMPLES_PER_SOURCE, temperature=temperature, seed=seed)
        for (source, target), samples in zip(selected_pairs, generator.propose(sources, options), strict=True):
            triplets += [(source, target, sample.target) for sample in samples if sample.target != target]
    return triplets


class RandomNegativeDataset(Sequence[RankingTriplet]):
    """Triplets whose negative is the target of another source, sampled again on every access."""

    def __init__(self, pairs: Sequence[SourceTargetPair], seed: int) -> None:
        source_count = len({source for source, _ in pairs})
        if source_count < 2:
            raise DataError(
                "the relevance discriminator requires at least two different contexts in training and in validation, "
                f"but got {source_count}"
            )
        self._pairs = pairs
        self._rng = Random(seed)

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: Any) -> Any:
        source, target = self._pairs[index]
        while True:
            other_source, other_target = self._rng.choice(self._pairs)
            if other_source != source:
                return source, target, other_target


@torch.no_grad()
def compute_pair_accuracy(model: Discriminator, triplets: Sequence[RankingTriplet], full_sequence: bool) -> float:
    """Return the percentage of `triplets` whose real target outscores the negative.

    Unless `full_sequence`, both are truncated to the shorter one, so that length is no cue.
    """
    correct_count = 0
    for batch in batched(triplets, _EVAL_BATCH_SIZE):
        margins, lengths = compute_score_margins(model, batch, full_sequence)
        final_margins = margins.gather(1, lengths[:, None] - 1)
        correct_count += int((final_margins > 0).sum())
    return 100 * correct_count / len(triplets)


def train_discriminator(
    discriminator_type: str,
    vocabulary: tuple[Tensor, Tokenizer],
    triplets: Sequence[RankingTriplet],
    validation_triplets: Sequence[RankingTriplet],
    args: DiscriminatorTrainingArguments,
    full_sequence: bool = False,
) -> Discriminator:
    """Train a discriminator on the generator's `vocabulary`: its embedding matrix and its tokenizer.

    `full_sequence` is passed to `compute_ranking_loss`.
    """
    set_seed(args.seed)
    model = DISCRIMINATOR_CLASSES[discriminator_type].from_embeddings(*vocabulary)
    loss_function = partial(compute_ranking_loss, full_sequence=full_sequence)
    return train_auxiliary_model(model, loss_function, triplets, validation_triplets, args)


def fit_committee_weights(
    generator: Conditional[Any, str],
    committee: Committee,
    generate_triplets: TripletGenerator,
    pairs: Sequence[SourceTargetPair],
    num_steps: int,
    batch_size: int,
    seed: int = 0,
) -> Committee:
    """Fit the weights of the members that have none, to minimize the squared score gap of reference and generated text.

    The weights start at 0 and stay non-negative. The result is their mean over the second half of the steps. A gap
    can reach hundreds of nats, so each weight's gradient is divided by the norms of its two factors. The members'
    scales differ too, so each weight has its own adaptive learning rate.
    """
    names = [name for name in committee.members if name not in committee.weights]
    # The first scorer is the fixed part: the generator with the members that already have a weight.
    scorers = [DiscriminatorReranker(generator, committee), *(committee.members[name] for name in names)]
    pair_stream = cycle(Random(seed).sample(pairs, len(pairs)))
    weights = np.zeros(len(names))
    learning_rates = np.ones(len(names))
    previous_gradients = np.zeros(len(names))
    weight_history = []

    def build_committee(weights: np.ndarray) -> Committee:
        return committee.with_weights(dict(zip(names, weights.round(4).tolist(), strict=True)))

    for step in range(1, num_steps + 1):
        batch = list(islice(pair_stream, min(batch_size, len(pairs))))
        scored_pairs = []
        for source, reference, generated_text in generate_triplets(build_committee(weights), batch):
            scored_pairs += [(source, reference), (source, generated_text)]
        scores = np.array([score_without_grad(scorer, scored_pairs) for scorer in scorers])
        margins = scores[:, ::2] - scores[:, 1::2]  # [scorers, triplets]: reference minus generated.
        member_margins = margins[1:]
        gaps = margins[0] + weights @ member_margins

        gradient_scales = np.linalg.norm(member_margins, axis=1) * np.linalg.norm(gaps)
        gradients = member_margins @ gaps / np.maximum(gradient_scales, _MIN_GRADIENT_SCALE)
        rate_gains = np.where(weights > 0, _LEARNING_RATE_GAIN * previous_gradients * gradients, 0)
        learning_rates *= np.exp(rate_gains - _LEARNING_RATE_DECAY)
        weights = np.maximum(weights - learning_rates * gradients, 0)
        previous_gradients = gradients
        weight_history.append(weights)
        logger.info(
            "Mixture step %d of %d: loss %.1f, %s", step, num_steps, np.mean(gaps**2), build_committee(weights).weights
        )
    return build_committee(np.mean(weight_history[num_steps // 2 :], axis=0))
