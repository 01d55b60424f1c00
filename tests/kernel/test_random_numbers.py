"""The kernel draws the very numbers that JAX does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from running import through_kernel

from jaxgd.kernel import Unsupported

BITS = np.random.default_rng(0).integers(2**32, size=(9, 2), dtype=np.uint32)


def draws(_, bits):
    keys = jax.random.split(jax.random.wrap_key_data(bits), 3)
    return (
        jax.random.key_data(jax.random.fold_in(keys[0], bits[1])),
        jax.random.uniform(keys[1], (3, 7)),
        jax.random.bits(keys[2], (5,), np.uint8),
        jax.vmap(lambda key: jax.random.randint(key, (2,), 0, 100))(keys),
        jax.random.permutation(keys[0], jnp.arange(6)),
    )


def test_against_jax(dtype):
    expected = jax.jit(jax.vmap(draws, (None, 0)))((), BITS)
    jax.tree.map(np.testing.assert_array_equal, through_kernel(draws, (), BITS), expected)


def test_other_generators_are_refused():
    with pytest.raises(Unsupported, match="rbg"):
        through_kernel(
            lambda _, bits: jax.random.uniform(jax.random.wrap_key_data(bits, impl="rbg")),
            (),
            np.hstack([BITS, BITS]),
        )
    with jax.threefry_partitionable(False), pytest.raises(Unsupported, match="partitionable"):
        through_kernel(draws, (), BITS)
