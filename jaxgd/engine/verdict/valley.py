"""Telling quickly that the weak directions at an end are a symmetry, and nothing worse."""

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.verdict.site import Site
from jaxgd.linalg.dense import diagonal, matmul, norm, unit
from jaxgd.linalg.scaling import scatter

_MOST_CORRECTIONS = 10
_FAR = (0.25, 1.0, 8.0)  # times the size of x


def is_level_valley(site: Site, weak: Array, inverse: Array, threshold: Array) -> Array:
    """Whether other minima of the same value lie both ways along mixtures of the weak directions.

    Args:
        weak: the projection on the weak directions.
        inverse: that of the scaled Hessian, on the other directions.
        threshold: the least change of the value that is not noise.
    """
    problem, record = site.problem, site.record
    x = record.x
    mixture = jnp.where(site.free, scatter(x.shape, x.dtype, seed=4), 0)
    travel = jnp.where(site.free, (x - record.origin) * site.scales, 0)
    # An asymptote is most likely to lie along the way that was travelled.
    rays = jnp.stack([mixture, unit(matmul(weak, travel)) + 1e-3 * mixture])
    settled = 16 * norm(site.grad_noise) + 4 * norm(site.grad)

    def change_at(point: Array) -> Array:
        return problem.value(problem.confine(point, x)) - record.value

    def relax(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        point, _, _, count = carry
        inside = problem.confine(point, x)
        value, grad = problem.value_and_grad(inside)
        grad = jnp.where(site.free, grad / site.scales, 0)
        level = (jnp.abs(value - record.value) <= threshold) & jnp.all(inside == point)
        return point - matmul(inverse, grad) / site.scales, norm(grad), level, count + 1

    def has_neighbour(move: Array) -> Array:
        first = (x + move, jnp.full((), jnp.inf, x.dtype), jnp.zeros((), bool), jnp.int32(0))
        end = lax.while_loop(lambda c: (c[1] > settled) & (c[3] < _MOST_CORRECTIONS), relax, first)
        return (end[1] <= settled) & end[2]

    def holds(ray: Array) -> Array:
        across = unit(matmul(weak, matmul(weak, ray))) / site.scales
        across /= jnp.maximum(norm(across * site.scales) / site.extent, problem.floor)
        signs = jnp.array([1, -1], x.dtype)
        nudge = min(problem.eps ** (1 / 6), 0.02) / problem.size**0.5
        neighbours = lax.map(lambda sign: has_neighbour(sign * nudge * across), signs)
        lengths = jnp.outer(jnp.array(_FAR, x.dtype), signs)
        changes = lax.map(lambda length: change_at(x + length * across), lengths.ravel())
        noise = threshold + 64 * problem.size * (problem.eps * max(_FAR) * site.extent) ** 2
        rises, level = (changes > noise).reshape(-1, 2), (jnp.abs(changes) <= noise).reshape(-1, 2)
        alike = jnp.all(rises, axis=1) | jnp.all(level, axis=1)
        return jnp.all(neighbours) & jnp.all(alike)

    # A variable that is weak on its own is more likely on a plateau.
    return jnp.all(lax.map(holds, rays)) & jnp.all(diagonal(weak) < 0.99)
