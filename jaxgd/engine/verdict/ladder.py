"""Probing the value along one direction, at growing distances, until it changes."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.verdict.site import CLOSE, Site
from jaxgd.linalg.dense import dot
from jaxgd.problem.problem import is_coarse

_GROWTH = 3.7  # 4 would land on the periods of a cosine
_FINE_GROWTH = 1.9
_FARTHEST = 1024  # times the size of x
_MOST_CORRECTIONS = 3


class Finding(IntEnum):
    NONE = 0  # still climbing, or not probed
    WALL = 1  # a bound blocks the way close by
    LEVEL = 2
    VALLEY = 3  # level along a curve, which was followed until it bent out of reach
    RISES = 4
    LOWER = 5


class Probe(NamedTuple):
    finding: Array
    distance: Array  # scaled
    x: Array
    depth: Array  # the furthest that the value fell
    sloped: Array  # whether the slope at x explains that fall


def distance_to_move(site: Site, direction: Array, sizes: Array) -> Array:
    """The scaled distance at which the first variable has moved by its entry in `sizes`."""
    return 1 / jnp.max(jnp.abs(direction) / site.scales / sizes)


def horizon(site: Site, direction: Array) -> Array:
    return _FARTHEST * (dot(jnp.abs(direction), site.scales * site.spans) + jnp.sqrt(site.noise))


def climb(
    site: Site,
    direction: Array,
    nearest: Array,
    threshold: Array,
    wanted: Array,
    correction: Callable[[Array], Array] | None,
    follows: Array,
) -> Probe:
    """Probe from the distance `nearest` outwards. If `follows`, keep to the floor of a valley."""
    problem, x, eps = site.problem, site.record.x, site.problem.eps
    growth = _GROWTH if is_coarse(eps) else _GROWTH**2
    far, slope = horizon(site, direction), dot(direction, site.grad)
    size = distance_to_move(site, direction, site.spans)

    def straight(distance: Array) -> Array:
        return problem.confine(x + distance * direction / site.scales, x)

    def tick(carry: Any) -> Any:
        (_, distance, point, depth, _), corrections = carry
        if correction is None:
            value, improvable, corrected = problem.value(point), jnp.zeros((), bool), point
        else:
            value, grad = problem.value_and_grad(point)
            grad = jnp.where(site.free, problem.projected(point, grad) / site.scales, 0)
            back = correction(grad)
            improvable = follows & (dot(grad, back) > (value - site.record.value) / 2)
            corrected = problem.confine(point - back / site.scales, x)
        change = value - site.record.value
        # Far out, the rounding of the probe itself moves the value.
        noise = threshold + 64 * problem.size * (eps * distance) ** 2
        sloped = change >= 2 * slope * distance
        # A dip that the slope explains may be the rest of this same minimum.
        lower = (change < -noise) & ~(sloped & (distance < CLOSE * size))
        rises = (change > noise) & (change < jnp.inf)
        retry = rises & improvable & (corrections < _MOST_CORRECTIONS)
        lost = ~(change < jnp.inf) | ~(distance < far)
        finding = jnp.select(
            [lower, retry, rises & improvable, rises, lost & (corrections > 0), lost],
            [
                jnp.int32(named)
                for named in (
                    Finding.LOWER,
                    Finding.NONE,
                    Finding.VALLEY,
                    Finding.RISES,
                    Finding.VALLEY,
                    Finding.LEVEL,
                )
            ],
            jnp.int32(Finding.NONE),
        )
        depth = jnp.where(change < -noise, jnp.maximum(depth, -change), depth)
        onward = (finding == Finding.NONE) & ~retry
        # Features are most likely at about the size of x, so the rungs are closest there.
        near_size = (distance * growth > size / 16) & (distance < 4 * size)
        further = distance * jnp.where(near_size, _FINE_GROWTH, growth).astype(x.dtype)
        further = jnp.where(distance < size, jnp.minimum(further, size), further)
        distance = jnp.where(onward, further, distance)
        point = jnp.where(retry, corrected, jnp.where(onward, straight(distance), point))
        return Probe(finding, distance, point, depth, sloped), jnp.where(retry, corrections + 1, 0)

    nearest = jnp.maximum(jnp.minimum(nearest, size / 16), jnp.finfo(x.dtype).tiny)
    blocked = jnp.all(jnp.abs(straight(far) - x) <= CLOSE * site.spans)
    finding = jnp.where(blocked, jnp.int32(Finding.WALL), jnp.int32(Finding.NONE))
    first = Probe(finding, nearest, straight(nearest), jnp.zeros((), x.dtype), blocked)
    unfinished = lambda carry: wanted & (carry[0].finding == Finding.NONE)  # noqa: E731
    return lax.while_loop(unfinished, tick, (first, jnp.int32(0)))[0]
