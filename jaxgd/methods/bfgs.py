"""BFGS on the inverse Hessian."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import diagonal, dot, identity, matmul
from jaxgd.methods import box, line_search
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal, require_matrix_fits
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem


class BFGS(Method):
    """Quasi-Newton with a dense inverse Hessian and a backtracking line search.

    The matrix is scaled up whenever it proves too small (Oren and Luenberger's factor, as
    restricted by Al-Baali), which BFGS alone is slow to correct after a steep start.
    """

    safeguarded = True

    def budget(self, size: int) -> int:
        return 1000 + 50 * size

    def patience(self, size: int) -> int:
        return 5 + size // 2

    def footprint(self, size: int) -> tuple[int, int]:
        return size * (size + 8), 1

    def prepare(self, objective: Objective, layout: Layout) -> Method:
        require_matrix_fits(self, layout.size, "LBFGS")
        return self

    def init(self, problem: Problem, x: Array) -> Any:
        lengths = line_search.lengths(problem)
        shape = (lengths / jnp.max(lengths)) ** 2
        return line_search.begin(x), identity(problem.size, x.dtype) * shape[None]

    def propose(self, problem: Problem, point: Point, state: Any) -> tuple[Proposal, Any]:
        search, inverse = state
        compliance = diagonal(inverse)
        held, move = box.hold(problem, point, jnp.where(search.learnt, compliance, 0))
        direction = jnp.where(held, move, -matmul(inverse, jnp.where(held, 0, point.grad)))
        return line_search.propose(problem, point, direction, compliance, search), state

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, state: Any
    ) -> Any:
        before, inverse = state
        search, pair = line_search.update(problem, point, trial, outcome, before)
        image = matmul(inverse, pair.change)
        fit = line_search.fit_ratio(pair, image)
        scale = jnp.where(before.learnt, jnp.maximum(fit, 1), fit)
        # The rank-two update is s wᵀ + w sᵀ, and zero for a pair that is not usable.
        weight = (1 + scale * dot(pair.change, image) / pair.inner) / 2
        w = (weight * pair.step - scale * image) / pair.inner
        return search, scale * inverse + (
            pair.step[:, None] * w[None] + w[:, None] * pair.step[None]
        )
