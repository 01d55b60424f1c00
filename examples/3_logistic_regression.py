"""Logistic regression on the Wisconsin breast-cancer data, which ships with scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_breast_cancer

import jaxgd

jax.config.update("jax_enable_x64", True)
features, labels = load_breast_cancer(return_X_y=True)
raw = np.c_[features, np.ones(len(labels))]
standardised = np.c_[(features - features.mean(0)) / features.std(0), np.ones(len(labels))]
zeros = np.zeros(raw.shape[1])


def loss(w, inputs):
    z = inputs @ w
    return jnp.sum(jnp.logaddexp(0, z) - labels * z) + jnp.sum(w**2) / 2


def show(name, r):
    status = jaxgd.Status(int(r.status)).name
    print(f"  {name:<18} {status:<10} {r.steps:>7,} steps, loss {r.value:.6f}")


by_hand = (jax.nn.sigmoid(raw @ zeros) - labels) @ raw
print("The autodiff gradient equals Σ(p − y)x:", np.allclose(jax.grad(loss)(zeros, raw), by_hand))

near = jaxgd.sample(jax.random.key(0), 7, like=zeros, kind="normal", scale=0.01)
runs = jaxgd.multistart(loss, np.vstack([zeros, near]), args=(raw,))
print(f"The loss is convex: starts at and near zero reach {len(runs.minima())} minimum.")

methods = {
    "gradient descent": jaxgd.GradientDescent(),
    "Newton, rate 0.5": jaxgd.Newton(0.5),
    "Newton": jaxgd.Newton(),
}
for name, inputs in {"Raw": raw, "Standardised": standardised}.items():
    options = {"args": (inputs,), "stop": jaxgd.Stop(max_steps=5000)}
    results = {
        label: jaxgd.minimize(loss, zeros, method=method, **options)
        for label, method in methods.items()
    }
    condition = np.linalg.cond(jax.hessian(loss)(results["Newton"].x, inputs))
    print(f"{name} inputs, condition number {condition:.2g}:")
    for label, result in results.items():
        show(label, result)

rng = np.random.default_rng(0)
wide = np.cos(standardised @ rng.normal(0, 0.2, (31, 10_000))) / 30
print("10,000 random features, whose Hessian would take 800 MB:")
show("NewtonCG", jaxgd.minimize(loss, np.zeros(10_000), args=(wide,), method=jaxgd.NewtonCG()))
