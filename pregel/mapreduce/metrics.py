"""Finds the similar pairs between two tiles of vectors.

A built-in metric prefilters all pairs with one float32 matrix product, with a margin for its
rounding error, and then scores each candidate separately in float64. BLAS rounding depends on the
shapes, so the product alone would make results depend on the grouping.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from pregel.errors import InputError, ProgramError

METRICS = ("cosine", "dot", "euclidean")
_MIN_NORM, _MAX_NORM = 1e-70, 1e70  # so a product of squared norms is a normal float64
_UNDERFLOW_MARGIN = 1e-30  # exceeds the prefilter's error from float32 underflow
_STRIP_COUNT = 16  # candidates are listed for one strip of a tile's rows at a time

type Tiles = Iterator[tuple[int, np.ndarray]]  # the index of a tile's first row, and its vectors


class ScoredPairs(NamedTuple):
    """Parallel arrays with the two row indices and the score of each pair."""

    src: np.ndarray  # row indices
    dst: np.ndarray
    weight: np.ndarray


def get_tile_bytes(tile_size: int, dimensions: int) -> int:
    """Return the working memory for a pair of tiles: scores, candidates and copies."""
    return 8 * tile_size * tile_size + 80 * tile_size + 24 * tile_size * (dimensions + 2)


def _get_squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)


@dataclass(frozen=True)
class BuiltInMetric:
    """Cosine, dot product or Euclidean distance."""

    name: str
    threshold: float  # rounded as the weights are, so a float32 0.9 passes a threshold of 0.9
    scale: float  # normalizes the prefilter's scores to about 1
    center: np.ndarray | float  # the prefilter's origin, which reduces cancellation in distances

    @classmethod
    def from_vectors(cls, name: str, threshold: float, vectors: np.ndarray) -> Self:
        """Validate the norms of `vectors`, and fit the prefilter's scale and center to them."""
        norms, is_nonzero = np.sqrt(_get_squared_norms(vectors)), vectors.any(axis=1)
        if name == "cosine" and not is_nonzero.all():
            row = np.argmin(is_nonzero)
            raise InputError(f"vector {row} is all zeros, so it has no cosine; drop or replace it")
        if (is_extreme := is_nonzero & ((norms < _MIN_NORM) | (norms > _MAX_NORM))).any():
            raise InputError(
                f"the norm of vector {np.argmax(is_extreme)} is outside "
                f"{_MIN_NORM:g} to {_MAX_NORM:g}; rescale the vectors"
            )
        with np.errstate(over="ignore"):
            threshold = float(vectors.dtype.type(threshold))
        scale = 1.0 if name == "cosine" else 1 / (float(norms.max(initial=0)) or 1)
        if name != "euclidean" or not len(vectors):
            return cls(name, threshold, scale, 0.0)
        sample = vectors[:: len(vectors) // 100 + 1]
        return cls(name, threshold, scale, np.median(sample.astype(np.float64), axis=0))

    def find_pairs(self, left: np.ndarray, tiles: Tiles) -> Iterator[ScoredPairs]:
        """Yield the pairs of `left` with each of `tiles`. A tile may be `left` itself."""
        from pregel.mapreduce.score_kernel import score_pairs

        # Several times the worst rounding error of a float32 dot product of unit vectors.
        margin = 2 * (left.shape[1] + 8) * float(np.finfo(np.float32).eps)
        cutoff = self._get_cutoff(margin, float(np.finfo(left.dtype).smallest_subnormal))
        left_embedded = self._embed_vectors(left, margin)
        left_embedded[:, -2:] = left_embedded[:, :-3:-1]  # swaps p and q
        for start, right in tiles:
            scores = left_embedded @ self._embed_vectors(right, margin).T
            for rows, columns in _find_candidates(scores, cutoff, right is left):
                exact = np.empty(len(rows))
                score_pairs(METRICS.index(self.name), left, right, rows, columns, exact)
                with np.errstate(over="ignore"):
                    weights = exact.astype(left.dtype)
                is_distance = self.name == "euclidean"
                mask = weights <= self.threshold if is_distance else weights >= self.threshold
                yield ScoredPairs(rows[mask], columns[mask] + start, weights[mask])
            del scores

    def _embed_vectors(self, vectors: np.ndarray, margin: float) -> np.ndarray:
        """Return rows (x, p, q) such that x·x' + p·q' + q·p' ≥ the cutoff for a similar pair."""
        embedded = np.zeros((len(vectors), vectors.shape[1] + 2), np.float32)
        scaled = embedded[:, :-2]
        if self.name == "cosine":
            np.multiply(vectors, _get_squared_norms(vectors)[:, None] ** -0.5, out=scaled)
        elif self.name == "dot":
            np.multiply(vectors, self.scale, out=scaled, dtype=np.float64)
            embedded[:, -2:] = np.sqrt(_get_squared_norms(scaled) * margin / 2)[:, None]
        else:  # minus half the squared distance is x·x' - |x|²/2 - |x'|²/2
            np.multiply(vectors - self.center, self.scale, out=scaled)
            embedded[:, -2] = _get_squared_norms(scaled) * (margin - 1) / 2
            embedded[:, -1] = 1
        return embedded

    def _get_cutoff(self, margin: float, subnormal: float) -> float:
        """Return the threshold, relaxed by an absolute `subnormal` and a relative `margin`."""
        limit = 4.0  # prefilter scores are within ±2, and the cutoff must fit in float32
        if self.name == "cosine":
            cutoff = self.threshold - margin
        elif self.name == "dot":
            cutoff = (self.threshold - subnormal) * self.scale**2
        else:
            cutoff = -(min((self.threshold + subnormal) * self.scale, limit) ** 2) / 2
        cutoff = min(max(cutoff, -limit), limit)
        return cutoff - abs(cutoff) * margin - _UNDERFLOW_MARGIN


@dataclass(frozen=True)
class CustomMetric:
    """A user's function that returns the score of each pair of rows of two blocks."""

    function: Callable[[np.ndarray, np.ndarray], Any]
    threshold: float

    def find_pairs(self, left: np.ndarray, tiles: Tiles) -> Iterator[ScoredPairs]:
        for start, right in tiles:
            scores = self._compute_scores(left, right)
            for rows, columns in _find_candidates(scores, self.threshold, right is left):
                weights = scores[rows, columns]
                if np.isnan(weights).any():
                    raise ProgramError("metric returned NaN for a pair; it must return a number")
                yield ScoredPairs(rows, columns + start, weights)
            del scores

    def _compute_scores(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        try:
            scores = np.asarray(self.function(left, right))
        except Exception as error:
            raise ProgramError(f"metric raised {type(error).__name__}: {error}") from error
        if scores.shape != (len(left), len(right)) or scores.dtype.kind not in "biuf":
            raise ProgramError(
                f"for blocks of {len(left)} and {len(right)} rows metric must return numbers of "
                f"shape {len(left), len(right)}, not {scores.dtype} of shape {scores.shape}"
            )
        return scores if scores.dtype.kind == "f" else scores.astype(np.float64)


def _find_candidates(
    scores: np.ndarray, cutoff: float, same_tile: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows and columns of scores not below `cutoff`, by strip, and at least once."""
    candidate_rows = np.flatnonzero(~(scores.max(axis=1) < cutoff))
    step = max(len(scores) // _STRIP_COUNT, 1)
    for start in range(0, max(len(candidate_rows), 1), step):
        strip = candidate_rows[start : start + step]
        rows, columns = np.divmod(np.flatnonzero(~(scores[strip] < cutoff)), scores.shape[1])
        rows = strip[rows]
        yield (rows[rows < columns], columns[rows < columns]) if same_tile else (rows, columns)
