"""JAX as its users have it: meshes, flags, refs and pickles."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from objectives import himmelblau

import jaxgd

DATA, STARTS = np.linspace(1, 2, 32), np.linspace(2, 3, 16)


def spread_around(x, data):
    """Least at the mean. It has a scan and a custom rule, whose types hold the mesh too."""
    squares = jax.nn.relu(data - x) ** 2 + jax.nn.relu(x - data) ** 2
    return jax.lax.scan(lambda total, _: (total + jnp.sum(squares), None), 0.0, length=2)[0]


@pytest.fixture(params=["Explicit", "Auto"])
def mesh(request):
    kinds = (getattr(jax.sharding.AxisType, request.param),) * 2
    return jax.make_mesh((2, 2), ("a", "b"), kinds, devices=jax.devices("cpu"))


def on(mesh, array):
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P("a")))


@pytest.mark.usefixtures("on_cpu")
def test_arguments_closures_and_starts_on_a_mesh(mesh):
    def by_argument(starts, data, **options):
        return jaxgd.multistart(spread_around, starts, args=(data,), **options).best.x

    def by_closure(starts, data):
        return jaxgd.multistart(lambda x: spread_around(x, data), starts).best.x

    starts, data = on(mesh, STARTS), on(mesh, DATA)
    for solve in (by_argument, by_closure, jax.jit(by_argument), jax.jit(by_closure)):
        assert_allclose(solve(starts, data), 1.5)
        with jax.set_mesh(mesh):
            assert_allclose(solve(starts, data), 1.5)
    with jax.set_mesh(mesh):
        assert_allclose(jax.grad(by_closure, 1)(starts, data), 1 / 32)
        named = jax.jit(lambda *inputs: by_argument(*inputs, devices=jax.devices("cpu")))
        assert_allclose(named(starts, data), 1.5)


@pytest.mark.usefixtures("on_cpu")
def test_xla_shares_the_runs_among_the_devices_of_a_mesh(mesh):
    @jax.jit
    def solve(starts, data):
        return jaxgd.multistart(spread_around, starts, args=(data,), backend="xla").x

    with jax.set_mesh(mesh):
        assert_allclose(solve(on(mesh, STARTS[:6]), on(mesh, DATA)), np.full(6, 1.5))


def test_with_jit_disabled():
    with jax.disable_jit():
        runs = jaxgd.multistart(spread_around, STARTS, args=(DATA,))
        assert_allclose(runs.minima().eigenvalues, [[128]])


def test_refs_inside_the_objective():
    def f(x):
        ref = jax.new_ref(x - 1)
        ref[0] += 3
        return jnp.sum(ref[...] ** 2)

    def solve(starts):
        return jaxgd.multistart(f, starts).x

    for call in (solve, jax.jit(solve)):
        assert_allclose(call(STARTS[:, None] + np.zeros(2)), [[-2, 1]] * 16)


def test_the_new_custom_vjp():
    jax.config.update("jax_custom_vjp3", True)
    try:
        square = jax.custom_vjp(lambda x: x**2)
        square.defvjp(lambda x: (x**2, x), lambda x, back: (2 * x * back,))
        assert_allclose(jaxgd.minimize(lambda x: square(x - 2), 5.0).x, 2)
    finally:
        jax.config.update("jax_custom_vjp3", False)


def test_a_pickle_holds_all_but_the_objective():
    starts = {"z": np.random.default_rng(0).uniform(-5, 5, (64, 2))}
    runs = jaxgd.multistart(lambda p: himmelblau(p["z"]), starts, bounds=(-9, 3.5))
    stored = pickle.loads(pickle.dumps(runs))
    assert str(stored) == str(runs) and stored.minima().on_bound.sum() == 1
    assert_allclose(stored[5].x["z"], runs.x["z"][5])
    with pytest.raises(ValueError, match="before pickling"):
        _ = stored.minima().eigenvalues

    minima = copy.deepcopy(runs).minima(by=lambda p: p["z"][0] > 0)
    eigenvalues, stored = minima.eigenvalues, pickle.loads(pickle.dumps(minima))
    assert str(stored) == str(minima) and len(stored) == 2
    assert_allclose(stored.eigenvalues, eigenvalues)


def test_programs_for_old_lengths_of_data_are_let_go():
    fit = jaxgd.SumOfSquares(lambda m, data: m - data)
    r, client = jaxgd.minimize(fit, 0.0, args=(DATA,)), jax.devices()[0].client

    def programs_after(lengths):
        for length in lengths:
            jaxgd.standard_errors(fit, r, args=(DATA[:length],))
        return len(client.live_executables())

    before = programs_after(range(2, 11))
    assert programs_after(range(11, 16)) <= before
