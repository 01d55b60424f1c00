"""What the verdict knows about the point where a run ended."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine.stopping import resolution, value_noise
from jaxgd.engine.task import Phase, Record, Task, sizes_of
from jaxgd.linalg.dense import DENSE_LIMIT, diagonal, dot, matmul, norm
from jaxgd.linalg.scaling import cover_couplings, equilibrate, row_norms, scatter
from jaxgd.problem.problem import Problem
from jaxgd.status import Status
from jaxgd.trees import only_if

CLOSE = 1e-3  # of each variable's size or distance travelled
_RUN_OFF = 1000  # times the size of the start
_RAN_AWAY = 1e8
_AUDIBLE = 1000  # times the noise of the value
_RESTARTS = 2
_ESCAPES = 50


class Site(NamedTuple):
    """An end in scaled variables, `scales * x`, whose unit is the square root of f's."""

    problem: Problem
    record: Record  # with its value and grad_norm filled in
    free: Array  # not pressed firmly against a bound
    scales: Array
    grad: Array  # scaled, and zero where the gradient presses against a bound
    hessian: Array | Callable[[Array], Array]  # scaled; a matrix, or its product when large
    resolved: Array  # the least change of each variable that counts
    spans: Array  # each variable's size, never zero
    noise: Array  # of the value
    extent: Array  # the norm of the scaled spans
    grad_noise: Array  # scaled, for each variable

    def extent_of(self, sizes: Array) -> Array:
        return norm(jnp.where(self.free, self.scales * sizes, 0))

    def accuracy(self, scaled_spread: Array) -> Array:
        """How far each variable may lie from the minimum, which is close by if it is claimed."""
        return 4 * self.resolved + jnp.minimum(
            scaled_spread / self.scales, 10 * CLOSE * self.spans + self.grad_noise / self.scales
        )

    def run_off(self, growth: float = _RUN_OFF) -> Array:
        """The variables that have grown so much that a valley is more likely endless than level."""
        return jnp.abs(self.record.x) > growth * jnp.max(sizes_of(self.record.origin))

    def is_close(self, scaled_step: Array) -> Array:
        """Whether a remaining step is small enough to say that the minimum is here."""
        x, reach = self.record.x, self.record.reach
        step = self.problem.clip(x + scaled_step / self.scales) - x
        sizes = jnp.maximum(reach, jnp.abs(x - self.record.origin))
        return jnp.all(jnp.abs(step) <= CLOSE * sizes + self.grad_noise / self.scales)

    def is_polished(self, gain: Array) -> Array:
        """Whether the value that a Newton step would gain is not worth another descent."""
        # A run that takes both x and the value to zero has only its past to give it a scale.
        vanishes = jnp.abs(self.record.value) <= 2 * gain
        extent = jnp.where(vanishes, self.extent, self.extent_of(self.record.x))
        return gain <= _AUDIBLE * self.noise + self.problem.eps**1.25 * extent**2


def survey(task: Task, record: Record) -> Site:
    record = record._replace(reach=_relevant_reach(task.problem(record.reach), record))
    problem = task.problem(record.reach)
    x = problem.confine(record.x, record.x)
    dense = problem.size <= DENSE_LIMIT
    value, grad, *matrix = (problem.value_grad_hessian if dense else problem.value_and_grad)(x)
    value = jnp.where(jnp.any(jnp.isnan(record.x)), jnp.nan, value)
    spans = problem.length
    resolved = resolution(problem, x, spans)
    free = jnp.ones(x.shape, bool)
    if problem.bounds is not None:  # a slope of rounding size says nothing about the inside
        faint = jnp.abs(grad) * spans <= 64 * problem.eps * jnp.abs(value)
        free = ~problem.pressed(x, grad) | (faint & (problem.bounds[0] < problem.bounds[1]))
    grad = problem.projected(x, grad)
    noise = value_noise(problem, value, grad, resolved)
    without_curvature = jnp.sqrt(jnp.abs(grad) * spans + noise) / spans

    hessian: Any
    if dense:
        usable = jnp.isfinite(matrix[0])
        if problem.bounds is not None:
            usable &= free[:, None] & free[None]
        hessian = jnp.where(usable, matrix[0], 0)
        scales = jnp.sqrt(jnp.abs(diagonal(hessian)))
        scales = cover_couplings(jnp.where(scales > 0, scales, without_curvature), hessian, spans)
        hessian = hessian * (1 / scales)[:, None] * (1 / scales)[None]
    else:
        scales, hessian = _scaled_product(problem, x, free, spans, without_curvature)

    record = record._replace(value=value, grad_norm=jnp.max(jnp.abs(grad)))
    weights = jnp.where(free, scales, 0)
    noise += dot(weights * resolved, weights * resolved)
    extent, grad_noise = norm(weights * spans), _grad_noise(problem, value, noise, hessian, weights)
    return Site(
        problem,
        record,
        free,
        scales,
        grad / scales,
        hessian,
        resolved,
        spans,
        noise,
        extent,
        grad_noise,
    )


def _relevant_reach(problem: Problem, record: Record) -> Array:
    """The reach, without the past of variables that have shrunk a long way, but not to zero.

    Judged by its old size, the amplitude of an exponential would seem settled when it is not.
    """
    x, eps = problem.confine(record.x, record.x), problem.eps
    shrunk = (jnp.abs(x) < eps**0.4 * record.reach) & (x != 0)

    def still_matter() -> Array:
        jittered = x * (1 + 4 * eps * scatter(x.shape, x.dtype))
        points = jnp.stack([x, jittered, jnp.where(shrunk, 0, x), jnp.where(shrunk, 2 * x, x)])
        values = lax.map(lambda point: problem.value(problem.confine(point, x)), points)
        noise = jnp.abs(values[1] - values[0]) + eps * jnp.abs(values[0]) + problem.floor
        return ~jnp.any(values[2:] - values[0] <= _AUDIBLE * noise)

    matter = only_if(jnp.any(shrunk), still_matter, jnp.zeros((), bool))
    return jnp.where(shrunk & matter, jnp.abs(x) / eps**0.2, record.reach)


def _grad_noise(problem: Problem, value: Array, noise: Array, hessian: Any, scales: Array) -> Array:
    """What rounding x does to each slope. An offset in f, or an unrelated variable, adds none."""
    eps, spans = problem.eps, problem.length
    sizes = scales * spans
    if isinstance(hessian, Array):
        coupled = matmul(jnp.abs(hessian), sizes)
    else:
        coupled = jnp.abs(hessian(sizes * scatter(sizes.shape, sizes.dtype)))
    # A variable that only ever held rounding errors has no size of its own to judge by.
    extent, level = norm(sizes), jnp.sqrt(jnp.abs(value))
    negligible = (spans < 1e3 * eps * jnp.max(spans)) & (sizes < 1e3 * eps * extent)
    # After a far start the spans overstate the rounding. No slope is noise if values can show it.
    own = jnp.minimum(jnp.maximum(coupled, sizes), jnp.sqrt(_AUDIBLE * noise) / (8 * eps))
    own = jnp.where(negligible, extent, own)
    return 8 * eps * jnp.where(extent < 64 * eps * level, level, own)


def _scaled_product(
    problem: Problem, x: Array, free: Array, spans: Array, without_curvature: Array
) -> tuple[Array, Callable[[Array], Array]]:
    times = problem.hessian_product(x)

    def product(v: Array) -> Array:
        image = times(jnp.where(free, v, 0))
        return jnp.where(free & jnp.isfinite(image), image, 0)

    scales = equilibrate(product, jnp.ones_like(x) / jnp.max(spans))
    scales = jnp.where(row_norms(product, scales) > 0, scales, without_curvature)
    return scales, lambda v: product(v / scales) / scales


def is_broken(record: Record) -> Array:
    """Whether there is nothing to examine."""
    finite = jnp.isfinite(record.value) & jnp.isfinite(record.grad_norm)
    return ~finite | (record.status == Status.DIVERGED)


def may_escape(task: Task, record: Record) -> Array:
    """Whether the run may go on from a lower point."""
    has_budget = (record.steps < task.max_steps) & (record.rounds < _ESCAPES)
    return has_budget & task.method.safeguarded


def may_restart(task: Task, record: Record) -> Array:
    """Whether the run may try again from where it gave up."""
    gave_up = (record.status != Status.STOPPED) & (record.rounds < _RESTARTS)
    return may_escape(task, record) & gave_up


def failure(record: Record) -> Array:
    """The status of an end at which no minimum was found."""
    start = jnp.maximum(jnp.max(jnp.abs(record.origin)), 1)
    ran_away = (jnp.max(jnp.abs(record.x)) > _RAN_AWAY * start) & (record.status != Status.STOPPED)
    finite = jnp.isfinite(record.value) | (record.status == Status.DIVERGED)
    status = jnp.where(finite, record.status, jnp.int32(Status.NON_FINITE))
    return jnp.where(ran_away, jnp.int32(Status.DIVERGED), status)


def going_on(task: Task) -> Phase:
    return Phase.DESCEND if task.rescue is None else Phase.RESCUE
