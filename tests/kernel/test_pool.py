"""Refilling lanes, the size of the code, and safety whatever the input is."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from random_programs import random_inputs, random_program
from running import CPUS, through_kernel

from jaxgd.kernel import Cancellation, Cpu, Kernel, Unsupported, Work

ONE = np.int64(1)


def collatz(factor, row, state):
    number, count = jnp.where(state[0] % 2, factor * state[0] + 1, state[0] // 2), state[1] + 1
    return (number, count), number == 1, (count - 1, number)


COLLATZ = Work(lambda _, row, state: state[1], lambda _, row: (row, 0 * row), collatz, trail=5)


@pytest.mark.parametrize("cpu", CPUS)
def test_lanes_are_refilled_from_the_queue(cpu):
    kernel, numbers = Kernel(COLLATZ, ONE, ONE, np.float64, cpu=CPUS[cpu]), np.array([27, 6, 97, 2])
    places, queue = np.arange(100) % 4, np.arange(100)[::-3]
    counts, trail = np.full(102, -1), np.full((102, 5), -1)
    kernel.run([3], [(numbers, places)], [counts[1:-1]], queue, trail[1:-1])
    expected = np.where(np.isin(np.arange(100), queue), np.array([111, 8, 118, 1])[places], -1)
    assert_array_equal(counts, [-1, *expected, -1])
    assert_array_equal(trail[[1, 4]], [[82, 41, 124, 62, 1], [1, -1, -1, -1, -1]])
    assert (trail[counts < 0] == -1).all()


def test_tables_that_do_not_fit_are_refused():
    kernel, table = Kernel(COLLATZ, ONE, ONE, np.float64), np.full(4, 2)
    good = {"shared": [3], "inputs": [(table, None)], "outputs": [table], "queue": np.arange(4)}
    for change in [
        {"queue": np.array([4])},
        {"queue": np.array([-1])},
        {"shared": [table]},
        {"inputs": [(table[:3], None)]},
        {"inputs": [(table, np.array([0, 1, 2, 4]))]},
        {"outputs": [table.astype(np.int32)]},
        {"outputs": [np.zeros(8, int)[::2]]},
        {"trail": np.zeros((4, 4), int)},
    ]:
        with pytest.raises(ValueError):
            kernel.run(**good | {"trail": np.zeros((4, 5), int)} | change)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_the_wildest_indices_stay_inside_their_arrays(kind):
    def access(table, index):
        own = table * index.astype(table.dtype)
        options = {"allow_negative_indices": False}
        return (
            lax.dynamic_slice(own, (index,), (3,), **options),
            lax.dynamic_update_slice(own, table[:3], (index,), **options),
        )

    table, info = np.arange(1.0, 101), np.iinfo(kind)
    indices = np.array([info.min, info.max, 0, 97, 98, 100, info.max // 2 + 1], kind)
    read, written = through_kernel(access, table, indices)
    for index, own_read, own_written in zip(indices.tolist(), read, written, strict=True):
        begin, own = min(max(index, 0), 97), table * float(index)
        assert_array_equal(own_read, own[begin : begin + 3])
        assert_array_equal(own_written, [*own[:begin], 1, 2, 3, *own[begin + 3 :]])


def test_a_loop_does_not_wait_for_lanes_that_are_not_in_its_branch():
    def doubled(_, x):
        loop = lambda x: lax.while_loop(lambda x: x < 10, lambda x: 2 * x, x)  # noqa: E731
        return lax.cond(x > 0, loop, jnp.negative, x)

    assert through_kernel(doubled, (), np.array([1.0, 0, -3, 11, 3])).tolist() == [16, 0, 3, 11, 12]


def test_an_endless_loop_is_cancelled():
    def endless(_, x, __):
        return lax.while_loop(lambda x: x < 2, jnp.cos, x)

    kernel, cancellation, table = (
        Kernel(Work(endless), (), 1.0, np.float64),
        Cancellation(),
        np.ones(9),
    )
    call = ([], [(table, None)], [table], np.arange(9), None, cancellation)
    thread = threading.Thread(target=kernel.run, args=call, daemon=True)
    thread.start()
    thread.join(0.5)
    assert thread.is_alive()
    cancellation.set()
    thread.join(60)
    assert not thread.is_alive()


def test_the_stack_of_the_thread_does_not_matter():
    def chain(x):
        for _ in range(1500):
            x = lax.mul(x, lax.sub(np.full(4, 2.0), x))
        return jnp.sum(x)

    work = Work(lambda _, x, __: jax.grad(chain)(x))
    kernel, table = Kernel(work, (), np.ones(4), np.float64), np.full((3, 4), 0.5)
    kernel.load()  # its frame holds 6,000 vectors, which is more than this thread has room for
    before = threading.stack_size(2**17)
    try:
        thread = threading.Thread(
            target=kernel.run, args=([], [(table, None)], [table], np.arange(3))
        )
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert not table.any()


def code_length(function, shared, row):
    kernel = Kernel(Work(lambda shared, row, _: function(shared, row)), shared, row, np.float64)
    return sum(unit.text.count("\n") for unit in kernel.unit.with_called())


def test_code_does_not_grow_with_the_rows_of_a_scan_or_an_array():
    def loss(p, data):
        levels = lax.scan(lambda level, y: (p[0] * level + y,) * 2, p[1], data)[1]
        return jnp.sum(jnp.exp(levels) * data)

    short, long = (
        code_length(lambda d, p: jax.grad(loss)(p, d), np.ones(n), np.ones(2))
        for n in (200, 20_000)
    )
    assert long == short


def test_a_long_function_is_compiled_once():
    @jax.jit
    def step(x):
        for n in range(100):
            x = x * x - n
        return x

    once, thrice = (
        code_length(lambda _, x, f=f: f(x), (), 1.0) for f in (step, lambda x: step(step(step(x))))
    )
    assert thrice < 1.1 * once


TABLE = {
    "a sum spread over its own axis": lambda x: jnp.broadcast_to(x.sum(0), x.shape),
    "the gradient of squared sums": jax.grad(lambda x: jnp.sum(x.sum(0) ** 2)),
    "columns picked by a sum": lambda x: x[:, jnp.argmax(x, 0)],
    "an index from a loop": lambda x: jnp.take(x[0], jnp.argmax(x[0]), mode="clip"),
    "eigenvalues": lambda x: jnp.linalg.eigvalsh(x @ x.T),
    "a function of a matrix": lambda x: (lambda w, v: v * jnp.sin(w) @ v.T)(
        *jnp.linalg.eigh(x @ x.T)
    ),
    "a root": jax.grad(
        lambda x: lax.custom_root(
            lambda y: y - x.sum(), 0.0, lambda f, y: y - f(y), lambda g, y: y / g(1.0)
        )
    ),
}


@pytest.mark.parametrize("name", TABLE)
def test_operations_on_a_table(name):
    rows = np.random.default_rng(0).normal(size=(9, 5, 7))
    found = through_kernel(lambda _, x: TABLE[name](x), (), rows)
    assert_allclose(found, jax.jit(jax.vmap(TABLE[name]))(rows), atol=1e-12)


@pytest.mark.parametrize("shape", [(7, 41, 1), (101, 70, 3), (43, 37, 11)])
def test_long_products_and_sums_of_functions(shape, dtype):
    def function(data, weights):
        hidden = jnp.tanh(data @ weights)
        return data.T @ hidden, hidden.T @ hidden, jnp.sum(jnp.cos(hidden), axis=0)

    rng = np.random.default_rng(0)
    data, weights = (rng.normal(0, 0.3, s).astype(dtype) for s in (shape[:2], (9, *shape[1:])))
    expected = jax.vmap(function, (None, 0))(data, weights)
    for found, right in zip(through_kernel(function, data, weights), expected, strict=True):
        np.testing.assert_allclose(found, right, atol=1000 * np.finfo(dtype).eps)


def test_a_long_sum_keeps_its_digits():
    terms = np.full(100_000, 0.1, np.float32)
    total = through_kernel(lambda terms, x: jnp.sum(terms * x), terms, np.float32([1, 1e38]))
    assert_allclose(total, [10_000, np.inf], rtol=4e-7)


def test_an_unknown_operation_or_dtype_is_named():
    for function, name in [(jnp.fft.fft, "fft"), (lambda x: x.astype(jnp.float16), "float16")]:
        with pytest.raises(Unsupported, match=name):
            through_kernel(lambda _, x, function=function: function(x), (), np.ones((2, 4)))


OTHER_CPUS = {
    "AVX-512": (Cpu("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), 512),
    "Arm": (Cpu("aarch64-unknown-linux-gnu", "generic", "+neon"), 128),
}


@pytest.mark.parametrize("name", OTHER_CPUS)
def test_code_for_other_cpus_compiles(name, dtype):
    (cpu, bits), (shared, rows) = OTHER_CPUS[name], random_inputs(0, dtype)
    work = Work(lambda shared, row, _: random_program(0)(shared, row))
    other = Kernel(work, shared, [row[0] for row in rows], dtype, cpu=cpu)
    assert other.width * 8 * np.dtype(dtype).itemsize in (bits, 2 * bits, 4 * bits)
    assert all(unit.object_for(cpu).startswith(b"\x7fELF") for unit in other.unit.with_called())
