"""Newton's method on the dense Hessian, by the textbook rule or safeguarded."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import diagonal, dot, factorize, identity, length, matmul
from jaxgd.linalg.scaling import cover_couplings, scatter
from jaxgd.methods.protocol import Method, Point, Proposal, checked_number, require_matrix_fits
from jaxgd.methods.trust_region import MUTE, Damped, DenseTrustRegion, Model, bold_radius
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem


class Newton(Method):
    """Newton's method.

    With a number as `learning_rate`, exactly `x -= rate * solve(hessian, grad)`, which is drawn
    to saddles and maxima too. With None it keeps a trust region, and only goes downhill.
    """

    learning_rate: Any = None

    def __post_init__(self) -> None:
        if self.learning_rate is not None:
            vars(self)["learning_rate"] = checked_number(self.learning_rate, "learning_rate")

    @property
    def safeguarded(self) -> bool:
        return self.learning_rate is None

    def prepare(self, objective: Objective, layout: Layout) -> Method:
        require_matrix_fits(self, layout.size, "NewtonCG, which never forms it")
        return _Safeguarded() if self.safeguarded else _Textbook(self.learning_rate)


class _Quadratic:
    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.point = problem, point
        self.hessian = jnp.where(jnp.isfinite(point.extra), point.extra, 0)
        self.least_damping = 2 * float(jnp.finfo(point.x.dtype).eps)

    def curvatures(self) -> Array:
        return diagonal(self.hessian)

    def covering(self, scales: Array, sizes: Array) -> Array:
        return cover_couplings(scales, self.hessian, sizes)

    def is_mute(self, sizes: Array) -> Array:
        effects = (jnp.abs(self.point.grad) + matmul(jnp.abs(self.hessian), sizes)) * sizes
        level = jnp.minimum(jnp.max(effects), jnp.abs(self.point.value))
        return effects <= MUTE * self.problem.eps * level

    def first_radius(self, scales: Array, sizes: Array, scaled_grad: Array) -> Array:
        return bold_radius(scales, sizes, scaled_grad)

    def gain(self, step: Array) -> Array:
        return -dot(step, self.point.grad + matmul(self.hessian, step) / 2)

    def damped(self, shrink: Array, apart: Array, damping: Array) -> Damped:
        eye, shrink = identity(len(shrink), shrink.dtype), jnp.where(apart, 0, shrink)
        matrix = self.hessian * shrink[:, None] * shrink[None] + eye * (damping + apart)[None]
        grad = jnp.where(apart, 0, self.point.grad) * shrink
        # A trace of every direction, or an exact symmetry would hide negative curvature for ever.
        tilt = self.problem.eps**0.5 * length(grad) * scatter(grad.shape, grad.dtype)
        solve, pivot = factorize(matrix)
        step = -solve(grad + jnp.where(apart | (damping <= self.least_damping), 0, tilt))
        return Damped(step, dot(step, solve(step)), pivot)


class _Safeguarded(DenseTrustRegion):
    name = "Newton"
    memory = 0.7

    def model(self, problem: Problem, point: Point) -> Model:
        return _Quadratic(problem, point)

    def evaluate(self, problem: Problem, x: Array) -> Point:
        return Point(x, *problem.value_grad_hessian(x))


class _Textbook(Method):
    rate: Any

    name = "Newton"
    evaluate = _Safeguarded.evaluate  # type: ignore[assignment]
    footprint = _Safeguarded.footprint  # type: ignore[assignment]

    def patience(self, size: int) -> int:
        return 1

    def propose(self, problem: Problem, point: Point, state: Any) -> tuple[Proposal, Any]:
        pressed = problem.pressed(point.x, point.grad)
        eye = identity(problem.size, point.x.dtype)
        hessian = jnp.where(pressed[:, None] | pressed[None], eye, point.extra)
        step = jnp.linalg.solve(hessian, jnp.where(pressed, 0, point.grad))
        return Proposal(point.x - jnp.asarray(self.rate).astype(step.dtype) * step), state
