"""Knowing a sweep again, in a way that survives an upgrade of JAX.

Starts, options and data are hashed, the arrays that the objective closes over too. The objective,
and any function inside the method, is known by what it computes, compared to rounding: at a few
starts, and at every stored end.
"""

import hashlib
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgd.compiling import bounded_jit
from jaxgd.engine.grid import Grid, pick, tables_of
from jaxgd.engine.task import Job, Task
from jaxgd.linalg.scaling import scatter
from jaxgd.methods.protocol import Point
from jaxgd.problem.each import STARTS, Varying, axes_of, spread, values_of
from jaxgd.problem.jaxprs import equations
from jaxgd.problem.problem import is_coarse
from jaxgd.problem.tracing import Traced
from jaxgd.trees import PyTree, as_numpy, is_dynamic, usual_promotion

_WITNESSES = 8
_GRADIENT_ENTRIES = 64  # stored for each witness
_REHEARSED_STEPS = 4096
_ROWS_AT_ONCE = 2**16
_ENDS_AT_ONCE = 2**14


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class Identity:
    def __init__(
        self,
        job: Job,
        grid: Grid,
        starts: Varying,
        arrays: list[Any],
        data: PyTree,
        options: dict[str, PyTree],
    ) -> None:
        self.job, self.grid, self.starts, self.arrays = job, grid, starts, arrays
        self.dtype = jax.dtypes.canonicalize_dtype(starts.values.dtype)
        shared = [leaf for leaf in jax.tree.leaves(spread(data)) if STARTS not in axes_of(leaf)]
        self.hashes = {"data": _hash_tree(shared)} | {
            f"options ({name})": _hash_tree(option) for name, option in options.items()
        }
        self.hashes["starts"] = digest([grid.shape[:-1], starts.values.shape[-1], self.dtype.name])
        self.closed_over = _hash_closure(job.task(arrays).objective.function)

    def describe(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        """The manifest's content. What a stored one says of the objective is kept."""
        count = self.grid.shape[-1]
        starts = (
            stored["starts"] if stored and stored["count"] == count else self._hash_starts(count)
        )
        if stored is None:
            rows = np.linspace(0, self.grid.size - 1, _WITNESSES).astype(int).tolist()
            stored = {"hashes": self.hashes, "rows": rows, "evidence": self._evidence(rows)}
            stored["closed over"] = sorted(self.closed_over)
            stored["key"] = digest([stored, starts])
        kept = {name: stored[name] for name in stored if name not in ("format", "checksum")}
        return kept | {"count": count, "starts": starts}

    def difference(self, stored: dict[str, Any]) -> str | None:
        """How the stored sweep differs from this one, if it does. More starts may be appended."""
        for name in self.hashes | stored["hashes"]:
            if stored["hashes"].get(name) != self.hashes.get(name):
                return f"other {name}"
        # A tidier f, or another JAX, may close over an array more or less. Other data replaces one.
        before = set(stored.get("closed over", ()))
        if before - self.closed_over and self.closed_over - before:
            return "other data (an array that the objective closes over)"
        if stored["count"] > self.grid.shape[-1]:
            return f"more starts ({stored['count']:,})"
        if stored["starts"] != self._hash_starts(stored["count"]):
            return "other starts"
        evidence, eps = self._evidence(stored["rows"]), self.job.outline.objective.eps
        for name, reason in (
            ("objective", "another objective"),
            ("method", "other options (method)"),
        ):
            now, then = np.array(evidence[name], float), np.array(stored["evidence"][name], float)
            if now.shape != then.shape or not _agree(now, then, eps):
                return reason
        return None

    def difference_at(self, x: Any, value: Any, accuracy: Any, among: np.ndarray) -> str | None:
        """Whether the objective lacks its stored value at some end. Each run has a row."""
        rows = np.flatnonzero(among & np.isfinite(value))
        tables = tables_of(self.arrays, self.job.axes)
        count = min(_ENDS_AT_ONCE, self.grid.size)
        for begin in range(0, len(rows), count):
            block = np.resize(rows[begin : begin + count], count).astype(np.int32)
            places = self.grid.places(block, self.job.axes)
            values, noise = map(np.asarray, _revisit(self.job, tables, places, x[block]))
            with np.errstate(invalid="ignore", over="ignore"):
                gaps = np.nan_to_num(np.abs(values - value[block]), nan=np.inf)
                if np.any(gaps > noise + 4 * accuracy[block]):
                    return "another objective, or other data"
        return None

    def _hash_starts(self, count: int) -> str:
        hasher = hashlib.sha256()
        varying = zip(
            [self.starts.values, *self.arrays], [self.starts.axes, *self.job.axes], strict=True
        )
        for array, axes in varying:
            if STARTS in axes:
                rows = np.moveaxis(as_numpy(array), len(axes) - 1, 0)[:count]
                for begin in range(0, count, _ROWS_AT_ONCE):
                    hasher.update(_canonical(rows[begin : begin + _ROWS_AT_ONCE]).data)
        return hasher.hexdigest()

    def _evidence(self, rows: list[int]) -> dict[str, Any]:
        tables = tables_of(self.arrays, self.job.axes)
        block = self.grid.block(self.job, tables, self.starts, np.array(rows), np)
        found = _witness(self.job, tables, *block)
        return {
            name: np.asarray(values, float).astype(str).tolist() for name, values in found.items()
        }


@bounded_jit(static=1)
@usual_promotion()
def _witness(job: Job, tables: list[Array], places: Any, starts: Array) -> dict[str, Array]:
    """Rows of pairs: a number, and the size against which its rounding is judged."""

    def task_of(places: Any) -> Task:
        return job.task(pick(tables, job.axes, places))

    def observe(row: Any) -> Array:
        problem = task_of(row[0]).problem(row[1])
        value, grad = problem.value_and_grad(problem.confine(row[1], row[1]))
        entries = jnp.pad(grad, (0, -len(grad) % min(len(grad), _GRADIENT_ENTRIES)))
        entries = entries.reshape(-1, min(len(grad), _GRADIENT_ENTRIES))
        level = jnp.abs(value) + jnp.sum(jnp.abs(grad * row[1]))
        sizes = jnp.sum(jnp.abs(entries), 0) + jnp.max(jnp.abs(grad))
        return jnp.stack(
            [jnp.append(jnp.sum(entries, 0), value), jnp.append(sizes, level)], axis=-1
        )

    first = task_of(jax.tree.map(lambda place: place[0], places)).at_step(0)
    return {"objective": lax.map(observe, (places, starts)), "method": _rehearse(first, starts[0])}


@bounded_jit(static=1)
@usual_promotion()
def _revisit(job: Job, tables: list[Array], places: Any, ends: Array) -> tuple[Array, Array]:
    """The value at each end, and how far another compiler's rounding might move it."""

    def revisit(row: Any) -> tuple[Array, Array]:
        problem, x = job.task(pick(tables, job.axes, row[0])).problem(row[1]), row[1]
        # At a minimum, so long a move changes the value as much as terms that cancel may.
        moves = problem.eps**0.5 * problem.length * scatter((2, len(x)), x.dtype)
        points = jnp.concatenate([x[None], x + moves, x - moves])
        values = lax.map(lambda point: problem.value(problem.confine(point, x)), points)
        changes = jnp.abs(values - values[0])
        noise = 16 * jnp.max(jnp.where(jnp.isnan(changes), 0, changes))
        return values[0], noise + _rounding(problem.eps) * jnp.nan_to_num(jnp.abs(values[0]))

    return lax.map(revisit, (places, ends))


def _rehearse(task: Task, start: Array) -> Array:
    """The steps that a schedule or an optax transformation takes on made-up gradients."""
    nodes = jax.tree.leaves(task.method, is_leaf=lambda node: isinstance(node, Traced))
    codes = [node.code for node in nodes if isinstance(node, Traced)]
    if not codes:
        return jnp.zeros((0, 2))
    searches = any(eqn.primitive.name == "while" for code in codes for eqn in equations(code.jaxpr))
    problem, method = task.problem(start), task.method
    x = problem.confine(jnp.nan_to_num(start), start)

    def step(state: Any, count: Array) -> tuple[Any, Array]:
        grad = (1.5 + jnp.cos(count)) * scatter(x.shape, x.dtype)
        proposal, state = method.propose(problem, Point(x, jnp.ones((), x.dtype), grad), state)
        return state, jnp.sum(jnp.abs(proposal.x - x))

    counts = jnp.arange(16 if searches else _REHEARSED_STEPS, dtype=x.dtype)
    moves = lax.scan(step, method.init(problem, x), counts)[1].reshape(16, -1).mean(axis=1)
    return jnp.stack([moves, 4 * moves + jnp.sum(jnp.abs(x)) / 256], axis=-1)


def _agree(now: np.ndarray, then: np.ndarray, eps: float) -> bool:
    if not now.size:
        return True
    with np.errstate(invalid="ignore"):
        close = np.abs(now[..., 0] - then[..., 0]) <= _rounding(eps) * then[..., 1]
    broken = ~np.isfinite(now).all(axis=-1) & ~np.isfinite(then).all(axis=-1)
    return bool(np.all(close | broken))


def _rounding(eps: float) -> float:
    """How far a reordering of sums may move a result."""
    return 64 * eps if is_coarse(eps) else 4096 * eps


def _canonical(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, jax.dtypes.canonicalize_dtype(array.dtype)).view(np.uint8)


def _hash_closure(function: Traced) -> set[str]:
    """By their numbers alone, since JAX may convert or reshape an array while it traces."""
    inner = (value for eqn in equations(function.code.jaxpr) for value in eqn.params.values())
    arrays = [*function.constants, *(a for value in inner for a in getattr(value, "consts", ()))]
    numbers = (as_numpy(array) for array in arrays if np.size(array) > 1)
    return {
        hashlib.sha256(
            _canonical(array.astype(np.result_type(array, float), copy=False)).data
        ).hexdigest()
        for array in numbers
    }


def _hash_tree(tree: PyTree) -> str:
    """Other objects are left out: their effects show in the evidence."""
    hasher = hashlib.sha256()
    for leaf in map(values_of, jax.tree.leaves(spread(tree))):
        if is_dynamic(leaf):
            hasher.update(repr(np.shape(leaf)).encode())
            hasher.update(_canonical(as_numpy(leaf)).data)
        elif isinstance(leaf, int | str):
            hasher.update(repr(leaf).encode())
    return hasher.hexdigest()
