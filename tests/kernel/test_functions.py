"""Each function over its whole range: against higher precision, and against XLA at the edges."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from numpy.testing import assert_allclose
from running import TARGETS, through_kernel

EDGES = [0, 0.5, 1, 2, 3, 1e-30, 88.8, 104, 710, 746, 1e30, np.inf, np.nan]


def named(*names):
    return {name: (getattr(jnp, name), getattr(np, name)) for name in names}


ELEMENTARY = named(
    "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "cbrt", "sin", "cos", "tan"
)
ELEMENTARY |= named("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh")
ELEMENTARY |= named("arctanh", "floor", "ceil", "round", "sign")
ELEMENTARY |= {"logistic": (lax.logistic, lambda x: 1 / (1 + np.exp(-x)))}
SPECIAL = {  # with the error allowed near a zero, in ulps of 1
    "lgamma": (lax.lgamma, scipy.special.gammaln, 4),
    "digamma": (lax.digamma, scipy.special.digamma, 32),
    "erf": (lax.erf, scipy.special.erf, 0),
    "erfc": (lax.erfc, lambda x: erfc(x), 0),
    "erf_inv": (lax.erf_inv, scipy.special.erfinv, 0),
    "i0e": (lax.bessel_i0e, scipy.special.i0e, 0),
    "i1e": (lax.bessel_i1e, scipy.special.i1e, 0),
}


def erfc(x):
    """SciPy's own loses digits far out."""
    far = np.exp(-np.square(x, dtype=np.longdouble)) * scipy.special.erfcx(x)
    return np.where(x > 1, far, scipy.special.erfc(x))


def everywhere(dtype, count=6000):
    """Every binade, and more where functions have their features."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    parts = [
        np.exp2(rng.uniform(info.minexp, info.maxexp - 1e-3, count)),
        *(rng.uniform(0, top, count) for top in (1, 12, 1.02 * np.log(info.max), 1e5)),
        1 + rng.normal(size=count) * np.geomspace(info.eps, 0.1, count),
        np.pi / 2 * rng.integers(1, 20_000, count),
        np.log([info.max, 1 / info.tiny, 2.0**info.nmant]).repeat(99)
        * rng.uniform(0.99999, 1.00001, 297),
        [*EDGES, info.max, info.tiny],
    ]
    positive = np.concatenate(parts).astype(dtype)
    return np.concatenate([positive, -positive])


def each_of(function, *columns, cpu=TARGETS["host"]):
    return through_kernel(lambda _, row: function(*row), (), columns, cpu)


def assert_within_ulps(found, exact, ulps, near_zero=0, inputs=None):
    """Results too small for a normal number are zero, as they are in XLA."""
    info = np.finfo(found.dtype)
    with np.errstate(all="ignore"):
        allowed = info.eps * (ulps * abs(exact) + near_zero) + 2 * info.tiny
        is_right = (abs(found - exact) <= allowed) & np.isfinite(exact)
        is_right |= (found == exact.astype(found.dtype)) | (np.isnan(found) & np.isnan(exact))
    wrong = np.flatnonzero(~is_right)[:5]
    assert not len(wrong), (inputs is not None and inputs[wrong], found[wrong], exact[wrong])


@pytest.mark.parametrize("cpu", TARGETS)
def test_elementary_functions(dtype, cpu):
    x = everywhere(dtype)
    found = each_of(lambda x: {n: f(x) for n, (f, _) in ELEMENTARY.items()}, x, cpu=TARGETS[cpu])
    for name, (_, exact) in ELEMENTARY.items():
        with np.errstate(all="ignore"):
            expected = exact(x.astype(np.longdouble))
        assert_within_ulps(found[name], expected, 3, inputs=np.char.add(name, x.astype(str)))


@pytest.mark.parametrize("cpu", ["host", "threads"])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name, dtype, cpu):
    function, exact, near_zero = SPECIAL[name]
    x = everywhere(dtype)
    x = x[(x > 0) | (x != np.round(x))]  # the libraries differ at the poles
    if name == "digamma":
        x = x[(x > 0) | ((abs(x - np.round(x)) > 0.1) & (x > -12))]  # SciPy is not exact near them
    found = each_of(function, x, cpu=TARGETS[cpu])
    assert_within_ulps(found, exact(x.astype(float)), 12, near_zero, x)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_polygamma(order, dtype):
    x = np.concatenate([np.geomspace(1e-5, 1e8, 999), np.linspace(-3.4, -3.1, 9)]).astype(dtype)
    found = each_of(lambda x: lax.polygamma(dtype(order), x), x)
    assert_within_ulps(found, scipy.special.polygamma(order, x.astype(float)), 16, inputs=x)


@pytest.mark.parametrize("cpu", TARGETS)
@pytest.mark.parametrize("name", ["power", "arctan2", "fmod", "maximum", "minimum"])
def test_functions_of_two(name, dtype, cpu):
    rng, edges = np.random.default_rng(1), np.array([*EDGES, *np.negative(EDGES)], dtype)
    x, grid = everywhere(dtype), np.meshgrid(edges, edges)
    with np.errstate(all="ignore"):
        wide = rng.uniform(-1.05, 1.05, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
    others = [rng.permutation(x), wide, rng.integers(-9, 9, len(x)), grid[1].ravel()]
    x, y = np.concatenate([x, x, x, grid[0].ravel()]), np.concatenate(others).astype(dtype)
    found = each_of(
        {"fmod": lax.rem, "power": lax.pow}.get(name) or getattr(jnp, name), x, y, cpu=TARGETS[cpu]
    )
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble), y.astype(np.longdouble))
    assert_within_ulps(found, exact, 3, inputs=np.column_stack([x, y]))


@pytest.mark.usefixtures("on_cpu")
def test_edges_agree_with_xla(dtype):
    x = np.array([*EDGES, *np.negative(EDGES)], dtype)
    functions = {name: row[0] for name, row in (ELEMENTARY | SPECIAL).items()}
    functions |= {"sinc": jnp.sinc, "to an integer": lambda x: x.astype(jnp.int32).astype(dtype)}
    functions |= {
        "times zero": lambda x: 0 * x,
        "zero over": lambda x: 0 / x,
        "less itself": lambda x: x - x,
    }

    def everything(x):
        return {name: function(x) for name, function in functions.items()}

    found, expected = each_of(everything, x), jax.jit(everything)(x)
    for name in functions:
        eps = np.finfo(dtype).eps
        meant = (x != 0) | (name != "digamma")  # which JAX's releases do not agree on
        assert_allclose(
            found[name][meant], expected[name][meant], 400 * eps, 16 * eps, err_msg=name
        )


def test_tiny_numbers_are_flushed_in_the_kernel_alone(dtype):
    tiny = np.full(3, np.finfo(dtype).tiny, dtype)
    assert not each_of(lambda x: x / 4, tiny).any() and (tiny / 4).all()


def test_a_thread_takes_the_logarithm_of_a_subnormal_number_as_xla_does_on_a_cpu():
    x = np.finfo(float).tiny / np.array([4, 1e9])
    assert (each_of(jnp.log, x, cpu=TARGETS["threads"]) == -np.inf).all()


COMPLEX = named("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
COMPLEX |= named("abs", "angle", "sign", "reciprocal", "square")


def test_complex_functions(dtype):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(4000, 2)) * 10 ** rng.uniform(-4, 1.2, (4000, 2))
    z = parts.astype(dtype).view(np.result_type(dtype, np.complex64))[:, 0]
    found = each_of(lambda z: {name: f(z) for name, (f, _) in COMPLEX.items()}, z)
    for name, (_, exact) in COMPLEX.items():
        expected, eps = exact(z.astype(np.clongdouble)).astype(complex), np.finfo(dtype).eps
        assert_allclose(found[name], expected, 16 * eps, err_msg=name)
