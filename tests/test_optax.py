"""optax as its users have it: minibatches, pauses, and transformations that ask for more."""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optax import contrib

import jaxgd
from jaxgd import Batches, Each, Status, Stop

KEY = jax.random.key(3)
INPUTS = np.random.default_rng(0).normal(size=(50, 2))
DATA = INPUTS, np.sin(INPUTS @ [1.0, 2.0])
STARTS = np.random.default_rng(1).normal(size=(3, 2))


def loss(w, data):
    return jnp.mean((jnp.tanh(data[0] @ w) - data[1]) ** 2)


def by_hand(optimiser, w, batches, steps, limit=np.inf):
    def step(carry, rows):
        batch = jax.tree.map(lambda table: jnp.asarray(table)[rows], batches.data)
        update, state = optimiser.update(jax.grad(loss)(carry[0], batch), carry[1])
        return (jnp.clip(carry[0] + update, -limit, limit), state), carry[0]

    (last, _), path = jax.lax.scan(step, (w, optimiser.init(w)), batches.rows(steps))
    return jnp.concatenate([path, last[None]])


def test_an_epoch_uses_each_row_once_and_the_next_is_shuffled_afresh():
    batches = Batches(DATA, 8, key=KEY)
    epochs = np.asarray(batches.rows(18)).reshape(3, 48)
    assert all(len(set(rows)) == 48 for rows in epochs) and len(set(epochs.ravel())) == 50
    assert np.mean(epochs[0] == epochs[1]) < 0.2
    assert_array_equal(batches.rows(7), batches.rows(18)[:7])


@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_batches_give_the_iterates_of_a_loop(backend):
    batches, rates = Batches(DATA, 8, key=KEY), np.array([0.01, 0.3])
    method = jaxgd.Optax(optax.adam, learning_rate=Each(rates))
    options = {"method": method, "stop": Stop(max_steps=40), "backend": backend}
    runs = jaxgd.multistart(loss, STARTS, args=(batches,), **options)
    for rate, own in zip(rates, runs, strict=True):
        ends = jax.vmap(lambda w, rate=rate: by_hand(optax.adam(rate), w, batches, 40)[-1])(STARTS)
        assert_allclose(own.x, ends, atol=1e-9)
        assert_allclose(own.value, jax.vmap(loss, (0, None))(ends, DATA))
        grads = jax.vmap(jax.grad(loss), (0, None))(ends, DATA)
        assert_allclose(own.grad_norm, np.abs(grads).max(axis=1), atol=1e-9)
    assert (runs.steps == 40).all() and (runs.status == Status.MAX_STEPS).all()
    assert f"{np.median(runs.value[1]):.6g}" in str(runs).splitlines()[-1]
    drawn = jaxgd.plot.learning_rates(runs, rates).collections[0].get_offsets()
    assert_allclose(drawn[:, 1], runs.value.ravel())


def test_batches_with_a_history_and_a_traced_key():
    def solve(key):
        options = {"method": jaxgd.GradientDescent(0.2), "stop": Stop(max_steps=20)}
        batches = Batches(DATA, 8, key=key)
        return jaxgd.minimize(loss, STARTS[0], args=(batches,), history=True, **options)

    expected = by_hand(optax.sgd(0.2), STARTS[0], Batches(DATA, 8, key=KEY), 20)
    assert_allclose(solve(KEY).history.x, expected, atol=1e-12)
    keys = jnp.stack([KEY, jax.random.key(4)])
    paths = jax.vmap(solve)(keys).history.x
    assert_allclose(paths[0], expected, atol=1e-12)
    assert np.abs(paths[1] - expected).max() > 1e-3


def test_batches_of_each_problem_with_bounds_and_a_checkpoint(tmp_path):
    def solve(size):
        batches = Batches((INPUTS, Each(np.stack([DATA[1], -DATA[1]]))), size, key=KEY)
        options = {"method": optax.sgd(0.2), "stop": Stop(max_steps=20), "bounds": (-0.3, 0.3)}
        return jaxgd.multistart(loss, STARTS / 9, args=(batches,), checkpoint=tmp_path, **options)

    batches = Batches((INPUTS, -DATA[1]), 8, key=KEY)
    expected = by_hand(optax.sgd(0.2), STARTS[2] / 9, batches, 20, limit=0.3)[-1]
    assert_allclose(solve(8).x[1, 2], expected, atol=1e-12)
    with pytest.raises(ValueError, match="batches"):
        solve(10)


@pytest.mark.parametrize(
    ("data", "size", "key", "options", "message"),
    [
        (DATA, 8, KEY, {}, "The default method .*=optax.adam"),
        (DATA, 8, KEY, {"method": jaxgd.BFGS()}, "BFGS compares"),
        (DATA, 8, KEY, {"method": optax.sgd(0.1), "stop": Stop(grad=1e-3)}, "only max_steps"),
        (DATA, 8, KEY, {"method": optax.sgd(0.1), "stop": Stop(max_steps=10**9)}, "limit"),
        (DATA, 51, KEY, {}, "from 1 to the 50 rows"),
        ((INPUTS, INPUTS[1:]), 8, KEY, {}, "one leading axis"),
        (DATA, 8, 0, {}, "one random key"),
    ],
)
def test_bad_batches(data, size, key, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxgd.minimize(loss, STARTS[0], args=(Batches(data, size, key=key),), **options)


@pytest.mark.parametrize(
    "draw", [lambda: np.random.default_rng().integers(50, size=8), lambda: random.random() + INPUTS]
)
def test_random_numbers_that_would_be_frozen_are_refused(draw):
    with pytest.raises(ValueError, match="Batches"):
        jaxgd.minimize(lambda w: jnp.sum((w - draw().ravel()[:, None]) ** 2), 0.0)


CYCLE = {"init_value": 0, "peak_value": 0.01, "warmup_steps": 5, "decay_steps": 200}


@pytest.mark.parametrize(
    "method",
    [
        optax.MultiSteps(optax.sgd(0.05), 5),
        optax.sgd(optax.sgdr_schedule([CYCLE] * 20)),
        jaxgd.GradientDescent(lambda step: jnp.where((step > 3) & (step < 900), 0, 0.05)),
        contrib.sam(optax.sgd(0.1), optax.sgd(0.01), opaque_mode=True),
        contrib.sam(optax.sgd(0.1), optax.sgd(0.01)),
        contrib.sophia(0.05),
    ],
    ids=["MultiSteps", "restarts", "a long pause", "opaque sam", "sam", "sophia"],
)
def test_transformations_that_pause_or_ask_for_more(method):
    with jax.enable_x64(False):
        r = jaxgd.minimize(lambda x: jnp.sum((x - 1) ** 2), [3.0, -2.0], method=method)
    assert r.converged and r.steps < 4000
    assert_allclose(r.x, 1, atol=3e-3)


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (optax.lookahead(optax.sgd(0.1), 3, 0.5), "pair of parameters"),
        (contrib.dpsgd(0.1, 1.0, 0.0, 0), "each example"),
    ],
)
def test_transformations_that_cannot_run_say_why(method, reason):
    with pytest.raises(ValueError, match=reason):
        jaxgd.minimize(lambda x: x @ x, [3.0, -2.0], method=method)


def test_a_rule_that_only_climbs_is_not_converged_at_its_start():
    r = jaxgd.minimize(lambda x: x @ x, [3.0, -2.0], method=optax.scale_by_rprop(0.05))
    assert r.status == Status.MAX_STEPS and r.value == 13


def test_a_rate_that_overflows_on_the_whole_data_has_diverged():
    rates = np.geomspace(2, 20, 32)
    with jax.enable_x64(False):
        r = jaxgd.minimize(
            lambda w, data: jnp.mean((data[0] @ w - data[1]) ** 2),
            STARTS[0],
            args=(Batches(DATA, 2, key=KEY),),
            method=jaxgd.GradientDescent(Each(rates)),
        )
    assert (r.status == Status.DIVERGED).all()
    assert_allclose(jaxgd.plot.learning_rates(r, rates).lines[0].get_xdata(), rates)


def test_a_pause_meets_no_step_tolerance():
    method, stop = optax.MultiSteps(optax.sgd(0.05), 5), Stop(step=1e-6)
    assert jaxgd.minimize(lambda x: (x - 1) ** 2, 3.0, method=method, stop=stop).converged


def test_only_random_code_is_refused():
    cached = functools.cache(lambda: jnp.arange(2.0) + 1)
    assert jaxgd.minimize(lambda x: jnp.sum((x - cached()) ** 2), [0, 0]).converged
    assert jaxgd.minimize(lambda x: jnp.sum((x - INPUTS[0]) ** 2), [0, 0]).converged
    with pytest.raises(ValueError, match="Batches"):
        jaxgd.minimize(lambda x: jnp.sum((x - np.random.default_rng().random(2)) ** 2), [0, 0])
