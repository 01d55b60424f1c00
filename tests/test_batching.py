"""The rewriting of one start's code for XLA must agree with plain JAX on every rule that it has."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from jaxgd.engine.batching.rows import store, with_rows_last
from jaxgd.linalg.dense import invert


def doubled(x):
    return lax.while_loop(lambda x: x < 10, lambda x: 2 * x, x)


INDEX = np.array([3, 0, 3, 5])
FUNCTIONS = {
    "elementwise": lambda m, x: jnp.where(x[0] > 0, x, 2.0) ** 2 * m[0] + x[:, None] / x[1],
    "linear term": lambda m, x: (lambda a, b: jnp.sin(a + b) + 1.5 * a - m[0, 0] * b)(*x[:2]),
    "shapes": lambda m, x: jnp.pad(jnp.stack([x, m[0]], 1).T.reshape(3, 4)[::-1, ::2], 1),
    "split": lambda m, x: jnp.concatenate([*jnp.split(x, 3)[::-1], m[1], jnp.tile(x, 2)]),
    "gather": lambda m, x: x.reshape(6, 1)[INDEX, 0] + m[jnp.argmax(x), :4] + x[jnp.argmin(x)],
    "scatter": lambda m, x: m.at[INDEX].add(x).at[1, INDEX[:2]].set(x[:2]),
    "products": lambda m, x: (
        jnp.einsum("bij,bkj->kbi", *[(m[:6] * x).reshape(2, 3, 6)] * 2) + x @ x
    ),
    "shared products": lambda m, x: (m @ x) @ m + m[:2].T @ x[:2],
    "long sums": lambda m, x: jnp.sum(m * x, 0) + jnp.max(m * x) + jnp.min(m[:20] * x, 0),
    "scan": lambda m, x: lax.scan(lambda c, r: (jnp.sin(c * r), c @ r), x, m[:5], reverse=True)[1],
    "counted loop": lambda m, x: lax.fori_loop(0, 6, lambda i, c: c * x[i] + m[i], m[0]),
    "vectorised loop": lambda m, x: x * jax.vmap(doubled)(1 + lax.stop_gradient(x) ** 2),
    "cond": lambda m, x: lax.cond(x[0] > 0, jnp.cumsum, jnp.sort, x),
    "factorisation": lambda m, x: jnp.linalg.solve(m[:6] + 9 * jnp.eye(6) + jnp.diag(x), x),
    "two layers": lambda m, x: jnp.tanh(m @ jnp.outer(x, x[:3]) + x[3:]) @ jnp.outer(x[:3], x[:2]),
    "softmax": lambda m, x: jax.nn.log_softmax(m * x) + jnp.logaddexp(0, m @ x)[:, None],
    "stacked products": lambda m, x: jnp.einsum("kri,ij->jrk", jnp.stack([m, m * x]), m[:6] * x),
    "mixture": lambda m, x: jax.nn.logsumexp(((m[:, None] - m[:3] * x) ** 2).sum(2).T, axis=0),
    "dropped indices": lambda m, x: x.at[INDEX + 2].get(mode="fill", fill_value=1) * x[INDEX - 4],
}


def with_gradient(name):
    def both(m, x):
        def total(x):
            y = FUNCTIONS[name](m, x)
            return jnp.sum(y**2) if y.ndim else y

        return FUNCTIONS[name](m, x), jax.grad(total)(x)

    return both


def assert_all_close(found, expected):
    for own, other in zip(found, expected, strict=True):
        assert_allclose(own, other, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_rows_last_in_a_few_lanes_and_alone(name):
    both, rng = with_gradient(name), np.random.default_rng(0)

    @jax.jit
    def both_ways(m, lanes, true):
        def run(x):
            return with_rows_last(lambda shared, x: both(*shared, x), [store(m)], true, x)

        return jax.vmap(run)(lanes), run(lanes[0])

    inputs = rng.normal(size=(101, 6)), rng.normal(size=(4, 6))
    in_lanes, alone = both_ways(*inputs, True)
    expected = jax.jit(jax.vmap(both, (None, 0)))(*inputs)
    assert_all_close(in_lanes, expected)
    assert_all_close(alone, [part[0] for part in expected])


@pytest.mark.parametrize("size", [1, 3, 9, 40])
def test_inversion(size):
    root = np.random.default_rng(0).normal(size=(size, size + 2))
    matrix = root @ root.T
    inverse, positive = invert(jnp.asarray(matrix))
    assert positive and not invert(matrix - 1.01 * np.linalg.eigvalsh(matrix)[0] * jnp.eye(size))[1]
    assert_allclose(inverse, np.linalg.inv(matrix), rtol=1e-8)


def rewritten(function, x):
    return jax.jit(lambda x: with_rows_last(lambda _, x: function(x), [], x[0, 0] == x[0, 0], x))(x)


def test_sines_are_right_to_rounding(dtype):
    x = np.random.default_rng(0).normal(size=(9, 500)) * np.logspace(-30, 3, 9)[:, None]
    x = np.append(x, np.pi / 2 * np.arange(500)[None], axis=0).astype(dtype)
    found = rewritten(lambda x: (jnp.sin(x), jnp.cos(x)), x)
    exact, eps = (np.sin(x.astype(float)), np.cos(x.astype(float))), np.finfo(dtype).eps
    assert_allclose(found, exact, rtol=4 * eps, atol=1e4 * eps**2)


@pytest.mark.parametrize("name", ["log", "log1p"])
def test_logarithms_are_right_to_rounding(name):
    rng = np.random.default_rng(0)
    edges = [0, -0.0, -1, -2, 1, np.inf, -np.inf, np.nan, 2.3e-308, 1.7e308]
    x = np.concatenate([10 ** rng.uniform(-300, 300, 990), edges, rng.uniform(-1, 3, 2000)])
    x = np.concatenate([x, 1 + rng.normal(size=1000) * np.logspace(-15, -1, 1000)]).reshape(-1, 40)
    found = rewritten(getattr(jnp, name), x)
    with np.errstate(all="ignore"):
        assert_allclose(found, getattr(np, name)(x), rtol=3 * np.finfo(float).eps)
