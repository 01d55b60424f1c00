"""Conjugate directions, built one at a time from measured changes of the gradient."""

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, matmul
from jaxgd.problem.problem import Problem
from jaxgd.verdict.case import Basis, Case


def newton_step(basis: Basis, grad: Array) -> Array:
    """Along the firm directions alone."""
    return -matmul(jnp.where(basis.firm, matmul(basis.rows, grad), 0), basis.rows)


def curvature_of(basis: Basis, move: Array, change: Array) -> tuple[Array, Array]:
    """Of the part of a move that is conjugate to the firm directions; and each row's share."""
    shares = matmul(basis.rows, change)
    firm_shares = jnp.where(basis.firm, shares, 0)
    return dot(move, change) - dot(firm_shares, firm_shares), shares


def join(
    case: Case, row: Array, move: Array, change: Array, curvature: Array, shares: Array
) -> Case:
    """Make a move the firm direction of the row that `row` marks. It may mark none."""
    rows, firm, is_open, doubted = case.basis
    joins = jnp.any(row)
    shrink = jnp.where(joins, 1 / jnp.sqrt(curvature), 0)
    shares = jnp.where(joins, shares, 0)
    direction = jnp.where(joins, (move - matmul(jnp.where(firm, shares, 0), rows)) * shrink, 0)
    removed = jnp.where(is_open, shares * shrink, 0)
    rows = jnp.where(row[:, None], direction[None], rows - removed[:, None] * direction[None])
    scales = _longer(case.scales, jnp.where(joins, change * shrink, 0))
    return case._replace(basis=Basis(rows, firm | row, is_open & ~row, doubted), scales=scales)


def with_model(problem: Problem, case: Case) -> Case:
    """The step and the softness that the firm directions imply."""
    x, lengths = case.end.x, case.lengths.difference
    relative = jnp.where(case.basis.firm[:, None], case.basis.rows * (1 / lengths)[None], 0)
    return case._replace(
        step=problem.clip(x + newton_step(case.basis, case.grad)) - x,
        softness=lengths * jnp.sqrt(jnp.sum(relative**2, axis=0)),
    )


def _longer(a: Array, b: Array) -> Array:
    """The hypotenuse, to 12%, with no square to overflow."""
    a, b = jnp.abs(a), jnp.abs(b)
    return jnp.maximum(a, b) + jnp.minimum(a, b) ** 2 / (2 * jnp.maximum(a, b) + 1e-37)
