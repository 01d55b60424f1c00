"""What one point of a walk shows, once it is near enough to the floor of the valley."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, length
from jaxgd.problem.problem import Problem
from jaxgd.verdict.case import Case, Told, gain, slope_noise
from jaxgd.verdict.relaxing import Relaxing, has_matrix
from jaxgd.verdict.thresholds import CLEAR, MOST_CORRECTIONS, MOST_PRODUCTS


class Rung(NamedTuple):
    settled: Array  # more corrections would change nothing below
    shows: Array  # something: it is not lost, or past a ridge
    level: Array
    hums: Array  # its slope is too large for any noise but hum
    falls: Array
    is_lower: Array  # it falls beyond doubt
    climbs: Array
    is_higher: Array  # it climbs, and its value shows that too
    bend: Array  # the growth of the slope, times the move, if it clearly grew; or else zero
    rest: Array  # as `rest_of`, with the rounding of the move


def rest_of(case: Case) -> Array:
    """The gain under which a point is on the floor, as far as gradients can tell."""
    return CLEAR**2 * jnp.fmin(jnp.sum((case.grad_noise * case.softness) ** 2), case.value_noise)


def read_rung(
    problem: Problem,
    case: Case,
    told: Told,
    move: Array,
    relaxing: Relaxing,
    hum: Array,
) -> Rung:
    """`hum` is noise that the end did not show, but that a move so long may meet.

    It excuses no change of the value that has a slope to match.
    """
    # A matrix is taken at its word, unless some direction in it is no parabola.
    trust = (
        jnp.where(case.found.singular, relaxing.trust, 1) if has_matrix(case) else relaxing.trust
    )
    left = trust * relaxing.model_gain
    slope, rise = dot(move, told.grad), told.value - case.value
    bend = slope - dot(move, case.grad)
    is_coherent = (rise * jnp.sign(slope) > jnp.abs(slope) / CLEAR**2) & (
        jnp.abs(slope) > jnp.abs(rise) / CLEAR
    )
    hum = jnp.where(is_coherent & (jnp.abs(rise) > CLEAR * case.value_noise), 0, hum)
    rounding = problem.eps * length(case.scales * move)
    further = jnp.nan_to_num(rounding / length(case.scales * case.lengths.resolution), posinf=0)
    noise = slope_noise(problem, case, move) * (1 + further) + problem.floor
    value_noise = case.value_noise + rounding * (rounding + jnp.sqrt(jnp.abs(case.value)))
    value_blur = CLEAR * (value_noise + hum) + 2 * gain(case)

    # Off the floor, the walls have a slope along the move. Without a matrix, `left` says little.
    rest = jnp.sum((rounding * case.scales * case.softness) ** 2)
    rest = rest_of(case) + CLEAR**2 * jnp.fmin(rest, value_noise)
    rest += gain(case) * jnp.where(case.found.singular, CLEAR, 1 / CLEAR).astype(rest.dtype)
    is_relaxed = relaxing.model_gain <= rest
    caution = jnp.where(relaxing.tries > 2, CLEAR, CLEAR**2) if has_matrix(case) else CLEAR**3
    caution = jnp.where(is_relaxed, CLEAR, caution).astype(left.dtype)
    walls = jnp.sqrt(jnp.maximum(trust * relaxing.first_gain, left))
    blur = CLEAR * (noise + hum) + caution * jnp.sqrt(left) * walls
    is_higher = rise > value_blur + caution * left
    grew = (bend > blur + 2 * jnp.sqrt(gain(case)) * walls) | (is_higher & (bend > rise / 2))
    climbs = (slope > blur) | (is_higher & (slope > rise / 2))
    is_lower = rise < -value_blur
    falls = is_lower | ((slope < -blur) & (rise <= value_blur))

    is_spent = relaxing.tries >= (MOST_CORRECTIONS if has_matrix(case) else MOST_PRODUCTS)
    is_finite = jnp.isfinite(told.value) & jnp.isfinite(slope) & jnp.isfinite(left)
    is_still = (is_relaxed | (is_spent & (left <= value_blur))) & (
        jnp.abs(rise) <= value_blur + left
    )
    level = is_finite & is_still & ~climbs & ~falls
    is_plain = (slope < -CLEAR * blur) | (climbs & (grew | (blur < slope / CLEAR)))
    settled = ~is_finite | is_plain | is_spent | (is_relaxed & (level | (relaxing.tries > 2)))
    settled |= is_lower & (is_relaxed | (relaxing.tries > 2))
    # Higher, but with no slope to match: past a ridge or a jump, where nothing is to be learnt.
    is_past = (rise > value_blur + CLEAR * left) & (slope < rise / CLEAR)
    settled |= is_past
    climbs &= is_finite & ~falls & ~is_past
    is_lower |= falls & (slope < -CLEAR * blur)
    shows = is_finite & (level | falls | climbs | (is_relaxed & ~is_past))
    return Rung(
        settled,
        shows,
        level,
        jnp.abs(slope) > blur - CLEAR * hum,
        is_finite & falls,
        is_finite & is_lower,
        climbs,
        climbs & is_higher,
        jnp.where(climbs & grew, bend, 0),
        rest,
    )
