"""Least squares without the normal equations."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.linalg.dense import dot, matmul

_FEW_ROWS = 8


def orthogonalise(rows: Array, negligible: float) -> tuple[Array, Array]:
    """Modified Gram–Schmidt, on all rows but the last.

    It returns the rows made orthonormal, with what is left of the last, and each row's coordinates
    along them. A row that keeps a `negligible` share of its length becomes zero.
    """
    floors = negligible**2 * jnp.sum(rows[:-1] ** 2, axis=1)
    return (_written_out if len(floors) <= _FEW_ROWS else _in_a_loop)(rows, floors)


def _shrink(square: Array, floor: Array) -> Array:
    return jnp.where(square > floor, 1 / jnp.sqrt(square), 0)


def _written_out(rows: Array, floors: Array) -> tuple[Array, Array]:
    """Unlike a loop, whose shapes are fixed, this passes over the rows that are done."""
    rest, basis, columns = list(rows), [], []
    for done, floor in enumerate(floors):
        products = [dot(rest[0], row) for row in rest]
        shrink = _shrink(products[0], floor)
        basis.append(rest[0] * shrink)
        shares = [product * shrink for product in products]
        columns.append(jnp.stack([jnp.zeros_like(shrink)] * done + shares))
        rest = [row - share * basis[-1] for row, share in zip(rest[1:], shares[1:], strict=True)]
    return jnp.stack(basis + rest), jnp.stack(columns, axis=1)


def _in_a_loop(rows: Array, floors: Array) -> tuple[Array, Array]:
    index = np.arange(len(rows), dtype=np.int32)

    def remove(rows: Array, item: Any) -> tuple[Array, Array]:
        k, floor = item
        row = lax.dynamic_index_in_dim(rows, k, keepdims=False, allow_negative_indices=False)
        direction = row * _shrink(dot(row, row), floor)
        coordinates = jnp.where(index >= k, matmul(rows, direction), 0)
        rows = rows - coordinates[:, None] * direction[None]
        rows = lax.dynamic_update_index_in_dim(rows, direction, k, 0, allow_negative_indices=False)
        return rows, coordinates

    basis, columns = lax.scan(remove, rows, (index[:-1], floors))
    return basis, columns.T
