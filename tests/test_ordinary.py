"""Objectives as users write them, on which a solver or a verdict easily goes wrong."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from as_written import AS_WRITTEN
from auditing.varied import column
from numpy.testing import assert_allclose
from scipy.special import gammainc

import jaxgd
from jaxgd import Status


def scattered(lower, upper, *shape):
    return np.random.default_rng(5).uniform(lower, upper, shape)


@pytest.mark.parametrize("method", [None, jaxgd.Newton(), jaxgd.LBFGS()], ids=str)
def test_an_unused_variable_stays_where_it_is(method, dtype):
    r = jaxgd.minimize(lambda t: jnp.cos(t[0]), [1.0, 1.0], method=method)
    assert r.converged and r.degenerate and r.x[1] == 1
    assert_allclose(r.x[0], np.pi, rtol=1e-5)


def test_a_phase_that_changes_only_rounding(dtype):
    def polarisation(angles):
        tilt, phase = angles[0] / 2, jnp.exp(0.5j * angles[1])
        up, down = jnp.cos(tilt) / phase, jnp.sin(tilt) * phase
        return jnp.abs(up) ** 2 - jnp.abs(down) ** 2

    runs = jaxgd.multistart(polarisation, scattered(-np.pi, np.pi, 200, 2))
    assert runs.converged.all() and np.mean(np.abs(runs.x).max(axis=1) < 8 * np.pi) > 0.99
    assert_allclose(runs.value, -1, atol=1e-6)


def test_a_line_through_timestamps():
    seconds = np.linspace(0, 3, 20)
    y = 12 - 7 * seconds + np.sin(11 * seconds) / 3
    r = jaxgd.minimize(jaxgd.SumOfSquares(lambda p: p[0] + p[1] * (seconds + 1.8e9) - y), [1, 1])
    assert r.converged and r.steps < 100
    assert_allclose(r.x[1], np.polyfit(seconds, y, 1)[0], rtol=1e-4)


def test_a_parabola_in_calendar_years(dtype):
    years = np.linspace(1960, 2005, 1500)
    y = 320 + 0.9 * (years - 1960) + 0.01 * (years - 1960) ** 2 + 3 * np.cos(2 * np.pi * years)
    least = np.polyfit(years - 1980, y, 2, full=True)[1][0]
    fit = jaxgd.SumOfSquares(lambda p: p[0] + p[1] * years + p[2] * years**2 - y)
    runs = jaxgd.multistart(fit, scattered(-1, 1, 16, 3))
    assert runs.converged.all() and len(runs.minima()) == 1
    assert_allclose(runs.value, least, rtol=2e-3)


def test_no_claim_where_a_slope_leads_off_a_bound(dtype):
    """Narrow lines at a large wavelength, under a robust loss."""
    rng, wavelengths = np.random.default_rng(2), np.linspace(5888, 5894, 300)

    def spectrum(p):
        shapes = jnp.exp(-(((wavelengths[:, None] - p[3:5]) / p[5]) ** 2) / 2)
        return p[0] + shapes @ p[1:3]

    y = np.asarray(spectrum(np.array([900, 700, 350, 5890, 5892.2, 0.15]))) + rng.normal(0, 20, 300)
    y[::37] += 2000

    def loss(p):
        return jnp.sum(jnp.hypot(1, (spectrum(p) - y) / 20) - 1)

    box = np.array([[0, 0, 0, 5888, 5888, 0.02], [3000, 3000, 3000, 5894, 5894, 1]])
    runs = jaxgd.multistart(loss, rng.uniform(*box, (100, 6)), bounds=tuple(box))
    wider = jax.vmap(loss)(jnp.minimum(runs.x * np.array([1, 1, 1, 1, 1, 1.05]), box[1]))
    assert np.all((wider > runs.value - 0.5)[runs.converged])
    assert abs(runs.best.x[5] - 0.15) < 0.01
    # In float32 the loss bends within a few roundings of a centre, and a claim may lack evidence.
    assert runs.best.converged or dtype == np.float32


def test_an_exponential_that_flattens_into_a_line():
    t = np.arange(25.0, 60)
    fit = jaxgd.SumOfSquares(
        lambda p: p[0] * jnp.exp(-p[1] * t) + p[2] - 2 * np.exp(0.2 * (t - 25))
    )
    runs = jaxgd.multistart(fit, scattered(0.5, 1.5, 64, 3))
    assert np.any(runs.value > 1) and np.all(runs.value[runs.converged] < 1e-9)


def test_the_floor_of_a_sloping_crease(dtype):
    def crease(z):
        return 100 * jnp.sqrt(jnp.abs(z[1] - z[0] / 4)) + z[0] ** 2 / 100

    runs = jaxgd.multistart(crease, scattered(-300, 300, 2000, 2))
    assert np.all(np.abs(runs.x[runs.converged]) < 1)


def test_ripples_far_from_the_origin(dtype):
    def ripples(x):
        return jnp.sum((x - 2500) ** 2 - 10 * jnp.cos(2 * np.pi * (x - 2500)))

    box = (2497.55, 2502.45)
    runs = jaxgd.multistart(ripples, scattered(*box, 2048, 2), bounds=box)
    assert runs.converged.all() and len(runs.minima()) == 25


def test_one_flat_minimum_is_counted_once(dtype):
    def powell(x):
        a, b, c, d = x
        return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4

    for starts in scattered(-4, 5, 4, 1024, 4):
        assert len(jaxgd.multistart(powell, starts).minima()) == 1


def spread_out(count):
    def least_distance(points):
        i, j = np.triu_indices(count, 1)
        return jnp.min(jnp.linalg.norm(points[i] - points[j], axis=1))

    starts = scattered(0, 1, 20, count, 2)
    return jaxgd.multistart(least_distance, starts, bounds=(0, 1), maximize=True)


def test_a_saddle_at_a_kink_is_not_claimed():
    runs = spread_out(3)
    assert np.any(runs.value < 1.03)
    assert_allclose(runs.value[runs.converged], 6**0.5 - 2**0.5, rtol=1e-4)


def test_a_finite_end_is_never_non_finite():
    runs = spread_out(10)
    assert np.all(runs.status != Status.NON_FINITE) and runs.best.value == runs.value.max()


def test_a_nan_gradient_is_named():
    r = jaxgd.minimize(jnp.linalg.norm, [0.0, 0.0])
    assert r.status == Status.STALLED and "gradient is NaN" in str(r)


def test_a_constant_objective():
    assert jaxgd.minimize(lambda x: 3.0, 1.0).status == Status.FLAT


def test_a_gradient_with_no_second_derivative():
    t = np.linspace(0.4, 6, 15)
    y = gammainc(3.2, 1.1 * t)
    r = jaxgd.minimize(lambda p: jnp.sum((jax.lax.igamma(p[0], p[1] * t) - y) ** 2), [2.0, 1.0])
    assert r.converged
    assert_allclose(r.x, [3.2, 1.1], rtol=1e-6)


def test_the_report_names_the_variable_that_ran_off():
    r = jaxgd.minimize(lambda p: (p["a"] - 1) ** 2 + jnp.exp(-p["b"]), {"a": 0.0, "b": 0.0})
    assert r.status == Status.FLAT and "x['b'] ran off" in str(r) and "x['a']" not in str(r)


def test_an_intercept_that_starts_at_its_minimum(dtype):
    t = np.linspace(-1, 1, 20)
    starts = scattered(-2, 2, 200, 2) * [0, 1]
    runs = jaxgd.multistart(lambda p: jnp.sum((p[0] + p[1] * t - 3 * t) ** 2), starts)
    assert runs.converged.all() and len(runs.minima()) == 1


def test_logits_with_a_free_shift(dtype):
    counts = np.array([90.0, 60])
    runs = jaxgd.multistart(lambda p: -counts @ jax.nn.log_softmax(p), scattered(-2, 2, 256, 2))
    assert runs.converged.mean() > 0.98 and runs.degenerate[runs.converged].all()
    assert_allclose(runs.x[:, 0] - runs.x[:, 1], np.log(1.5), atol=1e-4)


def test_a_circuit_with_a_soft_direction_beside_its_symmetry():
    case = next(case for case in AS_WRITTEN if "circuit" in case.name)
    assert jaxgd.multistart(case.f, case.starts(128)).converged.mean() > 0.98


def test_an_asymptote_that_is_far_away_is_not_called_unbounded():
    runs = jaxgd.multistart(lambda x: 2 + (1 + x**2) ** -0.4, scattered(1, 2, 16))
    assert np.all(runs.x > 1e9) and np.all(runs.status == Status.FLAT)


def test_a_slow_asymptote_across_the_axes_is_not_claimed(dtype):
    def f(x):
        return (0.6 * x[0] + 0.8 * x[1]) ** 2 + 1 + 1 / (1 + (0.8 * x[0] - 0.6 * x[1]) ** 2)

    assert not jaxgd.multistart(f, scattered(-2, 2, 64, 2)).converged.any()


def test_a_fit_that_runs_off_along_a_narrowing_valley_is_not_claimed():
    volumes = np.linspace(-0.5, 0.5, 15)

    def energies(p):
        strains = jnp.exp(2 / 3 * (p[1] - volumes)) - 1
        return p[0] + p[2] * strains**2 * (1 + p[3] * strains)

    data = energies(np.array([-1, 0.1, 3, 0.3])) + np.random.default_rng(0).normal(0, 0.01, 15)
    starts = np.array([28, -2.6, -124, 0.8]) * scattered(0.9, 1.1, 256, 4)
    runs = jaxgd.multistart(lambda p: jnp.sum((energies(p) - data) ** 2), starts)
    is_far = np.abs(runs.x[:, 0]) > 100
    assert is_far.sum() > 20 and not runs.converged[is_far].any()


def test_a_fit_whose_parameters_are_far_smaller_than_their_starts():
    doses = np.geomspace(1e-7, 1e-4, 15)
    rates = 3e-3 * doses / (4e-6 + doses) * (1 + 0.02 * np.cos(np.arange(15) ** 2))
    fit = jaxgd.SumOfSquares(lambda p: p[0] * doses / (p[1] + doses) - rates)
    with jax.enable_x64(False):
        runs = jaxgd.multistart(fit, scattered(0, 1, 100, 2))
    assert runs.converged.mean() > 0.95 and not runs.degenerate.any()


def test_the_error_of_an_estimate_of_zero(dtype):
    data = scattered(-1, 1, 100) - scattered(-1, 1, 100).mean()

    def f(mean):
        return jnp.sum((data - mean) ** 2) / 2

    assert_allclose(jaxgd.standard_errors(f, jaxgd.minimize(f, 1.0)), 0.1, rtol=1e-5)


def test_a_quartic_minimum_under_noisy_values_is_claimed():
    with jax.enable_x64(False):
        runs = jaxgd.multistart(
            functools.partial(column, xp=jnp), np.random.default_rng(0).uniform(-1, 1, (64, 6))
        )
    assert runs.converged.mean() > 0.9
    assert_allclose(runs.x, 0, atol=0.05)
