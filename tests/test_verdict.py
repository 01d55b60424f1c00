import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from auditing import varied
from hard_cases import CASES
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from objectives import rosenbrock, thomson
from workloads import membrane

import jaxgd
from jaxgd import GradientDescent, Newton, Status, Stop
from jaxgd.engine import transitions
from jaxgd.verdict import krylov, noise

seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_hard_cases(case, dtype):
    r = jaxgd.minimize(case.f, np.array(case.start, dtype))
    assert bool(r.converged) == (case.answer is not None)
    assert case.answer is None or case.is_right(r.x, 1e-3 if dtype == np.float32 else 1e-8)


@pytest.mark.parametrize(
    ("f", "start", "options", "status"),
    [
        (
            lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
            [1, 0],
            {"method": Newton(1.0)},
            Status.SADDLE,
        ),
        (lambda x: x**4 - 3 * x**3, -1, {"method": Newton(1.0)}, Status.SADDLE),
        (lambda x: 0 * x + 1, 3, {}, Status.FLAT),
        (lambda x: x[0] ** 2 + jnp.maximum(x[1], 0) ** 2, [1, -1], {}, Status.FLAT),
        (rosenbrock, [-1.2, 1], {"stop": Stop(value=1.0)}, Status.STOPPED),
        (rosenbrock, [-1.2, 1], {"stop": Stop(max_steps=3)}, Status.MAX_STEPS),
        (lambda x: -x, 1, {}, Status.DIVERGED),
        (lambda x: x**2, 1, {"method": GradientDescent(1.01)}, Status.DIVERGED),
        (jnp.sqrt, -1, {}, Status.NON_FINITE),
        (lambda x: x - jnp.log(x), 3, {"method": Newton(1.0)}, Status.DIVERGED),
        (lambda x: jnp.abs(x - 1) + x**2 / 9, 3, {}, Status.STALLED),
        (lambda x: x**2 + jax.lax.stop_gradient(4 * x), 3, {}, Status.STALLED),
    ],
)
def test_every_status(f, start, options, status):
    r = jaxgd.minimize(f, start, **options)
    assert Status(int(r.status)) == status and status.name in str(r)


def test_no_rate_or_tolerance_claims_an_inflection(dtype):
    """Large rates overshoot to the left of 0, and then creep up to it."""
    method = GradientDescent(jaxgd.Each(np.geomspace(1e-3, 0.1, 200)))
    for step in (1e-3, 1e-5, 1e-7):
        r = jaxgd.minimize(lambda x: x**4 - 3 * x**3, 6, method=method, stop=Stop(step=step))
        assert (np.abs(r.x) < 0.2).any() and not (r.status == Status.NON_FINITE).any()
        assert_allclose(r.x[r.converged], 2.25, atol=0.01)


def test_overflow_in_a_trial_step(dtype):
    rng = np.random.default_rng(0)
    inputs = np.c_[rng.normal(0, 300, (60, 2)), np.ones(60)]
    signs = np.where(inputs[:, 0] + rng.normal(0, 400, 60) > 0, 1.0, -1.0)
    naive = jaxgd.minimize(lambda w: jnp.sum(jnp.log(1 + jnp.exp(-signs * (inputs @ w)))), [0] * 3)
    stable = jaxgd.minimize(lambda w: jnp.sum(jnp.logaddexp(0, -signs * (inputs @ w))), [0] * 3)
    assert naive.converged
    assert_allclose(naive.x, stable.x, rtol=1e-3)


@pytest.mark.parametrize(
    ("f", "start", "bounds", "answer"),
    [
        (lambda x: -x[0], [1, 0], (-1, 1), [1, 0]),
        (jnp.sqrt, 2, (0, None), 0),
        (jnp.cos, 2 * np.pi, (0, 2 * np.pi), np.pi),
        (lambda x: x**2, 0.5, (0, 1), 0),
        (rosenbrock, [9, 9], ([2, -5], [2, 5]), [2, 4]),
    ],
)
def test_minima_on_bounds(f, start, bounds, answer):
    r = jaxgd.minimize(f, start, bounds=bounds)
    assert r.converged
    assert_allclose(r.x, answer, atol=1e-12)


def test_symmetries(dtype):
    starts = np.random.default_rng(0).normal(size=(32, 36)).astype(dtype)
    runs = jaxgd.multistart(thomson, starts)
    assert runs.converged.mean() > 0.9 and runs.degenerate[runs.converged].all()
    assert_allclose(runs.best.value, 49.165253058, rtol=1e-6)


def test_a_function_of_a_direction_alone_is_not_flat():
    runs = jaxgd.multistart(lambda x: -(x[0] + 2 * x[1]) / jnp.linalg.norm(x), [[1, 0], [-3, 1]])
    assert runs.converged.all() and runs.minima().degenerate.all()


def test_a_gutter_with_no_bottom_is_told_from_a_distant_flat_minimum(dtype):
    def gutter(x, bottom):
        along = jnp.where(bottom, (x[0] / 1e6 - 1) ** 4, x[0])
        return along + jnp.sum((jnp.diff(x) / jnp.where(bottom, 1e6, 1)) ** 2)

    starts = np.random.default_rng(0).uniform(9, 11, (8, 3))
    runs = jaxgd.multistart(gutter, starts, args=(jaxgd.Each(np.array([False, True])),))
    assert not runs.converged[0].any() and runs.converged[1].all()
    assert_allclose(runs.x[1], 1e6, rtol=1e-2)


@pytest.mark.parametrize("as_squares", [True, False])
def test_far_starts_of_an_exponential_fit_in_float32(as_squares):
    """The amplitude shrinks by up to 1e12 on the way, or runs off to fit a line."""
    t = np.linspace(1, 10, 30)
    data = 1 + 1e-3 * np.exp(0.8 * t) + 0.1 * np.cos(30 * t)
    fit = jaxgd.SumOfSquares(lambda p: p[0] + p[1] * jnp.exp(p[2] * t) - data)
    exact = scipy.optimize.least_squares(fit.residual, [1, 1e-3, 0.8], x_scale="jac")
    starts = np.random.default_rng(0).uniform([0, 1, 1], [2, 9, 3], (64, 3))
    starts[0] = [1, 1e-2, 0.7]
    with jax.enable_x64(False):
        runs = jaxgd.multistart(fit if as_squares else lambda p: fit(p), starts)
    right = np.isclose(runs.value, 2 * exact.cost, rtol=1e-3)
    assert right.all() if as_squares else right[0]
    assert np.array_equal(runs.converged, right)


def test_a_collapsed_mixture_is_never_converged(dtype):
    data = np.random.default_rng(0).normal(size=20) + np.repeat([0, 4], 10)

    def mixture(p):
        terms = -((data[:, None] - p[:2]) ** 2) * jnp.exp(-2 * p[2:]) / 2 - p[2:]
        return -jnp.sum(jax.nn.logsumexp(terms, axis=1))

    starts = np.random.default_rng(1).uniform([-2, -2, -4, -1], [6, 6, 0, 1], (400, 4))
    runs = jaxgd.multistart(mixture, starts)
    collapsed = np.min(runs.x[:, 2:], axis=1) < -9
    assert collapsed.any() and not runs.converged[collapsed].any()
    assert runs.best.converged or "best true minimum" in str(runs)


def test_the_verdict_at_100_000_variables():
    def wells(x):
        return jnp.sum((x[1:] - 1) ** 2) + jnp.sum(jnp.diff(x[1:]) ** 2) + (x[0] ** 2 - 1) ** 2

    start, bounds = np.zeros(100_000), (None, np.where(np.arange(100_000) % 7 == 1, 0.5, 9))
    rule = jaxgd.minimize(wells, start, bounds=bounds, method=GradientDescent(0.1))
    assert rule.status == Status.SADDLE
    default = jaxgd.minimize(wells, start, bounds=bounds)
    assert default.converged and abs(abs(default.x[0]) - 1) < 1e-8


def in_units(x, units, f_unit):
    y = x / units
    return f_unit * (jnp.sum(jnp.cosh(y - 1)) + 5 * jnp.sum((y[1:] - y[:-1] ** 3) ** 2))


@pytest.mark.parametrize("size", [2, 8])
def test_units_change_no_verdict_and_no_answer(size):
    @seeded
    @given(st.lists(st.integers(-12, 12), min_size=size + 1, max_size=size + 1))
    def check(powers):
        f_unit, *units = 10.0 ** np.array(powers)
        starts = np.random.default_rng(0).uniform(0.6, 3, (32, size)) * units
        runs = jaxgd.multistart(in_units, starts, args=(np.array(units), f_unit))
        assert runs.converged.all() and len(runs.minima()) == 1
        assert_allclose(runs.x / np.array(units), 1, atol=1e-8)

    check()


BESIDE_OTHERS = ("f in large units", "parameters that run off", "plateau")


@pytest.mark.parametrize("case", [c for c in CASES if c.name in BESIDE_OTHERS], ids=BESIDE_OTHERS)
def test_well_behaved_variables_hide_no_hard_case(case, dtype):
    r = jaxgd.minimize(lambda x: case.f(x[2:]) + jnp.sum((x[:2] - 0.7) ** 2), [2, -1, *case.start])
    assert bool(r.converged) == (case.answer is not None)
    assert case.answer is None or (case.is_right(r.x[2:]) and np.allclose(r.x[:2], 0.7))


def test_a_variable_that_holds_only_rounding_errors():
    """Centred data has an intercept of zero, which is also where it starts."""
    inputs = np.random.default_rng(0).normal(size=(50, 3))
    inputs -= inputs.mean(axis=0)
    targets = inputs @ [1, 2, 3] + inputs[::-1, 0]
    start = np.zeros(4)
    for _ in range(2):
        r = jaxgd.minimize(lambda p: jnp.sum((inputs @ p[1:] + p[0] - targets) ** 2), start)
        assert r.converged and abs(r.x[0]) < 1e-12
        start = r.x


@pytest.mark.parametrize(("function", "size"), [(varied.critical_fluid, 1), (varied.column, 6)])
def test_a_flat_minimum_at_zero_where_large_terms_cancel(function, size):
    starts = np.random.default_rng(0).uniform(-1, 1, (128, size))
    runs = jaxgd.multistart(lambda x: function(x, jnp), starts)
    assert runs.converged.mean() > 0.97 and np.abs(runs.x).max() < 1e-3


def test_a_flat_minimum_hides_no_asymptote():
    starts = np.random.default_rng(0).uniform(-2, 2, (128, 2))
    runs = jaxgd.multistart(lambda x: varied.critical_fluid(x, jnp) + 1 / (1 + x[1] ** 2), starts)
    assert not runs.converged.any()


def test_a_rule_that_was_cut_short_is_not_surveyed():
    calls = []

    @jax.custom_vjp
    def counted(x):
        return x

    counted.defvjp(
        lambda x: (jax.debug.callback(lambda: calls.append(1)) or x, None), lambda _, g: (g,)
    )
    weights = np.geomspace(0.1, 1, 40)
    options = {"method": GradientDescent(0.1), "stop": Stop(max_steps=5)}
    r = jaxgd.minimize(lambda x: weights @ counted(x) ** 2, np.ones(40), **options)
    assert r.status == Status.MAX_STEPS and 5 < len(calls) < 20


def test_conjugate_gradients_alone_confirm_a_lattice_in_float32(monkeypatch):
    monkeypatch.setattr(transitions, "stages_for", lambda *_: [noise.STAGE, krylov.STAGE])
    monkeypatch.setattr(transitions, "_MOST_ROUNDS", 0)
    energy, size = membrane(23)
    with jax.enable_x64(False):
        runs = jaxgd.multistart(energy, np.random.default_rng(0).normal(0, 1.2, (16, size)))
    assert runs.converged.all()


@pytest.mark.parametrize("size", [1, 40])
def test_a_start_on_a_narrow_maximum_far_from_the_origin(size, dtype):
    def f(x, centre):
        return jnp.sum((x - centre) ** 2 + 2 * jnp.exp(-4 * (x - centre) ** 2))

    for centre in (1e3, 1e4 if dtype == np.float32 else 1e10):
        r = jaxgd.minimize(f, np.full(size, centre, dtype), args=(centre,))
        assert_allclose(r.value / size, (1 + np.log(8)) / 4, rtol=1e-4)


def test_a_minimum_at_the_end_of_a_narrow_circular_valley():
    r = jaxgd.minimize(lambda x: x[0] + 1e6 * (x @ x - 1) ** 2, [1.1, 0.1])
    assert r.converged
    assert_allclose(r.x, [-1 - 1 / 8e6, 0], atol=1e-9)


def test_a_restart_from_a_symmetric_minimum(dtype):
    first = jaxgd.multistart(thomson, np.random.default_rng(0).uniform(-1, 1, (64, 18)))
    assert jaxgd.multistart(thomson, first.x).converged.mean() > 0.95


def test_a_rotated_asymptote_under_an_offset_in_float32():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(13, 13)))[0]

    def f(x):
        y = turn @ x
        return varied.swing_up(y[:12], jnp) + (1 + y[12] ** 2) ** -0.5 + 400

    with jax.enable_x64(False):
        runs = jaxgd.multistart(f, np.random.default_rng(1).uniform(-1, 1, (64, 13)))
    assert not runs.converged.any()


def test_a_value_that_its_gradient_contradicts_within_a_tolerance_costs_one_descent():
    def f(x):
        tilt = jax.lax.while_loop(lambda t: t > 1e-5, lambda t: t / 2, 1.0)
        return 1 + jnp.sum((x - 1) ** 2) + tilt * jax.lax.stop_gradient(x[0] - 1)

    runs = jaxgd.multistart(f, np.random.default_rng(0).uniform(-2, 0, (32, 3)))
    assert runs.converged.all() and runs.evaluations.max() < 10


def test_no_claim_on_the_wall_of_a_winding_valley():
    def f(x):
        return 1e6 * (x[1] - jnp.sin(2 * x[0])) ** 2 + 0.01 * (x[0] - 1) ** 2

    starts = np.random.default_rng(0).uniform(-3, 3, (512, 2))
    starts[0] = 1.011222556233406, -2.260163225233555
    runs = jaxgd.multistart(f, starts)
    assert runs.converged.mean() > 0.8 and np.abs(runs.x[runs.converged, 0] - 1).max() < 0.005
