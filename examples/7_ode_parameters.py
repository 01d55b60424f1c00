"""The rates of the reaction A → B → C, from noisy measurements of B, with diffrax."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import jaxgd

jax.config.update("jax_enable_x64", True)
times = jnp.linspace(0, 10, 25)


def intermediate(rates):
    def field(t, amounts, _):
        flows = rates * amounts
        return jnp.array([-flows[0], flows[0] - flows[1]])

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=0,
        t1=10,
        dt0=0.01,
        y0=jnp.array([1.0, 0.0]),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
        throw=False,  # a failed solve then gives a non-finite value, and ends only its own start
    )
    return solution.ys[:, 1]


measured = intermediate(jnp.array([1.3, 0.2])) + np.random.default_rng(0).normal(0, 0.01, 25)
misfit = jaxgd.SumOfSquares(lambda rates: intermediate(rates) - measured)
bounds = ([1e-2, 1e-2], [10, 10])
starts = jaxgd.sample(jax.random.key(0), 16, bounds=bounds, log=True)
runs = jaxgd.multistart(misfit, starts, bounds=bounds)
print(runs)
print("rates", runs.best.x, "±", jaxgd.standard_errors(misfit, runs.best), "and truly [1.3 0.2]")
