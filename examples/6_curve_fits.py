"""Fit 5,000 decay curves in one call, from four starts each, with standard errors."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxgd

rng = np.random.default_rng(0)
t = np.linspace(0, 5, 40)
rates = rng.uniform(0.5, 2, 5000)
curves = 3 * np.exp(-rates[:, None] * t) + 0.5 + rng.normal(0, 0.05, (5000, 40))


@jaxgd.SumOfSquares
def misfit(p, curve):
    return p["height"] * jnp.exp(-p["rate"] * t) + p["floor"] - curve


starts = jaxgd.sample(
    jax.random.key(0), 4, bounds=(0.3, 3), like={"height": 0, "rate": 0, "floor": 0}
)
runs = jaxgd.multistart(misfit, starts, args=(jaxgd.Each(curves),))
print(runs)

best = runs.best
errors = jaxgd.standard_errors(misfit, best, args=(jaxgd.Each(curves),))
print(f"First curve: rate {best.x['rate'][0]:.3f} ± {errors['rate'][0]:.3f}, truly {rates[0]:.3f}")
covered = np.mean(np.abs(best.x["rate"] - rates) < errors["rate"])
print(f"The true rate lies within one standard error for {covered:.0%} of the curves (expect 68%).")
