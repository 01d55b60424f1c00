"""How one side of a walk can end, and what the two sides together say of their direction."""

import itertools
from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jax import Array


class Way(IntEnum):
    """How one side of a walk ended."""

    UNKNOWN = 0
    STRAIGHT = 1  # level as far as the horizon
    CURVED = 2  # level along a clear bend
    BLOCKED = 3  # level until it could not be followed
    BOUND = 4
    RISES = 5
    ROUGH = 6  # it rises, but not smoothly
    LOST = 7  # level for long, and then it rose, but the walk may have left the floor
    UNCLEAR = 8


def _pairs(*pairs: tuple[Way, ...]) -> np.ndarray:
    """For each way of one side, a bit for each way of the other that makes such a pair."""
    bits = np.zeros(len(Way), np.int32)
    for a, b in pairs:
        bits[a] |= 1 << b
        bits[b] |= 1 << a
    return bits


_LEVEL = (Way.STRAIGHT, Way.CURVED, Way.BLOCKED)
_FIRM = _pairs((Way.RISES, Way.RISES), (Way.RISES, Way.BOUND))
_CONTINUUM = _pairs(
    *itertools.product((*_LEVEL, Way.BOUND), repeat=2),
    (Way.LOST, Way.LOST),
)
_ONE_SIDED = _pairs(
    *itertools.product(_LEVEL, (Way.RISES, Way.ROUGH)),
    *((Way.LOST, way) for way in _LEVEL),
)


def outcome_of(first: Array, second: Array) -> tuple[Array, ...]:
    """Whether the direction is firm, a continuum, or one-sided. It may be none of them."""
    tables = (_FIRM, _CONTINUUM, _ONE_SIDED)
    return tuple((jnp.asarray(table)[first] >> second) & 1 == 1 for table in tables)
