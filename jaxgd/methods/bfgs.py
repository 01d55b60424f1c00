"""BFGS on the inverse Hessian."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.linalg.dense import diagonal, dot, identity, matmul
from jaxgd.methods import box, line_search
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal, require_matrix_fits
from jaxgd.problem.layout import Layout
from jaxgd.problem.objective import Objective
from jaxgd.problem.problem import Problem


class _Change(NamedTuple):
    """H becomes scale * H + step wᵀ + w stepᵀ + diag(first), which an unusable pair makes H."""

    scale: Array
    step: Array
    w: Array
    first: Array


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
        nothing = _Change(jnp.ones((), x.dtype), *[jnp.zeros_like(x)] * 3)
        return line_search.begin(problem), jnp.zeros((problem.size,) * 2, x.dtype), nothing

    def compliance(self, state: Any) -> Array:
        return diagonal(state[1])

    def propose(self, problem: Problem, point: Point, state: Any) -> tuple[Proposal, Any]:
        search, inverse, (scale, step, w, first) = state
        inverse = scale * inverse + step[:, None] * w[None] + w[:, None] * step[None]
        inverse += identity(problem.size, inverse.dtype) * first[None]
        held = problem.pressed(point.x, point.grad)

        def downhill(inverse: Array, held: Array) -> Array:
            grad = jnp.where(held, 0, point.grad)
            return jnp.where(held, 0, -matmul(grad, inverse))

        def detach_another(carry: Any) -> Any:
            count, inverse, held, _ = carry
            inverse = _detach(problem, inverse, held)
            direction = downhill(inverse, held)
            held |= box.leaves_box(problem, point.x, direction)
            return count + 1, inverse, held, jnp.where(held, 0, direction)

        direction = downhill(inverse, held)
        if problem.bounds is not None:  # two variables at most for each tick
            on_bound = jnp.any(held | box.leaves_box(problem, point.x, direction))
            carry = (jnp.int32(0), inverse, held, direction)
            _, inverse, _, direction = lax.while_loop(
                lambda c: on_bound & (c[0] < 2), detach_another, carry
            )
        proposal = line_search.propose(problem, point, direction, diagonal(inverse), search)
        return proposal, (search, inverse, state[2])

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, state: Any
    ) -> Any:
        before, inverse, _ = state
        search, pair = line_search.update(problem, point, trial, outcome, before)
        image = matmul(pair.change, inverse)
        fit = line_search.fit_ratio(pair, image)
        scale = jnp.where(before.learnt, jnp.maximum(fit, 1), fit)
        weight = (1 + scale * dot(pair.change, image) / pair.inner) / 2
        w = (weight * pair.step - scale * image) * (1 / pair.inner)
        # The matrix is left to `propose`, whose state the engine never has to copy.
        return (
            search,
            inverse,
            _Change(scale, pair.step, w, line_search.first_compliance(before, search)),
        )


def _detach(problem: Problem, inverse: Array, held: Array) -> Array:
    """Cut one held variable loose, so that the rest is the inverse of the others' Hessian.

    That is a Schur complement. Merely leaving out its row would overstate every step.
    """
    scales = jnp.sqrt(diagonal(inverse))
    eye = identity(len(held), inverse.dtype)
    weights = jnp.where(held, 0, 1 / scales)
    coupling = jnp.max(jnp.abs(inverse) * weights[:, None], axis=0)
    coupling = jnp.where(held, coupling / scales, 0)
    chosen = (jnp.arange(len(held)) == jnp.argmax(coupling)) & (coupling > 0)
    column = matmul(jnp.where(chosen, 1 / scales, 0), inverse)
    # A trace is left, since the complement of a strong coupling is mostly rounding.
    shrunk = inverse - (1 - 64 * jnp.finfo(inverse.dtype).eps) * column[:, None] * column[None]
    return jnp.where(chosen[:, None] | chosen[None], inverse * eye, shrunk)
