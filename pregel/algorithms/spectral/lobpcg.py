"""The dominant eigenvector of a symmetric matrix, by LOBPCG (Knyazev, 2001).

Each vertex has its entry of four basis vectors: two Ritz vectors, the direction of the last step,
and the residual. With the second Ritz vector, it needs about as few products as Lanczos' method
(Stathopoulos and Saad, 1998). An iteration multiplies the residual by the matrix, solves the
projected problem in `halt`, and rotates the basis in a superstep without messages.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from pregel.algorithms.arguments import check_weights
from pregel.algorithms.power_iteration import (
    Distribution,
    check_tolerance,
    get_sender,
    normalize_distribution,
)
from pregel.errors import InputError
from pregel.graph import Graph
from pregel.planning.convergence import TypicalLength
from pregel.program import Program
from pregel.request import RunRequest

_VECTOR = float, 4
_IS_RESIDUAL = np.arange(4) == 3
_VECTOR_PARAMETERS = "row_0", "row_1", "row_2", "row_3", "ritz_values"  # the rows of the rotation
# A residual is rounding error if it is this small, or if it is not orthogonal to the basis.
_MIN_SQUARED_RESIDUAL, _MIN_ORTHOGONAL_FRACTION = 1e-29, 0.99


def build_request(
    graph: Graph,
    name: str,
    tol: float,
    initial: Distribution | None,
    weighted: bool,
    *,
    is_squared: bool,
) -> RunRequest:
    """Return the run for the adjacency matrix or, if `is_squared`, for it times its transpose.

    It leaves a multiple of the eigenvector in the field `score` and, if `is_squared`, the transpose
    times the eigenvector in `authority`. Raises InputError for an invalid argument or weight.
    """
    weighted = check_weights(graph, weighted)
    arguments = {"tol": check_tolerance(tol), "is_uniform": initial is None, "basis_size": 0}
    return RunRequest(
        program=_build_program(name, weighted, is_squared),
        identity=f"{name}/2" + "+weighted" * weighted,
        parameters=arguments | dict.fromkeys(_VECTOR_PARAMETERS, np.zeros(4)),
        given=None if initial is None else {"share": normalize_distribution("initial", initial)},
        max_supersteps=10_000 * (2 + is_squared),
        convergence=TypicalLength(30),
    )


@cache
def _build_program(name: str, weighted: bool, is_squared: bool) -> Program:
    period = 2 + is_squared  # supersteps per iteration

    def rotate_basis(vertex: Any, run: Any) -> bool:
        basis, images = _rotate(vertex.basis, run), _rotate(vertex.images, run)
        if not run.superstep:
            residual = 1 / run.vertex_count if run.is_uniform else vertex.share
        else:
            residual = images[0] * (1 / (run.ritz_values[0] or 1)) - basis[0]
        vertex.share, vertex.images = residual, images
        vertex.basis = np.where(_IS_RESIDUAL, residual, basis)
        run.totals.change += abs(residual)
        run.totals.norm += abs(basis[0])
        store_scores(vertex, basis[0], images[0], run)
        return True

    def multiply_twice(vertex: Any, received: float, run: Any) -> bool:
        if run.superstep % period == 2:
            return _store_product(vertex, received, run)
        vertex.share = vertex.half_images[3] = received
        return True

    def choose_rotation(run: Any) -> bool:
        if run.superstep % period == period - 1:
            return _solve_projected_problem(run)
        if run.superstep % period or not run.superstep:
            return False
        # With a Ritz value of 0, the residual is not relative to it.
        limit = run.tol * (run.previous.norm if is_squared else 1) if run.ritz_values[0] else 0
        return run.previous.change <= limit

    store_scores = _store_both_scores if is_squared else _store_score
    scores = dict.fromkeys(("score", "authority")[: 1 + is_squared], float)
    vectors = dict.fromkeys(("basis", "images", "half_images")[:period], _VECTOR)
    return Program(
        name=name,
        vertex_table=False,
        state={**vectors, "share": float, **scores},
        parameters=dict.fromkeys(_VECTOR_PARAMETERS, _VECTOR)
        | {"basis_size": int, "tol": float, "is_uniform": bool},
        aggregators=dict.fromkeys(("change", "norm"), (float, "sum"))
        | dict.fromkeys(("gram_column", "matrix_column"), (_VECTOR, "sum")),
        message=float,
        direction="both" if is_squared else "out",
        superstep_direction=_alternate_direction if is_squared else None,
        start=rotate_basis,
        send=get_sender(weighted),
        merge="sum",
        default=0.0,
        apply=multiply_twice if is_squared else _store_product,
        repeat=True,
        halt=choose_rotation,
        output=list(scores),
    )


def _alternate_direction(run: Any) -> str:
    return "out" if run.superstep % 3 == 1 else "in"


def _rotate(entries: Any, run: Any) -> Any:
    retained = entries[0] * run.row_0 + entries[1] * run.row_1 + entries[2] * run.row_2
    return retained + entries[3] * run.row_3


def _store_score(vertex: Any, entry: float, image: float, run: Any) -> None:
    vertex.score = image if run.ritz_values[0] else entry


def _store_both_scores(vertex: Any, entry: float, image: float, run: Any) -> None:
    vertex.half_images = half_images = _rotate(vertex.half_images, run)
    vertex.score, vertex.authority = image, half_images[0]


def _store_product(vertex: Any, received: float, run: Any) -> bool:
    vertex.images[3] = received
    run.totals.gram_column += vertex.basis * vertex.basis[3]
    run.totals.matrix_column += vertex.basis * received
    return False


def _solve_projected_problem(run: Any) -> bool:
    """Set the rotation to the next basis. Return True if the residual is rounding error.

    The first `run.basis_size` vectors are orthonormal, and the matrix is diagonal in them.
    """
    size, gram, column = run.basis_size, run.previous.gram_column, run.previous.matrix_column
    if not (math.isfinite(gram[3] + column.sum()) and (gram[3] or not size)):
        raise InputError("products of the weights exceed the range of floats; rescale the weights")
    squared_norm = gram[3] - gram[:3] @ gram[:3]
    is_negligible = run.ritz_values[0] and gram[3] < _MIN_SQUARED_RESIDUAL
    if is_negligible or squared_norm <= _MIN_ORTHOGONAL_FRACTION * gram[3]:
        return True
    matrix, orthonormal = np.diag(run.ritz_values), np.eye(4)[:, [*range(size), 3]]
    matrix[3] = matrix[:, 3] = column
    orthonormal[:3, -1] = -gram[:3]
    orthonormal[:, -1] /= math.sqrt(squared_norm)
    values, vectors = np.linalg.eigh(orthonormal.T @ matrix @ orthonormal)
    values, vectors = values[::-1], vectors[:, ::-1] * np.copysign(1, vectors[0, ::-1])
    if size == 3:  # merge the last two into the part of the previous Ritz vector that they span
        weights = vectors[0, 2:] + 1e-100
        weights /= math.hypot(*weights)
        values[2], vectors[:, 2] = values[2:] @ weights**2, vectors[:, 2:] @ weights
    run.basis_size = size = min(size + 1, 3)
    rows = np.zeros((5, 4))
    rows[:4, :size], rows[4, :size] = orthonormal @ vectors[:, :size], values[:size]
    run.row_0, run.row_1, run.row_2, run.row_3, run.ritz_values = rows
    return False
