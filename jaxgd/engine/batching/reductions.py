"""Reductions in forms that XLA's CPU back end keeps from its library, whose calls are slow."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

REDUCTIONS: dict[str, Any] = {
    "reduce_sum": (lax.reduce_sum, lax.add, 0),
    "reduce_max": (lax.reduce_max, lax.max, -np.inf),
    "reduce_min": (lax.reduce_min, lax.min, np.inf),
}
_SHORT = 32  # the longest reduction that XLA unrolls
_FOLD = 8


def reduce_rows(name: str, array: Any, axes: tuple[int, ...]) -> Any:
    """Sums along a long last axis are quickest as products."""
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
