"""Sums, extremes and products of matrices."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jaxgd.kernel import arrays, scalars
from jaxgd.kernel.arrays import WRITTEN_OUT, Array, Point, Shape, Stored
from jaxgd.kernel.graph import Graph, Node, Unsupported, where
from jaxgd.kernel.rules.movement import iota
from jaxgd.kernel.scalars import Scalar
from jaxgd.kernel.translation import Translator, dtype_of, rule, shape_of

_OPS = {"sum": "add", "prod": "mul", **{op: op for op in ("max", "min", "and", "or", "xor")}}
_ON_FLAGS = {"max": "or", "min": "and"}
_CUMULATIVE: dict[str, Callable[..., Any]] = {
    "cumsum": lax.add,
    "cumprod": lax.mul,
    "cummax": lax.max,
    "cummin": lax.min,
    "cumlogsumexp": jnp.logaddexp,
}
_PRODUCTS_ALONE, _PRODUCTS_IN_A_LOOP = 64, 32  # the most that are written out
_CHAINS = 8  # sums that share a loop, and the loads of one factor


def reduced(op: str, x: Array, axes: Any) -> Array:
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + sorted(axes)
    back = [order.index(axis) for axis in range(len(order))]
    indices = arrays.indices_for(x.graph, x.shape)
    return arrays.reduce(
        x.graph,
        _ON_FLAGS.get(op, op) if x.dtype == "bool" else op,
        x.dtype,
        tuple(x.shape[axis] for axis in order),
        tuple(indices[axis] for axis in order),
        len(order) - len(axes),
        lambda point: x.at(tuple(point[axis] for axis in back)),
    )


@rule(*(f"reduce_{name}" for name in _OPS))
def _reduce(translator: Translator, equation: JaxprEqn, x: Array) -> Any:
    op, axes = _OPS[equation.primitive.name.removeprefix("reduce_")], equation.params["axes"]

    def product(x: Any) -> Any:
        rows = jnp.moveaxis(x, axes, range(len(axes))).reshape(-1, *shape_of(equation.outvars[0]))
        return jnp.cumprod(rows, axis=0)[-1]

    if op == "mul" and scalars.part_count(x.dtype) > 1 and x.size:  # its parts do not stay apart
        return translator.expand(product, [x])
    return reduced(op, x, axes)


@rule("argmax", "argmin")
def _arg_extreme(translator: Translator, equation: JaxprEqn, x: Array) -> Array:
    """The first place that holds the extreme, or a NaN."""
    (axis,), dtype = equation.params["axes"], dtype_of(equation.outvars[0])
    if x.shape[axis] - 1 > jnp.iinfo(dtype).max:
        raise Unsupported(f"the operation {equation.primitive.name}, with indices beyond {dtype}")
    extreme = reduced(equation.primitive.name.removeprefix("arg"), x, (axis,))
    counts = iota(x.graph, x.shape, dtype, axis)

    def candidate(point: Point) -> Scalar:
        value, best = x.at(point), extreme.at(point[:axis] + point[axis + 1 :])
        return where(value.eq(best) | value.ne(value), counts.at(point), x.shape[axis] - 1)

    return reduced("min", arrays.formula(x.graph, x.shape, dtype, candidate), (axis,))


@rule(*_CUMULATIVE)
def _cumulative(translator: Translator, equation: JaxprEqn, x: Array) -> list[Array]:
    axis, combine = equation.params["axis"], _CUMULATIVE[equation.primitive.name]
    order = -1 if equation.params["reverse"] else 1

    def running(x: Any) -> Any:
        rows = jnp.moveaxis(x, axis, 0)[::order]
        rest = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])[1]
        return jnp.moveaxis(jnp.concatenate([rows[:1], rest])[::order], 0, axis)

    return translator.expand(running, [x]) if x.size else [x]


@rule("dot_general")
def _dot(translator: Translator, equation: JaxprEqn, *factors: Array) -> Array:
    graph, (summed, paired) = translator.graph, equation.params["dimension_numbers"]
    shape, dtype = shape_of(equation.outvars[0]), dtype_of(equation.outvars[0])
    if dtype == "bool":
        raise Unsupported("the operation dot_general on booleans")
    inner = tuple(factors[0].shape[axis] for axis in summed[0])
    places, free = [], iter(range(len(paired[0]), len(shape)))
    for factor, own_summed, own_paired in zip(factors, summed, paired, strict=True):
        meant = {axis: n for n, axis in enumerate(own_paired)}
        meant |= {axis: len(shape) + n for n, axis in enumerate(own_summed)}
        places.append([meant[k] if k in meant else next(free) for k in range(len(factor.shape))])

    def product(point: Point) -> Scalar:
        a, b = (
            scalars.convert(factor.at(tuple(point[k] for k in place)), dtype)
            for factor, place in zip(factors, places, strict=True)
        )
        return a * b

    shared = [k for own, a in zip(places, factors, strict=True) if not a.varies for k in own]
    return _sums_of(graph, dtype, shape, inner, product, shared)


def _sums_of(
    graph: Graph,
    dtype: str,
    shape: Shape,
    inner: Shape,
    term: Callable[[Point], Scalar],
    shared: list[int],
) -> Array:
    """An array of sums over the `inner` axes. A loop with one sum would wait on it every turn.

    Neighbours along an axis of a `shared` factor are summed together, as the other is dear to load.
    """
    outer, rank = arrays.indices_for(graph, shape), len(shape)
    count = math.prod(n for n, index in zip(shape, outer, strict=True) if index is None) or 1
    if arrays.is_small(shape):  # these share their loop with others
        most = min(WRITTEN_OUT, _PRODUCTS_ALONE // count)
        own = arrays.indices_for(graph, inner, most, taken=outer)
    else:
        most = _PRODUCTS_IN_A_LOOP // count
        own = arrays.indices_for(graph, inner, most, longest=most, taken=outer)
    if arrays.is_small(shape) or 2 * count > _CHAINS or not any(n is not None for n in own):
        return arrays.reduce(graph, "add", dtype, shape + inner, outer + own, rank, term)

    axis = max((n in shared, n) for n, index in enumerate(outer) if index is not None)[1]
    width = shape[axis] // -(-shape[axis] // (_CHAINS // count))
    turns, left = divmod(shape[axis], width)

    def put(base: Node | None, first: int, turns: int, width: int) -> Node:
        """The sums from `first` on along the axis, with `width` of them in each turn of a loop."""

        def place(point: Point) -> Point:
            along = first + point[axis] * width + point[rank]
            return (*point[:axis], along, *point[axis + 1 : rank], *point[rank + 1 :])

        (turn,) = arrays.indices_for(graph, (turns,), 1, taken=outer + own)
        block = (*shape[:axis], turns, *shape[axis + 1 :], width)
        indices = (*outer[:axis], turn, *outer[axis + 1 :], None)
        sums = arrays.reduce(
            graph, "add", dtype, block + inner, indices + own, rank + 1, lambda p: term(place(p))
        )
        return arrays.overwrite(base, shape, sums, place, indices=indices)

    bulk = put(None, 0, turns, width)
    return Stored(put(bulk, turns * width, 1, left) if left else bulk, shape, dtype)
