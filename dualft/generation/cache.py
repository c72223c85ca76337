"""An LRU cache that can be an attribute of a picklable object."""

from collections.abc import Callable, Hashable
from functools import lru_cache


class CachedFunction[Result]:
    """`functools.lru_cache` around a bound method. A pickled or deep-copied instance starts with an empty cache.

    The wrapper that `lru_cache` returns is pickled by its qualified name, which fails for a bound method.
    """

    def __init__(self, function: Callable[..., Result], max_size: int | None) -> None:
        self._function = function
        self._max_size = max_size
        self._cached_function = lru_cache(max_size)(function)

    def __call__(self, *args: Hashable) -> Result:
        return self._cached_function(*args)

    def __reduce__(self) -> tuple[type, tuple[Callable[..., Result], int | None]]:
        return type(self), (self._function, self._max_size)
