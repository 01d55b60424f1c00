"""All minima and maxima of a landscape, with their basins."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxgd


def landscape(z):
    return jnp.sin(1.5 * z[0] + 0.4 * z[1]) * jnp.cos(1.3 * z[1]) + 0.06 * jnp.sum((z - 0.5) ** 2)


box = (-4, 4)
print("One start finds a local minimum:", jaxgd.minimize(landscape, [3, 3], bounds=box), sep="\n")

starts = jaxgd.sample(jax.random.key(0), 65536, bounds=box, like=jnp.zeros(2))
down = jaxgd.multistart(landscape, starts, bounds=box)
up = jaxgd.multistart(landscape, starts, bounds=box, maximize=True)
print(down, up, sep="\n\n")

_, axes = plt.subplots(1, 3, figsize=(14, 4.4), layout="constrained")
jaxgd.plot.basins(down, starts, ax=axes[0]).set_title("Basins of the minima")
jaxgd.plot.basins(up, starts, ax=axes[1]).set_title("Basins of the maxima")
jaxgd.plot.waterfall(down, ax=axes[2]).set_title("Values of the minima")
plt.savefig("local_and_global.png")
