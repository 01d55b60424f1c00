"""A trust region in scaled variables, and Moré and Sorensen's step within it."""

from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.linalg.dense import dot, length, norm
from jaxgd.methods import box
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal
from jaxgd.problem.problem import Problem

MUTE = 16  # times eps, of the largest effect that a variable has
_MOST_SIZES = 4.0
_OVERSHOOT = 1.3  # a step this much longer than the radius will do
_CUT_FROM = 3.0
_MOST_CORRECTIONS = 3
_MOST_FACTORISATIONS = 50


class Region(NamedTuple):
    radius: Array  # zero until the first proposal sets it
    scales: Array  # the region is norm(scales * step) <= radius
    taken: Array  # that norm for the last step
    damping: Array


def begin(x: Array) -> Region:
    zero = jnp.zeros((), x.dtype)
    return Region(zero, jnp.zeros_like(x), zero, zero)


def gradient_scales(problem: Problem, point: Point, sizes: Array) -> Array:
    """The least scales that keep a variable without curvature from running away."""
    slopes = jnp.abs(problem.projected(point.x, point.grad))
    level = jnp.abs(point.value) + dot(slopes, sizes) + problem.floor
    return jnp.minimum(jnp.sqrt(slopes * (1 / sizes)), slopes * (1 / jnp.sqrt(level)))


def bold_radius(scales: Array, sizes: Array, scaled_grad: Array) -> Array:
    """A first radius that allows the size of x, or a Newton step of each variable alone."""
    return jnp.maximum(norm(scales * sizes), norm(scaled_grad))


def resize(region: Region, outcome: Outcome) -> Region:
    taken = jnp.minimum(region.taken, _OVERSHOOT * region.radius)
    factor = jnp.where(outcome.ratio > 0.75, 3.0, jnp.where(outcome.ratio > 0.25, 1.2, 0.5))
    radius = jnp.where(outcome.accepted, factor.astype(taken.dtype), 0.25) * taken
    return region._replace(radius=jnp.maximum(radius, jnp.finfo(radius.dtype).tiny))


def within_sizes(scales: Array, radius: Array, sizes: Array) -> Array:
    """Scales by which no variable, however little effect it has, moves far beyond its own size."""
    return jnp.maximum(scales, radius * (1 / _MOST_SIZES) / sizes)


class Damped(NamedTuple):
    """The step `-(H + damping)⁻¹ grad` of a model in scaled variables."""

    step: Array
    yielding: Array  # step · (H + damping)⁻¹ step
    pivot: Array  # the least; positive if the damped matrix is, and else a hint of what it lacks


class Model(Protocol):
    """A quadratic model of f at a point."""

    least_damping: Any

    def curvatures(self) -> Array:
        """Of each variable alone."""

    def covering(self, scales: Array, sizes: Array) -> Array:
        """The scales, raised where the model needs it."""

    def is_mute(self, sizes: Array) -> Array:
        """The variables whose whole effect is rounding."""

    def first_radius(self, scales: Array, sizes: Array, scaled_grad: Array) -> Array: ...

    def gain(self, step: Array) -> Array: ...

    def damped(self, shrink: Array, apart: Array, damping: Array) -> Damped:
        """In the variables `x / shrink`, without those that are `apart`."""


class DenseTrustRegion(Method):
    """A method whose `evaluate` puts what its model needs in `extra`."""

    safeguarded = True
    memory: ClassVar[float]  # the share of the old scales that outlasts a step

    def model(self, problem: Problem, point: Point) -> Model:
        raise NotImplementedError

    def budget(self, size: int) -> int:
        return 5000

    def patience(self, size: int) -> int:
        return 2

    def footprint(self, size: int) -> tuple[int, int]:
        return 3 * size * (size + 2), size

    def init(self, problem: Problem, x: Array) -> Region:
        return begin(x)

    def compliance(self, region: Region) -> Array:
        return (jnp.min(region.scales) / region.scales) ** 2

    def propose(self, problem: Problem, point: Point, region: Region) -> tuple[Proposal, Region]:
        x, model = point.x, self.model(problem, point)
        curvatures = model.curvatures()
        sizes = jnp.maximum(jnp.abs(x), problem.length)
        scales = jnp.maximum(jnp.sqrt(jnp.abs(curvatures)), gradient_scales(problem, point, sizes))
        scales = jnp.maximum(jnp.maximum(scales, region.scales), problem.floor**0.5 * (1 / sizes))
        scales = model.covering(scales, sizes)

        held, move = box.hold(problem, point, scales**-2)
        first = model.first_radius(
            scales, sizes, jnp.where(held, move * scales, point.grad / scales)
        )
        radius = jnp.where(region.radius > 0, region.radius, first)
        shrink = 1 / within_sizes(scales, radius, sizes)  # divisions are the dearest part of a step
        mute = model.is_mute(sizes)
        known = (shrink, held | mute, jnp.where(mute, 0, move / shrink), curvatures * shrink**2)
        step, damping = _solve(problem, point, model, *known, radius, region.damping)

        taken = length(step)
        trial, decrease = box.stay_inside(problem, x, step * shrink, model.gain)
        proposal = Proposal(trial, decrease, dot(jnp.abs(curvatures) * x, x), taken < 0.9 * radius)
        return proposal, Region(radius, scales, taken, damping)

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, region: Region
    ) -> Region:
        scales = jnp.where(outcome.accepted, self.memory * region.scales, region.scales)
        return resize(region, outcome)._replace(scales=scales)


def _solve(
    problem: Problem,
    point: Point,
    model: Model,
    shrink: Array,
    held: Array,
    move: Array,
    curvatures: Array,
    radius: Array,
    last: Array,
) -> tuple[Array, Array]:
    """The scaled step, with about the least damping that fits the region. Held variables `move`.

    The damping only rises: by Newton's method on the secular equation once the matrix is
    positive definite, and geometrically until then.
    """
    bounded, least = problem.bounds is not None, model.least_damping
    slope = length(jnp.where(held, move, point.grad * shrink)) / radius

    def attempt(carry: Any) -> Any:
        _, _, damping, stuck, count = carry
        step, yielding, pivot = model.damped(shrink, held | stuck if bounded else held, damping)
        step = jnp.where(held, move / (1 + damping), step)
        yielding += dot(move, move) / (1 + damping) ** 3
        taken = length(step)
        reach = taken / radius
        positive = (pivot > 0) & jnp.isfinite(reach)
        # After a correction, the direction is good enough to be cut to length.
        is_near = (count >= _MOST_CORRECTIONS) | ((count > 0) & (reach <= _CUT_FROM))
        fits = positive & ((reach <= _OVERSHOOT) | is_near)
        secular = damping + (reach - 1) * taken * (taken / yielding)
        guess = jnp.where(last > least, last / 2, jnp.minimum(slope, 1) / 4)
        lifted = jnp.where(pivot < 0, damping + jnp.minimum(-1.5 * pivot, 1), guess)
        raised = jnp.where(
            positive, jnp.fmax(secular, 1.1 * damping), jnp.maximum(4 * damping, lifted)
        )
        done = fits
        if bounded:
            leaving = fits & box.leaves_box(problem, point.x, step) & ~held & ~stuck
            done, stuck = fits & ~jnp.any(leaving), stuck | leaving
        done |= count >= _MOST_FACTORISATIONS
        return done, step, jnp.where(fits, damping, raised), stuck, count + 1

    first = jnp.maximum(least, -1.5 * jnp.min(jnp.where(held, 0, curvatures)))
    carry = (
        jnp.zeros((), bool),
        move,
        first,
        jnp.zeros_like(held) if bounded else None,
        jnp.int32(0),
    )
    _, step, damping, _, _ = lax.while_loop(lambda carry: ~carry[0], attempt, carry)
    return step / jnp.maximum(length(step) / (_OVERSHOOT * radius), 1), damping
