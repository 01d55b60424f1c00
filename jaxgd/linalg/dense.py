"""Small symmetric systems, in a form that vectorises across starts."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

DENSE_LIMIT = 512
"""The most variables for which jaxgd forms a Hessian unasked."""

SWEEP_LIMIT = 32
"""Beyond so many variables, the library's Cholesky beats an elementwise inversion."""


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def dot(a: Array, b: Array) -> Array:
    return jnp.sum(a * b)


def norm(a: Array) -> Array:
    return jnp.sqrt(dot(a, a))


def length(vector: Array) -> Array:
    """The norm, for entries whose squares may be out of range."""
    peak = jnp.max(jnp.abs(vector)) + jnp.finfo(vector.dtype).tiny
    return peak * norm(vector * (1 / peak))


def unit(vector: Array) -> Array:
    """The vector with length 1, or zero. Dividing by its peak first keeps squares in range."""
    peak = jnp.max(jnp.abs(vector))
    return jnp.where(peak > 0, vector / peak / norm(vector / peak), 0)


def identity(size: int, dtype: Any) -> Any:
    return np.eye(size, dtype=dtype) if size <= SWEEP_LIMIT else jnp.eye(size, dtype=dtype)


def diagonal(matrix: Array) -> Array:
    size = len(matrix)
    return lax.slice(matrix.reshape(-1), (0,), (size * size,), (size + 1,))


def factorize(matrix: Array) -> tuple[Callable[[Array], Array], Array]:
    """A solver for a symmetric matrix, and its least pivot, which is positive if the matrix is.

    A negative pivot is a hint of how much the diagonal lacks. It may be NaN.
    """
    if len(matrix) <= SWEEP_LIMIT:
        inverse, pivot = _sweep(matrix)
        return lambda b: matmul(inverse, b), pivot
    factor = jnp.linalg.cholesky(matrix)
    return lambda b: cho_solve((factor, True), b), jnp.min(diagonal(factor)) ** 2


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse of a symmetric matrix, and whether the matrix is positive definite."""
    if len(matrix) <= SWEEP_LIMIT:
        inverse, pivot = _sweep(matrix)
        return inverse, pivot > 0
    solve, pivot = factorize(matrix)
    return solve(identity(len(matrix), matrix.dtype)), pivot > 0


def _sweep(matrix: Array) -> tuple[Array, Array]:
    """Gauss–Jordan inversion in place. Every pivot is one elementwise pass of the same shape."""
    index = np.arange(len(matrix), dtype=np.int32)

    def eliminate(k: Any, carry: Any) -> Any:
        a, least = carry
        row = lax.dynamic_index_in_dim(a, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, keepdims=False, allow_negative_indices=False)
        scaled = jnp.where(index == k, -1, row) * (1 / pivot)
        a = a - row[:, None] * scaled[None]
        for axis in (0, 1):
            a = lax.dynamic_update_index_in_dim(a, scaled, k, axis, allow_negative_indices=False)
        return a, jnp.where(least > 0, jnp.minimum(least, pivot), least)

    first = (matrix, matrix[0, 0])
    inverse, least = lax.fori_loop(np.int32(0), np.int32(len(matrix)), eliminate, first)
    return -inverse, least
