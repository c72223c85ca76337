"""A beam search hypothesis, and the protocol of the constraint state that it carries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

from torch import Tensor

TokenIds = tuple[int, ...]


class Constraint(Protocol):
    """An immutable state that determines which tokens can follow the tokens generated so far."""

    @property
    def allowed_tokens(self) -> Sequence[int] | Tensor:
        """The ids of the allowed next tokens, or a boolean mask `[vocab_size]`. Empty when the target is complete."""

    @property
    def priority_bonus(self) -> float:
        """A term added to the priority of every extension of this state. A negative value is a penalty."""

    @property
    def token_bias(self) -> Mapping[int, float]:
        """Terms added to the priority of specific next tokens, by token id.

        A bias of `-inf` forbids a token without renormalizing the probabilities of the others. Only a state whose
        `allowed_tokens` is a mask can have a bias.
        """

    def advance(self, token: int) -> Self:
        """Return the state after `token`, which must be allowed."""


@dataclass(frozen=True)
class Hypothesis[State: Constraint]:
    """A partial or complete target in a beam.

    Args:
        state: The constraint state after `tokens`.
        tokens: The generated token ids, without the prompt.
        token_scores: The log-probability of every token, normalized over the tokens allowed at its position.
        score: The sum of `token_scores`.
        priority: The value that ranks the hypothesis in the beam.
        sampling_log_probability: When sampling, the log-probability of drawing `tokens`.
    """

    state: State
    tokens: TokenIds = ()
    token_scores: tuple[float, ...] = ()
    score: float = 0.0
    priority: float = 0.0
    sampling_log_probability: float = 0.0

    @property
    def is_complete(self) -> bool:
        """Whether the constraint allows no further token."""
        return len(self.state.allowed_tokens) == 0

    def append_token(
        self, token: int, token_score: float, priority: float, sampling_log_probability: float
    ) -> Hypothesis[State]:
        """Return the hypothesis extended by `token` and by the forced tokens that follow it."""
        extended = Hypothesis(
            self.state.advance(token),
            (*self.tokens, token),
            (*self.token_scores, token_score),
            self.score + token_score,
            priority,
            sampling_log_probability,
        )
        return extended.append_forced_tokens()

    def append_forced_tokens(self) -> Hypothesis[State]:
        """Return the hypothesis extended by the tokens that have no alternative, which need no forward pass."""
        state = self.state
        forced_tokens = []
        while len(state.allowed_tokens) == 1:
            token = int(state.allowed_tokens[0])
            forced_tokens.append(token)
            state = state.advance(token)
        if not forced_tokens:
            return self
        token_scores = self.token_scores + (0.0,) * len(forced_tokens)
        return replace(self, state=state, tokens=(*self.tokens, *forced_tokens), token_scores=token_scores)
