"""Sorting short axes, by counting for each element those that go before it."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxgd.kernel.graph import Unsupported
from jaxgd.kernel.translation import Translator, rule

_LONGEST = 128  # the work grows as its square


def order_of(keys: list[Array]) -> Array:
    """The stable order along the last axis, by the first key that differs. NaN goes last."""
    shape = (*keys[0].shape, keys[0].shape[-1])
    own, other = (lax.broadcasted_iota(jnp.int32, shape, len(shape) - n) for n in (2, 1))
    before = other < own
    for key in reversed(keys):
        a, b = key[..., None, :], key[..., None]
        before = jnp.where((a == b) | ((a != a) & (b != b)), before, (a < b) | (b != b))
    ranks = jnp.sum(before, axis=-1, dtype=jnp.int32)
    return jnp.sum(jnp.where(ranks[..., None, :] == own, other, 0), axis=-1, dtype=jnp.int32)


def _order(keys: list[Array]) -> Array:
    if keys[0].shape[-1] > _LONGEST:
        raise Unsupported(f"the operation sort, on over {_LONGEST} elements")
    if any(jnp.iscomplexobj(key) for key in keys):
        raise Unsupported("the operation sort of complex numbers")
    return order_of(keys)


_take = functools.partial(jnp.take_along_axis, axis=-1, mode="clip")


@rule("sort")
def _sort(translator: Translator, equation: JaxprEqn, *operands: Any) -> list[Any]:
    axis, count = equation.params["dimension"], equation.params["num_keys"]

    def sort(*operands: Array) -> list[Array]:
        moved = [jnp.moveaxis(operand, axis, -1) for operand in operands]
        order = _order(moved[:count])
        return [jnp.moveaxis(_take(operand, order), -1, axis) for operand in moved]

    return translator.expand(sort, operands) if operands[0].size else list(operands)


@rule("top_k")
def _top_k(translator: Translator, equation: JaxprEqn, x: Any) -> list[Any]:
    axis, count = equation.params["axis"], equation.params["k"]

    def largest(x: Array) -> list[Array]:
        moved = jnp.moveaxis(x, axis, -1)
        # The last of equals in the reversed array is the first in this one.
        order = (moved.shape[-1] - 1 - _order([moved[..., ::-1]]))[..., ::-1][..., :count]
        return [jnp.moveaxis(part, -1, axis) for part in (_take(moved, order), order)]

    return translator.expand(largest, [x])
