"""Ways of writing an operation across lanes that XLA's CPU back end compiles well."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxgd.engine import trig
from jaxgd.problem.tracing import apply, equations
from jaxgd.problem.traits import FACTORISATIONS
from jaxgd.trees import only_if

REDUCTIONS: dict[str, Any] = {
    "reduce_sum": (lax.reduce_sum, lax.add, 0),
    "reduce_max": (lax.reduce_max, lax.max, -np.inf),
    "reduce_min": (lax.reduce_min, lax.min, np.inf),
}
_LIBRARY_ELEMENTS = 4096
_SHORT = 32  # the longest reduction that XLA unrolls
_FOLD = 8

# Each function, and the elements for each lane above which it needs a kernel of its own.
TRANSCENDENTALS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "sin": (trig.sine, 4),
    "cos": (functools.partial(trig.sine, quarter_turns=1), 4),
    "exp": (lax.exp, _SHORT),
}


def reduce(name: str, array: Any, axes: tuple[int, ...]) -> Any:
    """XLA hands a usual reduction of this size to a library whose calls cost microseconds.

    One that it does not recognise stays a fused loop, which vectorises if it is short.
    """
    usual_way, combine, neutral = REDUCTIONS[name]
    longest = max((array.shape[axis] for axis in axes), default=0)
    is_small = array.size < _LIBRARY_ELEMENTS and longest <= _SHORT
    if is_small or longest > _SHORT * _FOLD or not jnp.issubdtype(array.dtype, jnp.floating):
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


def transcendental(name: str, array: Any) -> Any:
    """A costly function in a kernel of its own, by way of a loop of one turn.

    Otherwise XLA repeats it in every consumer, and does not vectorise it inside a sum.
    """
    function, most_fused = TRANSCENDENTALS[name]
    if array.size <= most_fused * array.shape[-1]:
        return function(array)
    first = array.reshape(-1)[0]
    opaque_true = (first == first) | jnp.isnan(first + first)
    return only_if(opaque_true, lambda: function(array), array)


def factorises(equation: JaxprEqn) -> bool:
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in equations(jaxpr))
    is_solve = equation.primitive.name == "custom_linear_solve"
    return is_solve or any(each.primitive.name in FACTORISATIONS for each in (equation, *inner))


def one_by_one(equation: JaxprEqn, inputs: Sequence[tuple[Any, bool]]) -> list[Any]:
    """jaxlib 0.10 deadlocks when every one of its threads runs a batched factorisation."""

    def one(rows: list[Any]) -> list[Any]:
        pairs = zip(rows, inputs, strict=True)
        return apply(equation, *(row if batched else array for row, (array, batched) in pairs))

    rows = [jnp.moveaxis(array, -1, 0) if batched else None for array, batched in inputs]
    return [jnp.moveaxis(output, 0, -1) for output in lax.map(one, rows)]
