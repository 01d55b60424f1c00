"""Both back ends as a GPU runs them: on the card if there is one, and otherwise on the CPU."""

import functools
import re
import subprocess

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import one_lane
import optax
import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from jax import lax
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal
from objectives import himmelblau, lennard_jones, rastrigin, rosenbrock

import jaxgd
from jaxgd import Each, Stop, SumOfSquares, call, kernel
from jaxgd.engine import arrangement, backends
from jaxgd.kernel.target import ptx
from jaxgd.sweeps import blocks, devices, traced

STARTS = np.random.default_rng(0).uniform(-1, 1, (70, 5))
BOWL = SumOfSquares(lambda x, c: jnp.append(jnp.sinh(x - c), 0.3 * jnp.cos(jnp.diff(x))))
FIXED = Stop(grad=0.0, max_steps=130)
OPTIONS = {
    "LevenbergMarquardt, bounds": {"bounds": (-0.2, 2)},
    "BFGS, history": {"method": jaxgd.BFGS(), "history": True, "stop": Stop(max_steps=999)},
    "LBFGS": {"method": jaxgd.LBFGS()},
    "Newton": {"method": jaxgd.Newton()},
    "NewtonCG": {"method": jaxgd.NewtonCG()},
    "momentum": {"method": jaxgd.GradientDescent(0.01, 0.5), "stop": FIXED},
    "adam": {"method": optax.adam(0.05), "stop": FIXED},
}


@pytest.fixture
def gpu(monkeypatch):
    """From when it is called, a CPU without a card does all that it would do on one."""

    def lower_as(platform):
        mlir.register_lowering(traced._solve, functools.partial(traced._lowering, platform), "cpu")

    def pretend():
        if jax.default_backend() == "cpu":
            monkeypatch.setattr(kernel.Threads, "load", one_lane.load)
            for module in (call, traced):
                monkeypatch.setattr(
                    module, "place", lambda *given: devices.place(*given)._replace(platform="gpu")
                )
            lower_as("gpu")

    yield pretend
    lower_as("cpu")
    backends._build.cache_clear()


def on_cpu(*arguments, **options):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.device_get(jaxgd.multistart(*arguments, **options))


def assert_alike(found, expected):
    assert_array_equal(found.status, expected.status)
    assert_allclose(found.x, expected.x, atol=1e-8)
    assert_allclose(found.value, expected.value, atol=1e-12)
    if expected.history is not None:
        assert_allclose(found.history.x, expected.history.x, atol=1e-7)


def test_walkers_on_threads(gpu):
    gpu()
    runs = jaxgd.basin_hopping(rastrigin, 5 * STARTS[:8, :2], key=jax.random.key(0), hops=200)
    assert runs.backend == "kernel" and runs.converged.all()
    assert_allclose(runs.x, 0, atol=1e-8)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_method_agrees_with_the_cpu_and_assembles(name, gpu, monkeypatch, tmp_path):
    options, texts = OPTIONS[name] | {"args": (Each([-0.5, 0.4]),)}, []
    expected = on_cpu(BOWL, STARTS, **options)
    gpu()
    load = kernel.Threads.load
    monkeypatch.setattr(
        kernel.Threads, "load", lambda self: (texts.append(self.texts(ptx.LIBRARY)), load(self))
    )
    runs = jaxgd.multistart(BOWL, STARTS, backend="kernel", **options)
    assert runs.backend == "kernel"
    assert_alike(runs, expected)

    if (ptxas := find_nvidia_binary_utility("ptxas")) is None:
        pytest.skip("NVIDIA has no ptxas for this system")
    (tmp_path / "kernel.ptx").write_text(ptx.ptx_of(texts[0], 80))
    for card in ("sm_80", "sm_90"):
        subprocess.run([ptxas, "-O0", f"-arch={card}", "kernel.ptx"], cwd=tmp_path, check=True)


def test_the_kernel_under_jit_vmap_and_grad(gpu, dtype):
    def least(shift, start):
        return jaxgd.minimize(
            lambda x, s: rosenbrock(x - s), start, args=(shift,), backend="kernel"
        )

    gpu()
    shifts, starts = np.linspace(0, 1, 70, dtype=dtype), STARTS[:, :2].astype(dtype)
    runs = jax.jit(jax.vmap(least))(shifts, starts)
    assert runs.backend == "kernel" and runs.converged.all()
    assert_allclose(runs.x - shifts[:, None], 1, atol=1e-3)
    with jax.debug_nans():  # the padding of a block is not left as it was found
        assert_array_equal(jax.vmap(least)(shifts, starts).x, runs.x)
    with pytest.raises(ValueError, match="cannot be exported"):
        jax.export.export(jax.jit(lambda s: least(s, starts[0]).x))(shifts[0])
    assert_allclose(jax.grad(lambda s: least(s, starts[0]).x[1])(shifts[1]), 1, rtol=1e-3)


def test_blocks_are_joined_on_the_device_or_in_a_checkpoint(gpu, monkeypatch, tmp_path, capsys):
    def f(x, lift):
        return himmelblau(x) + lift

    starts, options = 4 * STARTS[:, :2], {"args": (Each([7.0, 8.0, 9.0]),)}
    expected = on_cpu(f, starts, **options)
    gpu()
    options["backend"] = "kernel"
    monkeypatch.setattr(blocks, "block_capacity", lambda *_: 64)
    assert_alike(jaxgd.multistart(f, starts, checkpoint=tmp_path, **options), expected)
    monkeypatch.delattr(blocks, "HostStore")
    assert_alike(jaxgd.multistart(f, starts, progress=True, **options), expected)
    assert "best 7" in capsys.readouterr().err


def test_the_pool_refills_and_narrows(gpu, monkeypatch):
    def f(x):
        return rosenbrock(x) + 1

    starts = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    starts[::50] *= 1e3  # stragglers
    options = {"history": True, "stop": Stop(max_steps=12)}
    expected = on_cpu(f, starts, **options)
    gpu()
    monkeypatch.setattr(arrangement, "_GPU_WIDEST", 128)
    monkeypatch.setattr(arrangement, "_GPU_BUSY", 0)
    runs = jaxgd.multistart(f, starts, backend="xla", **options)
    assert_array_equal(runs.status, expected.status)
    assert_allclose(runs.history.x, expected.history.x, rtol=1e-3, atol=1e-3)


def lowered_for_cuda(function, *shapes):
    examples = [jax.ShapeDtypeStruct(shape, float) for shape in shapes]
    return jax.export.export(jax.jit(function), platforms=["cuda"])(*examples).mlir_module()


def test_a_wide_pool_has_unique_scatters_and_full_products():
    mixing = np.eye(21) + 0.01

    def best(starts):
        return jaxgd.multistart(lambda x: lennard_jones(mixing @ x), starts).best.x

    module = lowered_for_cuda(best, (500, 21))
    assert "21x21x500xf64" in module and "lapack" not in module
    assert set(re.findall(r"precision = \[(\w+)", module)) == {"HIGHEST"}
    assert "unique_indices = true" in module


def test_a_precision_that_the_user_chose_is_kept():
    def best(starts):
        return jaxgd.multistart(lambda x: jnp.sum((np.ones((3, 2)) @ x) ** 2), starts).x

    with jax.default_matmul_precision("tensorfloat32"):
        assert "precision = [HIGH, HIGH]" in lowered_for_cuda(best, (8, 2))


def test_a_callback_that_cannot_be_batched_runs_one_start_at_a_time(gpu):
    @jax.custom_jvp
    def cosh(x):
        return jax.pure_callback(np.cosh, x, x)

    cosh.defjvps(lambda tangent, _, x: jnp.sinh(x) * tangent)
    gpu()
    runs = jaxgd.multistart(lambda x: cosh(x - 1), STARTS[:5, 0].astype(np.float32))
    assert runs.converged.all()
    assert_allclose(runs.x, 1, atol=1e-3)


def test_diffrax_with_its_default_adjoint(gpu):
    term = diffrax.ODETerm(lambda t, y, rate: -rate * y)

    def misfit(rate):
        controller = diffrax.PIDController(rtol=1e-8, atol=1e-8)
        options = {"args": rate, "stepsize_controller": controller}
        end = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, 1.0, **options).ys[0]
        return (end - 0.5) ** 2

    gpu()
    assert_allclose(jaxgd.multistart(misfit, [0.2, 1.0, 1.5]).x, np.log(2), atol=1e-6)


def with_own_data(data, starts):
    return jax.vmap(lambda y: jaxgd.multistart(lambda x: jnp.sum(jnp.cosh(y - x[0])), starts).x)(
        data
    )


def with_a_scan(data, starts):
    def f(x):
        def step(state, _):
            return jnp.tanh(state * x[0] + jnp.sin(state * x[1])), None

        return jnp.sum(lax.scan(step, data[0], length=50)[0] ** 2)

    return jaxgd.multistart(f, starts).x


@pytest.mark.parametrize("function", [with_own_data, with_a_scan])
def test_the_pool_stays_within_its_memory(function, gpu, monkeypatch):
    gpu()
    monkeypatch.setattr(traced, "kernels_for", lambda *_, **__: None)
    monkeypatch.setattr(arrangement, "_GPU_BUSY", np.inf)  # one pool is quicker to compile
    shapes = [jax.ShapeDtypeStruct(shape, float) for shape in ((4, 5000), (50_000, 2))]
    needed = jax.jit(function).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    assert arrangement._GPU_BYTES / 16 < needed < 1.2 * arrangement._GPU_BYTES


@pytest.mark.parametrize("where", ["another device", "a mesh"])
def test_data_that_lies_elsewhere(where, gpu):
    def f(x, data):
        return jnp.sum(jnp.cosh(x - jnp.mean(data))), x * jnp.mean(data)

    def solve_with(data):
        return jaxgd.multistart(f, STARTS[:5, :2], args=(data,), has_aux=True, **options)

    cpus, options = jax.devices("cpu"), {}
    if where == "a mesh":
        place = jax.NamedSharding(jax.sharding.Mesh(cpus, ("rows",)), jax.P("rows"))
    else:
        place, options["devices"] = cpus[3], cpus[1:2]
    data = jax.device_put(np.arange(4.0), place)
    assert_allclose(jax.grad(lambda data: solve_with(data).best.x[0])(data), 1 / 4)
    gpu()
    options["backend"] = "kernel"
    assert_allclose(solve_with(data).aux, 1.5**2)


def test_results_lie_on_the_device_of_the_starts():
    device, starts = jax.devices("cpu")[2], 4 * STARTS[:, :2]

    def solve_on(starts, devices=None):
        return jaxgd.multistart(himmelblau, starts, devices=devices)

    runs = solve_on(jax.device_put(starts, device))
    named = solve_on(starts, [device])
    compiled = jax.jit(lambda starts: solve_on(starts, [device]))(starts)
    for x in (runs.x, runs.best.x, named.x, compiled.x):
        assert x.devices() == {device}
    assert not solve_on(starts).x.committed
