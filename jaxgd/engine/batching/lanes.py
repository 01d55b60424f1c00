"""Batching with the batch on the last axis of every intermediate array.

`jax.vmap` moves the batch to the front in gathers, loops and most broadcasts, and SIMD then runs
along a length of 2 or 10. Here code for one start is traced, and run again one equation at a
time with the lanes kept last. Equations without a rule go through `jax.vmap`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxgd.engine.batching import cpu_kernels
from jaxgd.engine.batching.equations import (
    ELEMENTWISE,
    called_code,
    dtype_of,
    factorises,
    product_as_sum,
    scan_options,
    shape_of,
    split_scan,
    split_while,
)
from jaxgd.problem.jaxprs import apply, interpret
from jaxgd.trees import PyTree

# Their parameters count axes from the front, so one more axis at the back changes nothing.
_AXIS_BLIND = frozenset(
    """concatenate reduce_and reduce_or reduce_prod rev split squeeze
    stack unstack""".split()  # noqa: SIM905
)
_NEVER_BROADCASTS = ("add_any", "select_n")  # the others take a scalar beside an array
_FUSED_SHARED_PRODUCTS = 2**8  # with a shared matrix, the library's product soon wins


class Value(NamedTuple):
    array: Any
    batched: bool


def across_lanes(
    function: Callable[..., PyTree], shared: PyTree, lanes: PyTree, on_cpu: bool
) -> PyTree:
    """`function(shared, lane)` for every lane. Lanes are the last axis, going in and out."""
    width = jax.tree.leaves(lanes)[0].shape[-1]
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[:-1], a.dtype), lanes)
    closed, outputs = jax.make_jaxpr(lambda lane: function(shared, lane), return_shape=True)(one)
    batcher = _Batcher(width, on_cpu)
    results = batcher.run(closed, [Value(leaf, True) for leaf in jax.tree.leaves(lanes)])
    return jax.tree.unflatten(jax.tree.structure(outputs), map(batcher.widen, results))


class _Batcher:
    def __init__(self, width: int, on_cpu: bool) -> None:
        self.width, self.on_cpu = width, on_cpu

    def run(self, closed: ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
        return interpret(closed, inputs, self.equation, lambda constant: Value(constant, False))

    def equation(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if (body := called_code(equation)) is not None:
            return self.run(body, inputs)
        if not any(value.batched for value in inputs):
            return [Value(out, False) for out in apply(equation, *(v.array for v in inputs))]
        if name in ("while", "scan"):
            return (self.while_loop if name == "while" else self.scan)(equation, inputs)
        if self.on_cpu and cpu_kernels.is_transcendental(equation):
            outputs = [cpu_kernels.transcendental(equation, inputs[0].array)]
        elif self.on_cpu and cpu_kernels.is_decay(equation) and not inputs[0].batched:
            outputs = [cpu_kernels.decay(inputs[0].array, inputs[1].array)]
        elif name in ELEMENTWISE:
            shape, lazily = shape_of(equation.outvars[0]), name not in _NEVER_BROADCASTS
            outputs = apply(equation, *(self.widen(value, shape, lazily) for value in inputs))
        elif name in cpu_kernels.REDUCTIONS:
            outputs = [self.reduce(name, inputs[0].array, params["axes"])]
        elif name in _AXIS_BLIND:
            outputs = apply(equation, *map(self.widen, inputs))
        else:
            rule = getattr(self, "rule_" + name.replace("-", "_"), None)
            output = rule(equation, *inputs) if rule else None
            outputs = self.by_vmap(equation, inputs) if output is None else [output]
        return [Value(out, True) for out in outputs]

    def widen(self, value: Value, shape: Any = None, lazily: bool = False) -> Any:
        """The value with a lane axis, and with its other axes broadcast to `shape`."""
        array, rank = value.array, np.ndim(value.array)
        if lazily and rank == 0:
            return array
        own = np.shape(array)[: rank - value.batched]
        full = (*(own if shape is None else shape), self.width)
        if value.batched and np.shape(array) == full:
            return array
        axes = (*range(len(own)), len(full) - 1) if value.batched else tuple(range(rank))
        return lax.broadcast_in_dim(array, full, axes)

    def by_vmap(self, equation: JaxprEqn, inputs: list[Value]) -> list[Any]:
        if self.on_cpu and factorises(equation):
            return cpu_kernels.one_by_one(equation, inputs)
        axes = tuple(-1 if value.batched else None for value in inputs)
        batched = jax.vmap(functools.partial(apply, equation), axes, -1)
        return batched(*(value.array for value in inputs))

    def reduce(self, name: str, array: Any, axes: tuple[int, ...]) -> Any:
        if self.on_cpu:
            return cpu_kernels.reduce(name, array, axes)
        return cpu_kernels.REDUCTIONS[name][0](array, axes)

    # A rule returns None for a case that it leaves to `by_vmap`.

    def rule_optimization_barrier(self, equation: JaxprEqn, x: Value, *others: Value) -> Any:
        """Before 0.11, XLA drops its barriers before it fuses. A GPU wants fewer kernels anyway."""
        if others or not x.array.size or not jnp.issubdtype(x.array.dtype, jnp.floating):
            return None
        return cpu_kernels.apart(lambda array: array, x.array) if self.on_cpu else x.array

    def rule_broadcast_in_dim(self, equation: JaxprEqn, x: Value) -> Any:
        shape, axes = equation.params["shape"], equation.params["broadcast_dimensions"]
        return lax.broadcast_in_dim(x.array, (*shape, self.width), (*axes, len(shape)))

    def rule_reshape(self, equation: JaxprEqn, x: Value) -> Any:
        if equation.params["dimensions"] is not None:
            return None
        return lax.reshape(x.array, (*equation.params["new_sizes"], self.width))

    def rule_transpose(self, equation: JaxprEqn, x: Value) -> Any:
        return lax.transpose(x.array, (*equation.params["permutation"], x.array.ndim - 1))

    def rule_slice(self, equation: JaxprEqn, x: Value) -> Any:
        params = equation.params
        strides = params["strides"] and (*params["strides"], 1)
        limits = (*params["limit_indices"], self.width)
        return lax.slice(x.array, (*params["start_indices"], 0), limits, strides)

    def rule_pad(self, equation: JaxprEqn, x: Value, padding: Value) -> Any:
        if padding.batched:
            return None
        return lax.pad(x.array, padding.array, (*equation.params["padding_config"], (0, 0, 0)))

    def rule_dynamic_slice(self, equation: JaxprEqn, x: Value, *begins: Value) -> Any:
        if not begins or any(begin.batched for begin in begins):
            return None
        indices = [*(begin.array for begin in begins), np.zeros((), dtype_of(equation.invars[1]))]
        sizes = (*equation.params["slice_sizes"], self.width)
        return lax.dynamic_slice(x.array, indices, sizes, allow_negative_indices=False)

    def rule_gather(self, equation: JaxprEqn, x: Value, indices: Value) -> Any:
        if indices.batched:
            return None
        params = equation.params
        numbers = params["dimension_numbers"]
        offsets = (*numbers.offset_dims, len(shape_of(equation.outvars[0])))
        changes = {
            "dimension_numbers": numbers._replace(offset_dims=offsets),
            "slice_sizes": (*params["slice_sizes"], self.width),
        }
        return equation.primitive.bind(x.array, indices.array, **params | changes)

    def rule_scatter(self, equation: JaxprEqn, x: Value, indices: Value, updates: Value) -> Any:
        if indices.batched:
            return None
        numbers = equation.params["dimension_numbers"]
        window = (*numbers.update_window_dims, len(shape_of(equation.invars[2])))
        changes = {"dimension_numbers": numbers._replace(update_window_dims=window)}
        operands = self.widen(x), indices.array, self.widen(updates)
        return equation.primitive.bind(*operands, **equation.params | changes)

    rule_scatter_add = rule_scatter

    def rule_dot_general(self, equation: JaxprEqn, a: Value, b: Value) -> Any:
        limit = cpu_kernels.FUSED_PRODUCTS if a.batched and b.batched else _FUSED_SHARED_PRODUCTS
        code = product_as_sum(equation, limit)
        return None if code is None else self.run(code, [a, b])[0].array

    def while_loop(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        """Runs until every lane has finished. Those that finish early keep their values."""
        params = equation.params
        test_inputs, body_inputs, first = split_while(equation, inputs)

        def going(carry: list[Any]) -> Any:
            test = self.run(params["cond_jaxpr"], test_inputs + _as_batched(carry))
            return self.widen(test[0])

        def turn(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            active, old = state
            new = map(self.widen, self.run(params["body_jaxpr"], body_inputs + _as_batched(old)))
            carry = [
                lax.select(jnp.broadcast_to(active, before.shape), after, before)
                for after, before in zip(new, old, strict=True)
            ]
            return going(carry), carry

        carry = [self.widen(value) for value in first]
        return _as_batched(lax.while_loop(lambda s: jnp.any(s[0]), turn, (going(carry), carry))[1])

    def scan(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        body = equation.params["jaxpr"]
        constants, first, scanned = split_scan(equation, inputs)
        carried = len(first)
        flags = [value.batched for value in first]
        while True:  # a counter must stay unbatched, or slices by it would become gathers
            reached = _reached(
                body, [v.batched for v in constants] + flags + [v.batched for v in scanned]
            )
            grown = [was or now for was, now in zip(flags, reached, strict=False)]
            if grown == flags:
                break
            flags = grown

        def as_carry(values: list[Value]) -> list[Any]:
            return [
                self.widen(v) if flag else v.array for v, flag in zip(values, flags, strict=True)
            ]

        def turn(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
            sliced = [Value(row, value.batched) for row, value in zip(rows, scanned, strict=True)]
            outputs = self.run(body, [*constants, *map(Value, carry, flags), *sliced])
            return as_carry(outputs[:carried]), [self.widen(value) for value in outputs[carried:]]

        options = scan_options(equation)
        carry, stacked = lax.scan(turn, as_carry(first), [v.array for v in scanned], **options)
        return [*map(Value, carry, flags), *_as_batched(stacked)]


def _as_batched(arrays: Sequence[Any]) -> list[Value]:
    return [Value(array, True) for array in arrays]


def _reached(closed: ClosedJaxpr, flags: list[bool]) -> list[bool]:
    """Which outputs may depend on the flagged inputs."""
    marked = {id(var) for var, flag in zip(closed.jaxpr.invars, flags, strict=True) if flag}
    for equation in closed.jaxpr.eqns:
        if any(id(var) in marked for var in equation.invars):
            marked.update(map(id, equation.outvars))
    return [id(var) in marked for var in closed.jaxpr.outvars]
