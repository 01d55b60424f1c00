"""JAX's default random numbers: Threefry-2x32 (Salmon and others, 2011). A key is one uint64."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jaxgd.kernel.graph import Unsupported
from jaxgd.kernel.translation import Translator, dtype_of, rule

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def _joined(high: Array, low: Array) -> Array:
    return high.astype(np.uint64) << 32 | low.astype(np.uint64)


def _halves(key: Array) -> list[Array]:
    return [(key >> 32).astype(np.uint32), key.astype(np.uint32)]


def _threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    words = _halves(key)
    words.append(words[0] ^ words[1] ^ _PARITY)
    a, b = words[0], words[1] + counter
    for turn in range(1, 6):
        for places in _ROTATIONS[1 - turn % 2]:
            a += b
            b = a ^ (b << places | b >> 32 - places)
        a, b = a + words[turn % 3], b + words[(turn + 1) % 3] + np.uint32(turn)
    return a, b


def _counted(keys: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    counters = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    return _threefry(keys.reshape(keys.shape + (1,) * len(shape)), counters)


def _bits(keys: Array, bit_width: int, shape: tuple[int, ...], **_: Any) -> Array:
    a, b = _counted(keys, shape)
    return _joined(a, b) if bit_width == 64 else (a ^ b).astype(f"uint{bit_width}")


_OPERATIONS: dict[str, Any] = {
    "random_wrap": lambda bits, **_: _joined(bits[..., 0], bits[..., 1]),
    "random_unwrap": lambda keys, **_: jnp.stack(_halves(keys), axis=-1),
    "random_split": lambda keys, shape, **_: _joined(*_counted(keys, shape)),
    "random_fold_in": lambda keys, data, **_: _joined(*_threefry(keys, data.astype(np.uint32))),
    "random_bits": _bits,
}


@rule(*_OPERATIONS)
def _random(translator: Translator, equation: JaxprEqn, *inputs: Any) -> list[Any]:
    dtype_of(equation.outvars[0])  # which refuses other kinds of key
    with equation.ctx.manager, jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
            raise Unsupported("random numbers with jax_threefry_partitionable off")
        operation = _OPERATIONS[equation.primitive.name]
        return translator.expand(lambda *a: operation(*a, **equation.params), inputs)
