"""Least squares without the normal equations."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.linalg.dense import dot, matmul


def orthogonalise(rows: Array, negligible: float) -> tuple[Array, Array]:
    """Modified Gram–Schmidt, on all rows but the last.

    It returns the rows made orthonormal, with what is left of the last, and each row's coordinates
    along them. A row that keeps a `negligible` share of its length becomes zero.
    """
    index = np.arange(len(rows), dtype=np.int32)

    def remove(rows: Array, item: Any) -> tuple[Array, Array]:
        k, whole = item
        row = lax.dynamic_index_in_dim(rows, k, keepdims=False, allow_negative_indices=False)
        square = dot(row, row)
        direction = row * jnp.where(square > negligible**2 * whole, 1 / jnp.sqrt(square), 0)
        coordinates = jnp.where(index >= k, matmul(rows, direction), 0)
        rows = rows - coordinates[:, None] * direction[None]
        return lax.dynamic_update_index_in_dim(
            rows, direction, k, 0, allow_negative_indices=False
        ), coordinates

    basis, columns = lax.scan(remove, rows, (index[:-1], jnp.sum(rows[:-1] ** 2, axis=1)))
    return basis, columns.T
