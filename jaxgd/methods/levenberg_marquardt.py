"""Levenberg–Marquardt, for sums of squares."""

from jax import Array

from jaxgd.linalg.dense import dot, matmul
from jaxgd.methods.protocol import Method, Point, require_matrix_fits
from jaxgd.methods.trust_region import DenseTrustRegion
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem, traits

MOST_JACOBIAN_ENTRIES = 2**28


class LevenbergMarquardt(DenseTrustRegion):
    """Gauss–Newton steps in a trust region with Moré's scaling, for a `SumOfSquares`."""

    is_model = True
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
        # A Jacobian made of differences is good enough for the model, but not for the gradient.
        exact = traits(problem.objective).forward
        grad = 2 * matmul(rows, residual) if exact else problem.grad(x)
        return Point(x, dot(residual, residual), grad, 2 * matmul(rows, rows.T))
