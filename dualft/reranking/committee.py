"""`Committee`: a weighted sum of discriminator scores, added to a generator's log-probability (Holtzman et al. 2018).

f(x, y) = log P(y|x) + sum over k of weight_k * s_k(x, y)
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dualft.errors import OptionError
from dualft.frames.sentences import find_sentence_ends
from dualft.protocols import Candidate, Conditional, IncrementalScorer, PrefixScorer, Scorer, SearchOptions
from dualft.reranking.option_checks import convert_numpy_scalar, is_number
from dualft.reranking.scorers import flatten_to_pairs, score_without_grad, sort_by_score

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# A weight of 0 is valid for these names even if the committee has no such member.
_BUILT_IN_DISCRIMINATORS = ("relevance", "style", "repetition", "entailment")
_MAX_WEIGHT = 1e6

type DecodeFunction = Callable[[tuple[int, ...]], str]


class LastSentenceScorer(ABC):
    """Base class of a Scorer whose score describes only the last sentence of the target.

    During a search, its scores are summed over the finished sentences. With only the latest score, a hypothesis could
    keep a high score by never ending another sentence.
    """

    @abstractmethod
    def score(self, pairs: Sequence[tuple[Any, str]]) -> Tensor:
        """Return the score of the last sentence of each target."""


@dataclass(frozen=True)
class Committee:
    """A weighted sum of Scorers. It is falsy if no member has a non-zero weight.

    Args:
        members: The Scorers by name. Each has a method `score(pairs)` that returns one number per (context, text) pair.
        weights: The weights by name. A member whose weight is 0 or missing is never called.

    Raises:
        OptionError: A weight has no member, or is not a number from -1,000,000 to 1,000,000.

    Example:
        >>> class RainScorer:
        ...     def score(self, pairs):
        ...         return torch.tensor([float("rain" in text) for context, text in pairs])
        >>> generator = pipeline("cooperative-generation", model="out/writer")
        >>> members = {**generator.committee.members, "rain": RainScorer()}
        >>> generator.committee = Committee(members, generator.committee.weights)
        >>> output = generator("It was late.", weights={"rain": 10})
    """

    members: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, weight in self.weights.items():
            is_disabled_built_in = name in _BUILT_IN_DISCRIMINATORS and weight == 0
            if name not in self.members and not is_disabled_built_in:
                raise OptionError(f"this model has no discriminator {name!r}. `weights` accepts {list(self.members)}.")
            if not is_number(weight) or not abs(weight) <= _MAX_WEIGHT:
                raise OptionError(
                    f"the weight of {name} must be a number from {-_MAX_WEIGHT:,.0f} to {_MAX_WEIGHT:,.0f}, "
                    f"not {weight!r}"
                )
        weights = {name: convert_numpy_scalar(weight) for name, weight in self.weights.items()}
        object.__setattr__(self, "weights", weights)

    def __bool__(self) -> bool:
        return bool(self._active_weights)

    @property
    def _active_weights(self) -> dict[str, float]:
        return {name: weight for name, weight in self.weights.items() if weight != 0}

    def with_weights(self, weights: Mapping[str, float]) -> Self:
        """Return a copy in which `weights` override the current weights."""
        return replace(self, weights={**self.weights, **weights})

    def to(self, device: torch.device | str) -> Self:
        """Move every member to `device`."""
        return replace(self, members={name: member.to(device) for name, member in self.members.items()})

    def score(self, pairs: Sequence[tuple[Any, str]]) -> Tensor:
        """Return the weighted sum of the members' scores for each (source, text) pair, on the CPU."""
        import torch

        total = torch.zeros(len(pairs))
        for name, weight in self._active_weights.items():
            total = total + weight * self.members[name].score(pairs).cpu()
        return total

    def build_prefix_scorer(self, sources: Sequence[str], decode: DecodeFunction) -> PrefixScorer:
        """Build the function that scores unfinished hypotheses during one search.

        An `IncrementalScorer` is called at every token, and any other member at the end of each sentence.

        Args:
            sources: The contexts of the search.
            decode: Converts the token ids of a hypothesis to text.

        Returns:
            A function from (source index, token ids) prefixes to their weighted scores.
        """
        prefix_scorers: list[PrefixScorer] = []
        for name in self._active_weights:
            member = self.members[name]
            if isinstance(member, IncrementalScorer):
                prefix_scorers.append(member.create_prefix_scorer(sources))
            else:
                prefix_scorers.append(_SentenceEndPrefixScorer(member, sources, decode))
        weights = np.array(list(self._active_weights.values()))

        def score_prefixes(prefixes: Sequence[tuple[int, tuple[int, ...]]]) -> list[float]:
            member_scores = np.array([prefix_scorer(prefixes) for prefix_scorer in prefix_scorers])
            return (weights @ member_scores).tolist()

        return score_prefixes


class _SentenceEndPrefixScorer:
    """Adapts a Scorer to a `PrefixScorer`. A prefix has the score of its finished sentences, or 0 if it has none."""

    def __init__(self, scorer: Scorer[str, str], sources: Sequence[str], decode: DecodeFunction) -> None:
        self._scorer = scorer
        self._sums_over_sentences = isinstance(scorer, LastSentenceScorer)
        self._sources = sources
        self._decode = decode
        self._scores: dict[tuple[str, str], float] = {}

    def __call__(self, prefixes: Sequence[tuple[int, tuple[int, ...]]]) -> list[float]:
        pair_lists = [self._build_pairs(source_index, token_ids) for source_index, token_ids in prefixes]
        new_pairs = [pair for pair in dict.fromkeys(chain.from_iterable(pair_lists)) if pair not in self._scores]
        self._scores.update(zip(new_pairs, score_without_grad(self._scorer, new_pairs).tolist(), strict=True))
        totals = []
        for pairs in pair_lists:
            totals.append(sum(self._scores[pair] for pair in pairs))
        return totals

    def _build_pairs(self, source_index: int, token_ids: tuple[int, ...]) -> list[tuple[str, str]]:
        """Return the (source, text) pairs whose scores add up to the score of this prefix."""
        text = self._decode(token_ids)
        sentence_ends = find_sentence_ends(text)
        if not self._sums_over_sentences:
            sentence_ends = sentence_ends[-1:]
        return [(self._sources[source_index], text[:end].strip()) for end in sentence_ends]


@dataclass(frozen=True)
class DiscriminatorReranker[Source]:
    """Ranks the finished candidates of `generator` by their log-probability plus the score of `committee`."""

    generator: Conditional[Source, str]
    committee: Committee

    def check(self, source: Source) -> None:
        self.generator.check(source)

    def score(self, pairs: Sequence[tuple[Source, str]]) -> Tensor:
        return self.generator.score(pairs).cpu() + self.committee.score(pairs)

    def propose(self, sources: Sequence[Source], options: SearchOptions) -> list[list[Candidate[str]]]:
        beams = self.generator.propose(sources, options)
        committee_scores = iter(score_without_grad(self.committee, flatten_to_pairs(sources, beams)).tolist())
        reranked_beams = []
        for beam in beams:
            rescored = [replace(candidate, score=candidate.score + next(committee_scores)) for candidate in beam]
            reranked_beams.append(sort_by_score(rescored))
        return reranked_beams
