"""Interpolated Kneser-Ney smoothing over a table of hashed n-gram counts.

The table keys are saved in checkpoints. They hash the `ascii()` of each context and symbol together with the tags
"total", "symbol" and "distinct", so changing a tag or the shape of a tuple invalidates every saved count model.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

DISCOUNT = 0.75
# A symbol that occurs in no context is treated as one of about a million equally likely symbols.
UNKNOWN_LOG_PROBABILITY = -14.0
_MAX_CACHE_SIZE = 2**16

type Context = tuple[Hashable, ...]


class Event(NamedTuple):
    """One occurrence of a symbol.

    Args:
        symbol: What is predicted, such as a word or a slot value.
        contexts: What it is predicted from, in backoff order: most specific first.
        get_subevents: The last backoff level, which decomposes the symbol, for example a value into its words. Its
            result must depend only on `symbol` and `contexts`, which are the cache key.
    """

    symbol: Hashable
    contexts: Sequence[Context]
    get_subevents: Callable[[], Iterable["Event"]] | None = None


@lru_cache(maxsize=_MAX_CACHE_SIZE)
def _hash_key(*key_fields: Hashable) -> int:
    """Hash an n-gram to a table key. This does not hide the text: sentences can be recovered word by word."""
    digest = hashlib.blake2b(ascii(key_fields).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def update_counts(counts: Counter[int], events: Iterable[Event]) -> None:
    """Add `events` to `counts`. A symbol is counted at the next backoff level only if it is new to its context."""
    for event in events:
        for context in event.contexts:
            symbol_key = _hash_key("symbol", context, event.symbol)
            counts[_hash_key("total", context)] += 1
            counts[symbol_key] += 1
            if counts[symbol_key] > 1:
                break
            counts[_hash_key("distinct", context)] += 1
        else:
            if event.get_subevents is not None:
                update_counts(counts, event.get_subevents())


def get_count(counts: Counter[int], symbol: Hashable, context: Context) -> int:
    """Return the count of `symbol` in `context`."""
    return counts[_hash_key("symbol", context, symbol)]


def compute_log_probability(counts: Counter[int], events: Iterable[Event], cache: dict[Hashable, float]) -> float:
    """Return the total log-probability of `events`. `cache` holds recent results, and is valid only for `counts`."""
    total = 0.0
    for event in events:
        cache_key = (event.symbol, *event.contexts)
        log_probability = cache.get(cache_key)
        if log_probability is None:
            if len(cache) >= _MAX_CACHE_SIZE:
                cache.clear()
            log_probability = _compute_event_log_probability(counts, event, cache)
            cache[cache_key] = log_probability
        total += log_probability
    return total


def _compute_event_log_probability(counts: Counter[int], event: Event, cache: dict[Hashable, float]) -> float:
    """Return the logarithm of P(s | c) = (max(n(c, s) - D, 0) + D * distinct(c) * P(s | next context)) / n(c)."""
    observed_probability = 0.0
    backoff_weight = 1.0
    for context in event.contexts:
        context_count = counts.get(_hash_key("total", context), 0)
        if context_count > 0:
            symbol_count = counts.get(_hash_key("symbol", context, event.symbol), 0)
            observed_probability += backoff_weight * max(symbol_count - DISCOUNT, 0) / context_count
            backoff_weight *= DISCOUNT * counts[_hash_key("distinct", context)] / context_count

    base_log_probability = UNKNOWN_LOG_PROBABILITY
    if event.get_subevents is not None:
        base_log_probability = compute_log_probability(counts, event.get_subevents(), cache)
    backoff_log_probability = math.log(backoff_weight) + base_log_probability
    if observed_probability == 0:
        # Stay in log space, since the probability of a long unseen value underflows.
        return backoff_log_probability
    return math.log(observed_probability + math.exp(backoff_log_probability))
