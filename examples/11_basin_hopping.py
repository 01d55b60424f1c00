"""The best cluster of 38 Lennard-Jones atoms, which independent starts miss."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxgd

first, second = np.triu_indices(38, 1)


def energy(atoms):
    s = jnp.sum((atoms[first] - atoms[second]) ** 2, axis=1) ** -3
    return 4 * jnp.sum(s * s - s)


starts = jaxgd.sample(jax.random.key(0), 64, bounds=(-1.7, 1.7), like=jnp.zeros((38, 3)))
print("Descents alone:", jaxgd.multistart(energy, starts).best.value)

runs = jaxgd.basin_hopping(energy, starts, key=jax.random.key(1))
print(runs)
jaxgd.plot.hops(runs).figure.savefig("hops.png")
