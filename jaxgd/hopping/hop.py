"""One hop: where it leaves from, how far its descent must go, and whether its end is accepted.

Metropolis's threshold is drawn before the descent, which stops once it cannot get under it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgd.hopping import kicks
from jaxgd.hopping.walker import MARKS, Find, Hopping, Walker
from jaxgd.linalg.scaling import stirred
from jaxgd.problem.problem import Problem
from jaxgd.trees import select

_WARMTH = 0.5  # the temperature, in gaps
_SMALL_GAPS = 0.2  # the share of the gaps seen that are smaller than a walker's
_GAP_PACE = 0.2
_FADING = 0.7  # of a step's fall, from one step to the next
_HOPE = 2000.0  # such falls, which may be left: a descent slows down near each saddle
_ROUGH = 1e-3  # gaps: a descent that falls by less has told enough
_BLUR = 8.0  # falls, by which two such descents to one value may differ
_BACK = 0.1  # of the kick: a descent that comes so near has returned
_LEAST_GREED, _MOST_GREED = 0.1, 0.8


class Hop(NamedTuple):
    home: Array
    level: Array  # the value there
    threshold: Array
    arm: Array
    is_greedy: Array  # it leaves from the walker's best, and accepts only a better one
    reach: Array  # of the kick, in spreads
    fall: Array  # of the value in a recent step


def leave(problem: Problem, hopping: Hopping, walker: Walker) -> tuple[Array, Hop]:
    """The point to descend from. The first is the start itself."""
    bits, best = hopping.seed, walker.best
    for count in (hopping.number, walker.descents):
        bits = stirred(bits + stirred(bits[::-1] ^ jnp.asarray(count).astype(np.uint32)))
    chances = _draws(bits, problem.size + 6, walker.x.dtype)
    is_greedy, temperature = jnp.zeros((), bool), hopping.temperature
    if temperature is None:
        is_greedy, temperature = chances[0] < _greed(problem, walker), _WARMTH * walker.gap
    home, level = select(is_greedy, (best.x, best.value), (walker.x, walker.value))
    arm = kicks.arm_for(walker, chances[1])
    if hopping.move is None:
        x = home + kicks.kick(hopping, walker, arm, chances[3:])
    else:
        x = hopping.move[0](bits, home, hopping.move[1])
    reach = jnp.max(jnp.abs(x - home) / walker.spread)
    x = jnp.where(walker.descents == 0, walker.x, kicks.within_reach(problem, hopping.period, x))
    threshold = level - jnp.where(is_greedy, 0, temperature * jnp.log(chances[2]))
    return x, Hop(home, level, threshold, arm, is_greedy, reach, jnp.zeros_like(level))


def _draws(bits: Array, count: int, dtype: Any) -> Array:
    """Uniform numbers between 0 and 1, and at neither."""
    mixed = stirred(bits[0] ^ stirred(bits[1] + jnp.arange(count, dtype=np.uint32)))
    return ((mixed >> np.uint32(9)).astype(np.int32).astype(dtype) + 0.5) / 2**23


def _greed(problem: Problem, walker: Walker) -> Array:
    """The share of hops that leave from the best. It falls once they no longer improve on it."""
    descents, found_at = (n.astype(walker.gap.dtype) for n in (walker.descents, walker.found_at))
    patience = problem.size / 2 + found_at / 4
    return jnp.clip(patience / (descents - found_at), _LEAST_GREED, _MOST_GREED)


def after_step(hop: Hop, fall: Array) -> Hop:
    return hop._replace(fall=jnp.fmax(_FADING * hop.fall, jnp.abs(fall)))


def is_decided(problem: Problem, walker: Walker, hop: Hop, x: Array, value: Array) -> Array:
    """Whether more steps would change nothing. A record takes all that its dtype allows."""
    is_hopeless = value - _HOPE * hop.fall > hop.threshold
    is_known = (hop.fall < _ROUGH * walker.gap) | (_is_back(walker, hop, x) & (value >= hop.level))
    return (is_hopeless | is_known) & ~_is_record(problem, walker, value)


def _is_record(problem: Problem, walker: Walker, value: Array) -> Array:
    """By more than rounding, which may be that of terms as large as a gap."""
    size = jnp.nan_to_num(jnp.abs(walker.best.value), posinf=0) + walker.gap
    return value < walker.best.value - problem.precision * size


def _is_back(walker: Walker, hop: Hop, x: Array) -> Array:
    return jnp.max(jnp.abs(x - hop.home) / walker.spread) < _BACK * hop.reach


def land(
    problem: Problem, hopping: Hopping, walker: Walker, hop: Hop, end: Find, evaluations: Array
) -> Walker:
    value, is_first = jnp.where(jnp.isnan(end.value), jnp.inf, end.value), walker.descents == 0
    is_best, rise = is_first | _is_record(problem, walker, value), value - hop.level
    blur = problem.precision * jnp.abs(value) + _BLUR * jnp.minimum(hop.fall, _ROUGH * walker.gap)
    has_left = is_best | ~(_is_back(walker, hop, end.x) | (jnp.abs(rise) < blur))
    is_accepted = is_best | (~hop.is_greedy & has_left & (value < hop.threshold))

    is_smaller = (jnp.abs(rise) < walker.gap).astype(rise.dtype)
    gap = walker.gap * jnp.exp(_GAP_PACE * (_SMALL_GAPS - is_smaller))
    gap = jnp.where(walker.gap > 0, gap, jnp.abs(rise))
    walker = select(is_first, walker, kicks.learn(walker, hop.arm, has_left, has_left & (rise < 0)))
    best = select(is_best, end._replace(value=value), walker.best)
    is_kept = is_accepted & (value < jnp.inf)
    return walker._replace(
        descents=walker.descents + 1,
        evaluations=walker.evaluations + evaluations,
        x=jnp.where(is_kept, end.x, walker.x),
        value=jnp.where(is_kept, value, walker.value),
        best=best,
        found_at=jnp.where(is_best, walker.descents, walker.found_at),
        bests=jnp.where(walker.descents <= MARKS, best.value, walker.bests),
        spread=jnp.where(is_first, kicks.first_spread(hopping, walker.x, end.x), walker.spread),
        gap=jnp.where(has_left & (jnp.abs(rise) < jnp.inf), gap, walker.gap),
    )


def goes_on(hopping: Hopping, walker: Walker) -> Array:
    is_short = hopping.target is None or ~(walker.best.value <= hopping.target)
    return (walker.descents < hopping.until) & is_short
