"""Running one start's code with the rows of its data on the last axis of every array.

A loss over data makes arrays such as (500 rows, 10 units), and SIMD then runs along the 10. Here
each array is stored with its long axis last. `jax.vmap` can put a few lanes in front of that.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxgd.engine.batching import elementary
from jaxgd.engine.batching.equations import (
    ELEMENTWISE,
    called_code,
    dtype_of,
    factorises,
    scan_options,
    shape_of,
    split_scan,
    split_while,
)
from jaxgd.engine.batching.reductions import REDUCTIONS, reduce_rows
from jaxgd.problem.jaxprs import apply, interpret
from jaxgd.trees import PyTree, only_if

_VECTOR = 16  # elements, for a polynomial to beat libm
_LONG = 64  # an axis that fills the SIMD registers well
_LONGER = 4  # times the last axis, for a move to pay

type Order = tuple[int, ...]


class Stored(NamedTuple):
    array: Any
    order: Order  # for each stored axis, the axis that the code means
    twin: "Stored | None" = None  # shared data, stored a second way

    @staticmethod
    def plain(array: Any) -> "Stored":
        return Stored(array, tuple(range(np.ndim(array))))

    def read(self, order: Sequence[int] | None = None) -> Any:
        """The array with its axes in `order`; by default, as the code means it."""
        order = tuple(sorted(self.order) if order is None else order)
        if order == self.order:
            return self.array
        if self.twin is not None and order == self.twin.order:
            return self.twin.array
        return lax.transpose(self.array, tuple(map(self.order.index, order)))

    def renamed(self, names: Sequence[int]) -> "Stored":
        """The same numbers, with the axis that was number `names[n]` meant as number n."""
        twin = self.twin and self.twin.renamed(names)
        return Stored(self.array, tuple(map(names.index, self.order)), twin)


def store(array: Any) -> Stored:
    """Shared data, and its transpose if that proves useful. Call this outside all loops."""
    plain = Stored.plain(array)
    if np.ndim(array) < 2:
        return plain
    order = (1, 0) if array.ndim == 2 else _best_order(array.shape, [])
    return plain._replace(twin=Stored(plain.read(order), order))


def with_rows_last(
    function: Callable[..., PyTree], shared: list[Stored], true: Array, lane: PyTree
) -> PyTree:
    """`function(shared arrays, lane)`.

    Args:
        true: True, in a way that XLA cannot know. It keeps a costly function in its own loop.
    """
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(_read_all(shared), lane)
    results = _Mover(true).run(closed, [*shared, *map(Stored.plain, jax.tree.leaves(lane))])
    return jax.tree.unflatten(jax.tree.structure(outputs), _read_all(results))


class _Mover:
    def __init__(self, true: Array) -> None:
        self.true = true

    def run(self, closed: ClosedJaxpr, inputs: Sequence[Stored]) -> list[Stored]:
        return interpret(closed, inputs, self.equation, Stored.plain)

    def equation(self, equation: JaxprEqn, inputs: list[Stored]) -> list[Stored]:
        name = equation.primitive.name
        if (body := called_code(equation)) is not None:
            return self.run(body, inputs)
        if name in ELEMENTWISE:
            return [self.elementwise(equation, inputs)]
        if name in REDUCTIONS:
            return [self.reduce(name, inputs[0], equation.params["axes"])]
        if name == "dot_general":
            return [_product(equation, inputs)]
        if name == "transpose":
            return [inputs[0].renamed(equation.params["permutation"])]
        if name == "broadcast_in_dim" and inputs[0].order:
            return [_broadcast(inputs[0], equation.params)]
        if name == "scan":
            outputs = self.scan(equation, inputs)
        elif name == "while" and not shape_of(equation.params["cond_jaxpr"].jaxpr.outvars[0]):
            outputs = self.while_loop(equation, inputs)  # but not one that a vmap gave many tests
        elif factorises(equation):  # XLA's threads can deadlock when all of them batch these
            outputs = sequential_vmap(functools.partial(apply, equation))(*_read_all(inputs))
        else:
            outputs = apply(equation, *_read_all(inputs))
        return list(map(Stored.plain, outputs))

    def elementwise(self, equation: JaxprEqn, inputs: list[Stored]) -> Stored:
        shape = shape_of(equation.outvars[0])
        pairs = zip(inputs, equation.invars, strict=True)
        order = _best_order(shape, [value.order for value, var in pairs if shape_of(var) == shape])
        arrays = [value.read(order) if value.order else value.array for value in inputs]
        own = elementary.FUNCTIONS.get((equation.primitive.name, str(dtype_of(equation.invars[0]))))
        if own and math.prod(shape) >= _VECTOR:
            return Stored(only_if(self.true, lambda _: own(*arrays), *arrays), order)
        return Stored(apply(equation, *arrays)[0], order)

    def reduce(self, name: str, value: Stored, axes: Sequence[int]) -> Stored:
        kept = [axis for axis in value.order if axis not in axes]
        array = reduce_rows(name, value.array, tuple(sorted(map(value.order.index, axes))))
        return Stored(array, tuple(map(sorted(kept).index, kept)))

    def while_loop(self, equation: JaxprEqn, inputs: list[Stored]) -> list[Any]:
        test_inputs, body_inputs, first = split_while(equation, inputs)

        def run(part: str, constants: list[Stored], carry: list[Any]) -> list[Any]:
            values = [*constants, *map(Stored.plain, carry)]
            return _read_all(self.run(equation.params[part], values))

        return lax.while_loop(
            lambda carry: run("cond_jaxpr", test_inputs, carry)[0],
            functools.partial(run, "body_jaxpr", body_inputs),
            _read_all(first),
        )

    def scan(self, equation: JaxprEqn, inputs: list[Stored]) -> list[Any]:
        constants, first, scanned = split_scan(equation, inputs)

        def turn(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
            values = [*constants, *map(Stored.plain, (*carry, *rows))]
            outputs = _read_all(self.run(equation.params["jaxpr"], values))
            return outputs[: len(carry)], outputs[len(carry) :]

        options = scan_options(equation)
        carry, stacked = lax.scan(turn, _read_all(first), _read_all(scanned), **options)
        return [*carry, *stacked]


def _read_all(values: Sequence[Stored]) -> list[Any]:
    return [value.read() for value in values]


def _best_order(shape: tuple[int, ...], offered: list[Order]) -> Order:
    """The first offered order that keeps a long axis last, or else one that does."""
    axes = tuple(range(len(shape)))
    for order in (*offered, axes):
        if not order or shape[order[-1]] >= min(_LONG, max(shape) / _LONGER):
            return order
    return tuple(sorted(axes, key=lambda axis: axis == np.argmax(shape)))


def _broadcast(value: Stored, params: dict[str, Any]) -> Stored:
    shape, places = params["shape"], params["broadcast_dimensions"]
    order = _best_order(shape, [])
    own = sorted(value.order, key=lambda axis: order.index(places[axis]))
    stored_places = [order.index(places[axis]) for axis in own]
    stored_shape = [shape[axis] for axis in order]
    return Stored(lax.broadcast_in_dim(value.read(own), stored_shape, stored_places), order)


class _Factor(NamedTuple):
    """One side of a product. Its axes are numbered as they are stored."""

    array: Any
    summed: list[int]
    paired: list[int]
    meant: dict[int, int]  # for each free axis, the axis of the product that it becomes
    is_shared: bool

    @staticmethod
    def of(value: Stored, summed: Sequence[int], paired: Sequence[int], first: int) -> "_Factor":
        is_shared = value.twin is not None
        if value.twin is not None and value.twin.order[0] in summed:
            value = value.twin
        free = sorted(set(value.order) - {*summed, *paired})
        meant = {n: first + free.index(axis) for n, axis in enumerate(value.order) if axis in free}
        stored = [[value.order.index(axis) for axis in axes] for axes in (summed, paired)]
        return _Factor(value.array, stored[0], stored[1], meant, is_shared)

    def claim_to_the_right(self) -> tuple[bool, int, int]:
        """XLA copies a right factor unless its sum comes first, and its last axis stays last."""
        last = self.array.ndim - 1
        return self.is_shared, self.array.shape[last] if last in self.meant else 0, -self.array.size


def _product(equation: JaxprEqn, inputs: list[Stored]) -> Stored:
    """A product of the arrays as they are stored, with the rows last in the result."""
    summed, paired = equation.params["dimension_numbers"]
    first = _Factor.of(inputs[0], summed[0], paired[0], len(paired[0]))
    second = _Factor.of(inputs[1], summed[1], paired[1], len(paired[0]) + len(first.meant))
    left, right = sorted((first, second), key=_Factor.claim_to_the_right)
    # Where the right factor is a stack of matrices, the left one is repeated for each.
    is_stack = bool(right.summed) and max(right.summed) < right.array.ndim - 1
    stacked = [axis for axis in right.meant if is_stack and axis < min(right.summed)]
    if left.array.size * math.prod(right.array.shape[axis] for axis in stacked) > right.array.size:
        stacked = []  # that would cost more than XLA's copy
    repeated = lax.broadcast(left.array, [right.array.shape[axis] for axis in stacked])
    count = len(stacked)
    numbers = (
        (tuple(count + axis for axis in left.summed), tuple(right.summed)),
        ((*(count + axis for axis in left.paired), *range(count)), (*right.paired, *stacked)),
    )
    changes = {"dimension_numbers": numbers}
    array = equation.primitive.bind(repeated, right.array, **equation.params | changes)
    rest = [meant for axis, meant in right.meant.items() if axis not in stacked]
    order = (*range(len(right.paired)), *map(right.meant.get, stacked), *left.meant.values(), *rest)
    return Stored(array, order)  # type: ignore[arg-type]
