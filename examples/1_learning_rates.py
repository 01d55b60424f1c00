"""Gradient descent on x**4 - 3*x**3 from 6: a rate too small, right and too large."""

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxgd
from jaxgd import Each, GradientDescent, Stop


def f(x):
    return x**4 - 3 * x**3


rates = {
    "too small": 1e-5,
    "right": 3e-3,
    "too large": 0.1,
    "schedule": optax.linear_schedule(1e-3, 0.04, 10),
}
options = {"stop": Stop(step=1e-5, max_steps=500), "history": True}
results = {
    name: jaxgd.minimize(f, 6, method=GradientDescent(rate), **options)
    for name, rate in rates.items()
}
for name, result in results.items():
    print(f"{name}: {result}")

swept = np.geomspace(1e-9, 1, 91)
sweep = jaxgd.minimize(f, 6, method=GradientDescent(Each(swept)), stop=Stop(step=1e-5))

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
jaxgd.plot.paths(f, results, region=(-1, 6.2), ax=left)
jaxgd.plot.learning_rates(sweep, swept, ax=right)
plt.savefig("learning_rates.png")
