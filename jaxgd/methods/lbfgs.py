"""Limited-memory BFGS."""

import numbers
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgd.linalg.dense import matmul
from jaxgd.methods import box, line_search
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal
from jaxgd.problem.problem import Problem

_SMALL_MEMORY = 512  # numbers; up to this, rewriting all slots beats indexing one


class _Memory(NamedTuple):
    """The pairs, each scaled to an inner product of 1, in a ring of slots."""

    steps: Array
    changes: Array
    # R⁻¹, where R[i, j] = steps[i] · changes[j] if pair i is no newer than pair j, and else 0.
    coupling: Array
    oldest: Array


class _State(NamedTuple):
    search: line_search.Search
    compliance: Array  # the diagonal matrix that the pairs correct
    memory: _Memory
    newest: tuple[Array, Array, Array]  # a step, a change, and whether they wait to be stored


class LBFGS(Method):
    """Quasi-Newton on the last `memory` steps, in memory linear in the number of variables.

    The pairs correct a diagonal matrix (Gilbert and Lemaréchal's), which learns the units.
    The two loops of the usual recursion are products here, as in Byrd, Nocedal and Schnabel.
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
        memory = _Memory(empty, empty, jnp.zeros((self.memory,) * 2, x.dtype), jnp.int32(0))
        nothing = (empty[0], empty[0], jnp.zeros((), bool))
        return _State(line_search.begin(x), (lengths / jnp.max(lengths)) ** 2, memory, nothing)

    def propose(self, problem: Problem, point: Point, state: _State) -> tuple[Proposal, _State]:
        search, compliance = state.search, state.compliance
        steps, changes, coupling, _ = memory = _remember(state.memory, *state.newest)
        held, move = box.hold(problem, point, jnp.where(search.learnt, compliance, 0))
        grad = jnp.where(held, 0, point.grad)
        alongs = matmul(coupling, matmul(steps, grad))
        r = compliance * (grad - matmul(alongs, changes))
        r += matmul(matmul(alongs - matmul(changes, r), coupling), steps)
        direction = jnp.where(held, move, -r)
        proposal = line_search.propose(problem, point, direction, compliance, search)
        return proposal, state._replace(memory=memory)

    def update(
        self, problem: Problem, point: Point, trial: Point, outcome: Outcome, state: _State
    ) -> _State:
        search, pair = line_search.update(problem, point, trial, outcome, state.search)
        step, change = (vector * (1 / jnp.sqrt(pair.inner)) for vector in (pair.step, pair.change))
        fitted = state.compliance * line_search.fit_ratio(pair, state.compliance * pair.change)
        shares = step / fitted * step
        kept = 1 - shares * (1 / jnp.sum(shares)) + change * fitted * change
        compliance = jnp.where(pair.usable, fitted / jnp.maximum(kept, problem.eps), fitted)
        # The memory is left to `propose`, whose state the engine never has to copy.
        return _State(search, compliance, state.memory, (step, change, pair.usable))


def _remember(memory: _Memory, step: Array, change: Array, usable: Array) -> _Memory:
    """The memory with a usable pair in place of its oldest."""
    count = len(memory.steps)
    slot = jnp.where(usable, memory.oldest, count)
    chosen = jnp.arange(count, dtype=slot.dtype) == slot

    def put(ring: Array, row: Array) -> Array:
        if ring.size <= _SMALL_MEMORY:
            return jnp.where(chosen[:, None], row[None], ring)
        return ring.at[slot].set(row, mode="drop")

    steps, changes = put(memory.steps, step), put(memory.changes, change)
    others = jnp.where(chosen[:, None] | chosen[None], 0, memory.coupling)
    column = jnp.where(chosen, 1, -matmul(others, matmul(steps, change)))
    coupling = jnp.where(chosen[None], column[:, None], others)
    return _Memory(steps, changes, coupling, (memory.oldest + usable) % count)
