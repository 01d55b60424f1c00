import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from objectives import rosenbrock

import jaxgd
from jaxgd import GradientDescent, Newton, Status, Stop


def quartic(x):
    return x**4 - 3 * x**3


def test_steps_on_scalars_vectors_and_pytrees():
    assert_allclose(jaxgd.gd_step(quartic, 6, 0.01), 6 - 0.01 * 540)
    assert_allclose(jaxgd.newton_step(quartic, 6.0, 0.5), 6 - 0.5 * 540 / 324)

    def bowl(p, centre):
        return jnp.sum((p["a"] - centre) ** 2) + (p["b"] + p["a"][0]) ** 2

    stepped = jaxgd.newton_step(bowl, {"a": [5.0, 7.0], "b": 1.0}, args=(2.0,))
    assert_allclose(stepped["a"], [2, 2])
    assert_allclose(stepped["b"], -2)


def test_steps_under_transforms():
    x = jnp.array([1.0, 2.0])
    step = jax.jit(jax.vmap(lambda x: jaxgd.gd_step(quartic, x, 0.1)))
    assert_allclose(step(x), x - 0.1 * (4 * x**3 - 9 * x**2))
    assert_allclose(jax.grad(lambda rate: jaxgd.gd_step(quartic, 1.0, rate))(0.1), 5)


def test_fixed_rate_is_the_plain_loop():
    path = [6.0]
    while len(path) < 2 or abs(path[-1] - path[-2]) > 1e-5:
        path.append(path[-1] - 0.01 * (4 * path[-1] ** 3 - 9 * path[-1] ** 2))
    r = jaxgd.minimize(quartic, 6, method=GradientDescent(0.01), stop=Stop(step=1e-5), history=True)
    assert r.steps == len(path) - 1 and r.converged
    assert_allclose(r.history.x[: len(path)], path, rtol=1e-12)
    assert_allclose(r.history.x[len(path) :], path[-1], rtol=1e-12)
    assert_allclose(r.history.value, quartic(r.history.x), rtol=1e-12)
    assert abs(r.x - 2.25) < 1e-4


@pytest.mark.parametrize(
    ("rate", "status"), [(0.01, Status.CONVERGED), (0.1, Status.DIVERGED), (1e-9, Status.STOPPED)]
)
def test_a_rate_decides_the_status(dtype, rate, status):
    r = jaxgd.minimize(quartic, 6, method=GradientDescent(rate), stop=Stop(step=1e-5))
    assert r.status == status and np.isfinite(r.x) and np.isfinite(r.value)


@pytest.mark.parametrize(
    ("rate", "momentum", "history"),
    [
        (1e-3, 0.0, False),
        (1e-3, 0.9, True),
        (optax.warmup_cosine_decay_schedule(0, 1e-3, 10, 50), 0.5, False),
    ],
)
def test_iterates_of_optax_sgd(rate, momentum, history):
    starts = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    optimiser = optax.sgd(rate, momentum)
    x, state, grad = starts, optimiser.init(starts), jax.jit(jax.vmap(jax.grad(rosenbrock)))
    for _ in range(50):
        updates, state = optimiser.update(grad(x), state)
        x = x + updates
    stop, method = Stop(grad=0.0, max_steps=50), GradientDescent(rate, momentum)
    runs = jaxgd.multistart(rosenbrock, starts, method=method, stop=stop, history=history)
    assert_allclose(runs.x, x, rtol=1e-6)
    assert (runs.steps == 50).all() and (runs.status == Status.MAX_STEPS).all()


def test_a_fixed_number_of_steps_still_ends_on_the_last_finite_iterate():
    stop = Stop(grad=0.0, max_steps=100)
    runs = jaxgd.multistart(quartic, [6.0, 2.2], method=GradientDescent(0.05), stop=stop)
    assert runs.status.tolist() == [Status.DIVERGED, Status.CONVERGED]
    assert np.isfinite(runs.value).all() and runs.steps[0] < 100


def test_a_warm_up_from_zero_is_not_a_stall():
    schedule = optax.join_schedules([lambda _: 0.0, lambda _: 0.01], [20])
    assert_allclose(jaxgd.minimize(quartic, 3.0, method=GradientDescent(schedule)).x, 2.25)


def test_one_newton_step_solves_a_quadratic():
    a, b = np.array([[3.0, 1.0], [1.0, 2.0]]), np.array([1.0, -4.0])
    options = {"method": Newton(1.0), "stop": Stop(max_steps=1)}
    r = jaxgd.minimize(lambda x: x @ a @ x / 2 - b @ x, [9.0, 9.0], **options)
    assert_allclose(r.x, np.linalg.solve(a, b))
    assert r.steps == 1 and r.converged
