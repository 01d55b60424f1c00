"""A call that would run for hours, to be interrupted. It prints a line as that call begins."""

import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxgd


def ripples(x, turns):
    count = (
        jax.lax.while_loop(lambda n: n < turns, lambda n: n + jnp.cos(n) ** 2, 0.0)
        if MODE == "looping"
        else 0
    )
    return jnp.sum(jnp.cos(x) + x) + 0 * count


MODE = sys.argv[1]  # a back end, "lone" for one start, or "looping" for a loop inside f
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
jax.config.update("jax_enable_x64", True)
starts = np.linspace(0, 1, 2 if MODE == "lone" else 2000).reshape(-1, 2)
options = {"method": jaxgd.GradientDescent(1e-3), "backend": "xla" if MODE == "xla" else "kernel"}
jaxgd.multistart(ripples, starts, args=(0.0,), stop=jaxgd.Stop(max_steps=5), **options)
print("running", flush=True)
jaxgd.multistart(ripples, starts, args=(np.inf,), stop=jaxgd.Stop(max_steps=2**30), **options)
