"""Periodic variables."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from as_written import arm
from numpy.testing import assert_allclose

import jaxgd
from jaxgd import Each

KEY, TURN = jax.random.key(0), 2 * np.pi


def pendulum(p, tilt=1.0):
    return (p["length"] - 9) ** 2 - jnp.cos(p["angle"] - tilt)


def test_an_arm_has_eight_solutions(dtype):
    found = jaxgd.find_minima(arm, period=TURN, like=np.zeros(6), key=KEY, unseen=1e-3)
    solved = np.asarray(found.value) < 1e-8
    assert solved.sum() == 8 and np.abs(found.x).max() <= np.float32(np.pi)


def test_a_minimum_at_half_a_turn_is_one(dtype):
    runs = jaxgd.multistart(jnp.cos, np.linspace(-40, 40, 64), period=TURN)
    assert runs.x.min() < -3 and runs.x.max() > 3
    for minima in (runs.minima(), pickle.loads(pickle.dumps(runs)).minima()):
        assert minima.count.tolist() == [64]


def test_a_partial_dict_and_an_unbroken_history():
    start = {"angle": 20.0, "length": 0.0}
    r = jaxgd.minimize(pendulum, start, period={"angle": TURN}, history=True)
    assert_allclose([r.x["angle"], r.x["length"]], [1, 9], atol=1e-8)
    assert_allclose(np.asarray(r.history.x["angle"])[[0, -1]], [20 - 3 * TURN, 1], atol=1e-8)


def test_find_minima_needs_a_region_only_for_the_others():
    region = {"length": 0}, {"length": 20}
    found = jaxgd.find_minima(pendulum, region=region, period={"angle": TURN}, key=KEY, unseen=0.1)
    assert_allclose(found.x["angle"], [1])


def test_each_problem_has_its_own():
    def f(x, period):
        return jnp.cos(TURN * (x - 0.25) / period)

    periods = Each([1.0, 3.0])
    r = jaxgd.maximize(f, 30.3, args=(periods,), period=periods)
    assert_allclose(r.x, [0.25, 0.25])


def test_derivatives_are_unchanged():
    def angle(tilt):
        start = {"angle": 20.0, "length": 0.0}
        return jaxgd.minimize(pendulum, start, args=(tilt,), period={"angle": TURN}).x["angle"]

    assert_allclose(jax.value_and_grad(angle)(0.5), [0.5, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"period": 0}, "positive"),
        ({"period": {"angle": -TURN}}, "positive"),
        ({"period": {"angle": np.inf}}, "positive"),
        ({"period": {"tilt": TURN}}, "'tilt', which x lacks"),
        ({"period": [TURN] * 3}, "period must be"),
        ({"period": TURN}, r"changes when x\['length'\] moves"),
        ({"period": {"angle": 360}}, r"changes when x\['angle'\] moves"),
        ({"period": {"angle": TURN}, "bounds": (0, None)}, "both a period and a finite bound"),
    ],
)
def test_bad_periods(options, message):
    with pytest.raises(ValueError, match=message):
        jaxgd.minimize(pendulum, {"angle": 20.0, "length": 0.0}, **options)


def test_a_wrong_period_that_a_zero_amplitude_hides_at_the_start():
    t = np.linspace(0, 9, 30)
    wave = jaxgd.SumOfSquares(lambda p: p[0] * jnp.sin(t + p[1]) - np.sin(t + 2.5))
    with pytest.raises(ValueError, match=r"changes when x\[1\] moves"):
        jaxgd.minimize(wave, [0.0, 2.0], period=[None, np.pi])
