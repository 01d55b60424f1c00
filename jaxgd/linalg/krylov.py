"""Conjugate gradients: a solve that needs only products with a symmetric matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.linalg.dense import dot

type Product = Callable[[Array], Array]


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
