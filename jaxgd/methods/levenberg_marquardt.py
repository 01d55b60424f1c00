"""Levenberg–Marquardt, for sums of squares."""

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import dot, identity, length, matmul, norm
from jaxgd.linalg.orthogonal import orthogonalise
from jaxgd.methods.protocol import Method, Point, require_matrix_fits
from jaxgd.methods.trust_region import MUTE, Damped, DenseTrustRegion, Model
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem, traits

MOST_JACOBIAN_ENTRIES = 2**28
_FIRST_BOLDNESS = 4.0  # times the residual


class _Linear:
    """The residual as linear in x, in the coordinates of an orthogonal factor of its Jacobian.

    JᵀJ is never formed, since that would square the condition number.
    """

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.point = problem, point
        factor, self.missed = point.extra  # of the gradient, by a Jacobian made of differences
        self.rows, self.residual = factor[:-1], factor[-1]
        # A direction with no effect has a slope of rounding size, which must not carry it far.
        rounding = MUTE * float(jnp.finfo(point.x.dtype).eps)
        reach = length(jnp.sqrt(self.curvatures()) * jnp.maximum(jnp.abs(point.x), problem.length))
        self.least_damping = rounding * (rounding + jnp.fmin(jnp.sqrt(point.value) / reach, 1))

    def curvatures(self) -> Array:
        return jnp.sum(self.rows**2, axis=1)

    def covering(self, scales: Array, sizes: Array) -> Array:
        return scales

    def is_mute(self, sizes: Array) -> Array:
        norms = jnp.sqrt(self.curvatures())
        return norms * sizes <= MUTE * self.problem.eps * jnp.max(norms * jnp.abs(self.point.x))

    def first_radius(self, scales: Array, sizes: Array, scaled_grad: Array) -> Array:
        return jnp.minimum(norm(scales * sizes), _FIRST_BOLDNESS * jnp.sqrt(self.point.value))

    def gain(self, step: Array) -> Array:
        image = matmul(step, self.rows)
        gain = -dot(image, self.residual + image / 2)
        return gain if self.missed is None else gain - dot(step, self.missed)

    def damped(self, shrink: Array, apart: Array, damping: Array) -> Damped:
        """Least squares again, with a row of damping for each variable."""
        size, root, shrink = len(shrink), jnp.sqrt(damping), jnp.where(apart, 0, shrink)
        rows = jnp.concatenate([self.rows * shrink[:, None], root * identity(size, root.dtype)], 1)
        last = jnp.pad(self.residual, (0, size))
        basis = orthogonalise(jnp.concatenate([rows, last[None]]), 0)[0][:, size:] * (1 / root)
        step, inverse_root = basis[-1], basis[:-1]
        if self.missed is not None:
            step -= matmul(matmul(inverse_root, self.missed * shrink), inverse_root)
        return Damped(step, length(matmul(inverse_root, step)) ** 2, jnp.ones_like(root))


class LevenbergMarquardt(DenseTrustRegion):
    """Gauss–Newton steps in a trust region with Moré's scaling, for a `SumOfSquares`."""

    memory = 1.0

    def budget(self, size: int) -> int:
        return 2000

    def prepare(self, objective: Objective, layout: Layout) -> Method:
        if not objective.is_squares:
            raise TypeError(
                "LevenbergMarquardt needs the residuals. Pass jaxgd.SumOfSquares(residual) as "
                "the objective."
            )
        if objective.sign < 0:
            raise ValueError("LevenbergMarquardt cannot maximise. Leave method=None.")
        require_matrix_fits(self, layout.size, "LBFGS or NewtonCG")
        if objective.output_size * layout.size > MOST_JACOBIAN_ENTRIES:
            raise ValueError(
                f"The Jacobian would be {objective.output_size:,} × {layout.size:,}, and the limit "
                f"is {MOST_JACOBIAN_ENTRIES:,} entries. Use LBFGS or NewtonCG."
            )
        return self

    def evaluate(self, problem: Problem, x: Array) -> Point:
        residual, rows = problem.residual_and_jacobian(x)
        grad, missed = 2 * matmul(rows, residual), None
        if not traits(problem.objective).forward:  # differences will do for the model alone
            missed = (exact := problem.grad(x)) - grad
            grad = exact
        whole = jnp.concatenate([jnp.where(jnp.isfinite(rows), rows, 0), residual[None]])
        factor = 2**0.5 * orthogonalise(whole, problem.precision)[1]
        return Point(x, dot(residual, residual), grad, (factor, missed))

    def model(self, problem: Problem, point: Point) -> Model:
        return _Linear(problem, point)
