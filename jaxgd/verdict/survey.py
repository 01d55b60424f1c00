"""Curvature along a full set of conjugate directions, and a check of the model that they make.

Directions that show none, or that fail the check, stay open, and are left to the walk.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.linalg.dense import identity, length, matmul
from jaxgd.linalg.scaling import scatter
from jaxgd.problem.problem import Problem
from jaxgd.verdict.basis import curvature_of, join, with_model
from jaxgd.verdict.case import (
    Basis,
    Case,
    Stage,
    Told,
    free_part,
    is_close,
    is_cramped,
    noting,
    with_lower,
    without_far_past,
)
from jaxgd.verdict.step import doubt_from
from jaxgd.verdict.thresholds import AGREEMENT, BEYOND_STEP, CLEAR, FEW_VARIABLES, KICK, WEAK_POWER


def _wanted(problem: Problem, case: Case) -> Array | bool:
    return problem.size <= FEW_VARIABLES or jnp.any(case.basis.open)


class _Survey(NamedTuple):
    roomy: Array  # the variables that have room to be surveyed
    row: Array  # the number of the one in hand
    put_off: Array  # the curvature that is left to each row that was, as a share of its variable's


def _enter(problem: Problem, case: Case) -> tuple[Case, _Survey]:
    x, lengths = case.end.x, case.lengths.difference
    rows = identity(problem.size, x.dtype) * jnp.where(case.held, 0, lengths)[None]
    basis = Basis(rows, jnp.zeros_like(case.held), ~case.held, case.basis.doubted)
    case = case._replace(basis=basis, scales=jnp.zeros_like(x), asked=x + rows[0])
    return case, _Survey(~is_cramped(problem, x, CLEAR * lengths), jnp.int32(0), jnp.zeros_like(x))


def _hear(problem: Problem, case: Case, survey: _Survey, told: Told) -> tuple[Case, _Survey]:
    """Weak rows are put off, and then taken from the strongest down, as in a pivoted Cholesky."""
    x, row = case.end.x, jnp.arange(problem.size, dtype=jnp.int32) == survey.row
    move, change = told.x - x, free_part(problem, case, told.grad) - case.grad
    curvature, shares = curvature_of(case.basis, move, change)
    alone = jnp.sum((case.scales * move) ** 2)
    noise = CLEAR * length(move * case.grad_noise) + problem.floor
    is_firm = (curvature > noise + problem.eps**WEAK_POWER * alone) & (curvature < jnp.inf)
    may_wait = (case.answers < problem.size) & (
        (case.answers < problem.size - 1) | jnp.any(survey.put_off > 0)
    )
    coupling = jnp.max(jnp.where(case.basis.open, jnp.abs(shares), 0))
    waits = may_wait & (curvature < jnp.maximum(alone / CLEAR, AGREEMENT * coupling))
    row &= survey.roomy & case.basis.open
    case = join(case, row & is_firm & ~waits, move, change, curvature, shares)

    put_off = survey.put_off - jnp.where(
        jnp.any(row) & is_firm & ~waits, shares / curvature * shares, 0
    )
    put_off = jnp.where(row, jnp.where(waits, curvature, 0), put_off)
    strengths = jnp.where(put_off > 0, put_off / (case.scales * case.lengths.difference) ** 2, 0)
    best = jnp.where(
        jnp.max(strengths) > problem.eps**WEAK_POWER, jnp.argmax(strengths), problem.size
    )
    number = jnp.where(case.answers + 1 < problem.size, case.answers + 1, best).astype(jnp.int32)
    following = lax.dynamic_index_in_dim(case.basis.rows, number, keepdims=False)
    return case._replace(asked=x + following), _Survey(survey.roomy, number, put_off)


STAGE = Stage(
    _wanted,
    _enter,
    _hear,
    lambda problem, case, survey: (survey.row < problem.size) & (case.answers < 2 * problem.size),
    lambda problem, case, _: case,
)


class _Check(NamedTuple):
    expected: Array  # the change of the slope along each row
    misses: Array  # by how much it differed from that, on the first side
    agrees: Array
    mismatch: Array  # of the values with the gradients, between the two sides


def _own_lengths(problem: Problem, case: Case) -> Array:
    """For each row, the multiple of it that moves its variable as the survey did."""
    own = jnp.sum(case.basis.rows * identity(problem.size, case.grad.dtype), axis=1)
    return jnp.where(case.basis.firm, case.lengths.difference / jnp.abs(own), 0)


def _enter_check(problem: Problem, case: Case) -> tuple[Case, _Check]:
    """One kick along all the firm directions at once, both ways, and well past the minimum."""
    rows, firm = case.basis[:2]
    slopes = jnp.where(firm, matmul(rows, case.grad), 0)
    left, case = (
        BEYOND_STEP * jnp.abs(slopes),
        noting(case, sloped=~is_close(case, matmul(slopes, rows))),
    )
    pattern = scatter(firm.shape, rows.dtype, seed=1)
    expected = pattern * jnp.maximum(KICK * _own_lengths(problem, case), left)
    case = case._replace(asked=case.end.x + matmul(expected, rows))
    return case, _Check(expected, jnp.zeros_like(expected), firm, jnp.zeros_like(case.value))


def _hear_check(problem: Problem, case: Case, check: _Check, told: Told) -> tuple[Case, _Check]:
    move, grad = told.x - case.end.x, free_part(problem, case, told.grad)
    misses, size = (
        matmul(case.basis.rows, grad - case.grad) - check.expected,
        jnp.abs(check.expected),
    )
    # Third derivatives, of which so wide a kick meets many, cancel between the sides.
    on_average = jnp.where(case.answers == 0, 0, jnp.abs(misses - check.misses) / 2)
    agrees = (
        check.agrees
        & (on_average <= AGREEMENT * size)
        & (jnp.abs(misses) <= (1 - AGREEMENT) * size)
    )
    mismatch = told.value - case.value - jnp.sum(move * (grad + case.grad)) / 2 - check.mismatch
    case = with_lower(case, told, told.value < case.lowest.value - CLEAR * case.value_noise)
    return case._replace(asked=case.end.x - move), _Check(-check.expected, misses, agrees, mismatch)


def _leave_check(problem: Problem, case: Case, check: _Check) -> Case:
    rows, firm, is_open, _ = case.basis
    failed, kick = firm & ~check.agrees, case.asked - case.end.x
    rows *= jnp.where(failed, _own_lengths(problem, case), 1)[:, None]
    doubt = doubt_from(problem, case, kick, jnp.sum(check.expected**2), -check.mismatch)
    case = case._replace(
        basis=Basis(rows, check.agrees, is_open | failed, failed),
        doubt=jnp.where(jnp.any(failed), 0, doubt),
    )
    case = without_far_past(with_model(problem, case))
    was_too_long = jnp.any(case.lengths.span < problem.eps**0.5 * case.end.travel)
    was_too_long &= jnp.any(case.basis.open)  # a run that goes on is surveyed again
    return noting(case, curved=jnp.any(check.agrees), unclear=was_too_long)


CHECK = Stage(
    lambda problem, case: problem.size <= FEW_VARIABLES or jnp.any(case.basis.firm),
    _enter_check,
    _hear_check,
    lambda _, case, __: case.answers < 2,
    _leave_check,
)
