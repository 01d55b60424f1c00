"""Each kind of objective gets another pool, and must get the same right answer from it."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from objectives import rosenbrock

import jaxgd


@pytest.mark.parametrize(("rows", "features", "outputs"), [(300, 20, 1), (200, 100, 6)])
def test_ridge_regression_from_many_starts(rows, features, outputs, dtype):
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(rows, features)), rng.normal(size=(rows, outputs))
    runs = jaxgd.multistart(
        lambda w: jnp.sum((inputs @ w - targets) ** 2) + 5 * jnp.sum(w**2),
        rng.normal(size=(70, features, outputs)),
    )
    exact = np.linalg.solve(inputs.T @ inputs + 5 * np.eye(features), inputs.T @ targets)
    assert runs.converged.all() and len(runs.minima()) == 1
    assert np.abs(runs.x - exact).max() < 10 * np.finfo(dtype).eps ** 0.7


def test_a_low_rank_fit_finds_the_truncated_svd():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(120, 10))
    starts = rng.normal(size=(8, 120, 2)), rng.normal(size=(8, 2, 10))
    runs = jaxgd.multistart(lambda p: jnp.sum((p[0] @ p[1] - matrix) ** 2), starts)
    assert runs.converged.all() and runs.minima(by="value").degenerate.tolist() == [True]
    assert_allclose(runs.value, np.sum(np.linalg.svd(matrix)[1][2:] ** 2), rtol=1e-12)


def test_a_gaussian_process_matches_scipy_and_leaves_blas_as_it_was():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 10, 40)
    y, gaps = np.sin(t) + rng.normal(0, 0.2, 40), (t[:, None] - t) ** 2

    def loss(p):
        kernel = jnp.exp(p[0] - gaps * jnp.exp(-p[1])) + jnp.exp(p[2]) * jnp.eye(40)
        return -jax.scipy.stats.multivariate_normal.logpdf(y, jnp.zeros(40), kernel)

    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        runs = jaxgd.multistart(loss, rng.uniform(-0.5, 0.5, (8, 3)))
        assert threadpoolctl.threadpool_info() == before
    peer = scipy.optimize.minimize(jax.jit(jax.value_and_grad(loss)), np.zeros(3), jac=True)
    assert runs.converged.all() and runs.best.value <= peer.fun + 1e-12
    assert_allclose(runs.best.x, peer.x, atol=1e-4)


DATA = np.random.default_rng(0).normal(size=(150, 5))


@pytest.mark.parametrize(
    "f",
    [rosenbrock, lambda w: jnp.mean(jnp.logaddexp(0, DATA @ w) - (DATA @ w) * (DATA[:, 0] > 1))],
    ids=["lanes last", "rows last"],
)
def test_an_end_does_not_depend_on_its_lane_or_its_neighbours(f):
    rng = np.random.default_rng(0)
    starts, order = rng.uniform(-2, 2, (300, 5)), rng.permutation(300)
    runs, shuffled = jaxgd.multistart(f, starts), jaxgd.multistart(f, starts[order])
    for field in ("x", "value", "status", "evaluations"):
        assert_array_equal(getattr(shuffled, field), getattr(runs, field)[order])


def test_a_second_process_compiles_nothing_with_the_persistent_cache(tmp_path):
    script = f"""
import jax, numpy as np, jaxgd
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
starts = np.linspace(0.5, 2, 300).reshape(-1, 3)
jaxgd.multistart(lambda x: ((x * x - 1) ** 2).sum(), starts, backend="xla")
"""
    first, second = (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "cache_misses" in first.stdout
    assert "cache_misses" not in second.stdout and "cache_hits" in second.stdout
