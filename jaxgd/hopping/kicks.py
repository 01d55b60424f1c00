"""The default kick, which moves one variable, a few or all, and learns how far and how often."""

import math
from enum import IntEnum
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.hopping.walker import KINDS, Hopping, Walker
from jaxgd.linalg.dense import length
from jaxgd.problem.periods import whole_turns
from jaxgd.problem.problem import Problem, sizes_of

_ESCAPES = 0.5  # the share of near kicks that should leave their basin
_PACE = 0.1  # of a size's logarithm, once it has settled
_FAR = 3.0  # spreads, which cross the region
_LARGEST = 8.0  # logarithm of a size, as there may be only one basin
_MEMORY = 16.0  # kicks
_FIXED_SHARE = 0.4  # of the kicks, which do not follow merit
_FIXED_ODDS = np.array([1, 1, 1, 3, 1, 1, 1, 1]) / 10
_BASINS = 32.0  # first descents, across a region that is not known


class Kind(IntEnum):
    """Each has a near arm, and a far one whose number is `KINDS` more."""

    ONE = 0
    PAIR = 1
    TRIPLE = 2  # of neighbours, as for a point in space
    ALL = 3


def arm_for(walker: Walker, chance: Array) -> Array:
    merits = walker.merits + float(jnp.finfo(chance.dtype).tiny) ** 0.5
    shares = (1 - _FIXED_SHARE) * merits / jnp.sum(merits)
    shares += (_FIXED_SHARE * _FIXED_ODDS).astype(chance.dtype)
    return jnp.sum(jnp.cumsum(shares)[:-1] < chance, dtype=jnp.int32)


def kick(hopping: Hopping, walker: Walker, arm: Array, chances: Array) -> Array:
    """`chances` has three entries more than there are variables."""
    size, kind = len(walker.x), arm % KINDS
    first, second = (chances[:2] * size).astype(jnp.int32)
    places = jnp.arange(size, dtype=jnp.int32)
    moved = (places == first) | (kind == Kind.ALL) | ((kind == Kind.PAIR) & (places == second))
    moved |= (kind == Kind.TRIPLE) & (places // 3 == first // 3)
    way = jnp.where(moved, 2 * chances[3:] - 1, 0)
    if hopping.step is not None:
        return hopping.step * way
    near = jnp.sum(jnp.where(np.arange(KINDS) == kind, walker.sizes, 0))
    # Far kicks have every size up to the region's, which is seldom of use for all variables.
    share = jnp.where(kind == Kind.ALL, chances[2] ** 2, jnp.minimum(2 * chances[2], 1))
    further = jnp.where(arm < KINDS, 0, share * jnp.maximum(math.log(_FAR) - near, 0))
    return jnp.exp(near + further) * walker.spread * way


def learn(walker: Walker, arm: Array, has_left: Array, has_fallen: Array) -> Walker:
    dtype = walker.gap.dtype
    pace = jnp.maximum(_PACE, _MEMORY / (_MEMORY + walker.descents.astype(dtype)))
    change = jnp.where(np.arange(KINDS) == arm, pace * (_ESCAPES - has_left.astype(dtype)), 0)
    gains = (has_fallen.astype(dtype) - walker.merits) / _MEMORY
    return walker._replace(
        sizes=jnp.minimum(walker.sizes + change, _LARGEST),
        merits=walker.merits + jnp.where(np.arange(2 * KINDS) == arm, gains, 0),
    )


def first_spread(hopping: Hopping, start: Array, end: Array) -> Array:
    """Starts may be one, or huddled together. The first descent then gives the scale."""
    sizes, travel = sizes_of(start), jnp.nan_to_num(jnp.abs(end - start))
    travel = jnp.minimum(travel, _FAR * sizes)  # it may have run off
    # The size of x may be that of its origin, and far beyond what the descent went through.
    share = length(travel) / length(sizes)
    share = jnp.where(share > jnp.finfo(share.dtype).eps ** 0.5, jnp.minimum(_BASINS * share, 1), 1)
    guess = jnp.maximum(travel, share * sizes)
    return jnp.where(hopping.spread > 0, jnp.maximum(hopping.spread, travel / _FAR), guess)


def within_reach(problem: Problem, period: Any, x: Array) -> Array:
    """On its first turn, and reflected at a bound, where clipping would pile the kicks up."""
    if period is not None:
        x -= whole_turns(x, period)
    return x if problem.bounds is None else problem.clip(2 * problem.clip(x) - x)
