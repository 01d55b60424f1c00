"""A trust region in scaled variables, and Moré and Sorensen's step within it."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.linalg.dense import diagonal, dot, factorize, identity, matmul, norm
from jaxgd.linalg.scaling import cover_couplings, scatter
from jaxgd.methods import box
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal
from jaxgd.problem.problem import Problem

_CAUTION_DECAY = 0.9
_OVERSHOOT = 1.3  # a step this much longer than the radius will do
_CUT_FROM = 3.0
_MOST_CORRECTIONS = 3
_MOST_FACTORISATIONS = 50


class Region(NamedTuple):
    radius: Array  # zero until the first proposal sets it
    scales: Array  # the region is norm(scales * step) <= radius
    taken: Array  # that norm for the last step
    damping: Array
    caution: Array | None = None  # the least damping, for a model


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


class DenseTrustRegion(Method):
    """A method whose `evaluate` puts a Hessian, or a model of one, in `extra`."""

    safeguarded = True
    is_model: ClassVar[bool]  # semidefinite, and not trusted with a long first step
    memory: ClassVar[float]  # the share of the old scales that outlasts a step

    def budget(self, size: int) -> int:
        return 5000

    def patience(self, size: int) -> int:
        return 2

    def footprint(self, size: int) -> tuple[int, int]:
        return 3 * size * (size + 2), size

    def init(self, problem: Problem, x: Array) -> Region:
        if not self.is_model:
            return begin(x)
        # JᵀJ squares the condition, so its weakest directions are noisy. Few runs need them.
        return begin(x)._replace(caution=jnp.full((), problem.eps**0.75, x.dtype))

    def propose(self, problem: Problem, point: Point, region: Region) -> tuple[Proposal, Region]:
        x = point.x
        hessian = jnp.where(jnp.isfinite(point.extra), point.extra, 0)
        curvatures = jnp.abs(diagonal(hessian))
        sizes = jnp.maximum(jnp.abs(x), problem.length)
        scales = jnp.maximum(jnp.sqrt(curvatures), gradient_scales(problem, point, sizes))
        scales = jnp.maximum(jnp.maximum(scales, region.scales), problem.floor**0.5 * (1 / sizes))
        if not self.is_model:
            scales = cover_couplings(scales, hessian, sizes)

        held, move = box.hold(problem, point, scales**-2)
        shrink = 1 / scales  # divisions are the dearest part of a small step
        grad = jnp.where(held, -move * scales, point.grad * shrink)
        first = norm(scales * sizes) if self.is_model else bold_radius(scales, sizes, grad)
        radius = jnp.where(region.radius > 0, region.radius, first)
        scaled = hessian * shrink[:, None] * shrink[None]
        unit_step, damping = _solve(problem, x, scaled, grad / radius, held, region)

        def gain(step: Array) -> Array:
            return -dot(step, point.grad + matmul(hessian, step) / 2)

        length = norm(unit_step)
        trial, decrease = box.stay_inside(problem, x, unit_step * radius * shrink, gain)
        proposal = Proposal(trial, decrease, dot(curvatures * x, x), length < 0.9)
        return proposal, Region(radius, scales, length * radius, damping, region.caution)

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, region: Region
    ) -> Region:
        scales = jnp.where(outcome.accepted, self.memory * region.scales, region.scales)
        caution = None if region.caution is None else _CAUTION_DECAY * region.caution
        return resize(region, outcome)._replace(scales=scales, caution=caution)


def _solve(
    problem: Problem, x: Array, hessian: Array, grad: Array, held: Array, region: Region
) -> tuple[Array, Array]:
    """The step `-(H + damping)⁻¹ grad`, with about the least damping that fits the unit ball.

    The damping only rises: by Newton's method on the secular equation once the matrix is
    positive definite, and geometrically until then.
    """
    eye = identity(problem.size, x.dtype)
    bounded, last = problem.bounds is not None, region.damping
    # A trace of every direction, or an exact symmetry would hide negative curvature for ever.
    tilted = grad + jnp.where(held, 0, problem.eps**0.5 * norm(grad) * scatter(x.shape, x.dtype))

    def attempt(carry: Any) -> Any:
        _, _, damping, stuck, count = carry
        matrix, side = hessian, jnp.where(damping > least, tilted, grad)
        if bounded:
            apart = held | stuck
            matrix = jnp.where(apart[:, None] | apart[None], eye, matrix)
            side = jnp.where(stuck, 0, side)
        solve, pivot = factorize(matrix + damping * eye)
        step = -solve(side)
        length = norm(step)
        positive = (pivot > 0) & jnp.isfinite(length)
        # After a correction, the direction is good enough to be cut to length.
        fits = positive & (
            (length <= _OVERSHOOT)
            | (count >= _MOST_CORRECTIONS)
            | ((count > 0) & (length <= _CUT_FROM))
        )
        secular = damping + (length - 1) * length**2 / dot(step, solve(step))
        guess = jnp.where(last > least, last / 2, jnp.minimum(norm(grad), 1) / 4)
        lifted = jnp.where(pivot < 0, damping + jnp.minimum(-1.5 * pivot, 1), guess)
        raised = jnp.where(
            positive, jnp.fmax(secular, 1.1 * damping), jnp.maximum(4 * damping, lifted)
        )
        done = fits
        if bounded:
            leaving = fits & box.leaves_box(problem, x, step) & ~held & ~stuck
            done, stuck = fits & ~jnp.any(leaving), stuck | leaving
        done |= count >= _MOST_FACTORISATIONS
        return done, step, jnp.where(fits, damping, raised), stuck, count + 1

    least = 2 * float(jnp.finfo(x.dtype).eps)
    first = jnp.maximum(least, -1.5 * jnp.min(jnp.where(held, 0, diagonal(hessian))))
    if region.caution is not None:
        first, tilted = jnp.maximum(least, region.caution), grad
    stuck = jnp.zeros_like(held) if bounded else None
    carry = (jnp.zeros((), bool), grad, first, stuck, jnp.int32(0))
    _, step, damping, _, _ = lax.while_loop(lambda carry: ~carry[0], attempt, carry)
    return step / jnp.maximum(norm(step) / _OVERSHOOT, 1), damping
