"""The two back ends give the same answers, and the choice between them is silent and truthful."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from as_written import AS_WRITTEN
from numpy.testing import assert_allclose, assert_array_equal
from objectives import himmelblau, rosenbrock

import jaxgd
from jaxgd import Each, Stop, SumOfSquares

STARTS = np.random.default_rng(0).uniform(-1, 1, (70, 5))
BOWL = SumOfSquares(lambda x, c: jnp.append(jnp.sinh(x - c), 0.3 * jnp.diff(x**2)))
FIXED = Stop(grad=0.0, max_steps=130)
OPTIONS = {
    "default, bounds": {"bounds": (-0.2, 2)},
    "BFGS, history": {"method": jaxgd.BFGS(), "history": True, "stop": Stop(max_steps=40)},
    "LBFGS": {"method": jaxgd.LBFGS()},
    "NewtonCG": {"method": jaxgd.NewtonCG()},
    "momentum": {"method": jaxgd.GradientDescent(0.01, 0.5), "stop": FIXED},
    "adam": {"method": optax.adam(0.05), "stop": FIXED},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_kernel_agrees_with_xla(name):
    options = OPTIONS[name] | {"args": (Each([-0.5, 0.4]),)}
    own, plain = (jaxgd.multistart(BOWL, STARTS, backend=b, **options) for b in ("kernel", "xla"))
    assert (own.backend, plain.backend) == ("kernel", "xla")
    assert_array_equal(own.status, plain.status)
    assert_allclose(own.x, plain.x, atol=1e-8)
    assert_allclose(own.value, plain.value, atol=1e-12)
    if own.history is not None:
        assert_allclose(own.history.x, plain.history.x, atol=1e-7)


@pytest.mark.parametrize("method", [jaxgd.GradientDescent(0.01), optax.adam(0.3), optax.sgd(0.05)])
def test_steps_with_no_tests_end_where_tested_ones_do(method):
    starts = np.random.default_rng(0).uniform(-5, 5, (200, 2))
    quick, tested = (
        jaxgd.multistart(
            himmelblau, starts, method=method, stop=Stop(grad=0.0, max_steps=307, value=value)
        )
        for value in (None, -1.0)
    )
    assert_array_equal(quick.steps, tested.steps)
    assert_array_equal(quick.converged, tested.converged)
    assert_allclose(quick.x[quick.converged], tested.x[quick.converged], atol=1e-9)


@pytest.mark.parametrize("case", [AS_WRITTEN[n] for n in (0, 4, 6)], ids=lambda case: case.name)
def test_objectives_as_users_write_them(case, dtype):
    runs = jaxgd.multistart(case.f, case.starts(32))
    assert runs.converged.mean() > 0.9
    assert runs.backend == "kernel" or jax.default_backend() == "gpu"  # whose stacks are short
    values, grads = jax.jit(jax.vmap(jax.value_and_grad(case.f)))(runs.x[runs.converged])
    eps = np.finfo(dtype).eps
    assert_allclose(values, runs.value[runs.converged], 100 * eps, 100 * eps)
    assert abs(grads).max() < 10 * eps**0.5


def with_a_transform(x):
    return jnp.sum(jnp.abs(jnp.fft.fft(x - 1)) ** 2)


def test_what_the_kernel_cannot_take_runs_on_xla_without_a_word(capsys):
    with warnings.catch_warnings(action="error"):
        r = jaxgd.minimize(with_a_transform, np.zeros(4))
    assert r.backend == "xla" and r.converged and "(xla)" in str(r)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("method", [None, jaxgd.Newton(), jaxgd.LevenbergMarquardt()], ids=str)
@pytest.mark.usefixtures("on_cpu")
def test_xla_evaluates_for_the_kernel_what_it_cannot_take(method, dtype):
    signals = np.random.default_rng(1).normal(size=(3, 5))
    fit = SumOfSquares(lambda x, signal: jnp.fft.fft(jnp.sinh(x)) - jnp.fft.fft(signal))
    runs = jaxgd.multistart(fit, STARTS, args=(Each(signals),), method=method)
    assert runs.backend == "xla" and runs.converged.all()
    assert_allclose(runs.x - np.arcsinh(signals)[:, None], 0, atol=1e3 * np.finfo(dtype).eps)


@pytest.mark.usefixtures("on_cpu")
def test_an_error_in_what_xla_evaluates_reaches_the_caller():
    def refuse(x):
        raise OSError("the instrument is off")

    @jax.custom_jvp
    def measured(x):
        return jax.pure_callback(refuse, x, x)

    measured.defjvps(lambda tangent, value, x: value * tangent)
    with pytest.raises(Exception, match="the instrument is off"):
        jaxgd.multistart(lambda x: jnp.sum(measured(x)), STARTS)


def test_an_output_that_is_not_minimised_does_not_count():
    r = jaxgd.minimize(lambda x: (x @ x, with_a_transform(x)), np.ones(4), has_aux=True)
    assert r.backend == "kernel" and "(kernel)" in str(r)
    assert_allclose(r.aux, 16)


def test_a_kernel_that_is_forced_names_the_obstacle():
    def solve(x):
        return jaxgd.minimize(with_a_transform, x, backend="kernel")

    for call in (solve, jax.jit(solve)):
        with pytest.raises(ValueError, match="the operation fft"):
            call(np.zeros(4))
    with pytest.raises(ValueError, match="its size"):
        jaxgd.minimize(rosenbrock, np.zeros(5000), method=jaxgd.BFGS(), backend="kernel")
    with pytest.raises(ValueError, match='"kernel" or "xla"'):
        jaxgd.find_minima(himmelblau, bounds=([0, 0], 1), key=jax.random.key(0), backend="llvm")


@pytest.mark.parametrize("size", [130, 520])
@pytest.mark.usefixtures("on_cpu")
def test_a_forced_kernel_runs_every_stage_of_a_large_problem(size):
    def f(x):
        return (x[0] ** 2 - 1) ** 2 + jnp.sum((x[1:] - 1) ** 2)

    r = jaxgd.minimize(f, np.zeros(size), backend="kernel")  # the descent ends on a saddle
    assert r.converged and r.backend == "kernel"
    assert_allclose(abs(r.x), 1)


def test_the_kernel_under_jit_and_vmap_gives_the_eager_results(dtype):
    def solve(x, shift):
        options = {"bounds": (-2, 0.9), "history": True, "stop": Stop(max_steps=60)}
        return jaxgd.minimize(lambda x, s: rosenbrock(x - s), x, args=(shift,), **options)

    inputs = STARTS.astype(dtype), np.linspace(0, 0.1, len(STARTS), dtype=dtype)
    eager, compiled = jax.vmap(solve)(*inputs), jax.jit(jax.vmap(solve))(*inputs)
    assert eager.backend == compiled.backend == compiled[3].backend == "kernel"
    jax.tree.map(assert_array_equal, compiled, eager)
    assert_array_equal(solve(inputs[0][3], inputs[1][3]).x, eager.x[3])


def test_a_rare_stage_is_compiled_while_a_jitted_program_runs():
    on_a_ridge = np.column_stack([np.linspace(1, 2, 40), np.zeros(40)])
    f, method = lambda z: z[0] ** 2 + (z[1] ** 2 - 1) ** 2, jaxgd.BFGS()
    runs = jax.jit(lambda starts: jaxgd.multistart(f, starts, method=method))(on_a_ridge)
    assert runs.backend == "kernel" and runs.converged.all()
    assert_allclose(abs(runs.x[:, 1]), 1)


@pytest.mark.usefixtures("on_cpu")
def test_a_few_starts_and_an_export_stay_inside_the_compiled_program():
    def solve(starts):
        return jaxgd.multistart(himmelblau, starts, method=jaxgd.GradientDescent(0.01)).x

    assert "callback" in jax.jit(solve).lower(STARTS[:, :2]).as_text()
    assert "callback" not in jax.jit(solve).lower(STARTS[:3, :2]).as_text()
    exported = jax.export.export(jax.jit(solve), platforms=["cpu"])(STARTS[:, :2])
    assert_allclose(exported.call(STARTS[:, :2]), solve(STARTS[:, :2]), atol=1e-9)
