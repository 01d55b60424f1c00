"""Newton's method on the dense Hessian, by the textbook rule or safeguarded."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import identity
from jaxgd.methods.protocol import Method, Point, Proposal, checked_number, require_matrix_fits
from jaxgd.methods.trust_region import DenseTrustRegion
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


class _Safeguarded(DenseTrustRegion):
    name = "Newton"
    is_model = False
    memory = 0.7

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
