"""Which mixture of the open directions to walk next, and between which distances."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import matmul
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.problem import Problem
from jaxgd.trees import select
from jaxgd.verdict.case import Case, hum_of, is_cramped, is_unmoved
from jaxgd.verdict.relaxing import has_matrix
from jaxgd.verdict.thresholds import (
    CLEAR,
    FINE_FROM,
    FINE_GROWTH,
    FIRST_RUNG_POWER,
    HORIZON,
    LAST_GROWTH,
    SHORTEST,
)


class Plan(NamedTuple):
    aim: Array
    weights: Array  # of the rows
    is_cramped: Array
    is_idle: Array  # its variables have no effect at the end
    nearest: Array
    horizon: Array
    hum: Array  # for a distance of 1


def _is_idle(problem: Problem, case: Case) -> Array:
    """The variables whose slopes the survey changed by no more than rounding could."""
    (span, _, lengths, _), noise = case.lengths, case.grad_noise
    if has_matrix(case):  # hum can pass for a curvature, but it ties no variable to the others
        shares = jnp.abs(case.basis.rows) * (1 / span)[None]
        is_lone = case.basis.open & (jnp.sum(shares, axis=1) < (1 + 1 / CLEAR**2) * lengths / span)
        noise = jnp.maximum(noise, jnp.where(is_lone, hum_of(problem, case) / span, 0))
    return (case.scales * lengths) ** 2 <= CLEAR * noise * lengths + problem.floor


def plan_walk(problem: Problem, case: Case) -> Plan:
    """Doubted directions go first, one by one. Then variables with no effect, which may lie on a
    plateau; then the rest, and last those at a bound."""
    end, (rows, _, is_open, doubted) = case.end, case.basis
    span, least, lengths, _ = case.lengths
    idle = _is_idle(problem, case)
    own = wide = jnp.maximum(span, jnp.abs(end.x))
    alone = at_bounds = jnp.zeros((), bool)
    weights, is_doubted = jnp.ones(1, span.dtype), jnp.any(is_open & doubted)
    if has_matrix(case):
        # An asymptote is most likely to lie along the way that was travelled.
        travel = end.x - end.origin
        moves = jnp.where(travel < 0, -1, 1) * jnp.maximum(jnp.abs(travel), span / CLEAR)
        chosen = is_open & ~is_cramped(problem, end.x, CLEAR * lengths)
        if problem.bounds is not None:
            inward = jnp.where(end.x - problem.bounds[0] <= problem.bounds[1] - end.x, span, -span)
            at_bounds = ~jnp.any(chosen)
            chosen, moves = select(at_bounds, (is_open, inward), (chosen, moves))
        alone = jnp.any(chosen & idle) & ~is_doubted & ~at_bounds
        outward = jnp.where(end.x < 0, -span, span)
        chosen, moves = select(alone, (chosen & idle, outward), (chosen, moves))
        first = jnp.arange(problem.size) == jnp.argmax(is_open & doubted)
        moves *= 1 + scatter(span.shape, span.dtype, seed=2) / CLEAR
        weights = jnp.where(jnp.where(is_doubted, first, chosen), moves / lengths, 0)
        wide = jnp.where(alone, jnp.max(wide), wide)
    aim = matmul(weights, rows)
    # A lone variable has a rung at its zero. Others must not, as a direction is undefined there.
    in_spans, in_sizes = (jnp.max(jnp.abs(aim) / sizes) for sizes in (span, own))
    rungs = jnp.round(jnp.log(in_spans / in_sizes) / math.log(FINE_GROWTH))
    aim /= jnp.where(alone, in_sizes * FINE_GROWTH**rungs, in_spans * 2**0.5)

    shortest = SHORTEST / jnp.max(jnp.abs(aim) / least)
    shortest = jnp.maximum(shortest, jnp.minimum(jnp.max(jnp.abs(case.step) / span), FINE_FROM))
    is_unsure = jnp.any(doubted) | case.found.singular | is_unmoved(end)
    nearest = jnp.where(is_unsure, 0, problem.eps**FIRST_RUNG_POWER)
    known = jnp.minimum(jnp.max(case.bracket / span) / LAST_GROWTH, FINE_FROM)
    nearest = jnp.where(case.found.singular, known, nearest)
    hum = hum_of(problem, case) * jnp.max(jnp.where(idle, jnp.abs(aim) / span, 0))
    is_idle = jnp.all(idle | (weights == 0)) & ~at_bounds
    horizon = HORIZON / jnp.max(jnp.abs(aim) / wide)
    return Plan(aim, weights, at_bounds, is_idle, jnp.maximum(shortest, nearest), horizon, hum)
