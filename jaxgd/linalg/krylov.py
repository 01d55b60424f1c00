"""Conjugate gradients and Lanczos: what can be learnt from products with a symmetric matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.linalg.dense import dot, matmul, norm

Product = Callable[[Array], Array]


class Solution(NamedTuple):
    x: Array
    residual: Array  # b - A x
    direction: Array  # the last one searched; it has no positive curvature if `indefinite`
    indefinite: Array
    on_boundary: Array


def conjugate_gradients(
    product: Product, b: Array, tolerance: Any, limit: int, radius: Array | None = None
) -> Solution:
    """Solve `A x = b` to a relative tolerance. Given a radius, this is Steihaug's method."""
    # Working with a unit right-hand side keeps squares from overflowing.
    peak = jnp.max(jnp.abs(b))
    unit = jnp.where(peak > 0, peak, 1)
    b = b / unit
    target = tolerance**2 * dot(b, b)

    def unfinished(carry: Any) -> Array:
        state, squared, count = carry
        return (squared > target) & (count < limit) & ~state.indefinite & ~state.on_boundary

    def iterate(carry: Any) -> Any:
        (x, residual, direction, _, leaves), squared, count = carry
        image = product(direction)
        curvature = dot(direction, image)
        indefinite = ~(curvature > 0)
        length = jnp.where(indefinite, 0, squared / curvature)
        if radius is not None:
            along, span = dot(x, direction), dot(direction, direction)
            room = jnp.maximum((radius / unit) ** 2 - dot(x, x), 0)
            to_boundary = room / (along + jnp.sqrt(along**2 + span * room))
            leaves = indefinite | (length >= to_boundary)
            length = jnp.where(leaves, to_boundary, length)
        x, residual = x + length * direction, residual - length * image
        new = dot(residual, residual)
        direction = jnp.where(indefinite, direction, residual + new / squared * direction)
        return Solution(x, residual, direction, indefinite, leaves), new, count + 1

    no = jnp.zeros((), bool)
    first = Solution(jnp.zeros_like(b), b, b, no, no)
    found = lax.while_loop(unfinished, iterate, (first, dot(b, b), jnp.int32(0)))[0]
    return found._replace(x=found.x * unit, residual=found.residual * unit)


def lowest_eigenpairs(
    product: Product, start: Array, steps: int, count: int
) -> tuple[Array, Array]:
    """The `count` lowest Ritz values, and their vectors as rows, after some steps of Lanczos."""

    def extend(k: Array, carry: Any) -> Any:
        basis, projection, vector = carry
        basis = basis.at[k].set(vector)
        image = product(vector)
        column = matmul(basis, image)
        rest = image - matmul(column, basis)
        rest = rest - matmul(matmul(basis, rest), basis)
        length = norm(rest)
        # Once the space is exhausted, the basis fills with zeros.
        alive = length > 16 * jnp.finfo(start.dtype).eps * norm(image)
        return basis, projection.at[k].set(column), jnp.where(alive, rest / length, 0)

    empty = jnp.zeros((steps, len(start)), start.dtype), jnp.zeros((steps, steps), start.dtype)
    first = jnp.where(norm(start) > 0, start / norm(start), 0)
    basis, projection, _ = lax.fori_loop(0, steps, extend, (*empty, first))
    unused = ~jnp.any(basis != 0, axis=1)
    projection += jnp.diag(jnp.where(unused, 1 + jnp.sum(jnp.abs(projection)), 0))
    values, vectors = jnp.linalg.eigh(projection, UPLO="L", symmetrize_input=False)
    return values[:count], matmul(vectors[:, :count].T, basis)
