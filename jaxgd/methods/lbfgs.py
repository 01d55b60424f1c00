"""Limited-memory BFGS."""

import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgd.linalg.dense import dot
from jaxgd.methods import box, line_search
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal
from jaxgd.problem.problem import Problem
from jaxgd.trees import select


class _State(NamedTuple):
    search: line_search.Search
    compliance: Array  # the diagonal matrix that the pairs correct
    pairs: tuple[Array, Array]  # steps and changes, newest first, scaled to an inner product of 1


class LBFGS(Method):
    """Quasi-Newton on the last `memory` steps, in memory linear in the number of variables.

    The pairs correct a diagonal matrix (Gilbert and Lemaréchal's), which learns the units.
    """

    memory: int = 10

    safeguarded = True

    def __post_init__(self) -> None:
        if not isinstance(self.memory, numbers.Integral) or self.memory < 1:
            raise ValueError(f"memory must be a whole number, at least 1, not {self.memory!r}.")
        vars(self)["memory"] = int(self.memory)

    def budget(self, size: int) -> int:
        return 20_000

    def patience(self, size: int) -> int:
        return 10 + min(size, 40)

    def footprint(self, size: int) -> tuple[int, int]:
        return size * (2 * self.memory + 8), 1

    def init(self, problem: Problem, x: Array) -> _State:
        lengths = line_search.lengths(problem)
        empty = jnp.zeros((self.memory, problem.size), x.dtype)
        return _State(line_search.begin(x), (lengths / jnp.max(lengths)) ** 2, (empty, empty))

    def propose(self, problem: Problem, point: Point, state: _State) -> tuple[Proposal, _State]:
        def back(q: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            along = dot(pair[0], q)
            return q - along * pair[1], along

        def forth(r: Array, item: Any) -> tuple[Array, None]:
            (step, change), along = item
            return r + (along - dot(change, r)) * step, None

        search, compliance, pairs = state
        held, move = box.hold(problem, point, jnp.where(search.learnt, compliance, 0))
        q, alongs = lax.scan(back, jnp.where(held, 0, point.grad), pairs)
        r, _ = lax.scan(forth, compliance * q, (pairs, alongs), reverse=True)
        return line_search.propose(
            problem, point, jnp.where(held, move, -r), compliance, search
        ), state

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, state: _State
    ) -> _State:
        search, pair = line_search.update(problem, point, trial, outcome, state.search)
        step, change = (vector / jnp.sqrt(pair.inner) for vector in (pair.step, pair.change))
        fitted = state.compliance * line_search.fit_ratio(pair, state.compliance * pair.change)
        shares = step / fitted * step
        kept = jnp.maximum(1 - shares / jnp.sum(shares) + change * fitted * change, problem.eps)
        steps, changes = (
            jnp.concatenate([new[None], old[:-1]])
            for new, old in zip((step, change), state.pairs, strict=True)
        )
        learnt = select(pair.usable, (fitted / kept, (steps, changes)), state[1:])
        return _State(search, *learnt)
