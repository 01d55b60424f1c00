"""Tune a penalty by differentiating the validation error through the fit."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxgd

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
inputs = rng.normal(size=(230, 20))
targets = inputs @ rng.normal(0, 0.3, 20) + rng.normal(size=230)


def training_loss(w, penalty):
    return jnp.sum(jnp.sqrt(1 + (inputs[:30] @ w - targets[:30]) ** 2)) + penalty * jnp.sum(w**2)


def validation_error(log_penalty):
    fit = jaxgd.minimize(training_loss, jnp.zeros(20), args=(jnp.exp(log_penalty),))
    return jnp.mean((inputs[30:] @ fit.x - targets[30:]) ** 2)


log_penalty, error_and_slope = -2.0, jax.jit(jax.value_and_grad(validation_error))
for step in range(41):
    error, slope = error_and_slope(log_penalty)
    if step % 10 == 0:
        print(
            f"penalty {np.exp(log_penalty):6.3f}: validation error {error:.4f}, slope {slope:+.1e}"
        )
    log_penalty -= 2 * float(slope)
