"""The four minima of a cluster of seven Lennard-Jones atoms."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxgd

jax.config.update("jax_enable_x64", True)
first, second = np.triu_indices(7, 1)


def energy(atoms):
    s = jnp.sum((atoms[first] - atoms[second]) ** 2, axis=1) ** -3
    return 4 * jnp.sum(s * s - s)


# Turning or relabelling a cluster changes x but not the energy, so minima are compared by value.
minima = jaxgd.find_minima(
    energy, region=(-1, 1), like=jnp.zeros((7, 3)), key=jax.random.key(0), by="value", unseen=1e-3
)
print(minima)
print(
    "Zero modes (three shifts and three turns):", np.sum(np.abs(minima.eigenvalues) < 1e-6, axis=1)
)
