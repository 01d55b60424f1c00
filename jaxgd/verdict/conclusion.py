"""What an examined case amounts to: a status, an accuracy, and where a run might go on."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.problem.problem import Problem, sizes_of
from jaxgd.status import Status
from jaxgd.verdict.case import Case, gain, hum_of, is_finite
from jaxgd.verdict.rung import rest_of
from jaxgd.verdict.table import Evidence, status_of
from jaxgd.verdict.thresholds import AGREEMENT, CLEAR, CLOSE, RAN_AWAY


class Verdict(NamedTuple):
    status: Array
    value: Array
    grad_norm: Array
    accuracy: Array  # how far each variable may lie from the minimum; infinite if it ran off
    value_accuracy: Array
    degenerate: Array  # one of a continuum of minima
    singular: Array  # some direction rises more slowly than a parabola


def conclude(problem: Problem, case: Case, ending: Array, stepped: Array, bounded: Any) -> Verdict:
    end, found = case.end, case.found
    is_open = jnp.any(case.basis.open) | found.unclear | found.one_sided
    ran_away = jnp.max(jnp.abs(end.x)) > RAN_AWAY * jnp.max(sizes_of(end.origin))
    has_moved = jnp.any(end.travel > problem.eps**0.5 * jnp.abs(end.x))
    reach = jnp.where(has_moved, case.lengths.span, jnp.maximum(case.lengths.span, jnp.abs(end.x)))
    shows = (jnp.max(case.scales * reach) ** 2 > case.value_noise) | jnp.any(case.held)
    shows |= found.singular
    evidence = Evidence(
        ending,
        finite=jnp.isfinite(case.value) & jnp.all(jnp.isfinite(end.x)),
        stepped=stepped,
        enclosed=is_finite(case) & ~is_open & ~_has_kink(problem, case) & _fits_the_step(case),
        curved=found.curved & (~found.continuum | shows),
        endless=found.one_sided
        | found.ran_off
        | found.crept
        | ((found.continuum | found.singular) & (ran_away | (rank_of(case) < end.least_rank)))
        | (case.value > end.earlier + CLEAR * case.value_noise),
        lower=found.far_lower,
        sloped=found.sloped,
        ran_away=ran_away,
        bounded=jnp.asarray(bounded),
    )
    status = status_of(evidence)

    level = jnp.sqrt(rest_of(case) + case.value_noise)
    checked = CLEAR * case.lengths.difference * case.scales
    accuracy = case.softness * jnp.minimum(level, checked) + case.bracket
    accuracy += 2 * jnp.abs(case.step) + 4 * case.lengths.resolution
    depth = gain(case) + case.value - case.lowest.value
    rounding = problem.eps * jnp.sum(case.scales * jnp.abs(end.x)) * jnp.sqrt(jnp.abs(case.value))
    degenerate = found.continuum & (status == Status.CONVERGED)
    return Verdict(
        status,
        case.value,
        case.grad_norm,
        jnp.where(_ran_off(case, status), jnp.inf, jnp.nan_to_num(accuracy)),
        2 * (CLEAR * case.value_noise + rounding + depth),
        degenerate,
        found.singular | found.continuum,
    )


def has_levelled(problem: Problem, case: Case) -> Array:
    """Whether going as far again would hardly change the value, as on an asymptote."""
    further = jnp.sum(jnp.abs(case.grad * (case.end.x - case.end.origin)))
    return further < problem.eps**0.5 * jnp.abs(case.value)


def began_at_rest(case: Case) -> Array:
    """Whether only rounding moved the run, whose past then says nothing of f's scale."""
    moved, size = (jnp.max(case.scales * jnp.abs(v)) for v in (case.end.travel, case.end.x))
    change = jnp.maximum(moved**2 / CLEAR, case.value - case.lowest.value)
    return (moved > 0) & (moved < CLOSE * size) & (change <= CLEAR * case.value_noise)


def rank_of(case: Case) -> Array:
    return jnp.sum(case.basis.firm, dtype=jnp.int32) + jnp.sum(case.held, dtype=jnp.int32)


def _fits_the_step(case: Case) -> Array:
    """Whether the slope of each variable alone fits the step that the model has left to take."""
    level = (
        gain(case)
        + case.value_noise
        + jnp.sum((case.scales * case.bracket) ** 2) * case.found.singular
    )
    most = case.grad_noise + case.scales * jnp.sqrt(level) + case.value_noise / case.lengths.span
    return jnp.all(jnp.abs(case.grad) <= CLEAR * most)


def _has_kink(problem: Problem, case: Case) -> Array:
    """Whether the gradient jumps by more than noise could: by so much that values would show it."""
    shifts = jnp.minimum(case.grad_noise / case.scales / case.scales, case.lengths.span)
    noise = case.value_noise + jnp.where(case.basis.firm, 0, hum_of(problem, case))
    return jnp.any(~case.held & (case.grad_noise * shifts > CLEAR**2 * noise))


def _ran_off(case: Case, status: Array) -> Array:
    """The variables that lead the way that nothing holds."""
    end = case.end
    is_known = jnp.any(case.loose != 0) & (status == Status.FLAT)
    shares = jnp.abs(end.x - end.origin) / sizes_of(end.origin)
    shares = jnp.where(is_known, jnp.abs(case.loose) / case.lengths.span, shares)
    return (shares > AGREEMENT * jnp.max(shares)) & (is_known | (status == Status.DIVERGED))


def measured_units(case: Case) -> Array:
    """Lengths over which f changes alike, for a run that goes on."""
    span = case.lengths.span
    energies = case.scales * span
    known = (energies > 0) & (energies < jnp.inf)
    logs = jnp.log(jnp.where(known, energies, 1))
    usual = jnp.sum(logs) / jnp.maximum(jnp.sum(known, dtype=logs.dtype), 1)
    return span * jnp.where(known, jnp.minimum(jnp.exp(usual - logs), CLEAR**2), 1)
