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
_INERTIA, _LEAST_INERTIA = 1.5, 12.0  # an entry of the diagonal changes by 5/3 at most in a step
_NOISE = 0.15  # the variance of the diagonal's logarithms where all variables are alike


class _Memory(NamedTuple):
    """The pairs, each scaled to an inner product of 1, in a ring of slots."""

    steps: Array
    changes: Array
    # R⁻¹, where R[i, j] = steps[i] · changes[j] if pair i is no newer than pair j, and else 0.
    coupling: Array
    oldest: Array


class _State(NamedTuple):
    search: line_search.Search
    diagonal: Array  # as learnt
    compliance: Array  # the same without its noise: the diagonal matrix that the pairs correct
    memory: _Memory
    newest: tuple[Array, Array, Array]  # a step, a change, and whether they wait to be stored


class LBFGS(Method):
    """Quasi-Newton on the last `memory` steps, in memory linear in the number of variables.

    The pairs correct a diagonal matrix, which learns the units.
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
        return size * (2 * self.memory + 9), 1

    def init(self, problem: Problem, x: Array) -> _State:
        empty = jnp.zeros((self.memory, problem.size), x.dtype)
        memory = _Memory(empty, empty, jnp.zeros((self.memory,) * 2, x.dtype), jnp.int32(0))
        nothing = (empty[0], empty[0], jnp.zeros((), bool))
        diagonal = jnp.ones_like(x)
        return _State(line_search.begin(problem), diagonal, diagonal, memory, nothing)

    def compliance(self, state: _State) -> Array:
        return state.compliance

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
        diagonal = state.diagonal * line_search.fit_ratio(pair, state.diagonal * pair.change)
        diagonal = jnp.where(pair.usable, _learn(diagonal, step, change), diagonal)
        diagonal = jnp.where(
            state.search.probed, diagonal, line_search.first_compliance(state.search, search)
        )
        compliance = _without_noise(diagonal)
        # The memory is left to `propose`, whose state the engine never has to copy.
        return _State(search, diagonal, compliance, state.memory, (step, change, pair.usable))


def _learn(diagonal: Array, step: Array, change: Array) -> Array:
    """Soften a variable that has more of the step than of the change, and stiffen the others.

    The diagonal of the BFGS update has the same fixed point, but needs as many steps as there are
    variables. Lagging so, it lets a factorisation run off along its symmetry of scale.
    """
    stepped, changed = step / diagonal * step, change * diagonal * change
    stepped *= 1 / jnp.mean(stepped)
    changed *= len(change)  # the diagonal was fitted to the pair, so these had a sum of 1
    inertia = _INERTIA * (stepped + changed) + _LEAST_INERTIA
    factor = (inertia + stepped) / (inertia + changed)
    # One that crosses a hump is soft for a moment only, and would stay an outlier.
    return diagonal * jnp.where(step * change > 0, factor, jnp.minimum(factor, 1))


def _without_noise(diagonal: Array) -> Array:
    """Shrink the logarithms towards their mean (James and Stein), but none of them far."""
    logs = jnp.log(jnp.maximum(diagonal, jnp.finfo(diagonal.dtype).tiny))
    spread = logs - jnp.mean(logs)
    noise = jnp.clip(spread * (_NOISE / jnp.maximum(jnp.mean(spread**2), _NOISE)), -1, 1)
    return diagonal * ((2 - noise) / (2 + noise))  # about exp(-noise)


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
