"""No step may be left to take. One that would matter is tried, and then shorter ones."""

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot
from jaxgd.problem.problem import Problem
from jaxgd.verdict.case import (
    Case,
    Stage,
    Told,
    free_part,
    gain,
    is_close,
    is_finite,
    noting,
    with_lower,
)
from jaxgd.verdict.thresholds import AGREEMENT, CLEAR, FINE_GROWTH, MOST_REFUSALS


def doubt_from(problem: Problem, case: Case, kick: Array, rise: Array, mismatch: Array) -> Array:
    """Where the minimum lies by the values, if they tilt along a kick and the gradients do not.

    Args:
        rise: twice what the model predicts for the kick.
        mismatch: what the gradients leave unexplained at the kick, less that on the other side.
    """
    move = -mismatch / (2 * rise) * kick
    matters = (jnp.abs(mismatch) > CLEAR * case.value_noise + AGREEMENT * rise) & jnp.all(
        jnp.isfinite(move)
    )
    return jnp.where(matters & ~is_close(case, move), move, 0)


def _wanted(problem: Problem, case: Case) -> Array:
    least = jnp.maximum(case.lengths.resolution, 4 * problem.eps**2 * case.lengths.span)
    sizes = jnp.minimum(least / problem.eps, case.lengths.span)
    is_tiny = jnp.all(jnp.abs(case.step) <= 2 * (least + problem.precision * sizes))
    is_idle = (gain(case) <= CLEAR * case.value_noise) & is_close(case, case.step)
    matters = ~(is_tiny | is_idle) | jnp.any(case.doubt != 0)
    return matters & is_finite(case) & ~case.found.far_lower


def _enter(problem: Problem, case: Case) -> tuple[Case, None]:
    return case._replace(asked=case.end.x + case.step + case.doubt), None


def _hear(problem: Problem, case: Case, _: None, told: Told) -> tuple[Case, None]:
    move, rise = told.x - case.end.x, told.value - case.lowest.value
    before, after = dot(move, case.grad), dot(move, free_part(problem, case, told.grad))
    # Where values are too coarse to tell, a slope that has clearly eased does.
    eased = (jnp.abs(after) < -before / 2) & (-before > dot(jnp.abs(move), case.grad_noise))
    is_lower = (rise < -case.value_noise) | (eased & (rise <= case.value_noise))
    case = with_lower(case, told, is_lower & jnp.isfinite(after))
    return case._replace(asked=case.end.x + move / FINE_GROWTH), None


def _goes_on(problem: Problem, case: Case, _: None) -> Array:
    is_visible = -dot(case.asked - case.end.x, case.grad) > case.value_noise
    is_visible |= jnp.any(case.doubt != 0)
    return (case.answers == 0) | (is_visible & (case.answers < MOST_REFUSALS) & ~case.found.lower)


def _leave(problem: Problem, case: Case, _: None) -> Case:
    """If a long step should clearly have gained, and did not, the gradient is wrong."""
    is_plain = (gain(case) > CLEAR**2 * case.value_noise) & ~is_close(case, case.step)
    return noting(case, unclear=is_plain & ~case.found.far_lower)


STAGE = Stage(_wanted, _enter, _hear, _goes_on, _leave)
