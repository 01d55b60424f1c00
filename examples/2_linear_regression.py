"""Fit y = a x + b: the cost as contours and as a surface, and a race of four methods."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxgd

rng = np.random.default_rng(0)
x = rng.uniform(0, 4, 100)
y = 2 * x + 1 + rng.normal(0, 0.5, 100)


def cost(p):
    return jnp.mean((p[0] * x + p[1] - y) ** 2)


methods = {
    "gradient descent": jaxgd.GradientDescent(0.03),
    "momentum": jaxgd.GradientDescent(0.01, momentum=0.9),
    "Adam": optax.adam(0.3),
    "Newton": jaxgd.Newton(1.0),
}
results = {
    name: jaxgd.minimize(cost, [-2, -3], method=method, history=True)
    for name, method in methods.items()
}
for name, r in results.items():
    print(f"{name:>16}: a = {r.x[0]:.4f}, b = {r.x[1]:.4f} after {r.steps} steps")
print("   least squares: a = {:.4f}, b = {:.4f}".format(*np.polyfit(x, y, 1)))

figure = plt.figure(figsize=(11, 8), layout="constrained")
jaxgd.plot.paths(cost, results, ax=figure.add_subplot(221))
jaxgd.plot.surface(cost, results, ax=figure.add_subplot(222, projection="3d"))
jaxgd.plot.convergence(results, axes=(figure.add_subplot(223), figure.add_subplot(224)))
figure.savefig("linear_regression.png")
jaxgd.plot.race(cost, results, "race.gif")
