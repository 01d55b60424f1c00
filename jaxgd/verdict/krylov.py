"""Curvature in many variables, by conjugate gradients on differences of gradients.

They solve for a random probe, whose part along a level or falling direction no step can remove. So
if it goes, f curves up in every direction. If not, they stop on a weak one, which is left open.
"""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, length, norm, unit
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.problem import Problem
from jaxgd.trees import select
from jaxgd.verdict.case import (
    Case,
    Stage,
    Told,
    free_part,
    is_close,
    is_cramped,
    is_finite,
    noting,
)
from jaxgd.verdict.step import doubt_from
from jaxgd.verdict.thresholds import (
    AGREEMENT,
    BEYOND_STEP,
    CLEAR,
    KICK,
    MOST_PRODUCTS,
    SURVEYED_VARIABLES,
    UNEXPLORED,
    WEAK_POWER,
)


class _Task(IntEnum):
    PROBE = 0
    STEP = 1  # the same again, for the gradient
    KICK = 2  # along the softest direction, which must agree with the model
    KICK_BACK = 3
    PASSED = 4
    FAILED = 5


class Solve(NamedTuple):
    solution: Array
    residual: Array
    direction: Array


class _State(NamedTuple):
    """Vectors are in `units`, in which an even move of length 1 suits a difference."""

    task: Array
    units: Array  # zero for the variables that are left out
    solve: Solve
    softest: Array
    least: Array  # curvature, which is along that
    most: Array
    rise: Array  # twice what the model predicts for the kick
    mismatch: Array


def _reach(direction: Array) -> Array:
    """The share of a unit direction to take, so that no variable moves more than a difference."""
    return jnp.fmin(len(direction) ** -0.5 / jnp.max(jnp.abs(direction)), 1)


def _enter(problem: Problem, case: Case) -> tuple[Case, _State]:
    end, lengths = case.end, case.lengths.difference
    usable = ~case.held & ~is_cramped(problem, end.x, CLEAR * lengths)
    typical = jnp.exp(jnp.mean(jnp.log(lengths) - jnp.log(end.units))) * problem.size**0.5
    units = jnp.where(usable, typical * end.units, 0)
    probe = jnp.where(usable, scatter(units.shape, units.dtype, seed=1), 0)
    zero, solve = jnp.zeros_like(case.value), Solve(jnp.zeros_like(probe), probe, probe)
    state = _State(jnp.int32(_Task.PROBE), units, solve, unit(probe), zero, zero, zero, zero)
    return case._replace(asked=end.x + units * (_reach(unit(probe)) * unit(probe))), state


def _hear(problem: Problem, case: Case, state: _State, told: Told) -> tuple[Case, _State]:
    x, units, task = case.end.x, state.units, state.task
    move, grad = told.x - x, free_part(problem, case, told.grad)
    curvature, slopes = dot(move, grad - case.grad), case.grad * units
    reach = _reach(unit(state.solve.direction))
    whole = curvature / reach**2
    most = jnp.where(task == _Task.PROBE, jnp.maximum(state.most, whole), state.most)
    noise = (CLEAR * length(move * case.grad_noise) + problem.floor) / reach**2
    is_firm = (whole > noise + problem.eps**WEAK_POWER * most) & (whole < jnp.inf)
    solve = iterate(state.solve, (grad - case.grad) * units * (reach / curvature), whole)

    limit = problem.size // 2 if problem.size <= SURVEYED_VARIABLES else MOST_PRODUCTS
    probed = (task == _Task.PROBE) & is_firm & (norm(solve.residual) <= UNEXPLORED)
    probe = scatter(units.shape, units.dtype, seed=1)
    softest = jnp.where(is_firm, unit(solve.solution), unit(state.solve.direction))
    softest = jnp.where(task == _Task.PROBE, softest, state.softest)
    least = jnp.where(probed, dot(probe, softest) / length(solve.solution), state.least)
    longest = length(slopes) / least  # that the step can be
    is_idle = (longest * length(slopes) <= case.value_noise) & is_close(case, longest * units)
    stepped = (task == _Task.STEP) & (norm(solve.residual) <= AGREEMENT / CLEAR)
    step = jnp.where(stepped, solve.solution * length(slopes), 0)

    # The two parts of the kick are taken to be conjugate, unless their slopes say otherwise.
    kick = KICK * _reach(softest)
    part = kick * softest * jnp.where(dot(softest, slopes) > 0, -1, 1)
    rise = kick**2 * least - BEYOND_STEP * dot(slopes, 2 * part + BEYOND_STEP * step)
    agrees = jnp.abs(curvature - state.rise) <= AGREEMENT * state.rise
    mismatch = told.value - case.value - dot(move, grad + case.grad) / 2 - state.mismatch

    is_solving, kicks = task <= _Task.STEP, stepped | (probed & is_idle)
    fails = jnp.where(is_solving, ~is_firm | (case.answers >= limit * (task + 1)), ~agrees)
    following = jnp.where(is_solving & ~probed, task, task + 1)
    following = jnp.where(kicks, _Task.KICK, jnp.where(fails, _Task.FAILED, following))
    solve = select(probed, Solve(jnp.zeros_like(x), -unit(slopes), -unit(slopes)), solve)
    onward = unit(solve.direction)
    ahead = units * jnp.where(kicks, part + BEYOND_STEP * step, _reach(onward) * onward)
    case = case._replace(
        asked=x + jnp.where(is_solving, ahead, -move), step=case.step + step * units
    )
    rise, mismatch = jnp.where(kicks, rise, state.rise), jnp.where(is_solving, 0, mismatch)
    following = following.astype(jnp.int32)
    return case, _State(following, units, solve, softest, least, most, rise, mismatch)


def iterate(solve: Solve, image: Array, curvature: Array) -> Solve:
    """One step, given the Hessian's image of the unit direction, divided by its curvature."""
    before = dot(solve.residual, solve.residual)
    share = before / norm(solve.direction)
    residual = solve.residual - share * image
    return Solve(
        solve.solution + share / curvature * unit(solve.direction),
        residual,
        residual + dot(residual, residual) / before * solve.direction,
    )


def _leave(problem: Problem, case: Case, state: _State) -> Case:
    x, units = case.end.x, state.units
    passed = (state.task == _Task.PASSED) | jnp.all(units == 0)
    cramped = ~case.held & (units == 0)
    inward = jnp.where(cramped, case.lengths.difference, 0)
    if problem.bounds is not None:
        inward *= jnp.where(x - problem.bounds[0] <= problem.bounds[1] - x, 1, -1)
    rows = case.basis.rows
    if problem.size > SURVEYED_VARIABLES:
        rows = jnp.where(passed, inward, state.softest * units)[None]
    is_open = jnp.broadcast_to(~passed | jnp.any(cramped), case.basis.open.shape)
    doubt = doubt_from(problem, case, case.asked - x, state.rise, -state.mismatch)
    most = jnp.sqrt(jnp.abs(state.most) + problem.floor)
    case = case._replace(
        basis=case.basis._replace(rows=rows, open=is_open),
        scales=jnp.where(units > 0, most / units, 0),
        softness=units / jnp.where(passed & (state.least > 0), jnp.sqrt(state.least), most),
        step=jnp.where(passed, problem.clip(x + case.step) - x, 0),
        doubt=jnp.where(passed, doubt, 0),
    )
    is_last = passed | (problem.size > SURVEYED_VARIABLES)
    return noting(case, curved=is_last & (state.most > problem.floor))


STAGE = Stage(
    lambda _, case: is_finite(case),
    _enter,
    _hear,
    lambda _, __, state: state.task < _Task.PASSED,
    _leave,
)
