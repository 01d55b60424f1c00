"""Ways of writing an operation that XLA's CPU back end compiles well."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxgd.engine.batching import elementary
from jaxgd.engine.batching.equations import dtype_of, shape_of
from jaxgd.problem.jaxprs import apply
from jaxgd.trees import only_if

REDUCTIONS: dict[str, Any] = {
    "reduce_sum": (lax.reduce_sum, lax.add, 0),
    "reduce_max": (lax.reduce_max, lax.max, -np.inf),
    "reduce_min": (lax.reduce_min, lax.min, np.inf),
}
LIBRARY_ELEMENTS = 4096  # XLA hands reductions of this size to a library
FUSED_PRODUCTS = 2**16  # up to this many multiplications, a fused loop beats batched products
_SHORT = 32  # the longest reduction that XLA unrolls
_FOLD = 8

# Each function, and the elements for each lane above which it needs a kernel of its own.
_MOST_FUSED = {"sin": 4, "cos": 4, "exp": _SHORT, "log": 4, "log1p": 4}


def reduce(name: str, array: Any, axes: tuple[int, ...]) -> Any:
    """A reduction that is kept from the library, whose calls cost microseconds."""
    longest = max((array.shape[axis] for axis in axes), default=0)
    is_small = array.size < LIBRARY_ELEMENTS and longest <= _SHORT
    if is_small or longest > _SHORT * _FOLD:
        return REDUCTIONS[name][0](array, axes)
    return _fused_reduction(name, array, axes)


def reduce_rows(name: str, array: Any, axes: tuple[int, ...]) -> Any:
    """Like `reduce`, with a long last axis. Sums along it are quickest as products."""
    short = tuple(axis for axis in axes if axis < array.ndim - 1 and array.shape[axis] <= _SHORT)
    others = tuple(axis - sum(done < axis for done in short) for axis in axes if axis not in short)
    array = _fused_reduction(name, array, short)
    if not others:
        return array
    sums_rows = name == "reduce_sum" and others == (array.ndim - 1,) and array.shape[-1] > _SHORT
    if sums_rows and array.ndim > 1 and jnp.issubdtype(array.dtype, jnp.floating):
        return array @ jnp.ones(array.shape[-1], array.dtype)
    return REDUCTIONS[name][0](array, others)


def _fused_reduction(name: str, array: Any, axes: tuple[int, ...]) -> Any:
    """A reduction that XLA does not recognise stays a fused loop, which vectorises if short."""
    usual_way, combine, neutral = REDUCTIONS[name]
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return usual_way(array, axes)

    def disguised(a: Any, b: Any) -> Any:
        return lax.select(lax.eq(a, a), combine(a, b), a)

    for axis in sorted(axes, reverse=True):
        parts = [array]
        if (length := array.shape[axis]) > _SHORT:
            *folds, rest = lax.split(array, [length // _FOLD] * _FOLD + [length % _FOLD], axis)
            parts = [functools.reduce(combine, folds)] + [rest] * (length % _FOLD > 0)
        first = np.array(neutral, array.dtype)
        array = functools.reduce(combine, [lax.reduce(p, first, disguised, (axis,)) for p in parts])
    return array


def replacement(equation: JaxprEqn) -> Callable[[Any], Any] | None:
    """A form of an elementwise function that vectorises, where XLA's may not."""
    return elementary.FUNCTIONS.get((equation.primitive.name, dtype_of(equation.invars[0]).name))


def is_transcendental(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    return name in _MOST_FUSED and (name == "exp" or replacement(equation) is not None)


def transcendental(equation: JaxprEqn, array: Any) -> Any:
    """A costly function, which XLA must neither repeat in every consumer nor put inside a sum."""
    function = replacement(equation) or (lambda x: apply(equation, x)[0])
    if array.size <= _MOST_FUSED[equation.primitive.name] * array.shape[-1]:
        return function(array)
    return apart(function, array)


def is_decay(equation: JaxprEqn) -> bool:
    """Whether this is a number to the power of a count, as in Adam's correction of its bias."""
    if equation.primitive.name != "pow" or shape_of(equation.invars[0]):
        return False
    return [np.dtype(dtype_of(var)).kind for var in equation.invars] == ["f", "i"]


def decay(rate: Any, counts: Any) -> Any:
    """`rate ** counts`. For a rate just under 1, in a form that does not call libm for each."""

    def by_exponential() -> Any:
        exponents = counts.astype(dtype) * jnp.log(rate)
        return jnp.where(jnp.abs(exponents) < 0.5, 1 + jnp.expm1(exponents), jnp.exp(exponents))

    dtype = jax.typeof(rate).dtype
    return lax.cond((rate > 0.5) & (rate < 1), by_exponential, lambda: lax.pow(rate, counts))


def apart(function: Callable[[Any], Any], array: Any) -> Any:
    """`function(array)` in a loop of one turn, into which XLA fuses nothing from outside."""
    first = array.reshape(-1)[0]
    opaque_true = (first == first) | jnp.isnan(first + first)
    return only_if(opaque_true, lambda: function(array), jnp.zeros_like(array))


def one_by_one(equation: JaxprEqn, inputs: Sequence[tuple[Any, bool]]) -> list[Any]:
    """jaxlib 0.10 deadlocks when every one of its threads runs a batched factorisation."""

    def one(rows: list[Any]) -> list[Any]:
        pairs = zip(rows, inputs, strict=True)
        return apply(equation, *(row if batched else array for row, (array, batched) in pairs))

    rows = [jnp.moveaxis(array, -1, 0) if batched else None for array, batched in inputs]
    return [jnp.moveaxis(output, 0, -1) for output in lax.map(one, rows)]


def scatter_add_in_a_loop(equation: JaxprEqn, array: Any, indices: Any, updates: Any) -> Any:
    """The derivative of a gather, in a form that can be part of one kernel."""
    is_small = all(0 < part.size < LIBRARY_ELEMENTS for part in (array, updates))
    if array.dtype not in (np.float32, np.float64) or not is_small:
        return apply(equation, array, indices, updates)[0]
    # Its transpose gathers, and so tells where each update goes. Dropped ones go to place 0.
    gather = jax.linear_transpose(lambda a, u: apply(equation, a, indices, u)[0], array, updates)
    numbers = jnp.arange(1, array.size + 1, dtype=array.dtype).reshape(array.shape)
    places = gather(numbers)[1].astype(np.int32)

    def add(flat: Any, update: tuple[Any, Any]) -> tuple[Any, None]:
        old = lax.dynamic_index_in_dim(flat, update[0], allow_negative_indices=False)
        return lax.dynamic_update_slice(
            flat, old + update[1], [update[0]], allow_negative_indices=False
        ), None

    flat, _ = lax.scan(add, jnp.pad(array.ravel(), (1, 0)), (places.ravel(), updates.ravel()))
    return flat[1:].reshape(array.shape)
