"""Factorisations of small matrices, written in JAX as loops over their rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxgd.kernel.graph import Unsupported
from jaxgd.kernel.rules.ordering import order_of
from jaxgd.kernel.translation import Translator, rule

_MOST_SWEEPS = 40  # of Jacobi's method, which takes under ten

_row = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_with_row = functools.partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def _on_matrices(name: str) -> Callable[[Callable[..., Any]], None]:
    """Makes a rule of `function(*matrices, **params)`, for stacks of matrices too."""

    def register(function: Callable[..., Any]) -> None:
        @rule(name)
        def translate(translator: Translator, equation: JaxprEqn, *inputs: Any) -> list[Any]:
            stack, one = inputs[0].shape[:-2], functools.partial(function, **equation.params)
            if not all(array.size for array in inputs):
                raise Unsupported(f"the operation {name} on an empty matrix")

            def each(*arrays: Array) -> Any:
                flat = [a.reshape(math.prod(stack), *a.shape[len(stack) :]) for a in arrays]
                results = lax.map(lambda matrices: one(*matrices), flat)
                return jax.tree.map(lambda r: r.reshape(*stack, *r.shape[1:]), results)

            return translator.expand(each if stack else one, inputs)

    return register


def _over(count: int, turn: Callable[[Array, Any], Any], first: Any) -> Any:
    return lax.fori_loop(0, count, lambda k, carry: turn(jnp.int32(k), carry), first)


def _numbers(count: int) -> Array:
    return jnp.arange(count, dtype=jnp.int32)


@_on_matrices("cholesky")
def _cholesky(a: Array) -> Array:
    """All NaN unless the matrix is positive definite, as in JAX."""

    def add_column(k: Array, columns: Array) -> Array:
        column = _row(a, k, 1) - _row(columns, k, 1).conj() @ columns
        pivot = _row(column, k, 0).real
        column *= jnp.where(pivot > 0, 1 / jnp.sqrt(pivot), jnp.nan)
        return _with_row(columns, jnp.where(_numbers(len(a)) >= k, column, 0), k, 0)

    factor = _over(len(a), add_column, jnp.zeros_like(a)).T
    return jnp.where(jnp.isnan(factor[-1, -1]), jnp.nan, factor)


@_on_matrices("triangular_solve")
def _triangular_solve(
    a: Array,
    b: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    a, b = a.conj() if conjugate_a else a, b if left_side else b.T
    if transpose_a == left_side:
        a, lower = a.T, not lower

    def substitute(turn: Array, x: Array) -> Array:
        k = turn if lower else len(a) - 1 - turn
        row, is_known = _row(a, k, 0), _numbers(len(a)) < k if lower else _numbers(len(a)) > k
        rest = _row(b, k, 0) - jnp.where(is_known, row, 0) @ x
        return _with_row(x, rest if unit_diagonal else rest / _row(row, k, 0), k, 0)

    x = _over(len(a), substitute, jnp.zeros_like(b))
    return x if left_side else x.T


@_on_matrices("lu")
def _lu(a: Array) -> tuple[Array, Array, Array]:
    """With partial pivoting. Rows are picked by masks, as each lane has its own."""
    rows, columns = _numbers(a.shape[0]), _numbers(a.shape[1])

    def swapped(table: Array, k: Array, other: Array) -> Array:
        is_k, is_other = (jnp.expand_dims(rows == n, range(1, table.ndim)) for n in (k, other))
        picked = jnp.sum(jnp.where(is_other, table, 0), axis=0, dtype=table.dtype)
        return jnp.where(is_k, picked[None], jnp.where(is_other, _row(table, k, 0)[None], table))

    def eliminate(k: Array, carry: Any) -> Any:
        a, pivots, order = carry
        column = _row(a, k, 1)
        sizes = jnp.where(rows >= k, jnp.abs(column.real) + jnp.abs(column.imag), -1)
        other = lax.argmax(sizes, 0, jnp.int32)
        a, order = swapped(a, k, other), swapped(order, k, other)
        row, below = _row(a, k, 0), (rows > k)[:, None]
        pivot = _row(row, k, 0)
        shares = (_row(a, k, 1) / jnp.where(pivot == 0, 1, pivot))[:, None]
        a = jnp.where(below & (columns > k)[None], a - shares * row[None], a)
        a = jnp.where(below & (columns == k)[None], shares, a)
        return a, _with_row(pivots, other, k, 0), order

    return _over(min(a.shape), eliminate, (a, _numbers(min(a.shape)), rows))


@rule("lu_pivots_to_permutation")
def _permutation(translator: Translator, equation: JaxprEqn, pivots: Any) -> list[Any]:
    def swap(order: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        return order.at[row[0]].set(order[row[1]]).at[row[1]].set(order[row[0]]), None

    def permutation(pivots: Array) -> Array:
        first = _numbers(equation.params["permutation_size"])
        return lax.scan(swap, first, (_numbers(len(pivots)), pivots))[0]

    return translator.expand(jnp.vectorize(permutation, signature="(k)->(n)"), [pivots])


@_on_matrices("eigh")
def _eigh(a: Array, lower: bool, subset_by_index: Any, **_: Any) -> tuple[Array, Array]:
    """Jacobi's method: rotations that each clear one entry, until none is left."""
    if jnp.iscomplexobj(a) or subset_by_index not in (None, (0, len(a))):
        raise Unsupported("the operation eigh of a complex matrix, or of a part of the spectrum")
    numbers, a = _numbers(len(a)), a if lower else a.T
    a = jnp.where(numbers[:, None] >= numbers[None], a, a.T)
    on_diagonal = numbers[:, None] == numbers[None]
    negligible = jnp.finfo(a.dtype).eps / 2 * jnp.max(jnp.abs(a))

    def rotate(p: Array, q: Array, carry: Any) -> Any:
        a, vectors = carry
        first, second = _row(a, p, 0), _row(a, q, 0)
        top, corner, bottom = _row(first, p, 0), _row(first, q, 0), _row(second, q, 0)
        angle = (bottom - top) / (2 * corner)
        tangent = jnp.where(angle < 0, -1, 1) / (jnp.abs(angle) + jnp.sqrt(angle * angle + 1))
        tangent = jnp.where(corner == 0, 0, tangent)
        cosine = 1 / jnp.sqrt(tangent * tangent + 1)

        def turned(u: Array, v: Array) -> tuple[Array, Array]:
            return cosine * (u - tangent * v), cosine * (v + tangent * u)

        first, second = turned(first, second)
        for axis in (0, 1):
            a = _with_row(_with_row(a, first, p, axis), second, q, axis)
        zero, shift = jnp.zeros_like(corner), tangent * corner
        for *place, entry in (
            (p, p, top - shift),
            (q, q, bottom + shift),
            (p, q, zero),
            (q, p, zero),
        ):
            a = lax.dynamic_update_slice(a, entry[None, None], place, allow_negative_indices=False)
        first, second = turned(_row(vectors, p, 0), _row(vectors, q, 0))
        return a, _with_row(_with_row(vectors, first, p, 0), second, q, 0)

    def sweep(carry: Any) -> Any:
        def clear_row(p: Array, both: Any) -> Any:
            return lax.fori_loop(p + 1, np.int32(len(a)), functools.partial(rotate, p), both)

        return carry[0] + 1, _over(len(a) - 1, clear_row, carry[1])

    def unfinished(carry: Any) -> Array:
        left = jnp.max(jnp.where(on_diagonal, 0, jnp.abs(carry[1][0])))
        return (left > negligible) & (carry[0] < _MOST_SWEEPS)

    first = (np.int32(0), (a, on_diagonal.astype(a.dtype)))
    a, vectors = lax.while_loop(unfinished, sweep, first)[1]
    values = jnp.sum(jnp.where(on_diagonal, a, 0), axis=1)
    order, is_finite = order_of([values]), jnp.isfinite(negligible)
    values = values[order]
    return jnp.where(is_finite, vectors[order].T, jnp.nan), jnp.where(is_finite, values, jnp.nan)
