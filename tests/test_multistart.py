import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from objectives import himmelblau

import jaxgd
from jaxgd import Each, GradientDescent, Status, Stop

STARTS = np.random.default_rng(0).uniform(-5, 5, (1000, 2))
MINIMA = np.array([[3, 2], [-2.805118, 3.131313], [-3.779310, -3.283186], [3.584428, -1.848127]])
NEAR = np.tile(MINIMA, (250, 1)) + STARTS / 10


def test_himmelblau_has_four_minima(dtype):
    runs = jaxgd.multistart(himmelblau, STARTS)
    minima = runs.minima()
    assert runs.converged.all() and runs.x.dtype == dtype
    assert_allclose(sorted(minima.x.tolist()), sorted(MINIMA.tolist()), atol=1e-5)
    assert_allclose(minima.x[minima.labels], runs.x, atol=3e-5)
    assert_array_equal(np.bincount(minima.labels), minima.count)
    report = str(runs)
    assert all(word in report for word in ("BFGS", np.dtype(dtype).name, "4 distinct minima"))
    assert ("jax_enable_x64" in report) == (dtype == np.float32)


@pytest.mark.parametrize("count", [1, 3, 33])
def test_any_number_of_starts(count):
    runs = jaxgd.multistart(himmelblau, NEAR[:count])
    assert len(runs) == count
    assert_allclose(runs.x, MINIMA[np.arange(count) % 4], atol=1e-5)
    assert_allclose(runs[-1].x, jaxgd.minimize(himmelblau, NEAR[count - 1]).x)


def test_a_start_does_not_depend_on_its_neighbours():
    plain = jaxgd.multistart(himmelblau, STARTS)

    @settings(max_examples=10, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, 2**31))
    def check(seed):
        order = np.random.default_rng(seed).permutation(len(STARTS))
        starts = STARTS[order]
        starts[0] = np.nan
        runs = jaxgd.multistart(himmelblau, starts)
        assert runs.status[0] == Status.NON_FINITE
        assert_array_equal(runs.x[1:], plain.x[order[1:]])
        assert_array_equal(runs.steps[1:], plain.steps[order[1:]])

    check()


def test_best_maximize_aux_and_history():
    def bumps(x):
        return jnp.cos(3 * x) - x**2 / 9, {"twice": 2 * x}

    options = {"has_aux": True, "history": True, "stop": Stop(max_steps=30)}
    runs = jaxgd.multistart(bumps, [np.nan, 2.0, 0.1, -0.1], maximize=True, **options)
    assert runs.best_index == 2 and runs.best.value == 1
    assert_allclose(runs.aux["twice"], 2 * runs.x)
    assert runs.history.x.shape == (4, 31) and (np.diff(runs.history.value[1:]) >= -1e-15).all()
    assert_allclose(runs.minima().eigenvalues[0], [-9 - 2 / 9])
    assert_allclose(jaxgd.maximize(bumps, 2.0, **options).x, runs[1].x)


def test_the_report_names_likely_causes():
    method = GradientDescent(0.05)
    runs = jaxgd.multistart(lambda x: x**3 - 3 * x, [np.nan, -5.0, 2.0], method=method)
    assert runs.status.tolist() == [Status.NON_FINITE, Status.DIVERGED, Status.CONVERGED]
    assert runs.best_index == 2
    assert all(text in str(runs) for text in ("at the start", "too large", "went lower"))
    slow = jaxgd.multistart(lambda x: x**3 - 3 * x, [3, 4, 5], method=GradientDescent(1e-9))
    assert "too small" in str(slow) and "did not converge" in str(slow) and not len(slow.minima())


def test_a_second_call_compiles_nothing(no_compilation):
    def solve(seed, shift, rate):
        starts = NEAR + seed
        for method in (None, GradientDescent(rate), jaxgd.Optax(optax.sgd, learning_rate=rate)):
            jaxgd.multistart(lambda x, s: himmelblau(x - s), starts, args=(shift,), method=method)

    solve(0.0, 0.0, 0.01)
    with no_compilation():
        solve(0.1, 0.2, 0.005)


def test_each_for_data_bounds_starts_and_rates():
    centres, tops, rates = np.arange(3.0), np.array([9, 0.5, 9]), np.array([0.1, 0.2, 5])
    runs = jaxgd.multistart(
        lambda x, c: (x - c) ** 2,
        Each(np.arange(6.0).reshape(3, 2)),
        args=(Each(centres),),
        bounds=(None, Each(tops)),
        method=GradientDescent(Each(rates)),
    )
    assert runs.value.shape == (3, 2) and runs.best.value.shape == (3,)
    assert runs.converged.tolist() == [[True, True], [True, True], [False, False]]
    assert_allclose(runs.best.x[:2], [0, 0.5], atol=1e-12)
    assert runs[1].minima().on_bound.tolist() == [True] and runs[1, 0].x == 0.5
    assert_allclose(runs[0].minima().eigenvalues, [[2]])


def test_data_is_not_copied_for_each_start():
    def solve(data):
        return jaxgd.multistart(
            lambda x, y: jnp.sum((x - y) ** 2), np.ones(4096), args=(Each(data),)
        )

    data = np.zeros((8, 5000))
    memory = jax.jit(lambda data: solve(data).x).lower(data).compile().memory_analysis()
    assert memory.temp_size_in_bytes < data.nbytes * 4096 / 50


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"f": lambda x: x}, "scalar"),
        ({"f": lambda x: (x[0], 1)}, "has_aux"),
        ({"has_aux": True}, "pair"),
        ({"starts": np.zeros((0, 2))}, "no starts"),
        ({"starts": []}, "nothing to optimise"),
        ({"starts": 1.0}, "leading axis"),
        ({"starts": (np.zeros(3), np.zeros(4))}, "differ in their leading axis"),
        ({"starts": STARTS + 1j}, "complex"),
        ({"bounds": (1, -1)}, "crossed"),
        ({"bounds": [(0, 1), (2, None)]}, r"bounds=\(\[0, 2\], \[1, jnp.inf\]\)"),
        ({"bounds": ((0, 1), (2, 3))}, "SciPy"),
        ({"bounds": (np.zeros(3), 1)}, "does not fit"),
        ({"args": np.zeros(2)}, "tuple"),
        ({"method": "BFGS"}, "jaxgd.BFGS"),
        ({"method": jaxgd.LevenbergMarquardt()}, "SumOfSquares"),
        ({"starts": Each(STARTS[None]), "bounds": (Each([0, 1]), 9)}, "leading length"),
        ({"history": True, "stop": Stop(max_steps=10**7)}, "GiB"),
        ({"devices": 4}, "jax.devices"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxgd.multistart(**{"f": himmelblau, "starts": STARTS} | change)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GradientDescent(-0.1),
        lambda: GradientDescent(Each([0.1, -0.1])),
        lambda: GradientDescent(0.1, momentum=1.0),
        lambda: jaxgd.Newton(np.nan),
        lambda: jaxgd.LBFGS(0),
        lambda: Stop(max_steps=-1),
        lambda: Stop(grad=-1e-3),
        lambda: jaxgd.gd_step(jnp.sin, 1.0, -1),
    ],
)
def test_bad_numbers(make):
    with pytest.raises(ValueError, match=r"must|never"):
        make()
