"""`IntentPrototypes`: the mean sentence embedding of each intent, and the similarity of an utterance to them.

    similarity(x) = max over intents i of cos(W (x - center), W (mean_i - center))

A few directions dominate the embeddings of a finetuned encoder, so their plain cosine is high for any two texts.
Subtracting the center removes the common direction, and W scales down the principal axes of within-intent variation.
"""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

_MAX_AXIS_COUNT = 32
# An axis is estimated from at least this many rows, so that it does not describe a single one.
_ROWS_PER_AXIS = 10
_STORAGE_DTYPE = np.dtype("<f2")
_EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class IntentPrototypes:
    """The statistics of the unit-length embeddings of training rows.

    Args:
        intents: The intents that have a mean. None stands for a frame without an intent.
        means: Shape `(len(intents), hidden_size)`.
        axes: The matrix A of W = I - A^T A, of shape `(axis_count, hidden_size)`.
    """

    intents: tuple[str | None, ...]
    means: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, embeddings: np.ndarray, intents: Sequence[str | None]) -> Self:
        """Estimate the prototypes from `embeddings`, [rows, hidden], and the intent of each row."""
        vectors = _normalize(embeddings.astype(np.float64))
        intent_ids = {intent: index for index, intent in enumerate(dict.fromkeys(intents))}
        row_intent_ids = np.array([intent_ids[intent] for intent in intents])
        means = np.stack([vectors[row_intent_ids == index].mean(0) for index in intent_ids.values()])

        residuals = vectors - means[row_intent_ids]
        variances, eigenvectors = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        axis_count = min(_MAX_AXIS_COUNT, len(residuals) // _ROWS_PER_AXIS)
        axis_variances = variances[::-1][:axis_count]
        # W reduces the variance along each axis to the mean variance of all directions.
        scales = np.sqrt(np.clip(variances.mean() / np.maximum(axis_variances, _EPSILON), 0, 1))
        axes = np.sqrt(1 - scales)[:, None] * eigenvectors.T[::-1][:axis_count]
        return cls(tuple(intent_ids), _round_for_storage(means), _round_for_storage(axes))

    @property
    def is_centered(self) -> bool:
        """Whether the center is the mean of `means`. For a single intent it is the origin."""
        return len(self.intents) > 1

    def compute_similarities(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the similarity, from -1 to 1, of each of `embeddings` to the nearest mean."""
        return (self._transform(_normalize(embeddings)) @ self._transformed_means.T).max(1)

    @cached_property
    def _center(self) -> np.ndarray:
        return self.means.mean(0) if self.is_centered else np.zeros_like(self.means[0])

    @cached_property
    def _transformed_means(self) -> np.ndarray:
        return self._transform(self.means)

    def _transform(self, vectors: np.ndarray) -> np.ndarray:
        centered = vectors - self._center
        return _normalize(centered - centered @ self.axes.T @ self.axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IntentPrototypes) and self.to_dict() == other.to_dict()

    def to_dict(self) -> dict[str, Any]:
        """Serialize for tuning.json. A matrix is the base64 text of its little-endian float16 values, row by row."""
        return {
            "intents": list(self.intents),
            "hidden_size": self.means.shape[1],
            "means": _encode_matrix(self.means),
            "axes": _encode_matrix(self.axes),
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        intents = tuple(content["intents"])
        hidden_size = content["hidden_size"]
        return cls(
            intents=intents,
            means=_decode_values(content["means"]).reshape(len(intents), hidden_size),
            axes=_decode_values(content["axes"]).reshape(-1, hidden_size),
        )


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _EPSILON)


def _round_for_storage(matrix: np.ndarray) -> np.ndarray:
    """Round `matrix`, so that a model predicts the same before and after it is saved."""
    return matrix.astype(_STORAGE_DTYPE).astype(np.float32, order="C")


def _encode_matrix(matrix: np.ndarray) -> str:
    return base64.b64encode(matrix.astype(_STORAGE_DTYPE).tobytes()).decode("ascii")


def _decode_values(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), _STORAGE_DTYPE).astype(np.float32)
