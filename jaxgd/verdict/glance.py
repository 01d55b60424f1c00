"""A short search for a lower point, where a rule was cut short. One that is found ends the case.

Conjugate gradients go downhill until they have left what counts as here. A whole verdict would
take an evaluation for each variable, which can cost more than training did.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, norm, unit
from jaxgd.problem.problem import Problem
from jaxgd.trees import select
from jaxgd.verdict.case import Case, Stage, Told, is_explained, with_lower
from jaxgd.verdict.krylov import Solve, iterate
from jaxgd.verdict.thresholds import AGREEMENT, CLEAR, FEW_VARIABLES, LAST_GROWTH


class _State(NamedTuple):
    solve: Solve  # for a gradient of length 1
    has_left: Array  # the point that was asked for is not close
    goes_on: Array


def _enter(problem: Problem, case: Case) -> tuple[Case, _State]:
    zeros, no = jnp.zeros_like(case.grad), jnp.zeros((), bool)
    return case._replace(asked=case.end.x), _State(Solve(zeros, zeros, zeros), no, ~no)


def _hear(problem: Problem, case: Case, state: _State, told: Told) -> tuple[Case, _State]:
    x, is_end = case.end.x, case.answers == 0
    free = problem.projected(x, told.grad)
    here = case._replace(value=told.value, grad=told.grad, grad_norm=jnp.max(jnp.abs(free)))
    case = select(is_end, here._replace(lowest=case.lowest._replace(value=told.value)), case)
    units = jnp.where(problem.pressed(x, case.grad), 0, case.lengths.difference)
    move, change, slopes = told.x - x, told.grad - case.grad, case.grad * units

    # Values and slopes that agree on a fall cannot be noise.
    rise, expected = told.value - case.value, dot(move, case.grad + told.grad) / 2
    is_lower = state.has_left & (jnp.abs(rise - expected) < -AGREEMENT * rise)
    case = with_lower(case, told, is_lower & is_explained(case, told))

    curvature = dot(move, change)
    solve = iterate(state.solve, change * units / curvature, curvature)
    way = units * jnp.where(curvature > 0, solve.solution * norm(slopes), state.solve.direction)
    reach = jnp.max(jnp.abs(way) / case.lengths.close) / LAST_GROWTH
    leaves = ~is_end & ((reach > 1) | ~(curvature > 0))
    solve = select(is_end, Solve(jnp.zeros_like(x), -unit(slopes), -unit(slopes)), solve)
    is_left = (norm(solve.residual) > 1 / CLEAR**2) & (case.answers < FEW_VARIABLES)
    asked = x + jnp.where(leaves, way / reach, units * unit(solve.direction))
    goes_on = ~state.has_left & (leaves | is_left) & jnp.all(jnp.isfinite(asked))
    return case._replace(asked=asked), _State(solve, leaves, goes_on)


def _leave(problem: Problem, case: Case, _: _State) -> Case:
    return case._replace(is_closed=case.found.far_lower)


STAGE = Stage(
    lambda _, case: case.end.was_cut_short, _enter, _hear, lambda _, __, s: s.goes_on, _leave
)
