"""Find every minimum of Himmelblau's function from 4,096 starts."""

import jax
import jax.numpy as jnp

import jaxgd


def himmelblau(z):
    return (z[0] ** 2 + z[1] - 11) ** 2 + (z[0] + z[1] ** 2 - 7) ** 2


starts = jaxgd.sample(jax.random.key(0), 4096, bounds=(-5, 5), like=jnp.zeros(2))
print(jaxgd.multistart(himmelblau, starts))
