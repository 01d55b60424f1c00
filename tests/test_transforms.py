import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from flax import linen
from numpy.testing import assert_allclose
from objectives import himmelblau

import jaxgd
from jaxgd import Each, Status, SumOfSquares

ONE_STEP = jaxgd.Stop(grad=0.0, max_steps=1)


def solution(p):
    """6 / p, through a closure."""
    return jaxgd.minimize(lambda z: (6 - p * z) ** 2 / 2, 1.0).x


def test_transforms_nest_in_any_order():
    p = jnp.array([2.0, 3.0])
    assert_allclose(jax.grad(solution)(2.0), -1.5)
    assert_allclose(jax.jvp(solution, (2.0,), (2.0,)), (3, -3))
    assert_allclose(jax.hessian(solution)(2.0), 1.5)
    assert_allclose(jax.grad(jax.grad(solution))(2.0), 1.5)
    assert_allclose(jax.jit(jax.vmap(jax.grad(solution)))(p), -6 / p**2)
    assert_allclose(jax.grad(lambda p: jax.vmap(jax.jit(solution))(p).sum())(p), -6 / p**2)


def test_nested_vmaps_fold_into_one_pool():
    def solve(centre, start):
        return jaxgd.minimize(lambda x, c: jnp.cosh(x - c), start, args=(centre,))

    nested = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))
    inputs = jnp.arange(5.0), jnp.linspace(-1, 1, 70)
    assert str(jax.make_jaxpr(nested)(*inputs)).count("jaxgd_solve") == 1
    assert_allclose(nested(*inputs).x, np.repeat(inputs[0][:, None], 70, 1), atol=1e-12)


def test_derivatives_at_bounds():
    def solve(p, top):
        r = jaxgd.maximize(
            lambda x: -((x[0] - p) ** 2) - (x[1] - x[0]) ** 2, [0, 0], bounds=(0, [top, 9])
        )
        return jnp.append(r.x, r.value)

    jacobian = jax.jit(jax.jacrev(solve, (0, 1)))
    assert_allclose(jacobian(0.5, 1.0), [[1, 1, 0], [0, 0, 0]], atol=1e-12)
    assert_allclose(jacobian(2.0, 1.0), [[0, 0, -2], [1, 1, 2]], atol=1e-12)


def test_failed_starts_give_nan_and_losers_give_zero():
    def sweep(p, starts):
        return jaxgd.multistart(lambda x: x - p * jnp.log(x), starts)

    starts = jnp.array([-1.0, np.nan, 4.0])
    by_p, by_starts = jax.grad(lambda *inputs: sweep(*inputs).best.x, (0, 1))(2.0, starts)
    assert_allclose(by_p, 1)
    assert (by_starts == 0).all()
    assert_allclose(jax.hessian(lambda p: sweep(p, starts).best.value)(2.0), -1 / 2)
    assert_allclose(jax.jacrev(lambda p: sweep(p, starts).x)(2.0), [np.nan, np.nan, 1])
    assert_allclose(jax.jacfwd(lambda p: sweep(p, starts).x)(2.0), [np.nan, np.nan, 1])


def test_a_singular_hessian_gives_nan_for_x_but_not_for_the_value():
    def solve(p):
        r = jaxgd.minimize(lambda x: (x[0] + x[1] - p) ** 2 + p**2, [0, 0])
        return jnp.append(r.x, r.value)

    assert_allclose(jax.jacrev(solve)(3.0), [np.nan, np.nan, 6])


def test_large_derivatives_against_finite_differences():
    data = jnp.sin(jnp.arange(2000.0))

    def roughness(weight):
        def loss(x):
            return jnp.sum(jnp.cosh(x - data)) + weight * jnp.sum(jnp.diff(x) ** 2)

        return jnp.sum(jaxgd.minimize(loss, data).x ** 2)

    assert_allclose(jax.grad(roughness)(2.0), (roughness(2.001) - roughness(1.999)) / 0.002, 1e-5)


def test_runs_leave_a_jit_and_eager_features_say_so(tmp_path):
    starts = jaxgd.sample(jax.random.key(0), 64, bounds=(-5, 5), like=jnp.zeros(2))
    assert len(jax.jit(lambda s: jaxgd.multistart(himmelblau, s))(starts).minima()) == 4
    for call in [
        lambda: jaxgd.multistart(himmelblau, starts).minima(),
        lambda: jaxgd.multistart(himmelblau, starts, progress=True),
        lambda: jaxgd.multistart(himmelblau, starts, checkpoint=tmp_path),
        lambda: jaxgd.find_minima(himmelblau, bounds=([0, 0], 1), key=jax.random.key(0)),
    ]:
        with pytest.raises(TypeError, match="eager only"):
            jax.jit(call)()


def test_closures_are_never_stale_and_compile_once(no_compilation):
    target, settings = np.zeros(2), {"power": 2, "slope": 1.0, "rate": 0.1}

    def solve():
        return jaxgd.minimize(lambda x: jnp.sum((x - target) ** 2), [5, 5]).x

    solve()
    target[:] = [1, 2]
    with no_compilation():
        x = solve()
    assert_allclose(x, [1, 2])

    @jax.custom_jvp
    def lean(x):
        return x

    lean.defjvp(lambda x, dx: (x[0], settings["slope"] * dx[0]))
    method = jaxgd.GradientDescent(lambda _: settings["rate"])
    for name, value, expected in [
        ("power", 2, 0.7),
        ("power", 3, 0.6),
        ("slope", 2.0, 0.5),
        ("rate", 0.2, 0),
    ]:
        settings[name] = value
        options = {"method": method, "stop": ONE_STEP}
        assert_allclose(
            jaxgd.minimize(lambda x: x ** settings["power"] + lean(x), 1, **options).x,
            expected,
            atol=1e-7,
        )


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_large_closure_is_an_argument(no_compilation, wrap):
    def mean_of(data):
        return jaxgd.minimize(wrap(lambda x: jnp.mean((x - data) ** 2)), 0.0).x

    assert_allclose(mean_of(np.full(25_000_000, 2.0)), 2)
    with no_compilation():
        x = mean_of(np.full(25_000_000, 3.0))
    assert_allclose(x, 3)


INPUTS = np.linspace(-1, 1, 20)[:, None]


def test_equinox_models_with_other_leaves():
    class Model(eqx.Module):
        layer: eqx.nn.Linear
        activation: object
        repeats: int
        key: jax.Array

    def init(key):
        return Model(eqx.nn.Linear(1, 1, key=key), jnp.tanh, 2, key)

    def loss(model):
        outputs = model.activation(jax.vmap(model.layer)(INPUTS))
        return jnp.sum(jnp.tile(outputs - np.tanh(2 * INPUTS), model.repeats) ** 2)

    keys = jax.random.split(jax.random.key(0), 40)
    best = jaxgd.multistart(loss, eqx.filter_vmap(init)(keys)).best
    assert best.x.activation is jnp.tanh and best.x.repeats == 2 and best.x.key.shape == ()
    assert_allclose(best.x.layer.weight, [[2]])
    r = eqx.filter_jit(jaxgd.minimize)(loss, init(keys[0]), method=optax.lbfgs())
    assert_allclose(r.x.layer.weight, [[2]])


def test_flax_parameters_and_mixed_dtypes():
    model = linen.Dense(1)
    starts = jax.vmap(lambda key: model.init(key, INPUTS))(jax.random.split(jax.random.key(0), 3))

    def loss(p):
        return jnp.sum((model.apply(p[0], INPUTS) - 3 * INPUTS) ** 2) + (p[1] - 0.1) ** 2

    runs = jaxgd.multistart(loss, (starts, np.ones(3)))
    kernel = runs.x[0]["params"]["kernel"]
    assert runs.converged.all() and kernel.dtype == np.float32 and runs.x[1].dtype == np.float64
    assert_allclose(kernel, 3, rtol=1e-6)


TIMES = np.linspace(0, 2, 8)
DECAY = diffrax.ODETerm(lambda t, y, rate: -rate * y)


def test_an_ode_fit_with_reverse_mode_only():
    def residual(p, data):
        control, at = diffrax.PIDController(1e-6, 1e-8), diffrax.SaveAt(ts=TIMES)
        options = {"saveat": at, "stepsize_controller": control, "max_steps": 64, "throw": False}
        return diffrax.diffeqsolve(DECAY, diffrax.Tsit5(), 0, 2, 0.1, *p, **options).ys - data

    data = 3 * jnp.exp(-0.7 * TIMES) + 0.02 * jnp.cos(9 * TIMES)
    exact, matrix = scipy.optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), TIMES, data)
    # The user's own derivative leaves state in JAX's caches, which jaxgd then shares.
    jax.make_jaxpr(jax.grad(SumOfSquares(residual)))(jnp.ones(2), data)
    r = jaxgd.minimize(SumOfSquares(residual), [1, 1], args=(data,))
    assert r.converged
    assert_allclose(r.x, exact, rtol=1e-4)
    assert_allclose(jaxgd.covariance(SumOfSquares(residual), r, args=(data,)), matrix, rtol=1e-2)


def test_derivatives_through_a_custom_vjp():
    @jax.custom_vjp
    def grow(x):
        return jnp.exp(x)

    grow.defvjp(lambda x: (grow(x), grow(x)), lambda y, dy: (y * dy,))
    logarithm = jax.value_and_grad(lambda p: jaxgd.minimize(lambda x: grow(x) - p * x, 0.0).x)
    assert_allclose(logarithm(2.0), (np.log(2), 0.5), rtol=1e-8)


def test_a_changed_custom_vjp_is_not_served_stale():
    settings = {}

    @jax.custom_vjp
    def lean(x):
        return x

    lean.defvjp(lambda x: (x, None), lambda _, dy: (settings["slope"] * dy,))
    options = {"method": jaxgd.GradientDescent(1.0), "stop": ONE_STEP}
    for settings["slope"] in (1.0, 3.0):
        assert jaxgd.minimize(lean, 0.0, **options).x == -settings["slope"]


def test_a_setting_that_changes_the_function_is_not_served_stale():
    def distance(x, key):
        return jnp.sum((x - jax.random.normal(key, (2,))) ** 2)

    key, options = jax.random.key(0), {"method": jaxgd.GradientDescent(0.5), "stop": ONE_STEP}
    for flag in (True, False):
        with jax.threefry_partitionable(flag):
            r = jaxgd.minimize(distance, jnp.ones(2), args=(key,), **options)
            assert_allclose(r.x, jax.random.normal(key, (2,)))


def with_slope(slope):
    """The function x², whose derivative is said to be `slope(x, dx)`."""
    square = jax.custom_jvp(lambda x: x * x)
    square.defjvp(lambda x, dx: (square(*x), slope(*x, *dx)))
    return square


def test_rules_for_forward_mode_alone_are_told_apart():
    def looped(factor):
        def slope(x, dx):
            return jax.lax.while_loop(lambda c: c[0] < 1, lambda c: (1, factor * c[1]), (0, dx))[1]

        return with_slope(slope)

    for factor in (1.0, 3.0):
        r = jaxgd.minimize(looped(factor), 5.0, method=jaxgd.GradientDescent(1.0), stop=ONE_STEP)
        assert r.x == 5 - factor


def test_rules_that_differ_in_the_second_derivative_are_told_apart():
    for curvature in (2.0, 8.0):
        first = with_slope(lambda x, dx, curvature=curvature: curvature * dx)
        f = with_slope(lambda x, dx, first=first: first(x) * dx)
        assert (
            jaxgd.minimize(f, 4.0, method=jaxgd.Newton(1.0), stop=ONE_STEP).x == 4 - 16 / curvature
        )


def test_a_rule_of_jax_that_holds_a_function_of_the_user_is_told_apart():
    def with_slope(factor):
        def root(x):
            solvers = lambda *_: x, lambda linear, y: factor * y / linear(1.0)
            return jax.lax.custom_root(lambda y: y - x, 0.0, *solvers)

        return jaxgd.minimize(lambda x: root(x) + x**2, 1.0).x

    assert_allclose(with_slope(1), -0.5)
    assert with_slope(np.nan) == 1


def test_rules_that_cannot_be_traced_alone_are_told_apart():
    def scaled(factor):
        def rule(inputs, tangents):
            if not isinstance(tangents[1], jax.custom_derivatives.SymbolicZero):
                raise RuntimeError("the weight must not move")
            return inputs[0] * inputs[1], factor * tangents[0]

        product = jax.custom_jvp(jnp.multiply)
        product.defjvp(rule, symbolic_zeros=True)
        return product

    options = {"method": jaxgd.GradientDescent(1.0), "stop": ONE_STEP, "args": (2.0,)}
    for factor in (1.0, 3.0):
        assert jaxgd.minimize(scaled(factor), 5.0, **options).x == 5 - factor
    with pytest.raises(RuntimeError, match="must not move"):
        jaxgd.minimize(lambda x, _: scaled(1.0)(x, x), 5.0, **options)


@pytest.mark.parametrize("backend", ["kernel", "xla"])
def test_an_objective_with_a_vectorised_loop(backend):
    def halved(x, count):
        return jax.lax.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, c[1] / 2), (0, x))[1]

    def f(x):
        return jnp.sum((jax.vmap(halved)(x, jnp.arange(3)) - 1) ** 2)

    r = jaxgd.minimize(f, np.zeros(3), backend=backend)
    assert r.converged
    assert_allclose(r.x, [1, 2, 4])


def test_an_objective_with_forward_mode_only():
    def halved(x):
        return jax.lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] / 2), (0, x))[1]

    assert_allclose(jaxgd.minimize(lambda x: (halved(x) - 1) ** 2, 0.0).x, 8)


def test_standard_errors_of_many_likelihoods():
    samples = np.random.default_rng(0).normal(3, 2, (40, 50))
    samples[5, 0] = np.nan

    def nll(p, y):
        return jnp.sum(((y - p["mean"]) / p["sd"]) ** 2 / 2 + jnp.log(p["sd"]))

    r = jaxgd.minimize(nll, {"mean": 0, "sd": 1}, args=(Each(samples),))
    errors = jaxgd.standard_errors(nll, r, args=(Each(samples),))
    assert r.status[5] == Status.NON_FINITE
    assert_allclose(errors["mean"], samples.std(axis=1) / np.sqrt(50))
    assert_allclose(errors["sd"], samples.std(axis=1) / np.sqrt(100))


@pytest.mark.parametrize("as_squares", [True, False])
def test_parameters_that_cannot_be_told_apart_have_nan_errors(as_squares):
    fit = SumOfSquares(lambda p: p[0] * p[1] * INPUTS - np.sin(INPUTS))
    f = fit if as_squares else lambda p: fit(p)
    r = jaxgd.minimize(f, [1, 2])
    assert r.converged and np.isnan(jaxgd.standard_errors(f, r)).all()


def test_strict_promotion_rules():
    def best(shift):
        f = SumOfSquares(lambda x: jnp.sin(x - shift))
        runs = jaxgd.multistart(
            f, jnp.zeros((20, 3), jnp.float32), bounds=(-1, 1), history=True, stop=jaxgd.Stop(20)
        )
        return runs.best.x[0], jaxgd.standard_errors(f, runs.best, absolute_sigma=True)

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        slope, errors = jax.jit(jax.grad(best, has_aux=True))(jnp.float32(0.5))
    assert_allclose([slope, *errors], 1, rtol=1e-5)
