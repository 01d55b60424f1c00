"""A small network trained on minibatches, for 16 seeds and 8 learning rates in one call."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxgd

rng = np.random.default_rng(0)
inputs = rng.normal(size=(2000, 2)).astype(np.float32)
targets = np.sin(2 * inputs[:, 0]) * inputs[:, 1]


def loss(p, batch):
    hidden = jnp.tanh(batch[0] @ p["weights"] + p["bias"])
    return jnp.mean((hidden @ p["out"] - batch[1]) ** 2)


def initial(key):
    first, second = jax.random.split(key)
    weights, out = jax.random.normal(first, (2, 16)), jax.random.normal(second, (16,)) / 4
    return {"weights": weights, "bias": jnp.zeros(16), "out": out}


rates = np.geomspace(1e-3, 3, 8, dtype=np.float32)
runs = jaxgd.multistart(
    loss,
    jax.vmap(initial)(jax.random.split(jax.random.key(0), 16)),
    args=(jaxgd.Batches((inputs, targets), 32, key=jax.random.key(1)),),
    method=jaxgd.Optax(optax.adam, learning_rate=jaxgd.Each(rates)),
    stop=jaxgd.Stop(max_steps=2000),
)
print(runs)
jaxgd.plot.learning_rates(runs, rates).figure.savefig("minibatches.png")
